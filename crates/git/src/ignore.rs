//! Git's rules for which new files to ignore, as they stand in one folder of a workspace.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gix::bstr::ByteSlice;
use gix::glob::pattern::Case;

use super::scan::Unusable;
use super::{UserGit, show_path};

/// Git passes over a larger ignore file.
pub const MAX_FILE_BYTES: u64 = 100 << 20;
/// Each new file is held against all the patterns above it, so an agent may not write them without end.
const MAX_PATTERN_BYTES: usize = 2 << 20;

pub struct Ignores {
    search: gix::ignore::Search,
    case: Case,
    /// The bytes of the patterns of each `.gitignore` in force, from the outermost.
    sizes: Vec<usize>,
}

impl Ignores {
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
            let limit = MAX_PATTERN_BYTES >> 20;
            let path = show_path(path);
            return Err(Unusable(format!(
                "{path} passes the limit of {limit} MiB of patterns"
            ))
            .into());
        }
        let source = PathBuf::from(OsStr::from_bytes(path));
        self.search.add_patterns_buffer(
            &patterns,
            source,
            Some(Path::new("")),
            Default::default(),
        )?;
        self.sizes.push(patterns.len());
        Ok(())
    }

    /// How many `.gitignore` files are in force.
    pub fn depth(&self) -> usize {
        self.sizes.len()
    }

    /// Forgets those that were added since `depth` was asked.
    pub fn truncate(&mut self, depth: usize) {
        self.sizes.truncate(depth);
        // The user's own patterns come first.
        self.search.patterns.truncate(depth + 1);
    }

    /// The caller knows whether a folder above the path is ignored.
    pub fn matches(&self, path: &[u8], is_folder: bool) -> bool {
        let rule =
            self.search
                .pattern_matching_relative_path(path.as_bstr(), Some(is_folder), self.case);
        rule.is_some_and(|rule| !rule.pattern.is_negative())
    }
}

/// The lines of an ignore file that git takes as patterns, in a form that git and gix read alike,
/// and that may be joined to another such.
pub fn patterns_in(content: &[u8]) -> Vec<u8> {
    let content = content
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(content);
    // gix would take the byte order mark of any encoding off the first line.
    let mut patterns = b"\n".to_vec();
    for line in content.split_str("\n") {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        let line = &line[..line.find_byte(0).unwrap_or(line.len())];
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        patterns.extend(line);
        // Each reader takes one carriage return off a line.
        patterns.extend(if line.ends_with(b"\r") {
            &b"\r\n"[..]
        } else {
            b"\n"
        });
    }
    patterns
}

#[cfg(test)]
mod tests;
