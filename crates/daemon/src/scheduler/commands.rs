//! How the event loop takes a command for a goal, which the engine may not have in memory.

use std::sync::Arc;

use gatework_core::clock::now;
use gatework_core::engine::{Effect, Event, QueueEvent, QueueJoin};
use gatework_core::pipeline::SandboxSpec;
use gatework_core::plan::Plan;
use gatework_core::record::{GoalId, History};

use super::handle::{Message, ReplySender, respond};
use super::{BoardWrite, EventLoop};
use crate::store::{Durability, Write};
use crate::{Project, RequestError};

/// An event whose sender waits until it is stored or refused.
pub(super) struct GoalCommand {
    pub goal: GoalId,
    pub event: Event,
    pub documents: Vec<Write>,
    pub board_write: Option<BoardWrite>,
    pub reply: ReplySender<()>,
}

/// The goals of one `land`, which are all queued or none.
pub(super) struct QueueCommand {
    pub joins: Vec<(GoalId, QueueJoin)>,
    pub reply: ReplySender<()>,
}

/// All that the engine needs to take up a goal again.
pub(super) struct StoredGoal {
    history: History,
    plan: Arc<Plan>,
}

impl EventLoop {
    pub(super) async fn take_command(&mut self, command: GoalCommand) {
        if let Some(waiting) = self.waiting_for_load.get_mut(&command.goal) {
            waiting.push(command);
            return;
        }
        if let Err(error) = self.get_ready_for(&command.goal).await {
            return respond(command.reply, Err(error));
        }
        if self.engine.has(&command.goal) || command.event.needs_no_history() {
            self.apply_command(command).await;
        } else {
            self.start_loading(command);
        }
    }

    /// Reading a large goal is slow, so another task does it. The goal's records can't change
    /// meanwhile: it has no job, and its other commands wait behind this one.
    fn start_loading(&mut self, command: GoalCommand) {
        let goal = command.goal.clone();
        self.waiting_for_load.insert(goal.clone(), vec![command]);
        let reading = tokio::spawn(read_goal(self.project.clone(), goal.clone()));
        let scheduler = self.handle.clone();
        self.tasks.spawn(async move {
            let stored = reading.await.unwrap_or_else(|panic| Err(panic.into()));
            scheduler.send(Message::GoalLoaded { goal, stored });
        });
    }

    pub(super) async fn finish_loading(
        &mut self,
        goal: &GoalId,
        stored: anyhow::Result<Option<Box<StoredGoal>>>,
    ) {
        let mut commands = self
            .waiting_for_load
            .remove(goal)
            .unwrap_or_default()
            .into_iter();
        let Some(first) = commands.next() else { return };
        match (self.get_ready_for(goal).await, stored) {
            (Err(error), _) => respond(first.reply, Err(error)),
            (_, Err(error)) => respond(first.reply, Err(error.into())),
            (Ok(()), Ok(stored)) => {
                if let Some(stored) = stored {
                    self.engine.load(stored.history, stored.plan);
                }
                self.apply_command(first).await;
            }
        }
        for command in commands {
            self.take_command(command).await;
        }
        for command in std::mem::take(&mut self.waiting_joins) {
            self.take_joins(command).await;
        }
    }

    pub(super) async fn take_joins(&mut self, command: QueueCommand) {
        let mut goals = command.joins.iter().map(|(goal, _)| goal);
        if goals.any(|goal| self.waiting_for_load.contains_key(goal)) {
            self.waiting_joins.push(command);
            return;
        }
        match self.apply_joins(command.joins).await {
            Ok(()) => self.batch.replies.push(command.reply),
            Err(error) => respond(command.reply, Err(error)),
        }
    }

    /// All that may fail or store comes before the first goal is changed.
    async fn apply_joins(&mut self, joins: Vec<(GoalId, QueueJoin)>) -> Result<(), RequestError> {
        self.flush().await;
        for (goal, _) in &joins {
            self.get_ready_for(goal).await?;
            self.project.snapshot(goal).await?;
        }
        for (goal, join) in joins {
            let effects = self
                .step(&goal, Event::Queue(QueueEvent::Join(join)))
                .await?;
            self.batch.add(effects);
            self.batch.durability = Durability::PowerCut;
        }
        Ok(())
    }

    /// Fails if no command can be taken just now.
    async fn get_ready_for(&mut self, goal: &GoalId) -> Result<(), RequestError> {
        if self.halt.is_some() {
            return Err(RequestError::stopping());
        }
        // A goal that the engine doesn't have is read from the database, which must be up to date.
        let may_read_too_early = !self.engine.has(goal) && !self.batch.writes.is_empty();
        if may_read_too_early || self.handle.storage_trouble().is_some() {
            self.flush().await;
        }
        self.handle.check_storage()
    }

    async fn apply_command(&mut self, command: GoalCommand) {
        let GoalCommand {
            goal,
            event,
            documents,
            board_write,
            reply,
        } = command;
        // The other events, such as an update of staleness, can be worked out again after a power cut.
        let is_decision = !event.needs_no_history() || matches!(event, Event::Rebase(_));
        let effects = match self.step(&goal, event).await {
            Ok(effects) => effects,
            Err(error) => return respond(reply, Err(error)),
        };
        self.batch.writes.extend(documents);
        if let Some(write) = board_write {
            self.batch.writes.push(write.row(&goal));
            self.batch.board_writes.push(write);
        }
        if is_decision {
            self.batch.durability = Durability::PowerCut;
        }
        self.batch.add(effects);
        self.batch.replies.push(reply);
    }

    async fn step(&mut self, goal: &GoalId, event: Event) -> Result<Vec<Effect>, RequestError> {
        let environment = self.environments.of(goal);
        let is_remote = self
            .project
            .backends
            .is_remote(&SandboxSpec::default(), &environment);
        self.engine.set_auto_engine_remote(goal, is_remote);
        // The sender of such an event has just read these records, so they are in the cache.
        if !self.engine.has(goal)
            && event.needs_no_history()
            && let Some((record, nodes)) = self.project.db.snapshot(goal).await?
        {
            return Ok(event.at_rest(record, &nodes, now())?);
        }
        Ok(self.engine.step(goal, event, now())?)
    }
}

async fn read_goal(project: Arc<Project>, goal: GoalId) -> anyhow::Result<Option<Box<StoredGoal>>> {
    let Some(history) = project.db.history(&goal).await? else {
        return Ok(None);
    };
    let plan = project.plan_of(&history.goal).await?;
    Ok(Some(Box::new(StoredGoal { history, plan })))
}
