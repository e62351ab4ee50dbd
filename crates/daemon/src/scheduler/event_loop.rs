//! The loop around the engine: it feeds the engine events, stores what was decided, and only then acts.
//!
//! Every goal waits while the loop does, so the loop does nothing slower than a commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use gatework_core::clock::now;
use gatework_core::engine::{Effect, Engine, Event, Job, JobId, JobOutcome};
use gatework_core::record::{GoalEvent, GoalEventKind, GoalId, GoalState, Row};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::commands::{GoalCommand, QueueCommand};
use super::handle::{Message, ReplySender, respond};
use super::{BoardWrite, Inbox, SchedulerHandle, StoreObserver, Worker};
use crate::environments::Environments;
use crate::store::{Deletion, Durability, Write, Writer, closing_stamp};
use crate::{Project, RequestError};

/// At most this many messages have their rows stored in one transaction.
const MAX_BATCH_MESSAGES: usize = 512;
/// A commit that failed is tried again after this time.
const RETRY_COMMIT_AFTER: Duration = Duration::from_millis(500);
/// A gate spends much of its time waiting, so even a small machine runs this many at once.
const MIN_GATES_AT_ONCE: usize = 4;

pub struct EventLoop {
    pub(super) engine: Engine,
    writer: Writer,
    pub(super) handle: SchedulerHandle,
    pub(super) project: Arc<Project>,
    pub(super) environments: Arc<Environments>,
    worker: Arc<dyn Worker>,
    observer: Box<dyn StoreObserver>,
    pub(super) batch: Batch,
    /// The commands of each goal whose history is being read.
    pub(super) waiting_for_load: HashMap<GoalId, Vec<GoalCommand>>,
    /// Each of these names a goal whose history is being read.
    pub(super) waiting_joins: Vec<QueueCommand>,
    /// Cancelling a job's token asks it to end early.
    running_jobs: HashMap<JobId, CancellationToken>,
    pub(super) tasks: TaskTracker,
    /// Whoever asked the loop to halt gets this reply once it has.
    pub(super) halt: Option<ReplySender<()>>,
    /// Whether a job has run since the worker last released its caches.
    has_worked: bool,
}

/// What has been decided but is not stored yet, and all that waits for it.
#[derive(Default)]
pub(super) struct Batch {
    pub writes: Vec<Write>,
    /// The most that any of the writes needs.
    pub durability: Durability,
    pub board_writes: Vec<BoardWrite>,
    effects: Vec<Effect>,
    pub replies: Vec<ReplySender<()>>,
}

impl EventLoop {
    pub fn new(
        writer: Writer,
        handle: SchedulerHandle,
        project: Arc<Project>,
        environments: Arc<Environments>,
        worker: Arc<dyn Worker>,
        observer: Box<dyn StoreObserver>,
    ) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            engine: Engine::new(cores.max(MIN_GATES_AT_ONCE)),
            writer,
            handle,
            project,
            environments,
            worker,
            observer,
            batch: Batch::default(),
            waiting_for_load: HashMap::new(),
            waiting_joins: Vec::new(),
            running_jobs: HashMap::new(),
            tasks: TaskTracker::new(),
            halt: None,
            has_worked: false,
        }
    }

    /// Runs until it is asked to halt and every job has reported its outcome.
    pub async fn run(mut self, mut inbox: Inbox) {
        let mut messages = Vec::new();
        while self.halt.is_none() || !self.running_jobs.is_empty() {
            let must_retry = !self.batch.writes.is_empty();
            tokio::select! {
                _ = inbox.0.recv_many(&mut messages, MAX_BATCH_MESSAGES) => {}
                () = tokio::time::sleep(RETRY_COMMIT_AFTER), if must_retry => {}
            }
            for message in messages.drain(..) {
                self.take(message).await;
            }
            self.flush().await;
        }
        self.shut_down().await;
    }

    async fn take(&mut self, message: Message) {
        match message {
            Message::Command(command) => self.take_command(command).await,
            Message::JoinQueues(command) => self.take_joins(command).await,
            Message::GoalLoaded { goal, stored } => self.finish_loading(&goal, stored).await,
            Message::JobDone { goal, job, outcome } => self.finish_job(&goal, job, outcome),
            Message::Charged { goal, charge } => {
                let effects = self.engine.step(&goal, Event::Charged(charge), now());
                self.batch.add(effects.unwrap_or_default());
            }
            Message::Contribute { goal, write, reply } => {
                respond(reply, self.contribute(&goal, write).await)
            }
            Message::Store(writes) => self.batch.writes.extend(writes),
            Message::CountSpareGates(reply) => respond(reply, Ok(self.engine.spare_gates())),
            Message::BorrowLocks {
                goal,
                locks,
                is_for_gate,
                reply,
            } => {
                let held = if is_for_gate {
                    self.engine.borrow_for_gate(&goal, &locks)
                } else {
                    self.engine.borrow(&goal, &locks)
                };
                respond(reply, Ok(held.map(|held| self.handle.lend(held))));
            }
            Message::ReturnLocks(held) => self.batch.add(self.engine.give_back(held, now())),
            Message::ListBusyGoals(reply) => {
                self.flush().await;
                respond(reply, Ok(self.busy_goals()));
            }
            Message::Delete { deletion, reply } => respond(reply, self.delete(&deletion).await),
            Message::Halt(reply) => self.start_halting(reply),
        }
    }

    fn finish_job(&mut self, goal: &GoalId, job: JobId, outcome: JobOutcome) {
        self.running_jobs.remove(&job);
        let is_paid_for = outcome.is_paid_for();
        let effects = self
            .engine
            .step(goal, Event::Done { job, outcome }, now())
            .unwrap_or_default();
        if is_paid_for || effects.iter().any(ends_run) {
            self.batch.durability = Durability::PowerCut;
        }
        self.batch.add(effects);
    }

    /// A contribution that means nothing to the engine is stored by itself, or not at all.
    async fn contribute(&mut self, goal: &GoalId, write: BoardWrite) -> Result<(), RequestError> {
        self.handle.check_storage()?;
        let stored = self
            .writer
            .commit(&[write.row(goal)], write.durability)
            .await;
        stored.context("can't write to the board")?;
        write.mark_stored();
        Ok(())
    }

    /// The engine would store a busy goal's rows again, so such a goal is never deleted.
    async fn delete(&mut self, deletion: &Deletion) -> Result<(), RequestError> {
        self.flush().await;
        if let Deletion::Goal(goal) = deletion
            && self.busy_goals().contains(goal)
        {
            return Err(RequestError::still_running(goal));
        }
        Ok(self.writer.delete(deletion).await?)
    }

    /// A goal with rows that can't be stored yet is busy too.
    fn busy_goals(&self) -> HashSet<GoalId> {
        let unstored = self.batch.writes.iter().filter_map(|write| match write {
            Write::Row(goal, _) => Some(goal),
            _ => None,
        });
        let loading = self.waiting_for_load.keys();
        self.engine
            .goal_ids()
            .chain(loading)
            .chain(unstored)
            .cloned()
            .collect()
    }

    fn start_halting(&mut self, reply: ReplySender<()>) {
        self.halt = Some(reply);
        // Each of these keeps its board locked, and a job may be waiting for that board.
        self.batch.board_writes.clear();
        for effect in self.engine.halt() {
            self.act(effect);
        }
    }

    /// Stores the batch and then acts on it. If storing fails, as on a full disk, nothing is acted on,
    /// and the batch is tried again shortly.
    pub(super) async fn flush(&mut self) {
        if !self.batch.writes.is_empty() {
            if let Err(trouble) = self.commit().await {
                for reply in self.batch.replies.drain(..) {
                    respond(reply, Err(anyhow!(trouble.clone()).into()));
                }
                return;
            }
            self.announce_stored().await;
        }
        let Batch {
            effects, replies, ..
        } = std::mem::take(&mut self.batch);
        for effect in effects {
            self.act(effect);
        }
        for reply in replies {
            respond(reply, Ok(()));
        }
        self.engine.unload_idle();
        if self.has_worked && self.engine.is_idle() {
            self.has_worked = false;
            self.tasks.spawn_blocking(self.worker.release_caches());
        }
    }

    async fn commit(&mut self) -> Result<(), String> {
        let committed = self
            .writer
            .commit(&self.batch.writes, self.batch.durability)
            .await;
        let trouble = committed.err().map(|error| {
            let file = self.project.layout().database();
            format!(
                "can't write to {} ({}); work goes on once it can",
                file.display(),
                error.root_cause()
            )
        });
        if self.handle.set_storage_trouble(trouble.clone()) {
            tracing::warn!(
                "{}",
                trouble
                    .as_deref()
                    .unwrap_or("the database can be written again")
            );
        }
        trouble.map_or(Ok(()), Err)
    }

    async fn announce_stored(&mut self) {
        for write in self.batch.board_writes.drain(..) {
            write.mark_stored();
        }
        for write in self.batch.writes.drain(..) {
            match write {
                Write::Row(goal, Row::Node(..)) => self.observer.records_changed(&goal),
                Write::Row(goal, Row::Goal(record)) => {
                    self.observer.records_changed(&goal);
                    self.observer.goal_stored(&record).await;
                }
                Write::Event(news) if news.kind != GoalEventKind::Activity => {
                    tracing::info!(news.goal, news.node, news.state, news.reason);
                }
                _ => {}
            }
        }
        self.handle.announce_commit();
    }

    fn act(&mut self, effect: Effect) {
        match effect {
            Effect::Start(job) => self.start_job(job),
            Effect::Stop(job) => {
                if let Some(stop) = self.running_jobs.get(&job) {
                    stop.cancel();
                }
            }
            Effect::Sweep { goal, node, serial } => {
                self.tasks
                    .spawn_blocking(self.worker.sweep(&goal, &node, serial));
            }
            Effect::Save { .. } => unreachable!("rows are stored, not acted on"),
        }
    }

    fn start_job(&mut self, job: Job) {
        let stop = CancellationToken::new();
        if self.halt.is_some() {
            stop.cancel();
        }
        self.has_worked = true;
        self.running_jobs.insert(job.id, stop.clone());

        let id = job.id;
        let goal = job.goal.clone();
        let worker = self.worker.clone();
        // The job gets a task of its own, so that even a panic in it is reported as an outcome.
        let performing = tokio::spawn(async move { worker.perform(job, &stop).await });
        let scheduler = self.handle.clone();
        self.tasks.spawn(async move {
            let outcome = performing
                .await
                .unwrap_or_else(|panic| JobOutcome::Trouble(format!("a bug in gatework: {panic}")));
            scheduler.send(Message::JobDone {
                goal,
                job: id,
                outcome,
            });
        });
    }

    async fn shut_down(self) {
        self.tasks.spawn_blocking(self.worker.release_caches());
        self.tasks.close();
        self.tasks.wait().await;
        self.project.db.close().await;
        match self.writer.close().await {
            Ok(()) => closing_stamp::write(&self.project.layout().database()),
            Err(error) => tracing::warn!("can't close the database: {error:#}"),
        }
        if let Some(reply) = self.halt {
            respond(reply, Ok(()));
        }
    }
}

impl Batch {
    /// Sorts the engine's effects into rows to store and things to do afterwards.
    pub fn add(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            let Effect::Save { goal, row, news } = effect else {
                self.effects.push(effect);
                continue;
            };
            if news && let Some(event) = GoalEvent::of(&goal, &row, now()) {
                self.writes.push(Write::Event(event));
            }
            self.writes.push(Write::Row(goal, row));
        }
    }
}

/// Whether the effect stores how a run has paused or ended, which a person is then told.
fn ends_run(effect: &Effect) -> bool {
    matches!(effect, Effect::Save { row: Row::Goal(goal), .. } if goal.status.state != GoalState::Running)
}
