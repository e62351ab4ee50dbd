//! Questions about the history of the user's repository, asked of git's plumbing.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;

use super::{Entry, Repo};
use crate::record::Oid;

/// Each version that some commits gave a file, by its path. None is a deletion.
pub type Versions = HashMap<Vec<u8>, Vec<Option<Entry>>>;

impl Repo {
    /// The versions that the commits from `base` to `tip` wrote.
    pub(super) fn versions_since(&self, base: Oid, tip: Oid) -> Result<Versions> {
        let commits = self.git().args(["rev-list", &format!("{base}..{tip}")]);
        let diffs = ["diff-tree", "--stdin", "-r", "-z", "--no-commit-id", "--no-renames"];
        let raw = commits.feed_into(b"", Some(self.git().args(diffs)))?;
        let mut versions = Versions::new();
        let mut fields = raw.split_str("\0");
        while let Some((change, path)) = fields.next().zip(fields.next()) {
            // That is ":old-mode new-mode old-id new-id status".
            let words = Vec::from_iter(change.fields());
            let [_, mode, _, id, _] = words[..] else { continue };
            versions.entry(path.into()).or_default().push(entry(mode, id)?);
        }
        Ok(versions)
    }

    /// The messages of those commits from `base` to `tip` that name evidence of gatework's.
    pub(super) fn messages_with_evidence(&self, base: Oid, tip: Oid) -> Result<String> {
        let list = ["rev-list", "--format=%B", "--fixed-strings", "--grep=Gatework-Evidence: "];
        self.git().args(list).args([format!("{base}..{tip}")]).text()
    }

    /// Goes back from a commit to the last one in which a file was different. Returns that commit
    /// and the file as it was there, or None at the start of the history.
    pub(super) fn earlier_version(
        &self,
        commit: Oid,
        path: &[u8],
    ) -> Result<Option<(Oid, Option<Entry>)>> {
        let git = || self.git().args(["--literal-pathspecs"]);
        let only_the_file = [OsStr::new("--"), OsStr::from_bytes(path)];
        let last_change = git().args(["rev-list", "-1", "--first-parent", &commit.to_string()]);
        let last_change = last_change.args(only_the_file).text()?;
        if last_change.is_empty() {
            return Ok(None);
        }
        let Some(before) = self.tip(&format!("{last_change}^"))? else { return Ok(None) };
        let listed =
            git().args(["ls-tree", "-z", &before.to_string()]).args(only_the_file).run()?;
        // That is "mode kind id", a tab, and the path.
        let version = match Vec::from_iter(listed.fields().take(3))[..] {
            [mode, kind, id] if kind != b"tree" => entry(mode, id)?,
            _ => None,
        };
        Ok(Some((before, version)))
    }
}

/// From git's own text for it. A mode of zeros is no file.
fn entry(mode: &[u8], id: &[u8]) -> Result<Option<Entry>> {
    let mode = u32::from_str_radix(mode.to_str()?, 8)?;
    if mode == 0 {
        return Ok(None);
    }
    let mode = gix::objs::tree::EntryMode::try_from(mode).ok().context("git gave an odd mode")?;
    Ok(Some(Entry { mode: mode.kind(), id: id.to_str()?.parse()? }))
}
