//! Tells landed work that was reverted from landed work that a person has only edited.

use std::collections::HashMap;

use anyhow::Result;
use gatework_core::record::{Base, Change, Oid};

use crate::store::editor::TreeEditor;
use crate::{Objects, PathChange, Repo, TreeEntry};

/// At most this many earlier versions of a file are looked at. Past that, its change counts as edited.
const MAX_VERSIONS: usize = 100;

/// Compares landed artifacts with one base.
pub struct RevertFinder<'a> {
    objects: &'a Objects,
    repo: &'a Repo,
    base: Base,
    /// Many artifacts are looked up in the same few trees, and an editor keeps what it has read.
    trees: HashMap<Oid, TreeEditor<'a>>,
}

/// What landed of one file.
struct LandedFile {
    /// The change that one node made.
    own: PathChange,
    /// The file before and after the whole goal, in which other nodes may have changed it too.
    before: Option<TreeEntry>,
    after: Option<TreeEntry>,
}

/// What one version of a file shows about a landed change.
enum ChangePresence {
    Present,
    Undone,
    /// The changed lines were edited again, so this version shows neither.
    Unclear,
}

impl Objects {
    pub fn reverts<'a>(&'a self, repo: &'a Repo, base: Base) -> RevertFinder<'a> {
        RevertFinder {
            objects: self,
            repo,
            base,
            trees: HashMap::new(),
        }
    }
}

impl RevertFinder<'_> {
    /// Whether the base has none of an artifact's changes left. `landed_in` is the change of the
    /// whole goal. An artifact that changed nothing in the base can't be reverted.
    pub fn has_lost(&mut self, artifact: Vec<PathChange>, landed_in: Change) -> Result<bool> {
        let mut files = Vec::new();
        for own in artifact {
            let before = self.file_in(landed_in.from, &own.path)?;
            let after = self.file_in(landed_in.to, &own.path)?;
            if before != after {
                files.push(LandedFile { own, before, after });
            }
        }
        // The current files are quicker to check than the history, and one with its change is enough.
        let mut unclear = Vec::new();
        for file in &files {
            let current = self.file_in(self.base.tree, &file.own.path)?;
            match self.presence_in(current, file)? {
                ChangePresence::Present => return Ok(false),
                ChangePresence::Undone => {}
                ChangePresence::Unclear => unclear.push(file),
            }
        }
        for file in unclear {
            if !self.was_undone_before_edits(file)? {
                return Ok(false);
            }
        }
        Ok(!files.is_empty() && !self.was_any_renamed(&files, landed_in)?)
    }

    fn file_in(&mut self, tree: Oid, path: &[u8]) -> Result<Option<TreeEntry>> {
        self.trees
            .entry(tree)
            .or_insert_with(|| self.objects.edit(tree))
            .get(path)
    }

    fn presence_in(&self, version: Option<TreeEntry>, file: &LandedFile) -> Result<ChangePresence> {
        let has_change = |old, new| self.objects.has_change(version, old, new);
        if has_change(file.before, file.after)? {
            return Ok(ChangePresence::Present);
        }
        if has_change(file.after, file.before)? || has_change(file.own.new, file.own.old)? {
            return Ok(ChangePresence::Undone);
        }
        if has_change(file.own.old, file.own.new)? {
            return Ok(ChangePresence::Present);
        }
        Ok(ChangePresence::Unclear)
    }

    /// An edit of the work and an edit after a revert can give the same file. The latest earlier
    /// version that is clear shows which it was.
    fn was_undone_before_edits(&self, file: &LandedFile) -> Result<bool> {
        let mut commit = self.base.commit;
        for _ in 0..MAX_VERSIONS {
            let Some(earlier) = self.repo.earlier_version(commit, &file.own.path)? else {
                break;
            };
            match self.presence_in(earlier.entry, file) {
                Ok(ChangePresence::Present) => return Ok(false),
                // A file that was edited on its way in has never been there as it was verified.
                Ok(ChangePresence::Undone) => return self.was_present_before(earlier.commit, file),
                // A version that can't be read, as in a partial clone, shows nothing.
                Ok(ChangePresence::Unclear) | Err(_) => commit = earlier.commit,
            }
        }
        Ok(false)
    }

    /// Whether the change was in the file at some time before this commit.
    fn was_present_before(&self, mut commit: Oid, file: &LandedFile) -> Result<bool> {
        for _ in 0..MAX_VERSIONS {
            let Some(earlier) = self.repo.earlier_version(commit, &file.own.path)? else {
                break;
            };
            if let Ok(ChangePresence::Present) = self.presence_in(earlier.entry, file) {
                return Ok(true);
            }
            commit = earlier.commit;
        }
        Ok(false)
    }

    /// Whether a file that the work added is gone only because a person renamed it.
    fn was_any_renamed(&mut self, files: &[LandedFile], landed_in: Change) -> Result<bool> {
        for file in files.iter().filter(|file| file.before.is_none()) {
            let Some(new_path) = self.repo.renamed_to(self.base.commit, &file.own.path)? else {
                continue;
            };
            // A rename back to a path from before the goal is a revert of the goal's own rename.
            if self.file_in(landed_in.from, &new_path)?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
