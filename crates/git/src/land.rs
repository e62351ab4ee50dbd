//! The one change that gatework makes to a user's branch and checkout: a fast-forward.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::git::Git;
use super::lander::{LandingOrder, LandingProcess};
use super::ref_lock::RefLock;
use super::{PathChange, Repo, show_path};
use gatework_core::record::Oid;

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
        let worktree = self
            .worktrees()?
            .into_iter()
            .find(|tree| tree.branch.as_deref() == Some(branch));
        let Some(worktree) = worktree else {
            return match RefLock::take(self.git(), &self.common, branch, old, new) {
                Ok(lock) => lock.commit().map(|()| Landing::Done),
                Err(_) if self.tip(branch)? != Some(old) => Ok(Landing::BaseMoved),
                Err(error) => Err(error),
            };
        };
        if let Some(operation) = worktree.operation {
            let root = worktree.root.display();
            return Ok(Landing::Refused(format!(
                "{operation} is under way in {root}"
            )));
        }
        let lander = LandingProcess::of(&worktree.root)?;
        if let Some(saved) = lander.settle_abandoned()? {
            return Ok(Landing::Refused(format!(
                "an earlier landing was killed halfway, and is now undone; land again. In case you \
                 had edited them since, the files that it left are kept in {}",
                saved.display()
            )));
        }
        if self.tip(branch)? != Some(old) {
            return Ok(Landing::BaseMoved);
        }
        if let Some(path) = in_the_way(&worktree.root, changes)? {
            return Ok(Landing::Refused(format!(
                "your untracked file {} is in the way",
                show_path(&path)
            )));
        }
        lander.start(&LandingOrder {
            root: worktree.root.into(),
            common: self.common.clone().into(),
            branch: branch.into(),
            old,
            new,
            paths: changes.iter().map(|change| change.path.clone()).collect(),
            blobs: changes
                .iter()
                .flat_map(|change| [change.old, change.new])
                .flatten()
                .map(|entry| entry.id)
                .collect(),
        })
    }
}

/// An untracked file that landing would replace. Git itself would overwrite an ignored one.
fn in_the_way(root: &Path, changes: &[PathChange]) -> Result<Option<Vec<u8>>> {
    let mut suspects = Vec::new();
    for change in changes.iter().filter(|change| change.old.is_none()) {
        let folders = change.path.find_iter("/").map(|end| &change.path[..end]);
        for path in folders.chain([&change.path[..]]) {
            let Ok(found) = root.join(OsStr::from_bytes(path)).symlink_metadata() else {
                break;
            };
            if !found.is_dir() || path == change.path {
                suspects.push(path);
                break;
            }
        }
    }
    for batch in Vec::from_iter(HashSet::<_>::from_iter(suspects)).chunks(200) {
        let list =
            Git::in_folder(root).args(["--literal-pathspecs", "ls-files", "--others", "-z", "--"]);
        let untracked = list
            .args(batch.iter().map(|path| OsStr::from_bytes(path)))
            .run()?;
        if let Some(path) = untracked.split_str("\0").find(|path| !path.is_empty()) {
            return Ok(Some(path.to_vec()));
        }
    }
    Ok(None)
}
