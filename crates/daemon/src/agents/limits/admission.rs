//! Decides whether the user's limits let one more agent start, and what that agent may spend.

use gatework_core::pipeline::Limits;
use gatework_core::record::round_usd;
use gatework_core::text::counted;

/// A smaller share than this would have an agent stop and start again after every few replies.
const SMALLEST_SHARE_USD: f64 = 1.0;

/// What is known of all the user's agents when one more asks to start.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// This many agents run, or are due to start before this one.
    pub ahead: usize,
    pub spent_today: f64,
    /// Running agents may spend this much more before they tell of it.
    pub promised: f64,
    /// This agent tells its cost only at its end, so it has to keep to an allowance by itself.
    pub needs_allowance: bool,
    /// This agent runs in the place of one that waits for it, so it must not be made to wait.
    pub is_stand_in: bool,
}

#[derive(Debug, PartialEq)]
pub enum Admission {
    Start {
        allowance: Option<f64>,
    },
    /// The reason passes by itself.
    Wait(String),
    /// The day's limit is reached.
    Refuse(String),
}

impl Admission {
    pub fn decide(limits: &Limits, demand: &Demand) -> Self {
        if let Some(reason) = limits.daily_limit_reached(demand.spent_today) {
            return Self::Refuse(reason);
        }
        if demand.ahead >= limits.agents && !demand.is_stand_in {
            return Self::Wait(format!(
                "waits for a slot: `limits.agents` lets {} run at once, over all your goals",
                counted(limits.agents as u64, "agent")
            ));
        }
        let Some(limit) = limits.usd_per_day else {
            return Self::Start { allowance: None };
        };
        let unspent = limit - demand.spent_today;
        let mut left = round_usd(unspent - demand.promised);
        if left <= 0.0 {
            if !demand.is_stand_in {
                return Self::Wait(format!(
                    "waits for running agents, which may spend all that is left of {}",
                    Limits::DAILY_SETTING
                ));
            }
            left = unspent.min(SMALLEST_SHARE_USD);
        }
        let free_slots = limits.agents.saturating_sub(demand.ahead).max(1);
        let share = (left / free_slots as f64).max(SMALLEST_SHARE_USD);
        Self::Start {
            allowance: demand.needs_allowance.then_some(share.min(left)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four agents may run, and they may spend twenty dollars.
    fn decide(change: impl FnOnce(&mut Demand)) -> Admission {
        let limits = Limits {
            agents: 4,
            usd_per_day: Some(20.0),
            ..Limits::default()
        };
        let mut demand = Demand {
            needs_allowance: true,
            ..Demand::default()
        };
        change(&mut demand);
        Admission::decide(&limits, &demand)
    }

    fn start_with(usd: f64) -> Admission {
        Admission::Start {
            allowance: Some(usd),
        }
    }

    #[test]
    fn what_is_left_is_shared_among_the_free_slots() {
        let admission = decide(|demand| {
            demand.ahead = 2;
            demand.spent_today = 4.0;
            demand.promised = 10.0;
        });
        assert_eq!(admission, start_with(3.0));
    }

    #[test]
    fn the_last_dollar_is_not_split() {
        assert_eq!(decide(|demand| demand.spent_today = 19.5), start_with(0.5));
    }

    #[test]
    fn an_agent_waits_while_all_that_is_left_is_promised() {
        let admission = decide(|demand| demand.promised = 20.0);
        assert!(matches!(admission, Admission::Wait(_)), "{admission:?}");
    }

    #[test]
    fn a_spent_limit_is_told_without_waiting_for_a_slot() {
        let admission = decide(|demand| {
            demand.ahead = 4;
            demand.spent_today = 20.0;
        });
        assert!(matches!(admission, Admission::Refuse(_)), "{admission:?}");
    }

    #[test]
    fn a_stand_in_waits_for_nobody() {
        let admission = decide(|demand| {
            demand.ahead = 4;
            demand.promised = 20.0;
            demand.is_stand_in = true;
        });
        assert_eq!(admission, start_with(1.0));
    }
}
