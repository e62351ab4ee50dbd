//! Applies git's rules for which new files to ignore.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use gix::bstr::ByteSlice;
use gix::glob::pattern::Case;

use super::UnusableWorkspace;
use crate::{UserGit, show_path};

/// Git skips a larger ignore file.
pub(crate) const MAX_FILE_BYTES: u64 = 100 << 20;
/// Each new file is matched against all the patterns above it, so their total size needs a limit.
const MAX_PATTERN_BYTES: usize = 2 << 20;

/// The patterns that are in force in one folder of a workspace.
pub(super) struct IgnoreStack {
    search: gix::ignore::Search,
    case: Case,
    /// The size in bytes of the patterns of each `.gitignore` in force, from the outermost.
    sizes: Vec<usize>,
}

impl IgnoreStack {
    pub fn new(user: &UserGit) -> Result<Self> {
        let mut search = gix::ignore::Search::default();
        search.add_patterns_buffer(&user.excludes, "exclude", None, Default::default())?;
        let case = if user.ignores_case() {
            Case::Fold
        } else {
            Case::Sensitive
        };
        Ok(Self {
            search,
            case,
            sizes: Vec::new(),
        })
    }

    /// Adds the `.gitignore` at `path`. It overrules all that were added before.
    pub fn push(&mut self, path: &[u8], content: &[u8]) -> Result<()> {
        let patterns = patterns_in(content);
        if self.sizes.iter().sum::<usize>() + patterns.len() > MAX_PATTERN_BYTES {
            bail!(UnusableWorkspace(format!(
                "{} passes the limit of {} MiB of patterns",
                show_path(path),
                MAX_PATTERN_BYTES >> 20
            )));
        }
        let source = PathBuf::from(OsStr::from_bytes(path));
        let root = Some(Path::new(""));
        self.search
            .add_patterns_buffer(&patterns, source, root, Default::default())?;
        self.sizes.push(patterns.len());
        Ok(())
    }

    /// Counts the `.gitignore` files that are in force.
    pub fn depth(&self) -> usize {
        self.sizes.len()
    }

    /// Forgets the files that were added since the stack had this depth.
    pub fn truncate(&mut self, depth: usize) {
        self.sizes.truncate(depth);
        // The user's own patterns come first.
        self.search.patterns.truncate(depth + 1);
    }

    /// This looks only at the path itself. The caller knows whether a folder above it is ignored.
    pub fn matches(&self, path: &[u8], is_folder: bool) -> bool {
        self.search
            .pattern_matching_relative_path(path.as_bstr(), Some(is_folder), self.case)
            .is_some_and(|rule| !rule.pattern.is_negative())
    }
}

/// Returns the lines of an ignore file that git takes as patterns, in a form that git and gix read
/// alike. Two such results may be joined.
///
/// Git matches patterns as bytes, so the file is not decoded.
pub(crate) fn patterns_in(content: &[u8]) -> Vec<u8> {
    // Git skips a UTF-8 byte order mark. An empty first line keeps gix from skipping any other mark.
    let content = content
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(content);
    let mut patterns = b"\n".to_vec();
    for line in content.split_str("\n") {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let line = &line[..line.find_byte(0).unwrap_or(line.len())];
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        patterns.extend(line);
        // Each reader takes one carriage return off a line, so one in the pattern needs another.
        if line.ends_with(b"\r") {
            patterns.push(b'\r');
        }
        patterns.push(b'\n');
    }
    patterns
}
