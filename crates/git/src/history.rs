//! Questions about the history of the user's repository, asked of git's plumbing.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;

use super::{Repo, TreeEntry};
use gatework_core::record::Oid;

/// Each version that some commits gave a file, by its path. None is a deletion.
pub type Versions = HashMap<Vec<u8>, Vec<Option<TreeEntry>>>;

impl Repo {
    /// The versions that the commits from `base` to `tip` wrote.
    pub(super) fn versions_since(&self, base: Oid, tip: Oid) -> Result<Versions> {
        let commits = self.git().args(["rev-list", &format!("{base}..{tip}")]);
        let diffs = [
            "diff-tree",
            "--stdin",
            "-r",
            "-z",
            "--no-commit-id",
            "--no-renames",
        ];
        let raw = commits.feed_into(b"", Some(self.git().args(diffs)))?;
        let mut versions = Versions::new();
        let mut fields = raw.split_str("\0");
        while let Some((change, path)) = fields.next().zip(fields.next()) {
            // That is ":old-mode new-mode old-id new-id status".
            let words = Vec::from_iter(change.fields());
            let [_, mode, _, id, _] = words[..] else {
                continue;
            };
            versions
                .entry(path.into())
                .or_default()
                .push(entry(mode, id)?);
        }
        Ok(versions)
    }

    /// The messages of those commits from `base` to `tip` that name evidence of gatework's.
    pub(super) fn messages_with_evidence(&self, base: Oid, tip: Oid) -> Result<String> {
        let list = [
            "rev-list",
            "--format=%B",
            "--fixed-strings",
            "--grep=Gatework-Evidence: ",
        ];
        self.git()
            .args(list)
            .args([format!("{base}..{tip}")])
            .text()
    }

    /// Goes back from a commit to the last one in which a file was different. Returns that commit
    /// and the file as it was there, or None at the start of the history.
    pub(super) fn earlier_version(
        &self,
        commit: Oid,
        path: &[u8],
    ) -> Result<Option<(Oid, Option<TreeEntry>)>> {
        let Some(last_change) = self.last_change(commit, path)? else {
            return Ok(None);
        };
        let Some(before) = self.tip(&format!("{last_change}^"))? else {
            return Ok(None);
        };
        let list = self.git().args([
            "--literal-pathspecs",
            "ls-tree",
            "-z",
            &before.to_string(),
            "--",
        ]);
        let listed = list.args([OsStr::from_bytes(path)]).run()?;
        // That is "mode kind id", a tab, and the path.
        let version = match Vec::from_iter(listed.fields().take(3))[..] {
            [mode, kind, id] if kind != b"tree" => entry(mode, id)?,
            _ => None,
        };
        Ok(Some((before, version)))
    }

    /// For a file that `commit` no longer has: where the commit that removed it moved it to.
    pub(super) fn renamed_to(&self, commit: Oid, path: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(removal) = self.last_change(commit, path)? else {
            return Ok(None);
        };
        let Some(before) = self.tip(&format!("{removal}^"))? else {
            return Ok(None);
        };
        let find = [
            "diff-tree",
            "-r",
            "-z",
            "--name-status",
            "-M",
            "--no-rename-empty",
            "--diff-filter=R",
        ];
        let listed = self
            .git()
            .args(find)
            .args([before.to_string(), removal.to_string()])
            .run()?;
        // Each rename is a status, the old path and the new one.
        let fields = Vec::from_iter(listed.split_str("\0"));
        Ok(fields
            .chunks_exact(3)
            .find(|rename| rename[1] == path)
            .map(|rename| rename[2].into()))
    }

    /// The last commit up to this one that changed the file, along first parents.
    fn last_change(&self, commit: Oid, path: &[u8]) -> Result<Option<Oid>> {
        let list = [
            "--literal-pathspecs",
            "rev-list",
            "-1",
            "--first-parent",
            &commit.to_string(),
            "--",
        ];
        let found = self
            .git()
            .args(list)
            .args([OsStr::from_bytes(path)])
            .text()?;
        Some(found)
            .filter(|id| !id.is_empty())
            .map(|id| id.parse())
            .transpose()
    }
}

/// From git's own text for it. A mode of zeros is no file.
fn entry(mode: &[u8], id: &[u8]) -> Result<Option<TreeEntry>> {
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
