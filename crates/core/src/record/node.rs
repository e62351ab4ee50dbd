//! Records where one node of a goal stands.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Attempt, Call, Cause, Change, DiffStat, Digest, Fault, NodeName, Opinion, Proof, Reads, Status,
    Verdict, View, is_default,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeRecord {
    /// This is the node's place in the plan. It is None once the pipeline no longer has the node,
    /// whose artifacts stay.
    pub position: Option<usize>,
    /// This is the node whose delegated plan has this one.
    pub parent: Option<NodeName>,
    /// This agent owns the node at present.
    pub agent: String,
    #[serde(rename = "standing")]
    pub status: Status<NodeState>,
    /// This is the failure behind the status.
    pub fault: Option<Fault>,
    /// This counts the attempts that were made. It never goes down.
    pub attempts: u32,
    /// This was the value of `attempts` when the node last got fresh attempts. Only later ones
    /// count against its limit.
    #[serde(rename = "granted")]
    pub attempts_at_reset: u32,
    /// This was the value of `attempts` when the node last passed its gate. If that work goes
    /// stale, the limit is counted from here.
    #[serde(rename = "settled")]
    pub attempts_at_last_pass: u32,
    /// This counts every start of an agent, including those that used no attempt.
    pub calls: u32,
    /// This call is running, or it has ended and its work isn't captured yet.
    pub call: Option<Call>,
    /// A budget, an outage or a question cut this work short. It used no attempt, and the next call
    /// goes on with it.
    pub unfinished: Option<Arc<Attempt>>,
    /// A person has answered all the node's questions up to this id.
    pub answered: u32,
    /// The next attempt starts from the work of this one.
    pub head: Option<u32>,
    /// The artifacts up to this attempt are never verified again, because they landed or a person
    /// rejected them.
    #[serde(rename = "retired")]
    pub retired_up_to: u32,
    /// The artifact of this attempt counts as part of the base.
    pub landed: Option<u32>,
    /// This is the change of the whole goal in which that artifact landed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landed_in: Option<Change>,
    /// This is a person's reason for rejecting the work. It stays until the node's next work is
    /// accepted.
    pub objection: Option<String>,
    /// These are all such reasons, the oldest first. They hold for all of the node's later work too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub objections: Vec<String>,
    /// This is the patch that the person rejected. It stays as long as the objection does.
    #[serde(rename = "refused")]
    pub rejected_patch: Option<Digest>,
    /// This is the last artifact that passed its gate.
    pub acceptance: Option<Acceptance>,
    /// This is true while downstream nodes build on that artifact.
    pub delivered: bool,
    /// This patch waits for a person's approval.
    pub pending: Option<Digest>,
    /// A person has approved each of these patches.
    pub approved: Vec<Digest>,
    /// This is the last delegated plan that broke no rule.
    pub plan: Option<Arc<str>>,
    /// The work of these attempts was accepted, and no person has rejected it since.
    pub passed: Vec<u32>,
    /// This counts how often the node's work went stale and was accepted again with no agent.
    #[serde(rename = "saved")]
    pub calls_saved: u32,
}

impl NodeRecord {
    /// Lists the reasons for rejecting earlier work, apart from the present objection.
    pub fn earlier_objections(&self) -> Vec<String> {
        let is_earlier = |reason: &&String| Some(*reason) != self.objection.as_ref();
        self.objections.iter().filter(is_earlier).cloned().collect()
    }

    /// Returns the number of the attempt that is running, or else of the last one.
    pub fn latest_attempt(&self) -> u32 {
        self.call
            .as_ref()
            .map_or(self.attempts, |call| call.attempt)
    }

    /// Returns whether that attempt's artifact may still be put to the gate.
    pub fn may_verify(&self, attempt: u32) -> bool {
        attempt > self.retired_up_to || self.landed == Some(attempt)
    }

    /// Returns whether the node waits for a person with work that passed its gate, rather than with
    /// a plan or a question.
    pub fn is_paused_on_work(&self) -> bool {
        self.status.state == NodeState::Paused
            && self.status.cause != Some(Cause::Question)
            && self
                .plan
                .as_ref()
                .is_none_or(|plan| self.pending != Some(Digest::of([&**plan])))
    }

    /// Returns the acceptance, if its artifact counts as part of the base.
    pub fn landed_work(&self) -> Option<&Acceptance> {
        self.acceptance
            .as_ref()
            .filter(|acceptance| self.landed == Some(acceptance.attempt))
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

/// An artifact that passed its gate, with the inputs that it was applied to and the verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub attempt: u32,
    /// This is the change as the agent made it.
    pub artifact: Change,
    /// This is as in the attempt's call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub outside_work: Option<Change>,
    pub patch: Digest,
    /// This goes from the input tree that was checked to that tree with the artifact merged in.
    pub change: Change,
    pub stat: DiffStat,
    pub view: View,
    #[serde(rename = "basis")]
    pub spec_hashes: SpecHashes,
    pub verdict: Verdict,
    pub opinions: Vec<Opinion>,
    pub reads: Reads,
    /// There is none if no check gave results by test.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proof: Option<Arc<Proof>>,
    /// These are open risks apart from the proof's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub risks: Vec<String>,
    /// The work changes these paths, which a contract lists under `approval`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval_paths: Vec<String>,
}

impl Acceptance {
    pub fn is_unproven(&self) -> bool {
        self.proof
            .as_ref()
            .is_some_and(|proof| !proof.is_complete())
    }
}

/// The hashes of what the pipeline says of a node. They depend on its meaning, not its spelling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpecHashes {
    pub task: Digest,
    pub contract: Digest,
    pub sandbox: Digest,
}
