//! Defines what goes into the engine, and what comes out of it.

use super::{
    Adoption, Job, JobId, JobOutcome, NoopRun, PersonAction, PullRequestEvent, QueueEvent,
    RebaseStep, Run, StalenessUpdate,
};
use crate::record::{
    Charge, Digest, GoalId, GoalState, Millis, NodeName, Oid, Opinion, Row, Status,
};

/// Something that has happened to one goal, or that is asked of it.
pub enum Event {
    /// Begins a run, and creates the goal if it is new.
    Run(Box<Run>),
    /// Stands in for a run that would find nothing to do.
    NoopRun(Box<NoopRun>),
    /// Is one step of a run that would only put the goal's commits onto a new base.
    Rebase(Box<RebaseStep>),
    /// Carries on with the present run, and tries again what the environment kept from working.
    Resume,
    /// Gives this status to a running goal that has just been loaded. It is idle until it is resumed.
    Park(Status<GoalState>),
    Cancel,
    /// Approves the change that a node waits with. If a patch is named, it must be that change.
    Approve {
        node: NodeName,
        patch: Option<Digest>,
    },
    /// Sends work that has passed its gate back to its owner.
    Reject {
        node: NodeName,
        reason: String,
    },
    StalenessUpdated(Box<StalenessUpdate>),
    /// The goal's work has come into the base, as its verified commit or as a copy of that.
    Landed(Option<LandedCopy>),
    /// The goal's place in the landing queue changes.
    Queue(QueueEvent),
    PullRequest(PullRequestEvent),
    /// A person has taken the work of these nodes into the base, as by a cherry-pick.
    PartlyLanded(Vec<NodeName>),
    /// A person has committed on the goal's branch.
    Adopt(Box<Adoption>),
    /// The goal's branch now holds its latest work, verified or not, for a person to edit.
    DraftPublished(Oid),
    /// A person has changed the board in a way that bears on scheduling.
    Ruled(PersonAction),
    /// A call has cost this much so far. The event may come at any time, and more than once.
    Charged(Box<Charge>),
    /// An agent's subscription allows no call until this time, so a later agent of a node may take over.
    UsageLimited {
        agent: String,
        until: Millis,
    },
    /// The user's agents have spent all that they may today. The text says how much that is.
    DailyLimitReached(String),
    /// A reviewer finished after its daemon had died.
    Reviewed(Digest, Opinion),
    /// `notify` has run for the notice with this number.
    Notified(u32),
    /// A job that the engine started has ended.
    Done {
        job: JobId,
        outcome: JobOutcome,
    },
}

/// What has landed in place of a goal's verified commit.
pub enum LandedCopy {
    /// This commit is signed or reworded, and has the same files.
    SameFiles(Oid),
    /// The landing that the goal's queue entry announces has taken place.
    Queued,
}

/// Something that the engine's caller must do. The caller stores all the rows of a step together,
/// before it carries out any other effect of that step.
#[derive(Debug)]
pub enum Effect {
    /// Stores a row. `news` says that people who are watching should hear of it.
    Save {
        goal: GoalId,
        row: Row,
        news: bool,
    },
    Start(Job),
    /// Asks a job to end early. The job still reports an outcome.
    Stop(JobId),
    /// Removes the workspace of this call, which is no longer needed.
    Sweep {
        goal: GoalId,
        node: NodeName,
        serial: u32,
    },
}

/// Says why the goal's state doesn't allow an event. A refused event changes nothing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);
