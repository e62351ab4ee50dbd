//! Events that need only a goal's present records. A large goal that is at rest is marked stale, or
//! run with nothing to do, without its history being loaded.

use std::collections::BTreeMap;

use super::goal::is_news;
use super::{Effect, Event, Refusal, StalenessUpdate};
use crate::record::{GoalRecord, Millis, NodeName, NodeRecord, NodeState, Row, Status};

impl Event {
    pub fn needs_no_history(&self) -> bool {
        matches!(
            self,
            Self::StalenessUpdated(_) | Self::Notified(_) | Self::NoopRun(_)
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
            (old.clone(), Vec::new(), matches!(self, Self::NoopRun(_)));
        let mut save = |row, news| {
            effects.push(Effect::Save {
                goal: old.id.clone(),
                row,
                news,
            })
        };
        match self {
            Self::StalenessUpdated(marks) => {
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
            Self::NoopRun(confirmation) => confirmation.apply(&mut record, now)?,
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
