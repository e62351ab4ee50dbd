//! Defines the types that travel between the daemon and its clients.
//!
//! Their JSON is a promise to users, and their doc comments are the text of the OpenAPI document.
//! The larger replies that people read, such as a goal's summary, are in `report`.
//!
//! No wire type contains a stored record, so the stored format and the API can change apart. Where
//! a reply shows a record, a type of the same name here is converted from it. Only enums without
//! fields, such as `NodeState`, are shared: they are a vocabulary. A wire type that needs one of
//! its record's methods converts back and calls it.

mod attempt;
mod board;
mod claim;
mod contribution;
mod event;
mod evidence;
mod explanation;
mod failure;
mod gc;
mod local_gate;
mod proof;
mod pull_request;
mod queue;
mod replies;
mod reproduction;
mod requests;
mod usage;

pub use attempt::{DiffStat, Handoff, LeftOut};
pub use board::{BoardReply, BoardRequest, DraftState, Logged, Overview, Task, Trial};
pub use claim::{ClaimRequest, ClaimStatus};
pub use contribution::{Author, BoardAction, Contribution, Decision, Reads, StoredOutput};
pub use event::GoalEvent;
pub use evidence::{CheckResult, FailedTest, LayerFacts, Opinion, SandboxFacts, Tests};
pub use explanation::{ChangeKind, ExplainedChange, ExplainedNode, Explanation};
pub use failure::{ErrorKind, Failure};
pub use gc::{Freed, GcRequest, GcResult};
pub use local_gate::{FailingTests, LocalGateEvent, LocalGateRequest, LocalGateResult};
pub use proof::{Miss, MissedTest, Proof};
pub use pull_request::{
    AdoptedCommits, ApprovingReview, BaseToFollow, Issue, PullRequest, PushedCommits,
};
pub use queue::{
    LeftGoal, PlaceInQueue, QueueOutcome, QueueRequest, QueueWait, Queued, Withdrawal, Withdrawn,
};
pub use replies::{DaemonInfo, EndedClaim, GoalList, OutputFile, Outputs};
pub use reproduction::{Reproduction, Rerun};
pub use requests::{
    AdHocRequest, Approval, ClientEnvironment, LandRequest, Rejection, RetryRequest, Submission,
    VerifyRequest,
};
pub use usage::{Tally, Usage};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// Every reply has this header. A client that sends it must be of the daemon's version.
pub const VERSION_HEADER: &str = "gatework-version";

/// Converts each of a list of records to its wire type.
pub(crate) fn from_records<R, W: From<R>>(records: impl IntoIterator<Item = R>) -> Vec<W> {
    records.into_iter().map(W::from).collect()
}
