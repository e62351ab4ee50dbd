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
        let Some(root) = &root else {
            return transaction.commit_after(None).map(|()| Landing::Done);
        };
        if let Some(path) = in_the_way(root, changes)? {
            return Ok(Landing::Refused(format!(
                "your untracked file {} is in the way",
                show_path(&path)
            )));
        }
        // A file that was only touched isn't an edit. This fails where there are edits.
        let _ = Git::in_folder(root).args(["update-index", "-q", "--refresh"]).run();
        let read_tree = |flags: &[&str]| {
            let git =
                Git::in_folder(root).args(["read-tree", "--no-recurse-submodules", "-m", "-u"]);
            git.args(flags).args([old, new].map(|id| id.to_string()))
        };
        match read_tree(&["--dry-run"]).run() {
            Ok(_) => {}
            Err(error) if error.to_string().contains("index.lock") => return Err(error),
            Err(error) => {
                return Ok(Landing::Refused(format!("it would overwrite local changes ({error})")));
            }
        }
        transaction.commit_after(Some(read_tree(&[]))).inspect_err(|_| restore(root, changes))?;
        Ok(Landing::Done)
    }
}

/// Undoes a checkout that failed halfway. None of these paths held anything of the user's.
fn restore(root: &Path, changes: &[PathChange]) {
    let list = Git::in_folder(root).args(["ls-files", "-z"]).run().unwrap_or_default();
    let tracked = HashSet::<&[u8]>::from_iter(list.split_str("\0"));
    let (known, added): (Vec<_>, Vec<_>) =
        changes.iter().map(|change| &change.path[..]).partition(|path| tracked.contains(path));
    for path in added {
        let _ = std::fs::remove_file(root.join(OsStr::from_bytes(path)));
    }
    let _ = Git::in_folder(root)
        .args(["checkout-index", "--force", "-u", "-z", "--stdin"])
        .feed(&known.join(&0));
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

    /// A shell runs `first` and gives the word, so that both happen even if this process is killed.
    fn commit_after(mut self, first: Option<Git>) -> Result<()> {
        let mut child = self.0.take().context("the transaction is over")?;
        let mut shell = Git::in_shell(r#""$@" >&2 && echo commit"#, first);
        shell.0.stdout(child.stdin.take().context("git has no input")?);
        let ran = shell.run();
        succeeded(child.wait_with_output()?).and(ran).map(drop)
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if let Some(child) = self.0.take() {
            let _ = child.wait_with_output();
        }
    }
}
