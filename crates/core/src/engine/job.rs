//! The work that the engine asks for, and what comes back. Every job is safe to repeat.

use std::sync::Arc;

use crate::pipeline::delegation::Delegated;
use crate::plan::{Plan, Subject};
use crate::record::{
    Attempt, Base, Call, CallBudget, CallOrder, Change, Digest, Evidence, Extent, Fault, GoalId,
    Oid, Opinion, Step, Toolchain, View,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

#[derive(Debug)]
pub struct Job {
    pub id: JobId,
    pub goal: GoalId,
    /// The plan that the work's indices refer to.
    pub plan: Arc<Plan>,
    /// The tree of the run's base.
    pub base: Oid,
    pub work: Work,
}

#[derive(Debug)]
pub enum Work {
    Ask(Question),
    Gate(GateOrder),
    Call(Box<CallOrder>),
    Review(Box<ReviewOrder>),
    /// Finds out what became of a call that an earlier daemon made.
    Collect {
        node: usize,
        call: Box<Call>,
    },
    /// Makes one commit for each step. The same steps give the same commits.
    Seal {
        base: Base,
        steps: Vec<(Step, Arc<Attempt>)>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Tree(TreeQuestion),
    /// Does this contract's sandbox start?
    Probe(Subject),
    /// Keeps a note that this node's work broke that check.
    Remember {
        culprit: usize,
        subject: Subject,
        check: usize,
    },
    /// Points the goal's branch at a commit.
    Publish(Oid),
    /// The goal's plan with another delegated one for this node, or with none.
    Replan {
        definition: Digest,
        node: usize,
        plan: Option<Delegated>,
    },
}

/// Arithmetic on trees. Under one plan and base the answer never changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TreeQuestion {
    Compose {
        onto: Oid,
        changes: Vec<Change>,
    },
    /// Merges an artifact onto an input tree, and holds it to the present rules. Of one that has
    /// landed, only the outputs are merged, since the rest is in the base.
    Fit {
        node: usize,
        input: Oid,
        artifact: Change,
        repair: bool,
        landed: bool,
    },
    View {
        subject: Subject,
        tree: Oid,
    },
    /// The view of each subject of the assembly, in order.
    Views {
        tree: Oid,
    },
}

#[derive(Clone, Debug)]
pub enum Answer {
    Composed(Result<Oid, Fault>),
    Fitted(Result<Fitted, Fault>),
    View(View),
    Views(Arc<[View]>),
    Sealed(Base),
    Replanned(Result<Replanned, Fault>),
    Done,
}

#[derive(Clone, Copy, Debug)]
pub struct Fitted {
    pub output: Oid,
    pub view: View,
}

#[derive(Clone, Debug)]
pub struct GateOrder {
    pub subject: Subject,
    pub view: View,
    pub extent: Extent,
    pub key: Digest,
    pub run: u32,
    /// The attempt whose artifact is put to its own gate.
    pub attempt: Option<u32>,
    /// Whether the view is of several nodes' work put together.
    pub assembled: bool,
    /// What the sandbox held when the run began, as far as that is known.
    pub toolchain: Toolchain,
}

#[derive(Debug)]
pub struct ReviewOrder {
    pub subject: Subject,
    /// Which of the contract's reviews.
    pub review: usize,
    pub key: Digest,
    pub changes: Vec<Change>,
    pub view: Oid,
    pub call_budget: CallBudget,
}

/// A plan whose definition is stored.
#[derive(Clone, Debug)]
pub struct Replanned {
    pub definition: Digest,
    pub plan: Arc<Plan>,
}

#[derive(Debug)]
pub enum JobOutcome {
    Answer(Answer),
    Evidence(Box<Evidence>),
    Attempt(Box<Attempt>),
    Opinion(Opinion),
    /// The agent didn't come to its end, and this is how far it got. Without `trouble`, it was
    /// stopped, or stopped by itself at its allowance.
    Unfinished {
        work: Box<Attempt>,
        trouble: Option<String>,
    },
    /// It was stopped, or its daemon died, before it had a result.
    Interrupted,
    /// It could not be done, and not by the work's fault.
    Trouble(String),
    /// The agent has ended or was stopped, but its work can't be stored just now. The workspace is kept.
    Uncollected(String),
}

impl JobOutcome {
    /// Whether it holds what an agent or a reviewer made.
    pub fn is_paid_for(&self) -> bool {
        matches!(
            self,
            Self::Attempt(_) | Self::Unfinished { .. } | Self::Opinion(_)
        )
    }
}

macro_rules! accessor {
    ($name:ident, $variant:ident, $type:ty) => {
        pub(super) fn $name(self) -> $type {
            match self {
                Self::$variant(answer) => answer,
                other => unreachable!("{other:?} answers another kind of question"),
            }
        }
    };
}

impl Answer {
    accessor!(composed, Composed, Result<Oid, Fault>);
    accessor!(fitted, Fitted, Result<Fitted, Fault>);
    accessor!(view, View, View);
    accessor!(views, Views, Arc<[View]>);
    accessor!(sealed, Sealed, Base);
    accessor!(replanned, Replanned, Result<Replanned, Fault>);
}
