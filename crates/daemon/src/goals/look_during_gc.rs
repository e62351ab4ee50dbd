//! Holds a goal against its files while `gc` has all goals locked, so that `status` need not wait.
//!
//! Nothing is stored, since `gc` has chosen which objects to keep by the records as they were. The
//! next look after `gc` finds the same, and stores it.

use std::sync::Arc;

use gatework_core::clock::now;
use gatework_core::engine::{Effect, Event, Staleness};
use gatework_core::record::{GoalRecord, Row};

use super::Goals;
use super::staleness::{ExaminedGoal, StalenessKey};
use crate::RequestError;
use crate::store::Nodes;

impl Goals {
    /// Returns the records as they would be stored. Returns None if a person has committed on the goal's
    /// branch, or has merged it or the goal before it. Only the engine can tell what follows from that.
    pub(super) async fn look_during_gc(
        &self,
        goal: &GoalRecord,
        nodes: &Arc<Nodes>,
    ) -> Result<Option<(GoalRecord, Arc<Nodes>)>, RequestError> {
        let as_stored = (goal.clone(), nodes.clone());
        if !Staleness::applies_to(goal) {
            return Ok(Some(as_stored));
        }
        let _objects = self.swap_lock.read().await;
        let project = &self.project;
        if let Some(after) = &goal.origin.after {
            let earlier = project.goal(after).await?;
            let base = project.base(&earlier.origin, earlier.base.commit).await?;
            if project.merged_by_hand(&earlier, base.base).await?.is_some() {
                return Ok(None);
            }
        }
        let environment = self.environments.of(&goal.id);
        let current = project.last_good_inputs(goal, &environment).await?;
        let moved_branch = project.moved_branch_tip(goal).await?;
        let key = StalenessKey::new(goal, &current, moved_branch);
        if self.known_staleness(&goal.id, &key).is_some() {
            return Ok(Some(as_stored));
        }
        let merge = project.merged_by_hand(goal, current.run.base).await?;
        if merge.is_some() || moved_branch.is_some() {
            return Ok(None);
        }

        let staleness = Arc::new(project.staleness(&current.run, goal, nodes).await?);
        let examined = ExaminedGoal { current, staleness };
        let update = self.staleness_update(&examined, goal, nodes).await?;
        let effects = Event::StalenessUpdated(update.into()).at_rest(goal.clone(), nodes, now())?;
        let (mut goal, mut nodes) = as_stored;
        for effect in effects {
            let Effect::Save { row, .. } = effect else {
                continue;
            };
            match row {
                Row::Goal(record) => goal = *record,
                Row::Node(name, record) => {
                    Arc::make_mut(&mut nodes).insert(name, *record);
                }
                _ => {}
            }
        }
        Ok(Some((goal, nodes)))
    }
}
