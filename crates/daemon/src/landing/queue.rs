//! Serves each branch's landing queue, round by round, for as long as it has a goal.
//!
//! The queue is in the goals' records, so this keeps nothing that a new daemon would miss.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gatework_core::engine::{QueueCandidate, QueueEvent, QueueMove, Remedy, next_queue_moves};
use gatework_core::environment::Environment;
use gatework_core::record::{GoalId, GoalRecord, GoalState, QueuePlace};
use gatework_sandbox::keyed_mutex::KeyedMutex;
use tokio::sync::watch;

use super::Lander;
use crate::RequestError;
use crate::gates::GateRunner;
use crate::lifecycle::Lifetime;
use crate::project::CurrentInputs;
use crate::scheduler::SchedulerHandle;
use crate::store::Nodes;

/// A client that brings an environment stores nothing, so the queue also looks this often.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// A running goal stores something many times a second, and the queue need not look each time.
const SHORTEST_WAIT: Duration = Duration::from_millis(50);
/// The queue gives up once this many rounds in a row have found their base moved.
const MAX_OUTRUN_ROUNDS: u32 = 5;

pub struct LandingQueues {
    pub(super) lander: Arc<Lander>,
    pub(super) gates: Arc<GateRunner>,
    pub(super) scheduler: SchedulerHandle,
    pub(super) lifetime: Lifetime,
    /// No round begins while this is held, so that none gets only a part of a request.
    pub(super) joining: tokio::sync::Mutex<()>,
    /// Each branch has the environment of whoever last asked to land there, whose key may have to sign.
    pub(super) landers: Mutex<HashMap<String, Arc<Environment>>>,
    /// Whoever holds the key of a branch serves its queue.
    serving: KeyedMutex,
}

/// A queued goal, as it was just held against its files.
pub(super) struct ExaminedEntry {
    pub goal: GoalRecord,
    pub nodes: Arc<Nodes>,
    pub current: Option<CurrentInputs>,
    waits_for: Option<GoalId>,
    has_environment: bool,
}

pub(super) enum Progress {
    Made,
    /// The base moved while the round's gates ran.
    Outrun,
    /// Each goal waits for a run, or for a client.
    Waiting,
}

impl LandingQueues {
    pub fn new(
        lander: Arc<Lander>,
        gates: Arc<GateRunner>,
        scheduler: SchedulerHandle,
        lifetime: Lifetime,
    ) -> Self {
        Self {
            lander,
            gates,
            scheduler,
            lifetime,
            joining: Default::default(),
            landers: Mutex::default(),
            serving: KeyedMutex::new(),
        }
    }

    /// Goes on with the queues that an earlier daemon left.
    pub fn resume(self: &Arc<Self>, goals: &[GoalRecord]) {
        let queued = goals.iter().filter(|goal| goal.queued.is_some());
        for branch in queued.filter_map(|goal| goal.origin.base_ref.clone()) {
            self.start_serving(branch);
        }
    }

    /// A task that finds another at work takes over from it, and ends at once if nothing is left.
    pub(super) fn start_serving(self: &Arc<Self>, branch: String) {
        let queues = self.clone();
        self.lifetime.chores.spawn(async move {
            let _serving = queues.serving.take(&branch).await;
            if let Err(error) = queues.serve(&branch).await {
                tracing::info!("the landing queue of {branch} stops: {error}");
            }
        });
    }

    async fn serve(&self, branch: &str) -> Result<(), RequestError> {
        let mut commits = self.scheduler.watch_commits();
        let mut outrun_rounds = 0;
        loop {
            let goals = self.goals_queued_on(branch).await?;
            if goals.is_empty() || self.lifetime.stopping.is_cancelled() {
                return Ok(());
            }
            let _busy = self.lifetime.keep_awake();
            match self.advance(branch, &goals).await {
                Ok(Progress::Made) => outrun_rounds = 0,
                Ok(Progress::Waiting) => self.until_next_change(&mut commits).await?,
                Ok(Progress::Outrun) if outrun_rounds + 1 < MAX_OUTRUN_ROUNDS => outrun_rounds += 1,
                Ok(Progress::Outrun) => self.leave_all(&goals, "its base keeps moving").await?,
                // The next daemon goes on, and so does this one once it can store again.
                Err(_) if self.lifetime.stopping.is_cancelled() => return Ok(()),
                Err(_) if self.scheduler.storage_trouble().is_some() => {
                    self.until_next_change(&mut commits).await?;
                }
                Err(error) => self.leave_all(&goals, &error.to_string()).await?,
            }
        }
    }

    async fn goals_queued_on(&self, branch: &str) -> Result<Vec<GoalRecord>, RequestError> {
        let _joining = self.joining.lock().await;
        let mut goals = self.lander.project.queued_goals().await?;
        goals.retain(|goal| goal.origin.base_ref.as_deref() == Some(branch));
        Ok(goals)
    }

    /// Has each goal make its next move, and runs a round with those that are ready for one.
    async fn advance(&self, branch: &str, goals: &[GoalRecord]) -> Result<Progress, RequestError> {
        if goals
            .iter()
            .all(|goal| goal.status.state == GoalState::Running)
        {
            return Ok(Progress::Waiting);
        }
        let _turn = self.lander.take_turn(branch).await;
        let mut entries = Vec::new();
        for goal in goals {
            match self.examine(&goal.id).await {
                Ok(entry) => entries.extend(entry),
                // One damaged goal holds up no other.
                Err(error) if self.is_at_work() => {
                    self.leave(&goal.id, error.to_string(), None).await?
                }
                Err(error) => return Err(error),
            }
        }
        let candidates: Vec<_> = entries.iter().map(ExaminedEntry::candidate).collect();
        let moves = next_queue_moves(&candidates);
        let mut progress = Progress::Made;
        if !moves.is_empty() && moves.iter().all(|next| *next == QueueMove::Wait) {
            progress = Progress::Waiting;
        }
        let mut ready = Vec::new();
        for (entry, next) in entries.into_iter().zip(moves) {
            let id = &entry.goal.id;
            match next {
                QueueMove::Verify => ready.push(entry),
                QueueMove::Wait => {}
                QueueMove::Refresh => self.refresh(id).await?,
                QueueMove::Repair => {
                    let reason = entry.goal.status.reason.as_deref().unwrap_or_default();
                    self.repair(id, reason, Remedy::Rerun).await?;
                }
                QueueMove::Leave(reason) => self.leave(id, reason, None).await?,
            }
        }
        if ready.is_empty() {
            return Ok(progress);
        }
        self.run_round(branch, ready).await
    }

    fn is_at_work(&self) -> bool {
        !self.lifetime.stopping.is_cancelled() && self.scheduler.storage_trouble().is_none()
    }

    /// Returns None if the goal is no longer in the queue.
    async fn examine(&self, id: &GoalId) -> Result<Option<ExaminedEntry>, RequestError> {
        let project = &self.lander.project;
        let goals = &self.lander.goals;
        let Some(goal) = project.db.goal(id).await? else {
            return Ok(None);
        };
        goals.update_predecessor(&goal).await?;
        let guard = goals.lock(id).await;
        let has_environment = guard.can_run_without_client(&goal).await?;
        guard.follow_predecessor().await?;
        let examined = guard.update_staleness().await?;
        let (goal, nodes) = project.snapshot(id).await?;
        if goal.queued.is_none() {
            return Ok(None);
        }
        let mut waits_for = None;
        if let Some(after) = &goal.origin.after
            && let Some(earlier) = project.db.goal(after).await?
            && earlier.status.state != GoalState::Landed
        {
            waits_for = Some(earlier.id);
        }
        Ok(Some(ExaminedEntry {
            goal,
            nodes,
            current: examined.map(|examined| examined.current),
            waits_for,
            has_environment,
        }))
    }

    async fn refresh(&self, id: &GoalId) -> Result<(), RequestError> {
        let guard = self.lander.goals.lock(id).await;
        if let Some(examined) = guard.update_staleness().await?
            && guard.record().await?.queued.is_some()
        {
            guard.refresh(examined.current, None).await?;
        }
        Ok(())
    }

    pub(super) async fn repair(
        &self,
        id: &GoalId,
        reason: &str,
        remedy: Remedy,
    ) -> Result<(), RequestError> {
        let place = QueuePlace {
            request: self.next_request_number().await?,
            position: 0,
        };
        let guard = self.lander.goals.lock(id).await;
        if guard.record().await?.queued.is_none() {
            return Ok(());
        }
        guard
            .update_queue_entry(QueueEvent::Repair { place, remedy })
            .await?;
        guard.repair().await?;
        let text = format!("{id} goes back to its agent, and stays in the queue: {reason}");
        self.scheduler.note(id, text);
        Ok(())
    }

    pub(super) async fn leave(
        &self,
        id: &GoalId,
        reason: String,
        evidence: Option<String>,
    ) -> Result<(), RequestError> {
        let guard = self.lander.goals.lock(id).await;
        if self.lander.project.db.goal(id).await?.is_none() {
            return Ok(());
        }
        guard
            .update_queue_entry(QueueEvent::Leave { reason, evidence })
            .await
    }

    async fn leave_all(&self, goals: &[GoalRecord], reason: &str) -> Result<(), RequestError> {
        for goal in goals {
            self.leave(&goal.id, reason.into(), None).await?;
        }
        Ok(())
    }

    pub(super) async fn next_request_number(&self) -> Result<u64, RequestError> {
        let queued = self.lander.project.queued_goals().await?;
        let last = queued.last().and_then(|goal| goal.queued.as_ref());
        Ok(last.map_or(0, |entry| entry.place.request + 1))
    }

    pub(super) async fn until_next_change(
        &self,
        commits: &mut watch::Receiver<()>,
    ) -> Result<(), RequestError> {
        let waiting = async {
            let _ = tokio::time::timeout(LONGEST_WAIT, commits.changed()).await;
            tokio::time::sleep(SHORTEST_WAIT).await;
        };
        let stopping = &self.lifetime.stopping;
        stopping
            .run_until_cancelled(waiting)
            .await
            .ok_or_else(RequestError::stopping)
    }
}

impl ExaminedEntry {
    fn candidate(&self) -> QueueCandidate<'_> {
        QueueCandidate {
            goal: &self.goal,
            nodes: &self.nodes,
            inputs: self.current.as_ref().map(|current| &current.run),
            waits_for: self.waits_for.as_ref(),
            has_environment: self.has_environment,
        }
    }
}
