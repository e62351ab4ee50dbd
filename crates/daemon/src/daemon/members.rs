//! Who is at a goal's board, and how their writes get stored.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, Weak};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::pump::Message;
use super::{Daemon, RequestError};
use crate::store::{Durability, Nodes, Write};
use gatework_core::board::Board;
use gatework_core::clock::now;
use gatework_core::engine::PersonAction;
use gatework_core::plan::Plan;
use gatework_core::record::{
    Author, BoardAction, Call, Contribution, Decision, GoalId, GoalRecord,
};
use gatework_core::secrets::Secrets;
use gatework_core::sync::lock;
use gatework_sandbox::WorkspaceReader;
use gatework_sandbox::agent::CallFolder;

/// An agent's writes are slowed to one for each of these, once it has made a burst of them.
const PACE: Duration = Duration::from_millis(20);
const BURST: u32 = 200;

const PROGRESS_AGE: std::time::Duration = std::time::Duration::from_secs(1);

#[derive(Default)]
pub struct Members {
    /// A board is in memory only while somebody is at it.
    boards: tokio::sync::Mutex<HashMap<GoalId, Weak<SharedBoard>>>,
    tokens: Mutex<HashMap<String, Arc<BoardClient>>>,
    /// What agents read of a goal's rows, until one of those is written.
    glances: Mutex<HashMap<GoalId, Arc<tokio::sync::OnceCell<Arc<Glance>>>>>,
}

pub struct Glance {
    pub current: (GoalRecord, Arc<Plan>),
    pub records: Arc<Nodes>,
}

impl Members {
    pub fn rows_changed(&self, goal: &GoalId) {
        lock(&self.glances).remove(goal);
    }
}

impl AgentCall {
    pub fn millis_left(&self) -> u64 {
        let mut used = lock(&self.used);
        if used.is_none_or(|(when, _)| when.elapsed() > PROGRESS_AGE) {
            *used = self
                .folder
                .progress()
                .map(|progress| (Instant::now(), progress.charge.usage.millis));
        }
        (self.plan.nodes[self.index].timeout.as_millis() as u64)
            .saturating_sub(used.map_or(0, |(_, millis)| millis))
    }
}

/// A board as it is stored. Readers never wait for the disk.
pub struct SharedBoard {
    board: RwLock<Board>,
    writing: Arc<tokio::sync::Mutex<()>>,
}

/// A contribution on its way to the database. Nobody else writes to its board meanwhile.
pub struct PendingContribution {
    contribution: Contribution,
    table: Arc<SharedBoard>,
    _writing: OwnedMutexGuard<()>,
}

impl PendingContribution {
    pub fn write(&self, goal: &GoalId) -> Write {
        Write::Contribution(goal.clone(), self.contribution.clone().into())
    }

    /// What an agent says on the board gets to the disk with its attempt. A `once` can't wait for
    /// that, since its command has effects outside.
    pub fn durability(&self) -> Durability {
        match (&self.contribution.act, &self.contribution.by) {
            (BoardAction::Read { .. }, _) => Durability::Crash,
            (
                BoardAction::Begin { .. } | BoardAction::End { .. } | BoardAction::Resolve { .. },
                _,
            )
            | (_, None) => Durability::PowerCut,
            _ => Durability::Crash,
        }
    }

    /// Lets readers see it, once it is stored.
    pub fn show(self) {
        self.table
            .board
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .apply(self.contribution);
    }
}

pub struct BoardClient {
    pub goal: GoalId,
    /// None for a person.
    pub desk: Option<AgentCall>,
    pub table: Arc<SharedBoard>,
    pub secrets: Secrets,
    /// Cancelled once its call has ended, or the daemon is stopping.
    pub ended: CancellationToken,
}

/// The call that an agent is in.
pub struct AgentCall {
    pub author: Author,
    pub plan: Arc<Plan>,
    pub index: usize,
    pub call: Call,
    pub folder: CallFolder,
    /// The claims that stand for its node's `locks`.
    pub locks: Vec<u64>,
    pub trying: tokio::sync::Mutex<()>,
    /// For an agent in a pod, whose files here are only those that it began with.
    pub window: OnceLock<WorkspaceReader>,
    next_write: Mutex<Instant>,
    /// When its time was last read, and what that was.
    used: Mutex<Option<(Instant, u64)>>,
}

/// An agent's token is good until this is dropped.
pub struct Pass<'a> {
    daemon: &'a Daemon,
    pub token: String,
    pub member: Arc<BoardClient>,
}

impl SharedBoard {
    pub fn read(&self) -> RwLockReadGuard<'_, Board> {
        self.board.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for a write that is under way.
    pub async fn settled(&self) -> RwLockReadGuard<'_, Board> {
        drop(self.writing.lock().await);
        self.read()
    }
}

impl BoardClient {
    pub fn by(&self) -> Option<&Author> {
        self.desk.as_ref().map(|desk| &desk.author)
    }

    pub fn name(&self) -> String {
        self.by().map_or("a person".into(), |by| {
            format!("{} of {}", by.node, self.goal)
        })
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        lock(&self.daemon.members.tokens).remove(&self.token);
        self.member.ended.cancel();
        self.member
            .desk
            .iter()
            .flat_map(|desk| &desk.locks)
            .for_each(|claim| self.daemon.end_claim(*claim));
    }
}

pub fn author(plan: &Plan, index: usize, call: &Call) -> Author {
    Author {
        node: plan.nodes[index].name.to_string(),
        attempt: call.attempt,
        call: call.serial,
    }
}

impl Daemon {
    pub(super) async fn table(&self, goal: &GoalId) -> Result<Arc<SharedBoard>> {
        let mut boards = self.members.boards.lock().await;
        if let Some(table) = boards.get(goal).and_then(Weak::upgrade) {
            return Ok(table);
        }
        let table = Arc::new(SharedBoard {
            board: Board::new(self.db.contributions(goal).await?).into(),
            writing: Default::default(),
        });
        boards.retain(|_, other| other.strong_count() > 0);
        boards.insert(goal.clone(), Arc::downgrade(&table));
        Ok(table)
    }

    pub(super) async fn admit(
        &self,
        goal: &GoalId,
        plan: &Arc<Plan>,
        index: usize,
        call: &Call,
        folder: &CallFolder,
    ) -> Result<Pass<'_>> {
        let (table, node, token) = (
            self.table(goal).await?,
            &plan.nodes[index],
            gatework_core::secrets::new_token()?,
        );
        let desk = AgentCall {
            author: author(plan, index, call),
            plan: plan.clone(),
            index,
            call: call.clone(),
            folder: folder.clone(),
            locks: node
                .locks
                .iter()
                .map(|name| {
                    lock(&self.leases.claims).given(name, format!("{} of {goal}", node.name))
                })
                .collect(),
            trying: Default::default(),
            window: OnceLock::new(),
            next_write: Instant::now().into(),
            used: Default::default(),
        };
        let (secrets, ended) = (self.secrets(goal, plan), self.stopping.child_token());
        let member = Arc::new(BoardClient {
            goal: goal.clone(),
            desk: Some(desk),
            table,
            secrets,
            ended,
        });
        lock(&self.members.tokens).insert(token.clone(), member.clone());
        Ok(Pass {
            daemon: self,
            token,
            member,
        })
    }

    pub fn agent(&self, token: &str) -> Option<Arc<BoardClient>> {
        lock(&self.members.tokens).get(token).cloned()
    }

    pub async fn person(&self, goal: &GoalId) -> Result<Arc<BoardClient>, RequestError> {
        let plan = self.current_plan(goal).await?.1;
        let (table, secrets, ended) = (
            self.table(goal).await?,
            self.secrets(goal, &plan),
            self.stopping.clone(),
        );
        Ok(BoardClient {
            goal: goal.clone(),
            desk: None,
            table,
            secrets,
            ended,
        }
        .into())
    }

    /// The goal as it is stored. A person's is read anew, and surveyed first if `surveys`.
    pub(super) async fn glance(
        &self,
        member: &BoardClient,
        surveys: bool,
    ) -> Result<Arc<Glance>, RequestError> {
        let id = &member.goal;
        let read = async |surveys: bool| {
            let (goal, records) = if surveys {
                self.current(id).await?
            } else {
                self.snapshot(id).await?
            };
            let plan = self.project.stored(id, goal.definition).await?.plan.clone();
            Ok(Arc::new(Glance {
                current: (goal, plan),
                records,
            }))
        };
        if member.desk.is_none() {
            return read(surveys).await;
        }
        // An agent's goal is running, and so has nothing to survey.
        let cell = lock(&self.members.glances)
            .entry(id.clone())
            .or_default()
            .clone();
        cell.get_or_try_init(|| read(false)).await.cloned()
    }

    /// The agents of a goal that are at work.
    pub(super) fn at_work(&self, goal: &GoalId) -> Vec<Arc<BoardClient>> {
        lock(&self.members.tokens)
            .values()
            .filter(|member| member.goal == *goal)
            .cloned()
            .collect()
    }

    /// Gives the answer of `decide` once the act that comes with it, if any, is stored. It decides
    /// again when it has the board to itself.
    pub(super) async fn contribute<T>(
        &self,
        member: &BoardClient,
        decide: impl Fn(&Board) -> Result<(T, Option<BoardAction>), RequestError>,
    ) -> Result<T, RequestError> {
        if let (answer, None) = decide(&member.table.read())? {
            return Ok(answer);
        }
        if let Some(desk) = &member.desk {
            let (now, due) = (Instant::now(), {
                let mut next = lock(&desk.next_write);
                *next = (*next).max(Instant::now()) + PACE;
                *next
            });
            if due > now + PACE * BURST {
                tokio::time::sleep_until(due - PACE * BURST).await;
            }
        }
        // A ruling that can't be stored keeps the board to itself until it can be.
        if let Some(trouble) = self.storage_trouble() {
            return Err(anyhow::anyhow!(trouble).into());
        }
        let writing = member.table.writing.clone().lock_owned().await;
        match (member.ended.is_cancelled(), self.stopping.is_cancelled()) {
            (_, true) => return Err(RequestError::stopping()),
            (true, _) => return Err(RequestError::Refused("this attempt has ended".into())),
            _ => {}
        }
        let (answer, contribution, ruling) = {
            let board = member.table.read();
            let (answer, act) = decide(&board)?;
            let Some(act) = act else { return Ok(answer) };
            let ruling = ruling(&board, &act).filter(|_| member.desk.is_none());
            (
                answer,
                Contribution {
                    id: board.next_id(),
                    time: now(),
                    by: member.by().cloned(),
                    act,
                },
                ruling,
            )
        };
        let pending = PendingContribution {
            contribution,
            table: member.table.clone(),
            _writing: writing,
        };
        let goal = member.goal.clone();
        self.ask(|reply| Message::Contribute {
            goal,
            pending,
            ruling,
            reply,
        })
        .await??;
        Ok(answer)
    }
}

/// What the engine must hear of a person's act.
fn ruling(board: &Board, act: &BoardAction) -> Option<PersonAction> {
    Some(match act {
        BoardAction::Decide { key, value, why } => PersonAction::Decide(
            key.clone(),
            Decision {
                value: value.clone(),
                why: why.clone(),
                by: None,
                version: 0,
            },
        ),
        BoardAction::Expire { key } => PersonAction::Expire(board.entry(key)?.id),
        BoardAction::Answer { .. } | BoardAction::Resolve { .. } => PersonAction::Answer(
            board
                .released_by(act)
                .iter()
                .map(|(node, id)| (node.as_str().into(), *id))
                .collect(),
        ),
        _ => return None,
    })
}
