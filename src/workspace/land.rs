//! The one change that gatework makes to a user's branch and checkout: a fast-forward.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;

use super::git::{Git, succeeded};
use super::{PathChange, Repo, show_path};
use crate::record::Oid;

#[derive(Debug, PartialEq)]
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
        let worktree =
            self.worktrees()?.into_iter().find(|tree| tree.branch.as_deref() == Some(branch));
        if let Some((operation, tree)) =
            worktree.as_ref().and_then(|tree| Some((tree.operation?, tree)))
        {
            return Ok(Landing::Refused(format!(
                "{operation} is under way in {}",
                tree.root.display()
            )));
        }
        let root = worktree.map(|tree| tree.root);
        let git = root.as_deref().map_or_else(|| self.git(), Git::in_folder);
        let transaction = match Transaction::prepare(git, branch, old, new) {
            Ok(transaction) => transaction,
            Err(_) if self.tip(branch)? != Some(old) => return Ok(Landing::BaseMoved),
            Err(error) => return Err(error),
        };
        if let Some(root) = &root {
            if let Some(path) = in_the_way(root, changes)? {
                let path = show_path(&path);
                return Ok(Landing::Refused(format!("your untracked file {path} is in the way")));
            }
            // A file that was only touched isn't an edit. This fails where there are edits.
            let _ = Git::in_folder(root).args(["update-index", "-q", "--refresh"]).run();
            let read = [
                "read-tree",
                "--no-recurse-submodules",
                "-m",
                "-u",
                &old.to_string(),
                &new.to_string(),
            ];
            if let Err(error) = Git::in_folder(root).args(read).run() {
                return Ok(Landing::Refused(format!("it would overwrite local changes ({error})")));
            }
        }
        transaction.commit()?;
        Ok(Landing::Done)
    }
}

/// An untracked file that landing would replace. Git itself would overwrite an ignored one.
fn in_the_way(root: &Path, changes: &[PathChange]) -> Result<Option<Vec<u8>>> {
    let mut suspects = Vec::new();
    for change in changes.iter().filter(|change| change.old.is_none()) {
        let folders = change.path.find_iter("/").map(|end| &change.path[..end]);
        for path in folders.chain([&change.path[..]]) {
            let Ok(found) = root.join(OsStr::from_bytes(path)).symlink_metadata() else { break };
            if !found.is_dir() || path == change.path {
                suspects.push(path);
                break;
            }
        }
    }
    for batch in Vec::from_iter(HashSet::<_>::from_iter(suspects)).chunks(200) {
        let list =
            Git::in_folder(root).args(["--literal-pathspecs", "ls-files", "--others", "-z", "--"]);
        let untracked = list.args(batch.iter().map(|path| OsStr::from_bytes(path))).run()?;
        if let Some(path) = untracked.split_str("\0").find(|path| !path.is_empty()) {
            return Ok(Some(path.to_vec()));
        }
    }
    Ok(None)
}

/// A ref that git holds locked. Dropping this, or dying, lets it go unchanged.
struct Transaction(Option<Child>);

impl Transaction {
    fn prepare(git: Git, name: &str, old: Oid, new: Oid) -> Result<Self> {
        let mut git = git.args(["update-ref", "-m", "gatework: land", "--stdin"]);
        let mut child =
            git.0.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (stdin, stdout) =
            child.stdin.as_mut().zip(child.stdout.as_mut()).context("git has no pipes")?;
        stdin.write_all(format!("start\nupdate {name} {new} {old}\nprepare\n").as_bytes())?;
        if BufReader::new(stdout).lines().map_while(Result::ok).any(|line| line == "prepare: ok") {
            return Ok(Self(Some(child)));
        }
        succeeded(child.wait_with_output()?)?;
        anyhow::bail!("git didn't lock {name}")
    }

    fn commit(mut self) -> Result<()> {
        let mut child = self.0.take().context("the transaction is over")?;
        child.stdin.as_mut().context("git has no input")?.write_all(b"commit\n")?;
        succeeded(child.wait_with_output()?).map(drop)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if let Some(child) = self.0.take() {
            let _ = child.wait_with_output();
        }
    }
}
