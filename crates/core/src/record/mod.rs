//! The facts that outlive a daemon: goals, nodes, attempts and evidence.
//!
//! These types are the stored format. A field may be added with a default; any other change
//! needs a migration. Whatever can be derived again, such as a job in flight, is not here.

mod attempt;
mod board;
mod evidence;
mod fault;
mod goal;
mod id;
mod news;
mod node;
mod references;
mod toolchain;
mod usage;

pub use attempt::{
    Attempt, Call, CallBudget, CallOrder, Change, DiffStat, Handoff, LeftOut, MemoryUse, Repair,
};
pub use board::{
    Author, BindingDecisions, BoardAction, CallActivity, Contribution, Decision, Outdated, Reads,
    StoredOutput, ToolKind, ToolUse,
};
pub use evidence::{
    CheckEnd, CheckResult, Evidence, Extent, FailedTest, LayerFacts, NetworkPolicy, Opinion,
    SandboxFacts, Tests, Verdict, View,
};
pub use fault::{Breach, Cause, Fault, Violation};
pub use goal::{Base, Fix, GoalRecord, GoalState, Origin, Proof, Step, Tally, Verified};
pub use id::{Digest, GoalId, Millis, NodeName, Oid};
pub use news::{GoalEvent, GoalEventKind};
pub use node::{Acceptance, NodeRecord, NodeState, SpecHashes};
pub use references::References;
pub use toolchain::{ChangedTool, Toolchain, Toolchains};
pub use usage::{Charge, Role, Session, Usage, dollars, rounded};

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One fact to store. A goal's, a node's, a proof's and a charge's replace the one before.
#[derive(Clone, Debug)]
pub enum Row {
    Goal(Box<GoalRecord>),
    Node(NodeName, Box<NodeRecord>),
    Attempt(NodeName, Arc<Attempt>),
    Evidence(Box<Evidence>),
    Proof(Proof),
    Charge(Box<Charge>),
    Opinion(Digest, Opinion),
}

/// What the rows of one goal add up to, as far as decisions need it.
#[derive(Clone, Debug)]
pub struct History {
    pub goal: GoalRecord,
    pub nodes: BTreeMap<NodeName, NodeRecord>,
    /// Oldest first, as are the verdicts.
    pub attempts: Vec<(NodeName, Arc<Attempt>)>,
    pub verdicts: Vec<Verdict>,
    pub charges: Vec<Charge>,
    /// By the hash of all that the reviewer was asked.
    pub opinions: Vec<(Digest, Opinion)>,
}

impl History {
    pub fn new(goal: GoalRecord) -> Self {
        let (nodes, attempts, verdicts, charges, opinions) = Default::default();
        Self {
            goal,
            nodes,
            attempts,
            verdicts,
            charges,
            opinions,
        }
    }
}

/// A state and, unless it is a good one, why.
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
