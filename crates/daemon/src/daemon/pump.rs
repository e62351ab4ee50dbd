//! The loop around the engine: feed it events, store what it decided, and only then act.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::members::PendingContribution;
use super::{Daemon, GcRequest, GcResult, RequestError};
use crate::store::{Durability, Write, Writer};
use gatework_core::clock::now;
use gatework_core::engine::{
    Effect, Engine, Event, HeldLocks, Job, JobId, JobOutcome, PersonAction,
};
use gatework_core::pipeline::SandboxSpec;
use gatework_core::record::{Charge, GoalEvent, GoalEventKind, GoalId, GoalState, Row};
use gatework_core::sync::lock;
use gatework_git::remove_folder;
use gatework_sandbox::Backends;
use gatework_sandbox::agent::CallFolder;

type Reply<T> = oneshot::Sender<Result<T, RequestError>>;

pub enum Message {
    Command {
        goal: GoalId,
        event: Event,
        documents: Vec<Write>,
        reply: Reply<()>,
    },
    Done {
        goal: GoalId,
        job: JobId,
        outcome: JobOutcome,
    },
    /// From a job. Unlike a command, it is taken while the daemon stops or can't store.
    Charged(GoalId, Box<Charge>),
    /// A write to the board, with what it means for the engine.
    Contribute {
        goal: GoalId,
        pending: PendingContribution,
        ruling: Option<PersonAction>,
        reply: Reply<()>,
    },
    /// What a job's outcome will refer to.
    Documents(Vec<Write>),
    Note(GoalEvent),
    Borrow {
        goal: GoalId,
        locks: Vec<String>,
        reply: oneshot::Sender<Option<HeldLocks>>,
    },
    GiveBack(HeldLocks),
    /// `alone` says that no request is using the object store, or will until the reply.
    Collect {
        request: GcRequest,
        alone: bool,
        reply: Reply<GcResult>,
    },
    Halt(oneshot::Sender<()>),
}

/// The most messages whose rows go into one transaction.
const BATCH: usize = 512;

struct EventLoop {
    daemon: Arc<Daemon>,
    engine: Engine,
    writer: Writer,
    /// Decided but not yet stored, and what waits for that.
    writes: Vec<Write>,
    /// The most that any of those writes needs.
    durability: Durability,
    binding_decisions: Vec<PendingContribution>,
    effects: Vec<Effect>,
    replies: Vec<Reply<()>>,
    stops: HashMap<JobId, CancellationToken>,
    tasks: TaskTracker,
    changes: mpsc::UnboundedSender<GoalId>,
    halt: Option<oneshot::Sender<()>>,
    has_worked: bool,
}

pub async fn run(
    daemon: Arc<Daemon>,
    writer: Writer,
    mut messages: mpsc::UnboundedReceiver<Message>,
    changes: mpsc::UnboundedSender<GoalId>,
) {
    // If this loop panics, the daemon must not go on answering as if it worked.
    let _stop_with_it = daemon.stopping.clone().drop_guard();
    let gates = std::thread::available_parallelism().map_or(4, |cores| cores.get().max(4));
    let mut pump = EventLoop {
        daemon,
        engine: Engine::new(gates),
        writer,
        writes: Vec::new(),
        durability: Durability::default(),
        binding_decisions: Vec::new(),
        effects: Vec::new(),
        replies: Vec::new(),
        stops: HashMap::new(),
        tasks: TaskTracker::new(),
        changes,
        halt: None,
        has_worked: false,
    };
    let mut batch = Vec::new();
    while pump.halt.is_none() || !pump.stops.is_empty() {
        tokio::select! {
            _ = messages.recv_many(&mut batch, BATCH) => {}
            () = tokio::time::sleep(Duration::from_millis(500)), if !pump.writes.is_empty() => {}
        }
        for message in batch.drain(..) {
            pump.take(message).await;
        }
        pump.flush().await;
    }
    pump.clear_away();
    pump.tasks.close();
    pump.tasks.wait().await;
    pump.daemon.db.close().await;
    if let Err(error) = pump.writer.close().await {
        tracing::warn!("can't close the database: {error:#}");
    }
    pump.halt.map(|reply| reply.send(()));
}

impl EventLoop {
    async fn take(&mut self, message: Message) {
        match message {
            Message::Command {
                goal,
                event,
                documents,
                reply,
            } => {
                // The others are marks of staleness and the like, which are worked out again.
                let is_decision = !event.needs_no_history();
                match self.command(&goal, event).await {
                    Ok(effects) => {
                        self.writes.extend(documents);
                        self.decided(effects);
                        if is_decision {
                            self.durability = Durability::PowerCut;
                        }
                        self.replies.push(reply);
                    }
                    Err(problem) => drop(reply.send(Err(problem))),
                }
            }
            Message::Done { goal, job, outcome } => {
                self.stops.remove(&job);
                let is_paid_for = outcome.is_paid_for();
                let effects = self.engine.step(&goal, Event::Done { job, outcome }, now());
                let effects = effects.unwrap_or_default();
                if is_paid_for || effects.iter().any(ends_run) {
                    self.durability = Durability::PowerCut;
                }
                self.decided(effects);
            }
            Message::Charged(goal, charge) => {
                let effects = self.engine.step(&goal, Event::Charged(charge), now());
                self.decided(effects.unwrap_or_default());
            }
            Message::Contribute {
                goal,
                pending,
                ruling: None,
                reply,
            } => {
                drop(reply.send(self.contribute(&goal, pending).await));
            }
            Message::Contribute {
                goal,
                pending,
                ruling: Some(ruling),
                reply,
            } => match self.command(&goal, Event::Ruled(ruling)).await {
                Ok(effects) => {
                    self.writes.push(pending.write(&goal));
                    self.decided(effects);
                    self.durability = Durability::PowerCut;
                    self.binding_decisions.push(pending);
                    self.replies.push(reply);
                }
                Err(problem) => drop(reply.send(Err(problem))),
            },
            Message::Documents(documents) => self.writes.extend(documents),
            Message::Note(news) => self.writes.push(Write::News(news)),
            Message::Borrow { goal, locks, reply } => {
                if let Err(Some(hold)) = reply.send(self.engine.borrow(&goal, &locks)) {
                    Box::pin(self.take(Message::GiveBack(hold))).await;
                }
            }
            Message::GiveBack(hold) => {
                let effects = self.engine.give_back(hold, now());
                self.decided(effects);
            }
            Message::Collect {
                request,
                alone,
                reply,
            } => {
                self.flush().await;
                let alone = alone && self.engine.is_idle() && self.writes.is_empty();
                let is_busy = |goal: &GoalId| self.engine.has(goal);
                let collected = self
                    .daemon
                    .collect(&mut self.writer, &request, alone, &is_busy)
                    .await;
                drop(reply.send(collected));
            }
            Message::Halt(reply) => {
                self.halt = Some(reply);
                // A job may be waiting for the board that one of these holds.
                self.binding_decisions.clear();
                self.engine
                    .halt()
                    .into_iter()
                    .for_each(|effect| self.act(effect));
            }
        }
    }

    async fn command(&mut self, goal: &GoalId, event: Event) -> Result<Vec<Effect>, RequestError> {
        if self.halt.is_some() {
            return Err(RequestError::stopping());
        }
        // A goal that the engine doesn't have is read from what is stored.
        if self.daemon.storage_trouble().is_some()
            || !self.engine.has(goal) && !self.writes.is_empty()
        {
            self.flush().await;
        }
        if let Some(trouble) = self.daemon.storage_trouble() {
            return Err(anyhow!(trouble).into());
        }
        let environment = self.daemon.environment(goal);
        self.engine.place(
            goal,
            Backends::is_kubernetes(&SandboxSpec::default(), &environment),
        );
        if self.engine.has(goal) {
            return Ok(self.engine.step(goal, event, now())?);
        }
        if event.needs_no_history()
            && let Some((record, nodes)) = self.daemon.db.snapshot(goal).await?
        {
            return Ok(event.at_rest(record, &nodes, now())?);
        }
        if let Some(history) = self.daemon.db.history(goal).await? {
            let plan = self
                .daemon
                .project
                .stored(goal, history.goal.definition)
                .await?
                .plan
                .clone();
            self.engine.load(history, plan);
        }
        Ok(self.engine.step(goal, event, now())?)
    }

    /// A contribution that means nothing to the engine is stored by itself, or not at all.
    async fn contribute(
        &mut self,
        goal: &GoalId,
        pending: PendingContribution,
    ) -> Result<(), RequestError> {
        if let Some(trouble) = self.daemon.storage_trouble() {
            return Err(anyhow!(trouble).into());
        }
        let stored = self
            .writer
            .commit(&[pending.write(goal)], pending.durability())
            .await;
        stored.context("can't write to the board")?;
        pending.show();
        Ok(())
    }

    fn decided(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            let Effect::Save { goal, row, news } = effect else {
                self.effects.push(effect);
                continue;
            };
            self.writes.extend(
                GoalEvent::of(&goal, &row, now())
                    .filter(|_| news)
                    .map(Write::News),
            );
            self.writes.push(Write::Row(goal, row));
        }
    }

    /// If storing fails, as on a full disk, nothing is acted on, and it is tried again shortly.
    async fn flush(&mut self) {
        if !self.writes.is_empty() {
            let failure = self
                .writer
                .commit(&self.writes, self.durability)
                .await
                .err()
                .map(|error| {
                    let file = self.daemon.project.layout().database();
                    format!(
                        "can't write to {} ({}); work goes on once it can",
                        file.display(),
                        error.root_cause()
                    )
                });
            if std::mem::replace(&mut *lock(&self.daemon.trouble), failure.clone()) != failure {
                tracing::warn!(
                    "{}",
                    failure
                        .as_deref()
                        .unwrap_or("the database can be written again")
                );
            }
            if let Some(trouble) = failure {
                return self
                    .replies
                    .drain(..)
                    .for_each(|reply| drop(reply.send(Err(anyhow!(trouble.clone()).into()))));
            }
            self.binding_decisions
                .drain(..)
                .for_each(PendingContribution::show);
            for write in self.writes.drain(..) {
                if let Write::Row(goal, Row::Goal(_) | Row::Node(..)) = &write {
                    self.daemon.members.rows_changed(goal);
                }
                match write {
                    Write::Row(goal, Row::Goal(record)) => {
                        self.daemon.notify_if_due(&record).await;
                        drop(self.changes.send(goal));
                    }
                    Write::News(news) if news.kind != GoalEventKind::Activity => {
                        tracing::info!(news.goal, news.node, news.state, news.reason)
                    }
                    _ => {}
                }
            }
            self.daemon.news.send_replace(());
        }
        self.durability = Durability::Crash;
        std::mem::take(&mut self.effects)
            .into_iter()
            .for_each(|effect| self.act(effect));
        self.replies
            .drain(..)
            .for_each(|reply| drop(reply.send(Ok(()))));
        self.engine.unload_idle();
        if self.engine.is_idle() && std::mem::take(&mut self.has_worked) {
            self.clear_away();
        }
    }

    /// Gives back the disk and the memory that made a run quick.
    fn clear_away(&self) {
        for folder in self.daemon.spares.give_up() {
            self.tasks.spawn_blocking(move || remove_folder(&folder));
        }
        let floors = self.daemon.project.engines.release_lower_dirs();
        self.tasks.spawn_blocking(move || {
            drop(floors);
            super::heap::return_free_memory();
        });
    }

    fn act(&mut self, effect: Effect) {
        match effect {
            Effect::Start(job) => self.start(job),
            Effect::Stop(job) => self
                .stops
                .get(&job)
                .into_iter()
                .for_each(CancellationToken::cancel),
            Effect::Sweep { goal, node, serial } => {
                let folder = CallFolder::new(&self.daemon.instance.calls(), &goal, &node, serial);
                self.daemon.spares.take_back(&folder);
                self.tasks.spawn_blocking(move || folder.remove());
            }
            Effect::Save { .. } => unreachable!("rows are stored, not acted on"),
        }
    }

    fn start(&mut self, job: Job) {
        let (daemon, stop) = (self.daemon.clone(), CancellationToken::new());
        if self.halt.is_some() {
            stop.cancel();
        }
        self.has_worked = true;
        self.stops.insert(job.id, stop.clone());
        self.tasks.spawn(async move {
            let (goal, id, mailbox) = (job.goal.clone(), job.id, daemon.mailbox.clone());
            // In a task of its own, so that a panic still reports an outcome.
            let outcome = tokio::spawn(async move { daemon.perform(job, &stop).await }).await;
            let outcome = outcome
                .unwrap_or_else(|error| JobOutcome::Trouble(format!("a bug in gatework: {error}")));
            drop(mailbox.send(Message::Done {
                goal,
                job: id,
                outcome,
            }));
        });
    }
}

/// Whether the effect stores how a run has paused or ended, which a person is then told.
fn ends_run(effect: &Effect) -> bool {
    matches!(effect, Effect::Save { row: Row::Goal(goal), .. } if goal.status.state != GoalState::Running)
}

impl Daemon {
    pub(super) fn storage_trouble(&self) -> Option<String> {
        lock(&self.trouble).clone()
    }
}
