//! Applies the events that need only a goal's present records. With these, a large idle goal is marked
//! stale, or run with nothing to do, without its history being loaded.

use std::collections::BTreeMap;

use super::live_goal::is_goal_news;
use super::transition::{Transition, transition};
use super::{Effect, Event, QueueEvent, Refusal, StalenessUpdate};
use crate::record::{GoalRecord, Millis, NodeName, NodeRecord, Row};

impl Event {
    pub fn needs_no_history(&self) -> bool {
        matches!(
            self,
            Self::StalenessUpdated(_)
                | Self::Notified(_)
                | Self::NoopRun(_)
                | Self::Rebase(_)
                | Self::Queue(QueueEvent::Join(_))
        )
    }

    /// Applies an event that `needs_no_history` to a goal that the engine doesn't have.
    pub fn at_rest(
        self,
        old: GoalRecord,
        nodes: &BTreeMap<NodeName, NodeRecord>,
        now: Millis,
    ) -> Result<Vec<Effect>, Refusal> {
        let mut goal = old.clone();
        let mut effects = Vec::new();
        let is_run = matches!(self, Self::NoopRun(_));
        match self {
            Self::StalenessUpdated(update) => effects = update_staleness(*update, &mut goal, nodes),
            Self::Notified(notice) => goal.notified = notice,
            Self::NoopRun(run) => run.apply(&mut goal, now)?,
            Self::Rebase(step) => step.apply(&mut goal, now)?,
            Self::Queue(QueueEvent::Join(join)) => join.apply(&mut goal),
            _ => unreachable!("any other event needs the goal's history"),
        }
        if goal != old {
            effects.push(Effect::Save {
                news: is_run || is_goal_news(&old, &goal),
                goal: old.id,
                row: Row::Goal(goal.into()),
            });
        }
        Ok(effects)
    }
}

/// Returns a row for each node whose status changes.
fn update_staleness(
    update: StalenessUpdate,
    goal: &mut GoalRecord,
    nodes: &BTreeMap<NodeName, NodeRecord>,
) -> Vec<Effect> {
    let mut effects = Vec::new();
    for (name, status) in update.apply_to_goal(goal) {
        if let Some(old) = nodes.get(&name)
            && old.status != status
        {
            let mut record = old.clone();
            transition(&mut record, Transition::To(status));
            effects.push(Effect::Save {
                goal: goal.id.clone(),
                row: Row::Node(name, record.into()),
                news: true,
            });
        }
    }
    effects
}
