//! What a run works from, apart from the goal's own records.

use std::sync::Arc;

use crate::plan::Plan;
use crate::record::{Base, Cause, Digest, GoalRecord, GoalState, Status, Toolchains};

/// The pipeline, the base and the toolchains, as they are at one moment.
#[derive(Clone)]
pub struct RunInputs {
    /// The hash of all that the plan was made from.
    pub definition: Digest,
    pub plan: Arc<Plan>,
    pub base: Base,
    pub toolchains: Toolchains,
    /// With this status, a run is recorded but does nothing, because the goal can't start yet.
    pub hold: Option<Status<GoalState>>,
}

impl RunInputs {
    /// Whether the goal's last run began with these very inputs.
    pub fn match_last_run(&self, goal: &GoalRecord) -> bool {
        self.definition == goal.definition
            && self.base == goal.base
            && self.toolchains == goal.toolchains
            && goal.untried_commits().is_none()
    }
}

/// What a goal gets from the goal that it comes after.
#[derive(Debug, PartialEq)]
pub enum Predecessor {
    /// The earlier goal has landed, so the later one builds on its own base.
    Landed,
    /// The later goal builds on the earlier one's verified commit.
    Verified(Base),
    /// The earlier goal has no commit yet, so the later one waits with this status.
    NotReady(Status<GoalState>),
}

impl Predecessor {
    pub fn of(earlier: &GoalRecord) -> Self {
        let state = earlier.status.state;
        if state == GoalState::Landed {
            return Self::Landed;
        }
        if let Some(verified) = earlier.verified_result() {
            return Self::Verified(Base {
                commit: verified.commit,
                tree: verified.tree,
            });
        }
        let own_state = match state {
            GoalState::Cancelled => GoalState::Rejected,
            other => other,
        };
        let reason = format!("it comes after {}, which is {}", earlier.id, state.name());
        Self::NotReady(Status::because(own_state, Cause::After, reason))
    }
}
