//! Turns what an agent left in its workspace into an artifact, and holds it to the node's rules.

mod apply_artifact;
mod content_hash;
pub(crate) mod difference;
pub(crate) mod ignore;
#[cfg(test)]
mod ignore_tests;
mod left_out;
mod moved_links;
mod scan;
#[cfg(test)]
mod tests;
mod uncommitted;

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use gatework_core::plan::{Rules, Scope};
use gatework_core::record::{Breach, Change, DiffStat, Digest, Fault, LeftOut, Oid, Violation};
use gatework_core::secrets::Secrets;

use self::difference::{FileDifference, check_limits};
use crate::filter::Filtering;
use crate::store::patch::patch_id;
use crate::{Objects, PathChange, PopulatedWorkspace, TreeEntry, UserGit, show_path};

/// At most this many dropped strays are listed.
const MAX_DROPPED: usize = 200;

#[derive(Clone, Copy)]
pub struct Workspace<'a> {
    pub root: &'a Path,
    /// The files that the agent found there.
    pub given: Oid,
    /// Without this record, as after a restart, every file is read.
    pub populated: Option<&'a PopulatedWorkspace>,
}

/// What the files of a workspace are judged by.
pub struct CaptureRules<'a> {
    /// The tree of the goal's base. Its attributes say which paths have a filter.
    pub base: Oid,
    /// The change from the node's input to the work that the agent began with.
    pub start: Change,
    pub rules: &'a Rules<'a>,
    /// Whether a change to a path that the node doesn't own is dropped, rather than being a fault.
    pub drop_strays: bool,
    pub secrets: &'a Secrets,
    pub user: &'a UserGit,
}

pub struct Captured {
    /// The input tree with the permitted changes only.
    pub output: Oid,
    pub patch: Digest,
    pub stat: DiffStat,
    pub dropped: Vec<String>,
    pub left_out: Vec<LeftOut>,
    pub fault: Option<Fault>,
}

/// The agent has left its workspace in a state that can't be captured. This error is the agent's
/// fault, and any other is the machine's.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct UnusableWorkspace(pub String);

/// What a capture has found that doesn't go into the artifact.
#[derive(Default)]
struct Exclusions {
    violations: Vec<Violation>,
    dropped: Vec<String>,
    left_out: Vec<LeftOut>,
    /// The fault of the first file that was refused for its content.
    refusal: Option<Fault>,
}

/// A file that differs, and what is stored for it.
struct StoredFile<'a> {
    file: &'a FileDifference,
    /// `None` deletes the file.
    entry: Option<TreeEntry>,
}

impl Objects {
    /// Finds what the agent did to the files that it was given, and does the same to the work that it
    /// began with.
    pub fn capture(&self, workspace: Workspace, rules: &CaptureRules) -> Result<Captured> {
        let mut excluded = Exclusions::default();
        let (output, fault) = match self.store_changes(workspace, rules, &mut excluded) {
            Ok(output) => {
                let fault = excluded.refusal.or(Fault::ownership(excluded.violations));
                (output, fault)
            }
            Err(error) => (rules.start.to, Some(agent_fault(error, rules.secrets)?)),
        };
        let mut dropped = excluded.dropped;
        if dropped.len() > MAX_DROPPED {
            let more = dropped.len() - MAX_DROPPED;
            dropped.truncate(MAX_DROPPED);
            dropped.push(format!("and {more} more"));
        }
        let changes = self.diff(Change {
            from: rules.start.from,
            to: output,
        })?;
        Ok(Captured {
            output,
            patch: patch_id(&changes),
            stat: self.diff_stat(&changes)?,
            dropped,
            left_out: excluded.left_out,
            fault,
        })
    }

    /// Stores the workspace's files, less the ignored ones, before any agent has been there. The result
    /// is only for comparing with, since it has just a hash of each file that must be filtered.
    pub fn snapshot(&self, workspace: Workspace, rules: &CaptureRules) -> Result<Oid> {
        let files = scan::scan(self, workspace, rules)?.differences;
        check_limits(&files, "the artifact")?;
        let filtering = Filtering::new(self, workspace.root, rules, &files)?;
        let mut stored = Vec::new();
        for file in &files {
            let Some(new) = file.new else {
                stored.push(StoredFile { file, entry: None });
                continue;
            };
            let mut bytes = new.read(workspace.root, &file.path)?;
            if let Some(variable) = self.new_secret(file, &bytes, rules.secrets)? {
                bail!(
                    "{} holds the secret in {variable}, and no secret is stored; list that file in .gitignore",
                    rules.show_masked(&file.path)
                );
            }
            if filtering.filter_of(file).is_some() {
                bytes = content_hash::blob_for(&bytes);
            }
            stored.push(self.store_file(file, &bytes)?);
        }
        self.apply_files(workspace.given, stored, &mut Vec::new())
    }

    /// Returns the tree with the permitted changes.
    fn store_changes(
        &self,
        workspace: Workspace,
        rules: &CaptureRules,
        excluded: &mut Exclusions,
    ) -> Result<Oid> {
        let scanned = scan::scan(self, workspace, rules)?;
        excluded.left_out = left_out::by_folder(&scanned.ignored, rules.secrets);
        let mut files =
            self.keep_permitted(scanned.differences, workspace.root, rules, excluded)?;
        check_limits(&files, "the artifact")?;
        for deletion in scanned.newly_ignored {
            if rules.rules.breach(&deletion.path).is_none() {
                files.push(deletion);
            }
        }
        let stored = self.store_contents(&files, workspace.root, rules, excluded)?;
        let from = rules.start.to;
        let to = self.apply_files(from, stored, &mut excluded.violations)?;
        self.with_stored_line_ends(Change { from, to })
    }

    /// Keeps the differences at paths that the node may change, and records the others.
    fn keep_permitted(
        &self,
        differences: Vec<FileDifference>,
        root: &Path,
        rules: &CaptureRules,
        excluded: &mut Exclusions,
    ) -> Result<Vec<FileDifference>> {
        let paths = differences.iter().map(|file| &file.path[..]);
        let in_submodules = self.paths_in_submodules(rules.start.to, paths)?;
        let in_submodules: HashSet<Vec<u8>> = in_submodules.into_iter().map(Vec::from).collect();
        let start = self.workspace_files(rules.start.to, &Scope::default())?;
        let mut permitted = Vec::new();
        for file in differences {
            let of_submodule = in_submodules
                .contains(&file.path)
                .then_some(Breach::Submodule);
            let Some(breach) = rules.rules.breach(&file.path).or(of_submodule) else {
                permitted.push(file);
                continue;
            };
            if self.only_undoes_setup(root, &file, start, rules) {
                continue;
            }
            let path = rules.show_masked(&file.path);
            if rules.drop_strays && !rules.rules.is_owned(&file.path) {
                excluded.dropped.push(path);
            } else {
                excluded.violations.push(Violation { path, breach });
            }
        }
        Ok(permitted)
    }

    /// Whether the agent only put back what `setup` had changed, as `git restore` or `git clean` do.
    fn only_undoes_setup(
        &self,
        root: &Path,
        file: &FileDifference,
        start: Oid,
        rules: &CaptureRules,
    ) -> bool {
        // A hidden file never counts, or the agent could test a guess at its content.
        if rules.rules.hidden.iter().any(|set| set.matches(&file.path)) {
            return false;
        }
        self.is_as_in_tree(root, file, start).unwrap_or(false)
    }

    fn is_as_in_tree(&self, root: &Path, file: &FileDifference, tree: Oid) -> Result<bool> {
        match (self.lookup(tree, &file.path)?, file.new) {
            (None, None) => Ok(true),
            (Some(stored), Some(new)) => Ok(stored.mode == new.mode
                && self.size(stored.id)? == new.size
                && self.hash_blob(&new.read(root, &file.path)?)? == stored.id),
            _ => Ok(false),
        }
    }

    /// Reads, filters and stores each file, unless it is refused for its content.
    fn store_contents<'a>(
        &'a self,
        files: &'a [FileDifference],
        root: &'a Path,
        rules: &'a CaptureRules<'a>,
        excluded: &mut Exclusions,
    ) -> Result<Vec<StoredFile<'a>>> {
        let mut filtering = Filtering::new(self, root, rules, files)?;
        let mut stored = Vec::new();
        for file in files {
            if filtering.is_newly_filtered(file) {
                continue;
            }
            let Some(new) = file.new else {
                stored.push(StoredFile { file, entry: None });
                continue;
            };
            let bytes = new.read(root, &file.path)?;
            if let Some(variable) = self.new_secret(file, &bytes, rules.secrets)? {
                let path = rules.show_masked(&file.path);
                let fault = Fault::Secret { path, variable };
                excluded.refusal.get_or_insert(fault);
            } else if let Some(bytes) = filtering.add(file, bytes)? {
                stored.push(self.store_file(file, &bytes)?);
            }
        }
        for cleaned in filtering.clean_queued()? {
            stored.push(self.store_file(cleaned.file, &cleaned.bytes)?);
        }
        if excluded.refusal.is_none() {
            excluded.refusal = filtering.fault();
        }
        Ok(stored)
    }

    fn store_file<'a>(&self, file: &'a FileDifference, bytes: &[u8]) -> Result<StoredFile<'a>> {
        let entry = match file.new {
            Some(new) => Some(self.write_file(new.mode, bytes)?),
            None => None,
        };
        Ok(StoredFile { file, entry })
    }

    /// Returns the name of a secret variable whose value the agent wrote into the file or its path.
    fn new_secret(
        &self,
        file: &FileDifference,
        bytes: &[u8],
        secrets: &Secrets,
    ) -> Result<Option<String>> {
        let mut variables: BTreeSet<String> = secrets.found(bytes).map(String::from).collect();
        match file.old {
            None => variables.extend(secrets.found(&file.path).map(String::from)),
            // A value that the file had before is in the repository already.
            Some(old) if !variables.is_empty() && !old.is_submodule() => {
                let old_bytes = self.read(old.id)?;
                for variable in secrets.found(&old_bytes) {
                    variables.remove(variable);
                }
            }
            Some(_) => {}
        }
        Ok(variables.pop_first())
    }

    /// Puts the files into a tree. One that doesn't fit there, or links outside, is a violation.
    fn apply_files(
        &self,
        tree: Oid,
        mut stored: Vec<StoredFile>,
        violations: &mut Vec<Violation>,
    ) -> Result<Oid> {
        // Deletions come first, since they may make room.
        stored.sort_by_key(|stored| stored.entry.is_some());
        let mut editor = self.edit(tree);
        let mut links = Vec::new();
        let mut deletions = Vec::new();
        for StoredFile { file, entry } in stored {
            let change = || PathChange {
                path: file.path.clone(),
                old: file.old,
                new: entry,
            };
            if !editor.set(&file.path, entry)? {
                // What is in the way is hidden, or is something that the node may not delete.
                violations.push(Violation {
                    path: show_path(&file.path),
                    breach: Breach::Protected,
                });
            } else if file.is_symlink() {
                links.push(change());
            } else if entry.is_none() {
                deletions.push(change());
            }
        }
        let with_all_links = editor.write()?;
        for link in links {
            if self.link_escapes(with_all_links, &link.path)?
                && !self.is_moved_link(&link, &deletions)?
            {
                violations.push(Violation {
                    path: show_path(&link.path),
                    breach: Breach::Symlink,
                });
                editor.set(&link.path, link.old)?;
            }
        }
        editor.write()
    }
}

impl CaptureRules<'_> {
    /// Shows a path with any secret in it masked.
    pub(crate) fn show_masked(&self, path: &[u8]) -> String {
        show_path(&self.secrets.mask_bytes(path))
    }
}

/// Turns an error that the agent caused into a fault. Any other stays an error.
fn agent_fault(error: anyhow::Error, secrets: &Secrets) -> Result<Fault> {
    if let Some(UnusableWorkspace(problem)) = error.downcast_ref() {
        let problem = secrets.mask(problem);
        return Ok(Fault::Unusable { problem });
    }
    // A filter that fails may print what it was given.
    let text = format!("{error:#}");
    let masked = secrets.mask(&text);
    if masked == text {
        Err(error)
    } else {
        Err(anyhow!(masked))
    }
}
