//! Takes small pieces from a file. Another file that has one of them was probably made from it.

use std::collections::HashSet;

use gix::bstr::ByteSlice;

/// Two unrelated ciphertexts don't share a run of this many bytes.
const RUN_BYTES: usize = 16;
/// A run with more white space than this could be shared by chance.
const MAX_SPACES_IN_RUN: usize = 4;
/// A shorter line or prefix proves nothing.
const MIN_BYTES: usize = 4;
/// Pieces are taken from this much of a file.
const SAMPLE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Fragments<'a> {
    runs: HashSet<&'a [u8]>,
    lines: HashSet<&'a [u8]>,
    prefixes: HashSet<&'a [u8]>,
}

impl<'a> Fragments<'a> {
    /// Takes only pieces that are too long to be shared by chance.
    pub fn long_ones_of(content: &'a [u8]) -> Self {
        let runs = sample(content)
            .chunks_exact(RUN_BYTES)
            .filter(|run| count_spaces(run) <= MAX_SPACES_IN_RUN)
            .collect();
        Self {
            runs,
            ..Self::default()
        }
    }

    /// Takes the lines and the first bytes too, since an edit may leave no other piece of a small file.
    pub fn all_of(content: &'a [u8]) -> Self {
        let mut fragments = Self::long_ones_of(content);
        fragments.lines = sample(content)
            .lines()
            .filter(|line| line.trim_ascii().len() >= MIN_BYTES)
            .collect();
        if let Some(prefix) = content.get(..MIN_BYTES) {
            fragments.prefixes.insert(prefix);
        }
        fragments
    }

    pub fn add(&mut self, other: Self) {
        self.runs.extend(other.runs);
        self.lines.extend(other.lines);
        self.prefixes.extend(other.prefixes);
    }

    /// Whether `other` has any of the pieces.
    pub fn occur_in(&self, other: &[u8]) -> bool {
        let has_prefix = other
            .get(..MIN_BYTES)
            .is_some_and(|prefix| self.prefixes.contains(prefix));
        has_prefix
            || other.lines().any(|line| self.lines.contains(line))
            || other.windows(RUN_BYTES).any(|run| self.runs.contains(run))
    }

    pub fn remove_those_in(&mut self, other: &[u8]) {
        self.prefixes.retain(|prefix| !other.starts_with(prefix));
        for line in other.lines() {
            self.lines.remove(line);
        }
        for run in other.windows(RUN_BYTES) {
            self.runs.remove(run);
        }
    }
}

fn sample(content: &[u8]) -> &[u8] {
    &content[..content.len().min(SAMPLE_BYTES)]
}

fn count_spaces(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .filter(|byte| byte.is_ascii_whitespace())
        .count()
}
