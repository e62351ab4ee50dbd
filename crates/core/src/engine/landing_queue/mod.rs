//! Decides how the goals in a branch's landing queue are verified together, and which of them land.
//!
//! The queue itself is only a mark on each goal's record, which `entries` keeps. `admission` says which
//! goals go into the next round. A `round` stacks their commits on the base, has `trial` judge the whole
//! stack, and searches shorter ones if that fails.
//!
//! A round stores nothing but evidence. A later daemon begins it again, and finds its passes by key.

mod admission;
mod entries;
mod round;
mod stack;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Answer, SealOrder, TreeQuestion};
use crate::plan::Plan;
use crate::record::{Attempt, Base, GoalRecord, NodeName, NodeRecord, Oid, Step, Toolchains};

pub use admission::{
    QueueCandidate, QueueMove, next_queue_moves, queue_order, why_it_cannot_queue,
};
pub use entries::{QueueEvent, QueueJoin};
pub use round::{LandingRound, LeftGoal, Remedy, RoundOutcome, RoundStep, StackedGoal};
pub use trial::QueueGate;

/// A goal whose work has been verified, though perhaps on another base.
pub struct QueuedGoal {
    pub record: GoalRecord,
    pub nodes: Arc<BTreeMap<NodeName, NodeRecord>>,
    pub plan: Arc<Plan>,
    /// This is what the goal's sandboxes hold now.
    pub toolchains: Toolchains,
    /// These are the steps of its verified commit.
    pub steps: Vec<(Step, Arc<Attempt>)>,
    /// These have landed, and their contracts must pass with this goal too.
    pub bound_by: Vec<Arc<QueuedGoal>>,
}

/// What a round may ask of the object store.
pub trait RoundTrees {
    type Error;

    /// The question is about the base of the round.
    fn answer(&mut self, plan: &Plan, question: TreeQuestion) -> Result<Answer, Self::Error>;

    /// Takes out of `tree` each of the files that it has as `base` does.
    fn without_unchanged(
        &mut self,
        base: Oid,
        tree: Oid,
        files: &BTreeSet<String>,
    ) -> Result<Oid, Self::Error>;

    fn seal(&mut self, goal: &QueuedGoal, order: &SealOrder) -> Result<Base, Self::Error>;
}
