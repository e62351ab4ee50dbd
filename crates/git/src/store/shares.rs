//! Divides what a person has made of a goal's branch among the goal's nodes, file by file.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gatework_core::plan::{Plan, Subject};
use gatework_core::record::{Change, Oid};

use crate::Objects;

/// What a node had done before the person's commits.
#[derive(Clone, Default)]
pub struct EarlierWork {
    /// There is none if the node has done nothing yet, or if its work has landed.
    pub artifact: Option<Change>,
    pub fixes: Vec<Change>,
    /// The artifact has passed its gate, so the node keeps it if the person has left it alone.
    pub has_passed: bool,
}

impl Objects {
    /// `branch` is the whole change on the goal's branch, and `works` has each node in the plan's
    /// order. Returns the place and the new work of each node whose work is no longer the same.
    pub fn divide(
        &self,
        branch: Change,
        plan: &Plan,
        works: &[EarlierWork],
    ) -> Result<Vec<(usize, Change)>> {
        if self.is_unchanged(branch, plan, works)? {
            return Ok(Vec::new());
        }
        let on_branch = self.changed_paths([branch])?;
        let writers = self.last_writers(&on_branch, plan, works)?;
        let mut shares = Vec::new();
        let mut tree = branch.from;
        for (node, work) in works.iter().enumerate() {
            let as_it_was = self.merge(tree, work.artifact.as_slice(), &|_| true)?;
            // What the person has taken back is no longer any node's work. Outputs reach no branch.
            let is_kept = |path: &[u8]| on_branch.contains(path) || plan.is_output(path);
            let kept = self.merge(tree, work.artifact.as_slice(), &is_kept)?;
            let own = writers.get(&node).into_iter().flatten().copied();
            let conflicts = kept.conflicts.iter().map(|conflict| &conflict.path[..]);
            let share = Change {
                from: tree,
                to: self.with_versions_of(kept.tree, branch.to, own.chain(conflicts))?,
            };
            let is_same = as_it_was.conflicts.is_empty() && as_it_was.tree == share.to;
            if !is_same || (!work.has_passed && !share.is_empty()) {
                shares.push((node, share));
            }
            tree = share.to;
        }
        Ok(shares)
    }

    /// Whether the branch has just the work that has passed, as after a clean rebase.
    fn is_unchanged(&self, branch: Change, plan: &Plan, works: &[EarlierWork]) -> Result<bool> {
        if works
            .iter()
            .any(|work| work.artifact.is_some() && !work.has_passed)
        {
            return Ok(false);
        }
        let artifacts = works.iter().filter_map(|work| work.artifact);
        let fixes = works.iter().flat_map(|work| work.fixes.iter().copied());
        let changes: Vec<Change> = artifacts.chain(fixes).collect();
        let merged = self.merge(branch.from, &changes, &|path| !plan.is_output(path))?;
        Ok(merged.conflicts.is_empty() && merged.tree == branch.to)
    }

    /// Gives each path to the last node that has written it, or else to the likeliest owner.
    fn last_writers<'p>(
        &self,
        paths: &'p BTreeSet<Vec<u8>>,
        plan: &Plan,
        works: &[EarlierWork],
    ) -> Result<BTreeMap<usize, Vec<&'p [u8]>>> {
        let mut last_writer = BTreeMap::new();
        for (node, work) in works.iter().enumerate() {
            let changes = work.artifact.iter().chain(&work.fixes).copied();
            for path in self.changed_paths(changes)? {
                last_writer.insert(path, node);
            }
        }
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for path in paths {
            let known = last_writer.get(path).copied();
            if let Some(node) = known.or_else(|| likeliest_owner(path, plan, works)) {
                by_node.entry(node).or_default().push(&path[..]);
            }
        }
        Ok(by_node)
    }

    /// Returns `tree` with each of the paths as the tree `source` has it.
    pub(super) fn with_versions_of<'p>(
        &self,
        tree: Oid,
        source: Oid,
        paths: impl Iterator<Item = &'p [u8]>,
    ) -> Result<Oid> {
        let mut wanted = self.edit(source);
        let mut versions = Vec::new();
        for path in paths {
            versions.push((path, wanted.get(path)?));
        }
        // Deletions come first, since they may make room.
        versions.sort_by_key(|(_, entry)| entry.is_some());
        let mut editor = self.edit(tree);
        for (path, entry) in versions {
            editor.set(path, entry)?;
        }
        editor.write()
    }
}

/// A node that may write the path comes first, and of those the last that has done some work. A path
/// that no node owns goes to one whose gate sees it, if there is any.
fn likeliest_owner(path: &[u8], plan: &Plan, works: &[EarlierWork]) -> Option<usize> {
    let writers = (0..works.len()).filter(|node| !plan.nodes[*node].delegate);
    writers.max_by_key(|node| {
        let rules = plan.rules(*node, false);
        let (view, _) = plan.view_scopes(Subject::Node(*node));
        (
            rules.breach(path).is_none(),
            rules.is_owned(path),
            works[*node].artifact.is_some(),
            view.matches(path),
        )
    })
}
