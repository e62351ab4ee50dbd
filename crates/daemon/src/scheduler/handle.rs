//! The way for services to talk to the event loop.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::anyhow;
use gatework_core::clock::now;
use gatework_core::engine::{Event, HeldLocks, JobId, JobOutcome, PersonAction, QueueJoin};
use gatework_core::record::{Charge, Contribution, GoalEvent, GoalId};
use gatework_core::sync::lock;
use tokio::sync::{mpsc, oneshot, watch};

use super::commands::{GoalCommand, QueueCommand, StoredGoal};
use crate::RequestError;
use crate::store::{Deletion, Durability, Write};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct SchedulerHandle {
    messages: mpsc::UnboundedSender<Message>,
    /// It says why nothing can be stored, for as long as that lasts.
    storage_trouble: Arc<Mutex<Option<String>>>,
    commits: watch::Sender<()>,
}

/// The messages that wait for the event loop.
pub struct Inbox(pub(super) mpsc::UnboundedReceiver<Message>);

pub(super) type ReplySender<T> = oneshot::Sender<Result<T, RequestError>>;

pub(super) enum Message {
    Command(GoalCommand),
    JoinQueues(QueueCommand),
    /// A goal's history has been read, for the commands that wait for it.
    GoalLoaded {
        goal: GoalId,
        stored: anyhow::Result<Option<Box<StoredGoal>>>,
    },
    JobDone {
        goal: GoalId,
        job: JobId,
        outcome: JobOutcome,
    },
    /// Unlike a command, a charge is taken while the daemon stops or can't store.
    Charged {
        goal: GoalId,
        charge: Box<Charge>,
    },
    /// A write to the board that means nothing to the engine.
    Contribute {
        goal: GoalId,
        write: BoardWrite,
        reply: ReplySender<()>,
    },
    /// These go into the next commit.
    Store(Vec<Write>),
    BorrowLocks {
        goal: GoalId,
        locks: Vec<String>,
        is_for_gate: bool,
        reply: ReplySender<Option<BorrowedLocks>>,
    },
    CountSpareGates(ReplySender<usize>),
    ReturnLocks(HeldLocks),
    ListBusyGoals(ReplySender<HashSet<GoalId>>),
    Delete {
        deletion: Deletion,
        reply: ReplySender<()>,
    },

    Halt(ReplySender<()>),
}

/// A contribution on its way to the database.
pub struct BoardWrite {
    pub contribution: Contribution,
    pub durability: Durability,
    /// The loop calls this once the contribution is stored, and never if it isn't.
    pub on_stored: Box<dyn FnOnce(Contribution) + Send + Sync>,
}

/// Some of the engine's named locks. They go back to it when this is dropped.
pub struct BorrowedLocks {
    held: HeldLocks,
    scheduler: SchedulerHandle,
}

impl SchedulerHandle {
    pub fn new() -> (Self, Inbox) {
        let (messages, inbox) = mpsc::unbounded_channel();
        let handle = Self {
            messages,
            storage_trouble: Arc::default(),
            commits: watch::Sender::new(()),
        };
        (handle, Inbox(inbox))
    }

    /// Returns once the event and all that it led to are stored.
    pub async fn send_event(&self, goal: &GoalId, event: Event) -> Result<(), RequestError> {
        self.send_event_with(goal, event, Vec::new()).await
    }

    /// The documents are stored in the same transaction, unless the engine refuses the event.
    pub async fn send_event_with(
        &self,
        goal: &GoalId,
        event: Event,
        documents: Vec<Write>,
    ) -> Result<(), RequestError> {
        let goal = goal.clone();
        self.ask(|reply| {
            Message::Command(GoalCommand {
                goal,
                event,
                documents,
                board_write: None,
                reply,
            })
        })
        .await
    }

    /// Queues the goals in one transaction, so that a crash can't leave only some of them to land.
    pub async fn join_queues(&self, joins: Vec<(GoalId, QueueJoin)>) -> Result<(), RequestError> {
        self.ask(|reply| Message::JoinQueues(QueueCommand { joins, reply }))
            .await
    }

    /// Stores a contribution to the board, together with what the engine makes of a person's `action`.
    pub async fn contribute(
        &self,
        goal: &GoalId,
        write: BoardWrite,
        action: Option<PersonAction>,
    ) -> Result<(), RequestError> {
        let goal = goal.clone();
        self.ask(|reply| match action {
            None => Message::Contribute { goal, write, reply },
            Some(action) => Message::Command(GoalCommand {
                goal,
                event: Event::Ruled(action),
                documents: Vec::new(),
                board_write: Some(write),
                reply,
            }),
        })
        .await
    }

    /// Tells the people who follow a goal about something that changes no state.
    pub fn note(&self, goal: &GoalId, text: String) {
        self.announce(GoalEvent::note(goal, text, now()));
    }

    pub fn announce(&self, event: GoalEvent) {
        self.store(vec![Write::Event(event)]);
    }

    /// Adds writes to the next commit, without waiting for it.
    pub fn store(&self, writes: Vec<Write>) {
        self.send(Message::Store(writes));
    }

    /// Records what a call has cost so far.
    pub fn charge(&self, goal: &GoalId, charge: Charge) {
        self.send(Message::Charged {
            goal: goal.clone(),
            charge: Box::new(charge),
        });
    }

    /// Takes named locks for work outside any run. Returns None while a node has one of them.
    pub async fn borrow_locks(
        &self,
        goal: &GoalId,
        locks: Vec<String>,
    ) -> Result<Option<BorrowedLocks>, RequestError> {
        let goal = goal.clone();
        self.ask(|reply| Message::BorrowLocks {
            goal,
            locks,
            is_for_gate: false,
            reply,
        })
        .await
    }

    /// Waits for the named locks of a gate that runs outside any run.
    pub async fn admit_gate(
        &self,
        goal: &GoalId,
        locks: &[String],
    ) -> Result<BorrowedLocks, RequestError> {
        loop {
            let borrowing = self.ask(|reply| Message::BorrowLocks {
                goal: goal.clone(),
                locks: locks.to_vec(),
                is_for_gate: true,
                reply,
            });
            if let Some(held) = borrowing.await? {
                return Ok(held);
            }
            tokio::time::sleep(LOCK_POLL_INTERVAL).await;
        }
    }

    /// Counts the gates that could start on this machine now.
    pub async fn spare_gates(&self) -> Result<usize, RequestError> {
        self.ask(Message::CountSpareGates).await
    }

    /// Lists the goals that are at work. All that was decided about the others is stored.
    pub async fn busy_goals(&self) -> Result<HashSet<GoalId>, RequestError> {
        self.ask(Message::ListBusyGoals).await
    }

    pub async fn delete(&self, deletion: Deletion) -> Result<(), RequestError> {
        self.ask(|reply| Message::Delete { deletion, reply }).await
    }

    /// Stops every job, stores their outcomes, and closes the database.
    pub async fn halt(&self) {
        // The only error is that the loop has ended already.
        let _ = self.ask(Message::Halt).await;
    }

    /// The receiver sees a change after each commit.
    pub fn watch_commits(&self) -> watch::Receiver<()> {
        self.commits.subscribe()
    }

    pub fn storage_trouble(&self) -> Option<String> {
        lock(&self.storage_trouble).clone()
    }

    /// Fails while nothing can be stored, as on a full disk.
    pub fn check_storage(&self) -> Result<(), RequestError> {
        match self.storage_trouble() {
            Some(trouble) => Err(anyhow!(trouble).into()),
            None => Ok(()),
        }
    }

    /// Returns whether that is news.
    pub(super) fn set_storage_trouble(&self, trouble: Option<String>) -> bool {
        let mut current = lock(&self.storage_trouble);
        let is_news = *current != trouble;
        *current = trouble;
        is_news
    }

    pub(super) fn announce_commit(&self) {
        self.commits.send_replace(());
    }

    pub(super) fn lend(&self, held: HeldLocks) -> BorrowedLocks {
        BorrowedLocks {
            held,
            scheduler: self.clone(),
        }
    }

    /// Once the loop has ended, the message is dropped.
    pub(super) fn send(&self, message: Message) {
        let _ = self.messages.send(message);
    }

    async fn ask<T>(
        &self,
        message: impl FnOnce(ReplySender<T>) -> Message,
    ) -> Result<T, RequestError> {
        let (reply, answer) = oneshot::channel();
        self.send(message(reply));
        answer.await.map_err(|_| RequestError::stopping())?
    }
}

impl BoardWrite {
    pub(super) fn row(&self, goal: &GoalId) -> Write {
        Write::Contribution(goal.clone(), Box::new(self.contribution.clone()))
    }

    pub(super) fn mark_stored(self) {
        (self.on_stored)(self.contribution);
    }
}

impl Drop for BorrowedLocks {
    fn drop(&mut self) {
        self.scheduler
            .send(Message::ReturnLocks(std::mem::take(&mut self.held)));
    }
}

/// Whoever asked may have stopped waiting, which is no error.
pub(super) fn respond<T>(reply: ReplySender<T>, result: Result<T, RequestError>) {
    let _ = reply.send(result);
}
