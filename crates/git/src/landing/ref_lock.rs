//! Has git hold a branch locked at one commit, ready to move to another.

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Child;

use anyhow::{Context, Result, bail};
use gatework_core::record::Oid;
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use crate::command::{Git, stdout_or_error};
use crate::repo::empty_base::empty_base;
use crate::workspace::stamp::{FileTime, Stamp};

/// In a repository whose refs are in a reftable, git locks this file instead of each ref.
const REFTABLE_LOCK: &str = "reftable/tables.list.lock";

/// If this is dropped, or its process dies, the branch is released unchanged.
pub(super) struct RefLock {
    git: Option<Child>,
    pub files: Vec<RefLockFile>,
}

/// A lock that our git took, and would leave behind if it were killed. Its inode and change time tell
/// it from a later lock of somebody else's.
#[derive(Serialize, Deserialize)]
pub(super) struct RefLockFile {
    path: OsString,
    inode: u64,
    changed: FileTime,
}

impl RefLock {
    /// `common` is the git folder that all work trees share.
    pub fn take(git: Git, common: &Path, branch: &str, old: Oid, new: Oid) -> Result<Self> {
        // To git, an id of zeros says that the branch must not exist.
        let hash = old.0.kind();
        let old = if old == empty_base(hash)? {
            Oid(hash.null())
        } else {
            old
        };
        let mut child = git
            .args(["update-ref", "-m", "gatework: land", "--stdin"])
            .spawn_piped()?;
        let branch_lock = common.join(format!("{branch}.lock"));
        if prepare(&mut child, &format!("update {branch} {new} {old}"))? {
            let mut lock = Self {
                git: Some(child),
                files: Vec::new(),
            };
            lock.record_file(branch_lock);
            lock.record_file(common.join(REFTABLE_LOCK));
            return Ok(lock);
        }
        let output = child.wait_with_output()?;
        let was_killed = output.status.signal().is_some();
        // Git writes the new commit into the lock, and nobody else is moving the branch there.
        let is_ours = fs::read_to_string(&branch_lock).is_ok_and(|id| id.trim() == new.to_string());
        if was_killed && is_ours {
            let _ = fs::remove_file(branch_lock);
        }
        stdout_or_error(output)?;
        bail!("git didn't lock {branch}")
    }

    /// Where the branch is checked out, git has locked that work tree's HEAD too.
    pub fn include_head(&mut self, git_dir: &Path) {
        self.record_file(git_dir.join("HEAD.lock"));
        self.record_file(git_dir.join(REFTABLE_LOCK));
    }

    fn record_file(&mut self, path: PathBuf) {
        if let Some(stamp) = Stamp::at(CWD, &path) {
            self.files.push(RefLockFile {
                path: path.into(),
                inode: stamp.inode,
                changed: stamp.changed,
            });
        }
    }

    /// Moves the branch.
    pub fn commit(mut self) -> Result<()> {
        let mut child = self.git.take().context("the branch isn't locked")?;
        let stdin = child.stdin.as_mut().context("git has no input")?;
        let sent = stdin.write_all(b"commit\n");
        stdout_or_error(child.wait_with_output()?).context("can't move the branch")?;
        self.files.clear();
        Ok(sent?)
    }
}

impl Drop for RefLock {
    fn drop(&mut self) {
        if let Some(child) = self.git.take() {
            // This closes git's input, which makes it abandon the transaction.
            let _ = child.wait_with_output();
        }
        for file in &self.files {
            file.remove_if_ours();
        }
    }
}

impl RefLockFile {
    pub fn remove_if_ours(&self) {
        let now = Stamp::at(CWD, Path::new(&self.path));
        if now.is_some_and(|now| now.inode == self.inode && now.changed == self.changed) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Starts a transaction in `git update-ref --stdin`, and returns whether git has taken its locks.
fn prepare(git: &mut Child, update: &str) -> Result<bool> {
    let stdin = git.stdin.as_mut().context("git has no pipes")?;
    let stdout = git.stdout.as_mut().context("git has no pipes")?;
    // If git has ended already, its exit status says why.
    let _ = stdin.write_all(format!("start\n{update}\nprepare\n").as_bytes());
    // This reply is part of the command's protocol, and is never translated.
    let mut replies = BufReader::new(stdout).lines().map_while(Result::ok);
    Ok(replies.any(|reply| reply == "prepare: ok"))
}
