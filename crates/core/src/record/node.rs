//! Where one node of a goal stands.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Attempt, Call, Cause, Change, DiffStat, Digest, Fault, NodeName, Opinion, Reads, Status,
    Verdict, View,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    /// Its place in the plan. None once the pipeline no longer has it; its artifacts stay.
    pub position: Option<usize>,
    /// The node whose plan has this one.
    pub parent: Option<NodeName>,
    /// Its owner at present.
    pub agent: String,
    #[serde(rename = "standing")]
    pub status: Status<NodeState>,
    /// The failure behind the standing.
    pub fault: Option<Fault>,
    /// Attempts made. It never goes down.
    pub attempts: u32,
    /// Attempts made before the node last got fresh ones.
    pub granted: u32,
    /// Attempts made when it last passed its gate. Work that goes stale starts with fresh ones.
    pub settled: u32,
    /// Agents started, whether or not that used an attempt.
    pub calls: u32,
    /// The agent that is running, or has ended and isn't collected yet.
    pub call: Option<Call>,
    /// Work that a budget, an outage or a question cut short. It used no attempt, and the next call goes on with it.
    pub unfinished: Option<Arc<Attempt>>,
    /// The id of its last question that a person has answered.
    pub answered: u32,
    /// The attempt that the next one starts from.
    pub head: Option<u32>,
    /// Artifacts up to this attempt are never offered again: they landed, or a person said no.
    pub retired: u32,
    /// The attempt whose artifact counts as part of the base.
    pub landed: Option<u32>,
    /// The change of the whole goal that this artifact landed in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landed_in: Option<Change>,
    /// A person's reason for rejecting, until the owner's next work is accepted.
    pub objection: Option<String>,
    /// The patch that they rejected, for as long.
    pub refused: Option<Digest>,
    /// The last artifact that passed its gate.
    pub acceptance: Option<Acceptance>,
    /// Whether what is downstream builds on that artifact.
    pub delivered: bool,
    /// The patch that waits for a person.
    pub pending: Option<Digest>,
    pub approved: Vec<Digest>,
    /// The last delegated plan that broke no rule.
    pub plan: Option<Arc<str>>,
    /// The attempts whose work was accepted, and not rejected by a person since.
    pub passed: Vec<u32>,
    /// How often its work went stale and was accepted again with no agent.
    pub saved: u32,
}

impl NodeRecord {
    /// Whether that attempt's artifact may still be put to the gate.
    pub fn may_offer(&self, attempt: u32) -> bool {
        attempt > self.retired || self.landed == Some(attempt)
    }

    /// Whether it waits for a person with work that passed its gate, not with a plan or a question.
    pub fn is_paused_on_work(&self) -> bool {
        self.status.state == NodeState::Paused
            && self.status.cause != Some(Cause::Question)
            && self
                .plan
                .as_ref()
                .is_none_or(|plan| self.pending != Some(Digest::of([&**plan])))
    }

    /// The acceptance, if its artifact counts as part of the base.
    pub fn landed_work(&self) -> Option<&Acceptance> {
        self.acceptance
            .as_ref()
            .filter(|acceptance| self.landed == Some(acceptance.attempt))
    }

    /// To land work is to approve of it.
    pub fn has_approved(&self, acceptance: &Acceptance) -> bool {
        self.landed == Some(acceptance.attempt) || self.approved.contains(&acceptance.patch)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    #[default]
    Waiting,
    Running,
    Verifying,
    Paused,
    Accepted,
    Stale,
    Rejected,
    Blocked,
    Error,
    Cancelled,
}

impl NodeState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Verifying => "verifying",
            Self::Paused => "paused",
            Self::Accepted => "accepted",
            Self::Stale => "stale",
            Self::Rejected => "rejected",
            Self::Blocked => "blocked",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
        }
    }
}

/// An artifact, the inputs that it was put on, and the evidence that it passed there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub attempt: u32,
    /// The change as the agent made it.
    pub artifact: Change,
    pub patch: Digest,
    /// From the input tree of the time, to that tree with the artifact merged in.
    pub change: Change,
    pub stat: DiffStat,
    pub view: View,
    #[serde(rename = "basis")]
    pub spec_hashes: SpecHashes,
    pub verdict: Verdict,
    pub opinions: Vec<Opinion>,
    pub reads: Reads,
}

/// What the pipeline says of a node, by meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpecHashes {
    pub task: Digest,
    pub contract: Digest,
    pub sandbox: Digest,
}
