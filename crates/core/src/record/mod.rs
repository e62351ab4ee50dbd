//! Defines the facts that outlive a daemon: goals, nodes, attempts and evidence.
//!
//! These types are the stored format. A field may be added with a default; any other change needs a
//! migration. Whatever can be derived again, such as a running job, is not here.
//!
//! The API has types of its own, in the daemon's `wire` module. It shares only the enums without
//! fields, which are a vocabulary. Those derive `ToSchema`, and the doc comment on each is part of
//! the OpenAPI document.

mod attempt;
mod board;
mod event;
mod evidence;
mod fault;
mod fault_line;
mod goal;
mod id;
mod node;
mod proof;
mod pull_request;
mod queue;
mod references;
mod status;
mod toolchain;
mod usage;

pub use attempt::{Attempt, Call, Change, DiffStat, Handoff, LeftOut, MemoryUse, Repair};
pub use board::{
    Author, BindingDecisions, BoardAction, CallActivity, Contribution, Decision, Outdated, PERSON,
    Reads, StoredOutput, ToolKind, ToolUse,
};
pub use event::{GoalEvent, GoalEventKind};
pub use evidence::{
    CheckEnd, CheckResult, Evidence, Extent, FailedTest, LayerFacts, NetworkPolicy, Opinion,
    SandboxFacts, SkippedContracts, Tests, Verdict, VerdictKind, View,
};
pub use fault::{Breach, Fault, Violation};
pub use goal::{
    AdoptedBranch, BRANCH_PREFIX, Base, Fix, GivenWork, GoalRecord, GoalState, Origin, Provenance,
    Step, Tally, Verified,
};
pub use id::{Digest, GoalId, Millis, NodeName, Oid};
pub use node::{Acceptance, NodeRecord, NodeState, SpecHashes};
pub use proof::{Miss, MissedTest, Proof, ProofRule, ProofScope, WorkKind};
pub use pull_request::{ApprovingReview, DraftReason, IssueOrigin, PullRequestLink};
pub use queue::{LeftOutOfQueue, QueueEntry, QueueLanding, QueuePlace};
pub use references::References;
pub use status::{Cause, Status};
pub use toolchain::{ChangedTool, Toolchain, Toolchains};
pub use usage::{Charge, Role, Session, Usage, dollars, round_usd};

use std::collections::BTreeMap;
use std::sync::Arc;

/// One fact to store. The row of a goal, a node, a provenance or a charge replaces its earlier row.
#[derive(Clone, Debug)]
pub enum Row {
    Goal(Box<GoalRecord>),
    Node(NodeName, Box<NodeRecord>),
    Attempt(NodeName, Arc<Attempt>),
    Evidence(Box<Evidence>),
    Provenance(Provenance),
    Charge(Box<Charge>),
    Opinion(Digest, Opinion),
}

/// The stored rows of one goal, as far as the engine needs them.
#[derive(Clone, Debug)]
pub struct History {
    pub goal: GoalRecord,
    pub nodes: BTreeMap<NodeName, NodeRecord>,
    /// The attempts and the verdicts are listed oldest first.
    pub attempts: Vec<(NodeName, Arc<Attempt>)>,
    pub verdicts: Vec<Verdict>,
    pub charges: Vec<Charge>,
    /// Each opinion comes with the hash of everything that its reviewer was asked.
    pub opinions: Vec<(Digest, Opinion)>,
}

impl History {
    pub fn new(goal: GoalRecord) -> Self {
        Self {
            goal,
            nodes: BTreeMap::new(),
            attempts: Vec::new(),
            verdicts: Vec::new(),
            charges: Vec::new(),
            opinions: Vec::new(),
        }
    }
}

/// A field that was added to a stored record is left out while it has its default.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
