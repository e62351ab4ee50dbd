//! Records what agents cost.

use serde::{Deserialize, Serialize};

use super::{Digest, NodeName, is_default};

/// What one or more calls used. A figure that no agent reported is None, never 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// This counts all that the model read, whether from a cache or not.
    pub input_tokens: Option<u64>,
    /// This is the part of `input_tokens` that came from a cache.
    pub cached_input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub usd: Option<f64>,
    pub calls: u32,
    /// This is the sum of the times that the agents ran.
    pub millis: u64,
    /// Some call lacks a figure that others have, so the sum of that figure is too low.
    pub partial: bool,
}

/// What one call has cost so far. A later charge with the same id replaces it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    /// The ids count the goal's calls, from 1.
    pub id: u32,
    /// This is None for a review of the assembly.
    pub node: Option<NodeName>,
    pub agent: String,
    pub role: Role,
    /// This is the attempt that the call was part of, or that it reviewed.
    pub attempt: u32,
    pub task: Digest,
    pub run: u32,
    /// This is how often the goal had landed before. A budget counts only what was spent since the
    /// last landing.
    pub landings: u32,
    pub usage: Usage,
    pub isolation: Option<String>,
    /// These phrases say what the agent was given beyond the defaults.
    #[serde(default, skip_serializing_if = "is_default")]
    pub access: Vec<String>,
    /// The agent tried to reach these hosts, and wasn't let.
    #[serde(default, skip_serializing_if = "is_default")]
    pub refused_hosts: Vec<String>,
    /// The call's brief had a solution from the memory.
    pub had_hit: bool,
    pub session: Option<Session>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Work,
    /// The call fixes the assembly.
    Fix,
    Review,
}

/// An agent program's own conversation, which a later call may continue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    /// This is what the program last gave as the cost of the whole conversation.
    pub total: Usage,
}

impl Usage {
    /// Returns the input and output tokens together, if either is known.
    pub fn tokens(&self) -> Option<u64> {
        add_tokens(self.input_tokens, self.output_tokens)
    }

    /// Adds another part of the same call. Unlike with `+`, a figure that only one part has doesn't
    /// make the sum partial.
    pub fn plus_part(self, part: Self) -> Self {
        let usd = match (self.usd, part.usd) {
            (Some(own), Some(more)) => Some(round_usd(own + more)),
            (own, more) => own.or(more),
        };
        Self {
            input_tokens: add_tokens(self.input_tokens, part.input_tokens),
            cached_input_tokens: add_tokens(self.cached_input_tokens, part.cached_input_tokens),
            output_tokens: add_tokens(self.output_tokens, part.output_tokens),
            usd,
            calls: self.calls + part.calls,
            millis: self.millis + part.millis,
            partial: self.partial || part.partial,
        }
    }

    /// Returns how much a running total has grown. A figure that went down has started again from
    /// 0.
    pub fn since(self, earlier: Self) -> Self {
        let usd = match (self.usd, earlier.usd.unwrap_or(0.0)) {
            (Some(now), then) if now >= then => Some(round_usd(now - then)),
            (now, _) => now,
        };
        Self {
            input_tokens: tokens_since(self.input_tokens, earlier.input_tokens),
            cached_input_tokens: tokens_since(
                self.cached_input_tokens,
                earlier.cached_input_tokens,
            ),
            output_tokens: tokens_since(self.output_tokens, earlier.output_tokens),
            usd,
            ..self
        }
    }
}

/// Adds the usage of different calls.
impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let know_different_figures = self.tokens().is_some() != other.tokens().is_some()
            || self.usd.is_some() != other.usd.is_some();
        let mut sum = self.plus_part(other);
        sum.partial |= know_different_figures && self.calls > 0 && other.calls > 0;
        sum
    }
}

impl<'a> std::iter::Sum<&'a Charge> for Usage {
    fn sum<I: Iterator<Item = &'a Charge>>(charges: I) -> Self {
        charges.fold(Self::default(), |sum, charge| sum + charge.usage)
    }
}

/// The sum is unknown only if both counts are.
fn add_tokens(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.saturating_add(b)),
        _ => a.or(b),
    }
}

fn tokens_since(now: Option<u64>, then: Option<u64>) -> Option<u64> {
    let now = now?;
    Some(now.checked_sub(then.unwrap_or(0)).unwrap_or(now))
}

/// Rounds to a billionth of a dollar, so that 0.1 and 0.2 spend a budget of 0.3 and no more.
pub fn round_usd(usd: f64) -> f64 {
    (usd * 1e9).round() / 1e9
}

/// Writes an amount for a person. One below ten cents gets four decimals.
pub fn dollars(usd: f64) -> String {
    if usd > 0.0 && usd < 0.1 {
        format!("${usd:.4}")
    } else {
        format!("${usd:.2}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(usd: Option<f64>) -> Usage {
        Usage {
            usd,
            calls: 1,
            ..Usage::default()
        }
    }

    #[test]
    fn a_figure_that_no_call_reports_stays_unknown() {
        assert_eq!(
            call(None) + call(None),
            Usage {
                calls: 2,
                ..Usage::default()
            }
        );
    }

    #[test]
    fn dollars_add_up_without_a_rounding_error() {
        let sum = Usage::default() + call(Some(0.1)) + call(Some(0.2));
        assert_eq!(
            sum,
            Usage {
                calls: 2,
                ..call(Some(0.3))
            }
        );
    }

    #[test]
    fn a_sum_is_partial_if_one_call_lacks_a_figure() {
        assert_eq!(
            call(None) + call(Some(0.1)),
            Usage {
                calls: 2,
                partial: true,
                ..call(Some(0.1))
            }
        );
    }

    #[test]
    fn a_running_total_counts_for_what_it_grew_by() {
        assert_eq!(call(Some(0.3)).since(call(Some(0.1))), call(Some(0.2)));
    }

    #[test]
    fn a_running_total_that_went_down_counts_in_full() {
        assert_eq!(call(Some(0.3)).since(call(Some(0.5))), call(Some(0.3)));
    }
}
