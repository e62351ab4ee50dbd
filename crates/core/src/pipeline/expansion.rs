//! Measures a pipeline as if every node were written out in full, so that a small file can't
//! multiply into more than the limit.
//!
//! A value counts each time that it is read: for each item of a `for_each`, and for each node that
//! has it from `defaults`.

use super::mistake::{Place, UnplacedDiagnostic};
use super::yaml::{MAX_EXPANDED, VALUE_WEIGHT};

#[derive(Clone, Copy, Default)]
pub struct Expansion {
    bytes: usize,
    /// A stored pipeline was let in once, perhaps by a release that counted less.
    is_exempt: bool,
    /// The value that accounts for most of the bytes, where one does. This is Boyer and Moore's
    /// majority vote, which needs no table of all the values.
    leader: Option<Place>,
    lead: usize,
}

/// What one value counts for, with a text of this length.
pub fn weight(text_bytes: usize) -> usize {
    VALUE_WEIGHT + text_bytes
}

impl Expansion {
    pub fn new(is_exempt: bool) -> Self {
        Self {
            is_exempt,
            ..Self::default()
        }
    }

    pub fn add(&mut self, place: Option<Place>, bytes: usize) {
        self.bytes = self.bytes.saturating_add(bytes);
        if place == self.leader {
            self.lead = self.lead.saturating_add(bytes);
        } else if bytes > self.lead {
            self.leader = place;
            self.lead = bytes - self.lead;
        } else {
            self.lead -= bytes;
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_over_limit(&self) -> bool {
        self.bytes > MAX_EXPANDED && !self.is_exempt
    }

    pub fn refusal(&self) -> UnplacedDiagnostic {
        let message = format!(
            "too much text: written out in full for each node, the pipeline passes the limit of {} MiB",
            MAX_EXPANDED >> 20
        );
        let hint = "this counts again for each node that has it, and a name in `needs` for each node that it stands for";
        UnplacedDiagnostic::at(self.leader, message).hint(Some(hint))
    }
}
