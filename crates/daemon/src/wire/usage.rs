//! Defines how a reply shows what agents cost, and how much work a run did.

use gatework_core::record;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A figure that no agent reported is null, never 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Usage {
    /// All that the model read, from a cache or not.
    pub input_tokens: Option<u64>,
    /// The part of `input_tokens` that came from a cache.
    pub cached_input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub usd: Option<f64>,
    pub calls: u32,
    /// The time that agents ran, summed.
    pub millis: u64,
    /// Some call lacks a figure that others have, so that sum is too low.
    pub partial: bool,
}

/// What the last run did, and what it didn't have to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    pub calls: u32,
    pub gates: u32,
    pub reused_calls: u32,
    pub reused_gates: u32,
}

impl Usage {
    /// Returns the input and output tokens together, if either is known.
    pub fn tokens(&self) -> Option<u64> {
        record::Usage::from(*self).tokens()
    }
}

impl std::ops::AddAssign<record::Usage> for Usage {
    fn add_assign(&mut self, more: record::Usage) {
        *self = Self::from(record::Usage::from(*self) + more);
    }
}

impl From<record::Usage> for Usage {
    fn from(usage: record::Usage) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            cached_input_tokens: usage.cached_input_tokens,
            output_tokens: usage.output_tokens,
            usd: usage.usd,
            calls: usage.calls,
            millis: usage.millis,
            partial: usage.partial,
        }
    }
}

impl From<Usage> for record::Usage {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.input_tokens,
            cached_input_tokens: usage.cached_input_tokens,
            output_tokens: usage.output_tokens,
            usd: usage.usd,
            calls: usage.calls,
            millis: usage.millis,
            partial: usage.partial,
        }
    }
}

impl From<record::Tally> for Tally {
    fn from(tally: record::Tally) -> Self {
        Self {
            calls: tally.calls,
            gates: tally.gates,
            reused_calls: tally.reused_calls,
            reused_gates: tally.reused_gates,
        }
    }
}
