//! Defines the work that the engine asks for, and what comes back. Every job is safe to repeat.

use std::sync::Arc;

use crate::pipeline::delegation::Delegated;
use crate::plan::{Plan, Subject};
use crate::record::{
    AdoptedBranch, Attempt, Base, Call, Change, Charge, DiffStat, Digest, Evidence, Extent, Fault,
    GoalId, Millis, NodeName, Oid, Opinion, Step, Toolchain, View,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub u64);

#[derive(Debug)]
pub struct Job {
    pub id: JobId,
    pub goal: GoalId,
    /// The indices in `work` refer to this plan.
    pub plan: Arc<Plan>,
    /// This is the tree of the run's base.
    pub base: Oid,
    pub work: Work,
}

#[derive(Debug)]
pub enum Work {
    Ask(Question),
    Gate(Box<GateOrder>),
    Call(Box<CallOrder>),
    Review(Box<ReviewOrder>),
    /// Finds out what became of a call that an earlier daemon made.
    Collect {
        node: usize,
        call: Box<Call>,
    },
    Seal(Box<SealOrder>),
}

/// Asks for one commit for each step. The same order gives the same commits.
#[derive(Debug)]
pub struct SealOrder {
    pub base: Base,
    pub steps: Vec<(Step, Arc<Attempt>)>,
    /// The steps include this work, whose commits are kept in place of theirs.
    pub adopted: Option<AdoptedBranch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Tree(TreeQuestion),
    /// Asks whether the sandbox of this subject's contract starts.
    Probe(Subject),
    /// Keeps a note in the memory that the culprit's work broke this check of the subject.
    Remember {
        culprit: usize,
        subject: Subject,
        check: usize,
    },
    /// Points the goal's branch at a commit.
    Publish(Oid),
    /// Asks for the goal's plan with another delegated plan for this node, or with none.
    Replan {
        definition: Digest,
        node: usize,
        plan: Option<Delegated>,
    },
}

/// A question that trees alone can answer. Under one plan and base, the answer never changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TreeQuestion {
    /// Merges the changes onto a tree, in order.
    Compose { onto: Oid, changes: Vec<Change> },
    /// Merges an artifact onto an input tree, and checks it against the present rules. If the artifact
    /// has landed, only its outputs are merged, since the rest is in the base.
    Fit {
        node: usize,
        input: Oid,
        artifact: Change,
        /// The rules don't apply to the paths that this changes.
        outside_work: Option<Change>,
        repair: bool,
        landed: bool,
    },
    /// Asks for the part of a tree that the subject's gate gets.
    View { subject: Subject, tree: Oid },
    /// Asks for the view of each subject of the assembly, in order.
    Views { tree: Oid },
    /// Asks whether a check of the subject's may run tests on this view.
    RunsTests { subject: Subject, view: View },
    /// Asks which of the paths that these changes touch a contract lists under `approval`, or protects
    /// from the given node.
    ApprovalPaths {
        changes: Vec<Change>,
        protected_from: Option<usize>,
    },
    /// Asks for what an attempt says of its change.
    Describe { subject: Subject, change: Change },
    /// Asks which files of code or tests these changes touch outside the `covers` of the subject's contract.
    UncoveredCode {
        subject: Subject,
        changes: Vec<Change>,
    },
}

#[derive(Clone, Debug)]
pub enum Answer {
    Composed(Result<Oid, Fault>),
    Fitted(Result<Fitted, Fault>),
    View(View),
    Views(Arc<[View]>),
    RunsTests(bool),
    Paths(Vec<String>),
    Described(Arc<ChangeFacts>),
    Sealed(Base),
    Replanned(Result<Replanned, Fault>),
    Done,
}

/// Each field is as in an [`Attempt`].
#[derive(Debug)]
pub struct ChangeFacts {
    pub patch: Digest,
    pub stat: DiffStat,
    pub flags: Vec<String>,
    pub edited_tests: Vec<String>,
}

/// An input tree with an artifact merged in, and the node's view of that.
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
    /// It is set where the artifact of this attempt is put to its node's own gate.
    pub attempt: Option<u32>,
    /// The view is of several nodes' work put together.
    pub assembled: bool,
    /// The sandbox held this when the run began, as far as that is known.
    pub toolchain: Toolchain,
}

/// A call, and what its agent is to be told. Only the call is stored.
#[derive(Debug)]
pub struct CallOrder {
    pub node: usize,
    pub call: Call,
    /// This earlier work is put into the workspace.
    pub start: Option<Arc<Attempt>>,
    /// This is the agent's place among the node's agents.
    pub agent: usize,
    /// This is set if the node has another agent that could take over.
    pub handover: Option<Handover>,
    pub call_budget: CallBudget,
    /// This is what went wrong before, the latest first.
    pub faults: Vec<Fault>,
    /// These tests fail on the input, as far as that is known yet.
    pub failing: Vec<String>,
    /// A lead is told why these nodes of its last plan were rejected.
    pub children: Vec<(NodeName, Fault)>,
    pub objection: Option<String>,
    pub earlier_objections: Vec<String>,
    /// This is the last delegated plan that broke no rule.
    pub plan: Option<Arc<str>>,
    pub attempts_left: u32,
    /// The input is made of these accepted attempts.
    pub upstream: Vec<(NodeName, Arc<Attempt>)>,
}

/// The terms on which a call ends early, so that another agent can take over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Handover {
    /// The engine chose the agent although it is limited until this time, since no other is free
    /// sooner. The call waits for that limit, and ends at any other.
    pub known_limit: Option<Millis>,
}

/// What a call is charged to, and what it may spend.
#[derive(Clone, Debug)]
pub struct CallBudget {
    /// The charge has no usage yet. Its session is the conversation to continue.
    pub charge: Charge,
    /// A program that tells its cost only at the end must stop by itself at this many dollars.
    pub allowance: Option<f64>,
}

#[derive(Debug)]
pub struct ReviewOrder {
    pub subject: Subject,
    /// This is an index into the contract's reviews.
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
    /// The job was stopped, or its daemon died, before it had a result.
    Interrupted,
    /// The job could not be done, for a reason that is not the fault of the work.
    Trouble(String),
    /// The agent has ended or was stopped, but its work can't be stored just now. The workspace is kept.
    Uncollected(String),
}

impl JobOutcome {
    /// Whether the outcome holds what an agent or a reviewer made.
    pub fn is_paid_for(&self) -> bool {
        matches!(
            self,
            Self::Attempt(_) | Self::Unfinished { .. } | Self::Opinion(_)
        )
    }
}

/// Defines a method that unwraps one kind of answer. A question always gets an answer of its own kind.
macro_rules! unwrap_answer {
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
    unwrap_answer!(into_composed, Composed, Result<Oid, Fault>);
    unwrap_answer!(into_fitted, Fitted, Result<Fitted, Fault>);
    unwrap_answer!(into_view, View, View);
    unwrap_answer!(into_views, Views, Arc<[View]>);
    unwrap_answer!(into_runs_tests, RunsTests, bool);
    unwrap_answer!(into_paths, Paths, Vec<String>);
    unwrap_answer!(into_described, Described, Arc<ChangeFacts>);
    unwrap_answer!(into_sealed, Sealed, Base);
    unwrap_answer!(into_replanned, Replanned, Result<Replanned, Fault>);
}
