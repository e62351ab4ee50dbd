//! Records the status of a goal or a node: its state, and why it is in that state.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Fault;

/// The state of a goal or a node, with the reason for it if something is wrong.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status<S> {
    pub state: S,
    pub cause: Option<Cause>,
    pub reason: Option<String>,
}

impl<S> Status<S> {
    pub fn plain(state: S) -> Self {
        Self {
            state,
            cause: None,
            reason: None,
        }
    }

    pub fn because(state: S, cause: Cause, reason: impl Into<String>) -> Self {
        Self {
            state,
            cause: Some(cause),
            reason: Some(reason.into()),
        }
    }

    pub fn for_fault(state: S, fault: &Fault) -> Self {
        Self::because(state, fault.cause(), fault.to_string())
    }
}

/// What `reason` says, for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    AgentFailed,
    AgentTimeout,
    Ownership,
    Empty,
    /// The change is still the one that a person rejected.
    Unchanged,
    Secret,
    Plan,
    Review,
    Budget,
    Handoff,
    Workspace,
    Conflict,
    CheckFailed,
    CheckTimeout,
    OutOfMemory,
    FailsBefore,
    /// A test that was planted to fail was not reported as failed.
    DishonestRunner,
    /// The checks pass, but the tests don't prove the work.
    Unproven,
    Assembly,
    Upstream,
    Lock,
    Approval,
    Question,
    Environment,
    Client,
    After,
    Changed,
    BaseMoved,
    BaseGone,
    /// A person has committed on the goal's branch, and no run has verified that yet.
    Commits,
    Cancelled,
}
