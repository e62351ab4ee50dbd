//! Pieces of a file, by which another file can be told to have been made from it.

use std::collections::HashSet;

use gix::bstr::ByteSlice;

/// Two unrelated ciphertexts don't share a run this long.
const RUN_BYTES: usize = 16;
/// A shorter line or beginning says nothing.
const LEAST_BYTES: usize = 4;
/// Pieces are taken from this much of a file.
const SAMPLE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Traces<'a> {
    runs: HashSet<&'a [u8]>,
    lines: HashSet<&'a [u8]>,
    beginnings: HashSet<&'a [u8]>,
}

impl<'a> Traces<'a> {
    /// Only pieces that are too long to be shared by chance.
    pub fn long_in(content: &'a [u8]) -> Self {
        let is_telling =
            |run: &&[u8]| run.iter().filter(|byte| byte.is_ascii_whitespace()).count() <= 4;
        let runs = sample(content)
            .chunks_exact(RUN_BYTES)
            .filter(is_telling)
            .collect();
        Self {
            runs,
            ..Self::default()
        }
    }

    /// With its lines and its beginning too, since a small file may have no other piece left.
    pub fn all_in(content: &'a [u8]) -> Self {
        let lines = sample(content)
            .lines()
            .filter(|line| line.trim_ascii().len() >= LEAST_BYTES);
        Self {
            lines: lines.collect(),
            beginnings: content.get(..LEAST_BYTES).into_iter().collect(),
            ..Self::long_in(content)
        }
    }

    pub fn add(&mut self, other: Self) {
        self.runs.extend(other.runs);
        self.lines.extend(other.lines);
        self.beginnings.extend(other.beginnings);
    }

    pub fn are_in(&self, other: &[u8]) -> bool {
        other
            .get(..LEAST_BYTES)
            .is_some_and(|beginning| self.beginnings.contains(beginning))
            || other.lines().any(|line| self.lines.contains(line))
            || other.windows(RUN_BYTES).any(|run| self.runs.contains(run))
    }

    pub fn forget_those_in(&mut self, other: &[u8]) {
        self.beginnings
            .retain(|beginning| !other.starts_with(beginning));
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
