//! Works out what an owner starts from, and writes its brief. All of it blocks.

use std::collections::HashSet;

use anyhow::Result;
use bstr::ByteSlice;
use gatework_core::engine::CallOrder;
use gatework_core::pipeline::Node;
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{Call, Oid};
use gatework_git::{Mode, Objects, WorkspaceTrees, show_path};
use gatework_sandbox::agent::{Brief, BriefContext, CallFolder, ExchangeFile};

/// A brief shows at most this much of the old change, and as much again of its conflicts.
const MAX_CONFLICT_BYTES: usize = 32 << 10;
const MAX_MARKED_FILES: usize = 8;

#[derive(Clone, Copy)]
pub struct StartingPoint {
    /// The node's input tree, with its earlier work merged in.
    pub tree: Oid,
    /// The files that the workspace has when the agent starts.
    pub files: Oid,
}

/// Whether the call is for a plan to delegate, and not for a change.
pub fn is_planning(node: &Node, call: &Call) -> bool {
    node.delegate && call.repair.is_none()
}

/// Creates the call's folder with its brief. Returns the starting point, and what the workspace is to hold.
pub fn write_brief(
    objects: &Objects,
    plan: &Plan,
    order: &CallOrder,
    mut context: BriefContext,
    folder: &CallFolder,
    directions: &str,
) -> Result<(StartingPoint, WorkspaceTrees)> {
    let base = objects.tree_of(order.call.base)?;
    let tree = merge_earlier_work(objects, plan, order, &mut context)?;
    context.has_filters = has_filters(objects, base)?;
    context.has_submodules = objects.lookup(base, b".gitmodules")?.is_some();
    let brief = Brief {
        plan,
        order,
        briefed: &context,
    };
    folder.create(&format!("{brief}{directions}"))?;
    if let Some(diff) = plan.diff(Subject::Node(order.node)) {
        std::fs::write(
            folder.exchange_file(ExchangeFile::Diff),
            objects.read(diff)?,
        )?;
    }
    let scope = plan.workspace_scope();
    let trees = WorkspaceTrees {
        base: objects.workspace_files(base, &scope)?,
        head: objects.workspace_files(order.call.input, &scope)?,
        files: objects.workspace_files(tree, &scope)?,
    };
    Ok((
        StartingPoint {
            tree,
            files: trees.files,
        },
        trees,
    ))
}

/// Puts the node's earlier work on its input, and tells the brief of any conflicts.
fn merge_earlier_work(
    objects: &Objects,
    plan: &Plan,
    order: &CallOrder,
    context: &mut BriefContext,
) -> Result<Oid> {
    let input = order.call.input;
    let Some(earlier) = order.start.as_ref().map(|attempt| attempt.change()) else {
        return Ok(input);
    };
    let rules = plan.rules(order.node, order.call.repair.is_some());
    // What was stored under another git filter than its path has now is of no use.
    let mut refiltered = HashSet::new();
    if earlier.from != input {
        refiltered.extend(objects.with_other_filter(
            &objects.diff(earlier)?,
            earlier.from,
            input,
        )?);
        refiltered.retain(|path| !rules.outputs.matches(path));
    }
    let by_person = objects.changed_paths(order.call.outside_work)?;
    let is_kept = |path: &[u8]| {
        (rules.breach(path).is_none() || by_person.contains(path)) && !refiltered.contains(path)
    };
    let merged = objects.merge(input, &[earlier], &is_kept)?;
    if merged.conflicts.is_empty() {
        return Ok(merged.tree);
    }

    let mut files = objects.diff(earlier)?;
    files.retain(|file| !plan.is_hidden(&file.path));
    files.retain(|file| {
        merged
            .conflicts
            .iter()
            .any(|conflict| conflict.path == file.path)
    });
    context.conflicts = merged.conflicting_paths();
    context.old_change = objects
        .patch(&files, MAX_CONFLICT_BYTES)?
        .to_str_lossy()
        .into();
    let conflicts = merged.conflicts.iter();
    let visible = conflicts.filter(|conflict| !plan.is_hidden(&conflict.path));
    let marked = visible.filter_map(|conflict| {
        let text = conflict.marked.as_ref()?.to_str_lossy();
        Some((show_path(&conflict.path), conflict_regions(&text)))
    });
    context.marked = marked.take(MAX_MARKED_FILES).collect();
    Ok(merged.tree)
}

fn has_filters(objects: &Objects, base: Oid) -> Result<bool> {
    match objects.lookup(base, b".gitattributes")? {
        Some(file) if file.mode == Mode::Blob => Ok(objects.read(file.id)?.contains_str("filter=")),
        _ => Ok(false),
    }
}

/// Keeps only the lines from each opening conflict marker to its closing one.
fn conflict_regions(marked: &str) -> String {
    let mut regions = String::new();
    let mut is_inside = false;
    for line in marked.split_inclusive('\n') {
        is_inside |= line.starts_with("<<<<<<<");
        if is_inside {
            regions.push_str(line);
        }
        if line.starts_with(">>>>>>>") {
            is_inside = false;
        }
    }
    regions.truncate(regions.floor_char_boundary(MAX_CONFLICT_BYTES / MAX_MARKED_FILES));
    regions
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_brief_shows_only_the_conflicting_lines_of_a_file() {
        let region = "<<<<<<< ours\na\n=======\nb\n>>>>>>> theirs\n";
        let file = format!("before\n{region}between\n{region}after\n");
        assert_eq!(conflict_regions(&file), region.repeat(2));
    }
}
