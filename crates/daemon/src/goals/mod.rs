//! What people ask of goals: to submit, approve, reject, retry and cancel them, and to know what is stale.
//!
//! Commands on one goal take turns, so that each decides on what is true when it acts. Whatever
//! needs that turn is a method of `GoalGuard`, which only `Goals::lock` gives out.

mod decisions;
mod draft;
mod file_watcher;
mod followers;
mod look_during_gc;
mod pull_request;
mod runs;
mod short_cuts;
mod staleness;
mod submission;
mod submit;
#[cfg(test)]
mod tests;
mod verification;
mod warnings;
mod watch;
mod watch_pauses;
mod watch_priority;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gatework_core::engine::{Event, LandedCopy, QueueEvent};
use gatework_core::record::{GoalId, GoalRecord, GoalState};
use gatework_core::sync::lock;
use gatework_sandbox::keyed_mutex::KeyedMutex;

use tokio::sync::{
    OwnedMutexGuard, OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock, RwLockWriteGuard,
};
use tokio_util::sync::CancellationToken;
pub use verification::VerificationBase;

use crate::environments::Environments;
use crate::landing::BranchPublisher;
use crate::scheduler::SchedulerHandle;
use crate::{Project, RequestError};
pub use followers::Followers;
use staleness::KnownStaleness;
use warnings::LastEdits;
pub use watch::GoalWatcher;
pub use watch_pauses::{WatchPause, WatchPauses};

/// While it waits for a goal, the daemon looks this often at whether it can still store anything.
const STORAGE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct Goals {
    project: Arc<Project>,
    environments: Arc<Environments>,
    scheduler: SchedulerHandle,
    stopping: CancellationToken,
    goal_locks: KeyedMutex,
    /// Whatever uses git objects outside a job reads this lock, and only `gc` writes it.
    objects_lock: Arc<RwLock<()>>,
    /// A look at a goal during `gc` reads this lock instead. `gc` writes it only for a moment.
    swap_lock: RwLock<()>,
    known_staleness: Mutex<HashMap<GoalId, KnownStaleness>>,
    last_edits: LastEdits,
    pub publisher: Arc<BranchPublisher>,
    pub followers: Followers,
    pub watch_pauses: WatchPauses,
}

/// The sole right to act on one goal. While it lasts, `gc` removes no git object either.
pub struct GoalGuard<'a> {
    goals: &'a Goals,
    id: GoalId,
    _turn: OwnedMutexGuard<()>,
    _objects: ObjectsInUse,
}

/// While this lasts, `gc` removes no git object and no layer.
pub struct ObjectsInUse {
    _lock: OwnedRwLockReadGuard<()>,
}

/// While this lasts, nobody has a `GoalGuard` or an `ObjectsInUse`, so no goal can be started.
pub struct AllGoalsGuard {
    _lock: OwnedRwLockWriteGuard<()>,
}

impl Goals {
    pub fn new(
        project: Arc<Project>,
        environments: Arc<Environments>,
        scheduler: SchedulerHandle,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            publisher: BranchPublisher::new(project.clone(), scheduler.clone()).into(),
            project,
            environments,
            scheduler,
            stopping,
            goal_locks: KeyedMutex::new(),
            objects_lock: Arc::default(),
            swap_lock: RwLock::default(),
            known_staleness: Mutex::default(),
            last_edits: LastEdits::default(),
            followers: Followers::default(),
            watch_pauses: WatchPauses::default(),
        }
    }

    /// Waits for the goal's turn. Only the landing of a queue holds the guards of several goals at once.
    pub async fn lock(&self, id: &GoalId) -> GoalGuard<'_> {
        let objects = self.use_objects().await;
        let turn = self.goal_locks.take(id.as_str()).await;
        GoalGuard {
            goals: self,
            id: id.clone(),
            _turn: turn,
            _objects: objects,
        }
    }

    /// A caller may take this several times over, since nobody ever queues to write the lock.
    pub async fn use_objects(&self) -> ObjectsInUse {
        ObjectsInUse {
            _lock: self.objects_lock.clone().read_owned().await,
        }
    }

    /// Returns None while any request is under way. To queue instead would hold up every later
    /// request behind one long one.
    pub fn try_lock_all(&self) -> Option<AllGoalsGuard> {
        let lock = self.objects_lock.clone().try_write_owned().ok()?;
        Some(AllGoalsGuard { _lock: lock })
    }

    /// Drops what is kept in memory about a goal that has landed or was forgotten.
    pub fn forget(&self, id: &GoalId) {
        self.environments.forget(id);
        lock(&self.known_staleness).remove(id);
    }

    /// Keeps even a mere look from using git objects, for as long as the result is held. What is known
    /// of staleness names views that no record does, so that ends here.
    pub async fn stop_looks(&self, _all_goals: &AllGoalsGuard) -> RwLockWriteGuard<'_, ()> {
        let stopped = self.swap_lock.write().await;
        lock(&self.known_staleness).clear();
        stopped
    }

    /// Returns once the goal's run has paused or ended.
    pub async fn until_not_running(&self, id: &GoalId) -> Result<(), RequestError> {
        let mut commits = self.scheduler.watch_commits();
        loop {
            let goal = self.project.db.goal(id).await?;
            if goal.is_none_or(|goal| goal.status.state != GoalState::Running) {
                return Ok(());
            }
            self.scheduler.check_storage()?;
            let next_commit = tokio::time::timeout(STORAGE_CHECK_INTERVAL, commits.changed());
            if self
                .stopping
                .run_until_cancelled(next_commit)
                .await
                .is_none()
            {
                return Err(RequestError::stopping());
            }
        }
    }
}

impl GoalGuard<'_> {
    /// Reads the goal as it is stored now.
    pub async fn record(&self) -> Result<GoalRecord, RequestError> {
        self.goals.project.goal(&self.id).await
    }

    /// Records that the goal's work is now part of its base.
    pub async fn record_landing(&self, copy: Option<LandedCopy>) -> Result<(), RequestError> {
        self.send_event(Event::Landed(copy)).await?;
        self.goals.forget(&self.id);
        Ok(())
    }

    pub async fn update_queue_entry(&self, event: QueueEvent) -> Result<(), RequestError> {
        self.send_event(Event::Queue(event)).await
    }

    async fn send_event(&self, event: Event) -> Result<(), RequestError> {
        self.goals.scheduler.send_event(&self.id, event).await
    }
}
