//! Events that need only a goal's present records. A large goal that is at rest is marked stale, or
//! run with nothing to do, without its history being loaded.

use std::collections::BTreeMap;

use super::goal::is_news;
use super::{Effect, Event, Refusal, StalenessUpdate};
use crate::record::{
    GoalRecord, GoalState, Millis, NodeName, NodeRecord, NodeState, Origin, Row, Status, Tally,
};

/// A run of an accepted goal, for which a survey has found that everything still holds.
pub struct NoopRun {
    /// Of the goal that was surveyed.
    pub revision: u32,
    pub origin: Origin,
    pub nodes: u32,
    pub notifies: bool,
}

impl Event {
    pub fn needs_no_history(&self) -> bool {
        matches!(
            self,
            Self::Surveyed(_) | Self::Notified(_) | Self::Confirm(_)
        )
    }

    /// For a goal that the engine doesn't have.
    pub fn at_rest(
        self,
        old: GoalRecord,
        nodes: &BTreeMap<NodeName, NodeRecord>,
        now: Millis,
    ) -> Result<Vec<Effect>, Refusal> {
        let (mut record, mut effects, is_run) =
            (old.clone(), Vec::new(), matches!(self, Self::Confirm(_)));
        let mut save = |row, news| {
            effects.push(Effect::Save {
                goal: old.id.clone(),
                row,
                news,
            })
        };
        match self {
            Self::Surveyed(marks) => {
                for (name, status) in marks.apply(&mut record) {
                    if let Some(node) = nodes.get(&name).filter(|node| node.status != status) {
                        save(
                            Row::Node(
                                name,
                                NodeRecord {
                                    status,
                                    ..node.clone()
                                }
                                .into(),
                            ),
                            true,
                        );
                    }
                }
            }
            Self::Notified(notice) => record.notified = notice,
            Self::Confirm(confirmation) => confirmation.apply(&mut record, now)?,
            _ => unreachable!("any other event needs the goal's history"),
        }
        if record != old {
            let news = is_run || is_news(&old, &record);
            save(Row::Goal(record.into()), news);
        }
        Ok(effects)
    }
}

impl StalenessUpdate {
    /// Returns the nodes' new standings. Marks of an earlier revision change nothing.
    pub(super) fn apply(self, record: &mut GoalRecord) -> Vec<(NodeName, Status<NodeState>)> {
        if record.revision != self.revision {
            return Vec::new();
        }
        (record.status, record.seen, record.broken) = (self.goal, self.seen, self.broken);
        self.nodes
    }
}

impl NoopRun {
    fn apply(self, record: &mut GoalRecord, now: Millis) -> Result<(), Refusal> {
        let holds = record.revision == self.revision && record.status.state == GoalState::Accepted;
        let gates = record
            .verified
            .as_ref()
            .filter(|_| holds)
            .ok_or_else(Refusal::of_confirmation)?
            .gates;
        record.tally = Tally {
            calls: 0,
            gates: 0,
            reused_calls: self.nodes,
            reused_gates: gates,
        };
        (record.origin, record.started, record.ended) = (self.origin, now, Some(now));
        record.notices += u32::from(self.notifies);
        Ok(())
    }
}

impl Refusal {
    pub(super) fn of_confirmation() -> Self {
        Self("the goal has moved on since it was surveyed".into())
    }
}
