//! Records a goal's place in the landing queue of its base branch, and how it left that queue.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Change, GoalId, Oid};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueEntry {
    pub place: QueuePlace,
    /// The goal goes back to its agent if it can't land as it is.
    pub may_repair: bool,
    /// This counts how often it has gone back.
    pub repairs: u32,
    /// It broke these goals in an earlier round. The contracts of those that have landed must still pass.
    pub broke: Vec<GoalId>,
    /// These goals were queued by the same command. If some land before this one, their contracts
    /// must still pass too.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub companions: BTreeSet<GoalId>,
    /// This is stored before the branch moves, so that a later daemon can tell whether it did.
    pub landing: Option<QueueLanding>,
}

impl QueueEntry {
    /// Lists the goals whose contracts bind this one even after they have landed.
    pub fn binding_goals(&self) -> BTreeSet<&GoalId> {
        self.broke.iter().chain(&self.companions).collect()
    }
}

/// The smallest place is the front of the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QueuePlace {
    /// The goals of one request share this number. A later request has a larger one.
    pub request: u64,
    pub position: usize,
}

/// How a goal comes into its base together with others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueLanding {
    /// This is the last of the goal's own commits. Only the user's repository keeps it.
    pub commit: Oid,
    /// The goal's commits make this change to those of the goals ahead of it.
    pub change: Change,
    /// The branch moves to this commit, on which the goal's contracts have passed.
    pub tip: Oid,
    /// These are the ids of the evidence for that.
    pub evidence: Vec<String>,
}

/// Why a goal left the queue without landing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftOutOfQueue {
    pub reason: String,
    /// This is the id of the evidence, if a gate gave the reason.
    pub evidence: Option<String>,
    /// The reason is of no more interest once the goal has run again.
    pub run: u32,
    /// This is as in [`QueueEntry`], and holds again when the goal next joins the queue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub broke: Vec<GoalId>,
}
