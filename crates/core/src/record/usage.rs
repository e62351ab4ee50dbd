//! What agents cost.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Digest, NodeName};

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

/// What one call has cost so far. A later one with the same id replaces it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    /// Counts the goal's calls, from 1.
    pub id: u32,
    /// None for a review of the assembly.
    pub node: Option<NodeName>,
    pub agent: String,
    pub role: Role,
    /// The attempt that it was part of, or that it reviewed.
    pub attempt: u32,
    pub task: Digest,
    pub run: u32,
    /// How often the goal had landed before. Budgets count only what was spent since.
    pub landings: u32,
    pub usage: Usage,
    pub isolation: Option<String>,
    /// Whether its brief had a solution from the memory.
    pub had_hit: bool,
    pub session: Option<Session>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Work,
    /// It mends the assembly.
    Fix,
    Review,
}

/// An agent program's own conversation, which a later call may continue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    /// What the program last gave as the cost of all of it.
    pub total: Usage,
}

impl Usage {
    pub fn tokens(&self) -> Option<u64> {
        either(self.input_tokens, self.output_tokens, u64::saturating_add)
    }

    /// The figures of both. Unlike `+`, it is for two parts of one call.
    pub fn and(self, more: Self) -> Self {
        let count = |a, b| either(a, b, u64::saturating_add);
        Self {
            input_tokens: count(self.input_tokens, more.input_tokens),
            cached_input_tokens: count(self.cached_input_tokens, more.cached_input_tokens),
            output_tokens: count(self.output_tokens, more.output_tokens),
            usd: either(self.usd, more.usd, |a, b| rounded(a + b)),
            calls: self.calls + more.calls,
            millis: self.millis + more.millis,
            partial: self.partial || more.partial,
        }
    }

    /// What a running total has grown by. One that went down has started again.
    pub fn since(self, earlier: Self) -> Self {
        let count = |now: Option<u64>, then: Option<u64>| {
            now.map(|now| now.checked_sub(then.unwrap_or(0)).unwrap_or(now))
        };
        let usd = earlier.usd.unwrap_or(0.0);
        Self {
            input_tokens: count(self.input_tokens, earlier.input_tokens),
            cached_input_tokens: count(self.cached_input_tokens, earlier.cached_input_tokens),
            output_tokens: count(self.output_tokens, earlier.output_tokens),
            usd: self
                .usd
                .map(|now| if now >= usd { rounded(now - usd) } else { now }),
            ..self
        }
    }
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let known = |usage: Self| (usage.tokens().is_some(), usage.usd.is_some());
        let (sum, differ) = (self.and(other), known(self) != known(other));
        Self {
            partial: sum.partial || differ && self.calls > 0 && other.calls > 0,
            ..sum
        }
    }
}

impl<'a> std::iter::Sum<&'a Charge> for Usage {
    fn sum<I: Iterator<Item = &'a Charge>>(charges: I) -> Self {
        charges.fold(Self::default(), |sum, charge| sum + charge.usage)
    }
}

fn either<T: Copy>(a: Option<T>, b: Option<T>, add: impl Fn(T, T) -> T) -> Option<T> {
    a.zip(b).map(|(a, b)| add(a, b)).or(a).or(b)
}

/// To a billionth of a dollar, so that 0.1 and 0.2 spend a budget of 0.3 and no more.
pub fn rounded(usd: f64) -> f64 {
    (usd * 1e9).round() / 1e9
}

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

    #[test]
    fn an_unknown_figure_stays_unknown_and_a_sum_that_lacks_one_says_so() {
        let silent = Usage {
            calls: 1,
            ..Usage::default()
        };
        let cost = |usd| Usage {
            usd: Some(usd),
            ..silent
        };
        assert_eq!(
            ((silent + silent).usd, (silent + silent).partial),
            (None, false)
        );
        assert_eq!(
            Usage::default() + cost(0.1) + cost(0.2),
            Usage {
                calls: 2,
                ..cost(0.3)
            }
        );
        assert_eq!(
            silent + cost(0.1),
            Usage {
                calls: 2,
                partial: true,
                ..cost(0.1)
            }
        );
        assert_eq!(
            [0.1, 0.5].map(|then| cost(0.3).since(cost(then))),
            [cost(0.2), cost(0.3)]
        );
    }
}
