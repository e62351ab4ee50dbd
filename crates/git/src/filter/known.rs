//! Recognizes Git LFS and git-crypt, whose files must never be committed as they were written.

use gix::bstr::ByteSlice;

use super::fragments::Fragments;

/// A file counts as an edited pointer only if one of this many first lines comes from a pointer. An
/// archive may well hold a pointer somewhere further down.
const POINTER_SEARCH_LINES: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KnownFilter {
    Lfs,
    GitCrypt,
}

impl KnownFilter {
    pub fn named(filter: &str) -> Option<Self> {
        if filter == "lfs" {
            return Some(Self::Lfs);
        }
        // git-crypt adds the name of any key but the default one.
        if filter == "git-crypt" || filter.starts_with("git-crypt-") {
            return Some(Self::GitCrypt);
        }
        None
    }

    /// Returns the filter whose stored files begin as these bytes do.
    pub fn by_header(bytes: &[u8]) -> Option<Self> {
        [Self::Lfs, Self::GitCrypt]
            .into_iter()
            .find(|known| bytes.starts_with(known.header()))
    }

    /// Each file that the filter has stored begins with these bytes.
    pub fn header(self) -> &'static [u8] {
        match self {
            Self::Lfs => b"version https://git-lfs.github.com/spec/v1",
            Self::GitCrypt => b"\0GITCRYPT\0",
        }
    }

    /// Whether the header is in the bytes, even if an edit has put something before it.
    pub fn has_header_inside(self, bytes: &[u8]) -> bool {
        match self {
            Self::Lfs => has_early_line(bytes, self.header()),
            Self::GitCrypt => bytes.contains_str(self.header()),
        }
    }

    /// Whether `bytes` was made by editing `stored`, where that is a file that this filter stored.
    pub fn is_edit_of(self, stored: &[u8], bytes: &[u8]) -> bool {
        if !stored.starts_with(self.header()) {
            return false;
        }
        match self {
            Self::Lfs => stored
                .lines()
                .find(|line| line.starts_with(b"oid "))
                .is_some_and(|object_line| has_early_line(bytes, object_line)),
            Self::GitCrypt => Fragments::long_ones_of(stored).occur_in(bytes),
        }
    }
}

fn has_early_line(bytes: &[u8], wanted: &[u8]) -> bool {
    bytes
        .lines()
        .take(POINTER_SEARCH_LINES)
        .any(|line| line == wanted)
}
