//! Asks git's plumbing about the history of the user's repository.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use gatework_core::record::Oid;
use gix::bstr::ByteSlice;

use crate::store::EVIDENCE_TRAILER;
use crate::{Repo, TreeEntry};

/// Each version that some commits gave a file, by the file's path. `None` is a deletion.
pub(crate) type VersionsByPath = HashMap<Vec<u8>, Vec<Option<TreeEntry>>>;

/// A file as one commit had it.
pub(crate) struct FileVersion {
    pub commit: Oid,
    pub entry: Option<TreeEntry>,
}

/// A commit that changed some file, with its first parent.
struct ChangingCommit {
    commit: Oid,
    parent: Oid,
}

impl Repo {
    /// Returns the versions that the commits from `base` to `tip` wrote.
    pub(crate) fn versions_since(&self, base: Oid, tip: Oid) -> Result<VersionsByPath> {
        let list_commits = self.git().args(["rev-list", &format!("{base}..{tip}")]);
        let diff_commits = self
            .git()
            .args(["diff-tree", "--stdin", "-r", "-z"])
            .args(["--no-commit-id", "--no-renames"]);
        let listing = list_commits.pipe_into(b"", diff_commits)?;

        let mut versions = VersionsByPath::new();
        let fields: Vec<_> = listing.split_str("\0").collect();
        for [change, path] in fields.as_chunks().0 {
            let words: Vec<_> = change.fields().collect();
            if let [_old_mode, mode, _old_id, id, _status] = words[..] {
                let entry = parse_entry(mode, id)?;
                versions.entry(path.to_vec()).or_default().push(entry);
            }
        }
        Ok(versions)
    }

    /// Returns the messages of those commits from `base` to `tip` that name evidence of gatework's.
    pub(crate) fn messages_with_evidence(&self, base: Oid, tip: Oid) -> Result<String> {
        self.git()
            .args(["rev-list", "--format=%B", "--fixed-strings"])
            .arg(format!("--grep={EVIDENCE_TRAILER}"))
            .arg(format!("{base}..{tip}"))
            .text()
    }

    /// Goes back from a commit to the last one in which the file was different. Returns `None` at the
    /// start of the history.
    pub(crate) fn earlier_version(&self, commit: Oid, path: &[u8]) -> Result<Option<FileVersion>> {
        let Some(change) = self.last_change(commit, path)? else {
            return Ok(None);
        };
        let listing = self
            .git()
            .args(["--literal-pathspecs", "ls-tree", "-z"])
            .args([&change.parent.to_string(), "--"])
            .arg(OsStr::from_bytes(path))
            .run()?;
        let words: Vec<_> = listing.fields().take(3).collect();
        let entry = match words[..] {
            [mode, kind, id] if kind != b"tree" => parse_entry(mode, id)?,
            _ => None,
        };
        Ok(Some(FileVersion {
            commit: change.parent,
            entry,
        }))
    }

    /// Returns the new path of a file that `commit` no longer has, if its removal was a rename.
    pub(crate) fn renamed_to(&self, commit: Oid, path: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(removal) = self.last_change(commit, path)? else {
            return Ok(None);
        };
        let listing = self
            .git()
            .args(["diff-tree", "-r", "-z", "--name-status"])
            .args(["-M", "--no-rename-empty", "--diff-filter=R"])
            .args([removal.parent.to_string(), removal.commit.to_string()])
            .run()?;
        let fields: Vec<_> = listing.split_str("\0").collect();
        for [_status, old_path, new_path] in fields.as_chunks().0 {
            if *old_path == path {
                return Ok(Some(new_path.to_vec()));
            }
        }
        Ok(None)
    }

    /// Finds the last commit up to `tip` that changed the file, along first parents. A commit with no
    /// parent doesn't count.
    fn last_change(&self, tip: Oid, path: &[u8]) -> Result<Option<ChangingCommit>> {
        let answer = self
            .git()
            .args(["--literal-pathspecs", "rev-list", "-1", "--first-parent"])
            .args([&tip.to_string(), "--"])
            .arg(OsStr::from_bytes(path))
            .text()?;
        if answer.is_empty() {
            return Ok(None);
        }
        let commit: Oid = answer.parse()?;
        let parent = self.tip(&format!("{commit}^"))?;
        Ok(parent.map(|parent| ChangingCommit { commit, parent }))
    }
}

/// Reads a mode and an id as git prints them. A mode of zeros means that there is no file.
fn parse_entry(mode: &[u8], id: &[u8]) -> Result<Option<TreeEntry>> {
    let mode = u32::from_str_radix(mode.to_str()?, 8)?;
    if mode == 0 {
        return Ok(None);
    }
    let mode = gix::objs::tree::EntryMode::try_from(mode)
        .ok()
        .context("git gave an odd mode")?;
    Ok(Some(TreeEntry {
        mode: mode.kind(),
        id: id.to_str()?.parse()?,
    }))
}
