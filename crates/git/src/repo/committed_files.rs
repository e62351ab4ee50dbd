//! Reads a file as a commit has it, without checking anything out.

use anyhow::{Context, Result};
use gatework_core::record::Oid;
use gix::bstr::ByteSlice;

use super::Repo;

impl Repo {
    /// Follows symlinks within the commit. Returns None unless the path leads to a file there.
    pub fn committed_file(&self, commit: Oid, path: &str) -> Result<Option<Vec<u8>>> {
        // Git would take such a path for two requests.
        if path.contains('\n') {
            return Ok(None);
        }
        let answer = self
            .git()
            .args(["cat-file", "--batch=%(objecttype)", "--follow-symlinks"])
            .run_with_input(format!("{commit}:{path}\n").as_bytes())?;
        let (kind, rest) = answer.split_once_str("\n").context("git gave no answer")?;
        // Git ends the content with a line break of its own.
        Ok(rest
            .strip_suffix(b"\n")
            .filter(|_| kind == b"blob")
            .map(Into::into))
    }
}
