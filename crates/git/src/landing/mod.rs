//! Makes the one change that gatework makes to a user's branch and checkout: a fast-forward. The
//! `find_` modules recognize work that a person has merged or reverted with git instead.

mod backup;
mod find_merged;
mod find_reverted;
mod journal;
mod process;
mod recovery;
mod ref_lock;
mod signing;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use gatework_core::record::Oid;
use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use self::journal::LandingOrder;
use self::ref_lock::RefLock;
use crate::command::Git;
use crate::paths::{folders_above, on_disk};
use crate::{PathChange, Repo, check_git_version, show_path};

pub use process::LandingProcess;

/// This keeps a command line within the system's limit.
const PATHS_PER_COMMAND: usize = 200;

/// How a landing ended.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Landing {
    Done,
    BaseMoved,
    Refused(String),
}

impl Repo {
    /// Moves `branch` from `old` to `new`, which differ by `changes`, or changes nothing.
    ///
    /// The ref is locked at `old` before any file is written, so a commit can't slip in between.
    pub fn land(
        &self,
        branch: &str,
        old: Oid,
        new: Oid,
        changes: &[PathChange],
    ) -> Result<Landing> {
        check_git_version(&self.git().arg("--version").text()?)?;
        let Some(worktree) = self.worktree_on(branch)? else {
            return self.land_without_checkout(branch, old, new);
        };
        if let Some(operation) = worktree.operation {
            let reason = format!("{operation} is under way in {}", worktree.root.display());
            return Ok(Landing::Refused(reason));
        }
        let process = LandingProcess::in_work_tree(&worktree.root)?;
        if let Some(kept) = process.recover_abandoned()? {
            return Ok(Landing::Refused(format!(
                "an earlier landing was killed halfway, and is now undone; land again. In case you \
                 had edited them since, the files that it left are kept in {}",
                kept.display()
            )));
        }
        if self.base_at(branch)? != Some(old) {
            return Ok(Landing::BaseMoved);
        }
        if let Some(path) = untracked_file_in_the_way(&worktree.root, changes)? {
            let reason = format!("your untracked file {} is in the way", show_path(&path));
            return Ok(Landing::Refused(reason));
        }
        let entries = changes.iter().flat_map(|change| [change.old, change.new]);
        process.run(&LandingOrder {
            root: worktree.root.into(),
            common: self.common.clone().into(),
            branch: branch.into(),
            old,
            new,
            paths: changes.iter().map(|change| change.path.clone()).collect(),
            blobs: entries.flatten().map(|entry| entry.id).collect(),
        })
    }

    fn land_without_checkout(&self, branch: &str, old: Oid, new: Oid) -> Result<Landing> {
        match RefLock::take(self.git(), &self.common, branch, old, new) {
            Ok(lock) => {
                lock.commit()?;
                Ok(Landing::Done)
            }
            Err(_) if self.tip(branch)? != Some(old) => Ok(Landing::BaseMoved),
            Err(error) => Err(error),
        }
    }
}

/// Finds an untracked file that landing would replace. Git itself would overwrite an ignored one.
fn untracked_file_in_the_way(root: &Path, changes: &[PathChange]) -> Result<Option<Vec<u8>>> {
    let obstacles: HashSet<&[u8]> = changes
        .iter()
        .filter(|change| change.old.is_none())
        .filter_map(|change| obstacle_to(root, &change.path))
        .collect();
    let obstacles: Vec<&OsStr> = obstacles.into_iter().map(OsStr::from_bytes).collect();
    for batch in obstacles.chunks(PATHS_PER_COMMAND) {
        let untracked = Git::in_folder(root)
            .args(["--literal-pathspecs", "ls-files", "--others", "-z", "--"])
            .args(batch)
            .run()?;
        if let Some(path) = untracked.split_str("\0").find(|path| !path.is_empty()) {
            return Ok(Some(path.to_vec()));
        }
    }
    Ok(None)
}

/// Finds what is on disk where a new file must go: at its path, or in place of a folder above it.
fn obstacle_to<'a>(root: &Path, new_file: &'a [u8]) -> Option<&'a [u8]> {
    for path in folders_above(new_file).chain([new_file]) {
        let metadata = on_disk(root, path).symlink_metadata().ok()?;
        if !metadata.is_dir() {
            return Some(path);
        }
    }
    Some(new_file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::sh;

    #[test]
    fn landing_changes_nothing_if_the_base_has_moved_since_it_was_looked_at() {
        let folder = tempfile::tempdir().unwrap();
        let script = "git init -qb main; git config user.name a; git config user.email a@b
            commit() { touch $1; git add $1; git commit -qm $1; git rev-parse HEAD; }
            commit old; git checkout -qb goal; commit new; git checkout -q main; commit moved";
        let commits: Vec<Oid> = sh(folder.path(), script)
            .lines()
            .map(|id| id.parse().unwrap())
            .collect();
        let [old, new, moved] = commits.try_into().unwrap();
        let repo = Repo::discover(folder.path()).unwrap();

        let landing = repo.land("refs/heads/main", old, new, &[]).unwrap();
        assert_eq!(landing, Landing::BaseMoved);
        assert_eq!(
            sh(&repo.root, "git status --porcelain; ls; git rev-parse HEAD"),
            format!("moved\nold\n{moved}\n")
        );
    }
}
