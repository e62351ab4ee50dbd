//! Serves each goal's board to its agents and to people. The rules of the board are in the core crate.

mod claims;
mod client;
mod overview;
mod replies;
mod requests;
mod shared_board;
#[cfg(test)]
mod tests;
mod values;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use gatework_core::board::Board;
use gatework_core::clock::now;
use gatework_core::engine::PersonAction;
use gatework_core::plan::Plan;
use gatework_core::record::{BoardAction, Contribution, Decision, GoalId, GoalRecord};
use gatework_core::sync::lock;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use crate::environments::Environments;
use crate::goals::Goals;
use crate::scheduler::SchedulerHandle;
use crate::store::Nodes;
use crate::{Project, RequestError};
use claims::OpenClaims;
pub use client::{AgentCall, BoardClient, author_of};
use shared_board::SharedBoard;

pub struct BoardService {
    project: Arc<Project>,
    environments: Arc<Environments>,
    scheduler: SchedulerHandle,
    goals: Arc<Goals>,
    stopping: CancellationToken,
    /// A board is in memory only while somebody uses it.
    boards: tokio::sync::Mutex<HashMap<GoalId, Weak<SharedBoard>>>,
    agents_by_token: Mutex<HashMap<String, Arc<BoardClient>>>,
    /// A goal's agents share one reading of its records, until one of those is written.
    snapshots: Mutex<HashMap<GoalId, Arc<OnceCell<Arc<GoalSnapshot>>>>>,
    claims: OpenClaims,
}

/// A goal's records and plan at one moment.
struct GoalSnapshot {
    goal: GoalRecord,
    plan: Arc<Plan>,
    nodes: Arc<Nodes>,
}

impl BoardService {
    pub fn new(
        project: Arc<Project>,
        environments: Arc<Environments>,
        scheduler: SchedulerHandle,
        goals: Arc<Goals>,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            project,
            environments,
            scheduler,
            goals,
            stopping,
            boards: Default::default(),
            agents_by_token: Mutex::default(),
            snapshots: Mutex::default(),
            claims: OpenClaims::default(),
        }
    }

    pub async fn board_of(&self, goal: &GoalId) -> Result<Arc<SharedBoard>> {
        let mut boards = self.boards.lock().await;
        if let Some(board) = boards.get(goal).and_then(Weak::upgrade) {
            return Ok(board);
        }
        let log = self.project.db.contributions(goal).await?;
        let board = Arc::new(SharedBoard::new(Board::new(log)));
        boards.retain(|_, other| other.strong_count() > 0);
        boards.insert(goal.clone(), Arc::downgrade(&board));
        Ok(board)
    }

    /// The event loop calls this whenever it has stored a record of the goal or of a node.
    pub fn records_changed(&self, goal: &GoalId) {
        lock(&self.snapshots).remove(goal);
    }

    async fn snapshot_for(&self, client: &BoardClient) -> Result<Arc<GoalSnapshot>, RequestError> {
        let read = async || {
            let (goal, nodes) = self.project.snapshot(&client.goal).await?;
            let plan = self.project.plan_of(&goal).await?;
            Ok(Arc::new(GoalSnapshot { goal, plan, nodes }))
        };
        if client.call.is_none() {
            return read().await;
        }
        let shared = lock(&self.snapshots)
            .entry(client.goal.clone())
            .or_default()
            .clone();
        shared.get_or_try_init(read).await.cloned()
    }

    /// `decide` gives an answer, and perhaps an action to add to the board. The answer is returned once
    /// that action is stored. Before a write, `decide` is asked again with the board locked.
    async fn contribute<T>(
        &self,
        client: &BoardClient,
        decide: impl Fn(&Board) -> Result<(T, Option<BoardAction>), RequestError>,
    ) -> Result<T, RequestError> {
        if let (answer, None) = decide(&client.board.read())? {
            return Ok(answer);
        }
        if let Some(call) = &client.call {
            call.pace_write().await;
        }
        // A person's action that can't be stored keeps the board locked until it can be.
        self.scheduler.check_storage()?;
        let writer = client.board.lock_for_writing().await;
        if self.stopping.is_cancelled() {
            return Err(RequestError::stopping());
        }
        if client.ended.is_cancelled() {
            return Err(RequestError::Refused("this attempt has ended".into()));
        }
        let (answer, action) = decide(&client.board.read())?;
        let Some(action) = action else {
            return Ok(answer);
        };
        let for_engine = match client.call {
            None => person_action(&client.board.read(), &action),
            Some(_) => None,
        };
        let contribution = Contribution {
            id: client.board.read().next_id(),
            time: now(),
            by: client.author().cloned(),
            action,
        };
        self.scheduler
            .contribute(&client.goal, writer.write(contribution), for_engine)
            .await?;
        Ok(answer)
    }
}

/// Returns what the engine must hear of something that a person does on the board.
fn person_action(board: &Board, action: &BoardAction) -> Option<PersonAction> {
    match action {
        BoardAction::Decide { key, value, why } => {
            let decision = Decision {
                value: value.clone(),
                why: why.clone(),
                by: None,
                version: 0,
            };
            Some(PersonAction::Decide(key.clone(), decision))
        }
        BoardAction::Expire { key } => Some(PersonAction::Expire(board.entry(key)?.id)),
        BoardAction::Answer { .. } | BoardAction::Resolve { .. } => {
            let released = board.released_by(action).into_iter();
            let questions = released.map(|(node, question)| (node.as_str().into(), question));
            Some(PersonAction::Answer(questions.collect()))
        }
        _ => None,
    }
}
