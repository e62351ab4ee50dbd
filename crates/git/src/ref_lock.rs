//! A branch that git holds locked at one commit, ready to move to another.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use anyhow::{Context, Result, bail};
use rustix::fs::CWD;
use serde::{Deserialize, Serialize};

use super::git::{Git, succeeded};
use super::laid::Stamp;
use gatework_core::record::Oid;

/// Dropping this, or dying, lets the branch go unchanged.
pub struct RefLock {
    git: Option<Child>,
    pub files: Vec<LockFile>,
}

/// A lock that our git took, and would leave behind if it were killed.
#[derive(Serialize, Deserialize)]
pub struct LockFile {
    path: OsString,
    /// These two tell it from a later lock of somebody else's.
    inode: u64,
    changed: (i64, u32),
}

impl LockFile {
    fn at(path: PathBuf) -> Option<Self> {
        let Stamp { inode, changed, .. } = Stamp::at(CWD, &path)?;
        Some(Self {
            path: path.into(),
            inode,
            changed,
        })
    }

    pub fn remove_if_left(&self) {
        let now = Stamp::at(CWD, Path::new(&self.path));
        if now.is_some_and(|now| now.inode == self.inode && now.changed == self.changed) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

impl RefLock {
    /// `common` is the git folder that all work trees share.
    pub fn take(git: Git, common: &Path, branch: &str, old: Oid, new: Oid) -> Result<Self> {
        let mut git = git.args(["update-ref", "-m", "gatework: land", "--stdin"]);
        let mut child = git
            .0
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let (stdin, stdout) = child
            .stdin
            .as_mut()
            .zip(child.stdout.as_mut())
            .context("git has no pipes")?;
        // If git has ended already, its exit status says why.
        let _ =
            stdin.write_all(format!("start\nupdate {branch} {new} {old}\nprepare\n").as_bytes());
        let branch_lock = common.join(format!("{branch}.lock"));
        if BufReader::new(stdout)
            .lines()
            .map_while(Result::ok)
            .any(|line| line == "prepare: ok")
        {
            let paths = [branch_lock, common.join("reftable/tables.list.lock")];
            let files = paths.into_iter().filter_map(LockFile::at).collect();
            return Ok(Self {
                git: Some(child),
                files,
            });
        }
        let output = child.wait_with_output()?;
        // Git writes the new commit into the lock, and nobody else is moving the branch there.
        let is_ours =
            std::fs::read_to_string(&branch_lock).is_ok_and(|id| id.trim() == new.to_string());
        if output.status.signal().is_some() && is_ours {
            let _ = std::fs::remove_file(branch_lock);
        }
        succeeded(output)?;
        bail!("git didn't lock {branch}")
    }

    /// Where the branch is checked out, git has locked that work tree's HEAD too.
    pub fn include_head(&mut self, git_dir: &Path) {
        let paths = ["HEAD.lock", "reftable/tables.list.lock"].map(|name| git_dir.join(name));
        self.files
            .extend(paths.into_iter().filter_map(LockFile::at));
    }

    pub fn commit(mut self) -> Result<()> {
        let mut child = self.git.take().context("the branch isn't locked")?;
        let sent = child
            .stdin
            .take()
            .context("git has no input")?
            .write_all(b"commit\n");
        succeeded(child.wait_with_output()?).context("can't move the branch")?;
        self.files.clear();
        Ok(sent?)
    }
}

impl Drop for RefLock {
    fn drop(&mut self) {
        if let Some(child) = self.git.take() {
            let _ = child.wait_with_output();
        }
        self.files.iter().for_each(LockFile::remove_if_left);
    }
}
