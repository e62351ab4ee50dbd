//! Tells landed work that was taken back from landed work that a person has only edited.

use std::collections::HashMap;

use anyhow::Result;

use super::edit::Editor;
use super::{Objects, PathChange, Repo, TreeEntry};
use gatework_core::record::{Base, Change, Oid};

/// How many earlier versions of one file are looked at. Past that, its change counts as edited.
const MAX_VERSIONS: usize = 100;

/// A base, to hold landed artifacts against.
pub struct Reverts<'a> {
    objects: &'a Objects,
    repo: &'a Repo,
    base: Base,
    /// Many artifacts are looked up in the same few trees.
    trees: HashMap<Oid, Editor<'a>>,
}

/// What landed of one file.
struct LandedFile {
    /// The change that one node made.
    own: PathChange,
    /// The file before and after the whole goal, in which other nodes may have changed it too.
    before: Option<TreeEntry>,
    after: Option<TreeEntry>,
}

impl Objects {
    pub fn reverts<'a>(&'a self, repo: &'a Repo, base: Base) -> Reverts<'a> {
        Reverts {
            objects: self,
            repo,
            base,
            trees: HashMap::new(),
        }
    }
}

impl Reverts<'_> {
    /// Whether the base has none of an artifact's changes left. `landed_in` is the change of the
    /// whole goal. An artifact that changed nothing in the base can't be reverted.
    pub fn has_lost(&mut self, artifact: Vec<PathChange>, landed_in: Change) -> Result<bool> {
        let mut files = Vec::new();
        for own in artifact {
            let before = self.version(landed_in.from, &own.path)?;
            let after = self.version(landed_in.to, &own.path)?;
            if before != after {
                files.push(LandedFile { own, before, after });
            }
        }
        // The present files are quick to ask, and one that has its change settles it.
        let mut unclear = Vec::new();
        for file in &files {
            let present = self.version(self.base.tree, &file.own.path)?;
            match self.is_undone_in(present, file)? {
                Some(false) => return Ok(false),
                Some(true) => {}
                None => unclear.push(file),
            }
        }
        for file in unclear {
            if !self.was_undone_before_edits(file)? {
                return Ok(false);
            }
        }
        Ok(!files.is_empty() && !self.was_any_moved(&files, landed_in)?)
    }

    fn version(&mut self, tree: Oid, path: &[u8]) -> Result<Option<TreeEntry>> {
        self.trees
            .entry(tree)
            .or_insert_with(|| self.objects.edit(tree))
            .get(path)
    }

    /// None where the changed lines were edited again, so that this version can't tell.
    fn is_undone_in(&self, version: Option<TreeEntry>, file: &LandedFile) -> Result<Option<bool>> {
        let has = |old, new| self.objects.has_change(version, old, new);
        Ok(if has(file.before, file.after)? {
            Some(false)
        } else if has(file.after, file.before)? || has(file.own.new, file.own.old)? {
            Some(true)
        } else if has(file.own.old, file.own.new)? {
            Some(false)
        } else {
            None
        })
    }

    /// An edit of the work and an edit after a revert can give the same file. The latest earlier
    /// version that is clear tells which it was.
    fn was_undone_before_edits(&self, file: &LandedFile) -> Result<bool> {
        let mut commit = self.base.commit;
        for _ in 0..MAX_VERSIONS {
            let Some((earlier, version)) = self.repo.earlier_version(commit, &file.own.path)?
            else {
                break;
            };
            // A version that can't be read, as in a partial clone, tells nothing.
            if let Ok(Some(is_undone)) = self.is_undone_in(version, file) {
                // A file that was edited on its way in has never been there as it was verified.
                return Ok(is_undone && self.has_ever_had(file, earlier)?);
            }
            commit = earlier;
        }
        Ok(false)
    }

    /// Whether the change was in the file at some time before this commit.
    fn has_ever_had(&self, file: &LandedFile, mut commit: Oid) -> Result<bool> {
        for _ in 0..MAX_VERSIONS {
            let Some((earlier, version)) = self.repo.earlier_version(commit, &file.own.path)?
            else {
                break;
            };
            if matches!(self.is_undone_in(version, file), Ok(Some(false))) {
                return Ok(true);
            }
            commit = earlier;
        }
        Ok(false)
    }

    /// Whether a file that the work added is gone only because a person renamed it.
    fn was_any_moved(&mut self, files: &[LandedFile], landed_in: Change) -> Result<bool> {
        for file in files.iter().filter(|file| file.before.is_none()) {
            let Some(new_path) = self.repo.renamed_to(self.base.commit, &file.own.path)? else {
                continue;
            };
            // To revert a rename is to rename the file back.
            if self.version(landed_in.from, &new_path)?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
