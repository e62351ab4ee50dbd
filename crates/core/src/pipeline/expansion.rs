//! Measures a pipeline as if every node were written out in full, so that a small file can't
//! multiply into more than the limit.
//!
//! A value counts each time that it is read: for each item of a `for_each`, and for each node that
//! has it from `defaults`.

use super::diagnostic::{RawDiagnostic, Span};

pub const MAX_EXPANDED_BYTES: usize = 256 << 20;
/// Each value counts for this many bytes beside its text.
const VALUE_OVERHEAD_BYTES: usize = 64;

/// The running total of what has been read.
#[derive(Clone, Copy, Default)]
pub struct Expansion {
    bytes: usize,
    /// A stored pipeline is exempt, since it was accepted once, perhaps by a release that counted
    /// less.
    is_exempt: bool,
    /// The value that accounts for most of the bytes, where one does. It is found by Boyer and
    /// Moore's majority vote, which needs no table of all the values.
    largest: Option<Span>,
    /// The bytes by which `largest` leads in that vote.
    margin: usize,
}

/// Returns what one value counts for, if its text has this length.
pub fn weight(text_bytes: usize) -> usize {
    VALUE_OVERHEAD_BYTES + text_bytes
}

impl Expansion {
    pub fn new(is_exempt: bool) -> Self {
        Self {
            is_exempt,
            ..Self::default()
        }
    }

    pub fn add(&mut self, span: Option<Span>, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
        if span == self.largest {
            self.margin = self.margin.saturating_add(bytes);
        } else if bytes > self.margin {
            self.largest = span;
            self.margin = bytes - self.margin;
        } else {
            self.margin -= bytes;
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_over_limit(&self) -> bool {
        self.bytes > MAX_EXPANDED_BYTES && !self.is_exempt
    }

    /// Says that the limit is passed, and points at the value that counted most.
    pub fn diagnostic(&self) -> RawDiagnostic {
        let limit = MAX_EXPANDED_BYTES >> 20;
        let message = format!(
            "too much text: written out in full for each node, the pipeline passes the limit of \
             {limit} MiB"
        );
        let hint = "this counts again for each node that has it, and a name in `needs` for each \
                    node that it stands for";
        RawDiagnostic::new(self.largest, message).with_hint(hint)
    }
}
