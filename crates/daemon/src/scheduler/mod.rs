//! Runs the engine: one loop owns it and the database's writer, and all others talk to that loop
//! through a `SchedulerHandle`.

mod commands;
mod event_loop;
mod handle;
mod jobs;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use gatework_core::engine::{Job, JobOutcome};
use gatework_core::plan::Plan;
use gatework_core::record::{GoalId, GoalRecord, NodeName};
use tokio_util::sync::CancellationToken;

pub use event_loop::EventLoop;
pub use handle::{BoardWrite, BorrowedLocks, Inbox, SchedulerHandle};
pub use jobs::JobRunner;

/// Carries out what the engine has decided, once that is stored.
#[async_trait]
pub trait Worker: Send + Sync {
    /// When `stop` is cancelled, the job ends early and still gives an outcome.
    async fn perform(&self, job: Job, stop: &CancellationToken) -> JobOutcome;

    /// Lets go of the workspace of a call that is no longer needed.
    fn sweep(&self, goal: &GoalId, node: &NodeName, serial: u32) -> Cleanup;

    /// Lets go of the disk and memory that made the last runs quick. No job is under way.
    fn release_caches(&self) -> Cleanup;
}

/// The slow part of letting go of something. It runs on a thread that may block.
pub type Cleanup = Box<dyn FnOnce() + Send>;

/// Hears of each commit before the commit is acknowledged. The loop waits for it, so it must be quick.
#[async_trait]
pub trait StoreObserver: Send + Sync {
    /// The goal's record has changed, or that of one of its nodes.
    fn records_changed(&self, goal: &GoalId);

    async fn goal_stored(&self, goal: &GoalRecord);
}

/// The goal that some work is for.
#[derive(Clone, Copy)]
pub struct JobContext<'a> {
    pub goal: &'a GoalId,
    /// The plan that the work's node indices refer to.
    pub plan: &'a Arc<Plan>,
    pub stop: &'a CancellationToken,
}
