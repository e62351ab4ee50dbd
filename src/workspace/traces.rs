//! Pieces of a file, by which another file can be told to have been made from it.

use std::collections::HashSet;

use gix::bstr::ByteSlice;

/// Two unrelated ciphertexts don't share a run this long.
const RUN_BYTES: usize = 16;
/// A shorter line or beginning says nothing.
const LEAST_BYTES: usize = 4;

pub struct Traces<'a> {
    runs: HashSet<&'a [u8]>,
    lines: HashSet<&'a [u8]>,
    beginning: Option<&'a [u8]>,
}

impl<'a> Traces<'a> {
    /// Only pieces that are too long to be shared by chance.
    pub fn long_in(content: &'a [u8]) -> Self {
        let is_telling =
            |run: &&[u8]| run.iter().filter(|byte| byte.is_ascii_whitespace()).count() <= 4;
        let runs = content.chunks_exact(RUN_BYTES).filter(is_telling).collect();
        Self { runs, lines: HashSet::new(), beginning: None }
    }

    /// With its lines and its beginning too, since a small file may have no other piece left.
    pub fn all_in(content: &'a [u8]) -> Self {
        Self {
            lines: content.lines().filter(|line| line.trim_ascii().len() >= LEAST_BYTES).collect(),
            beginning: content.get(..LEAST_BYTES),
            ..Self::long_in(content)
        }
    }

    pub fn are_in(&self, other: &[u8]) -> bool {
        self.beginning.is_some_and(|beginning| other.starts_with(beginning))
            || other.lines().any(|line| self.lines.contains(line))
            || other.windows(RUN_BYTES).any(|run| self.runs.contains(run))
    }

    pub fn forget_those_in(&mut self, other: &[u8]) {
        self.beginning.take_if(|beginning| other.starts_with(beginning));
        for line in other.lines() {
            self.lines.remove(line);
        }
        for run in other.windows(RUN_BYTES) {
            self.runs.remove(run);
        }
    }
}
