//! What people look at. It is all read from the database, so nothing is shown before it is stored.

mod delays;
mod files;
#[cfg(test)]
mod tests;
mod why;

use std::sync::Arc;

use gatework_core::clock::now;
use gatework_core::record::{Cause, GoalId, GoalRecord, GoalState};

use crate::board::BoardService;
use crate::goals::Goals;
use crate::project::find_node;
use crate::report::{self, GraphReport, Report, Stats, Summary, Timeline};
use crate::store::{Damaged, Nodes};
use crate::wire::{GoalList, PlaceInQueue};
use crate::{Project, RequestError};
pub use delays::Delays;

pub struct Queries {
    project: Arc<Project>,
    goals: Arc<Goals>,
    board: Arc<BoardService>,
    delays: Delays,
}

impl Queries {
    pub fn new(
        project: Arc<Project>,
        goals: Arc<Goals>,
        board: Arc<BoardService>,
        delays: Delays,
    ) -> Self {
        Self {
            project,
            goals,
            board,
            delays,
        }
    }

    /// Returns the goal's records, held against its files as they are now, and with what delays it.
    pub async fn current(&self, id: &GoalId) -> Result<(GoalRecord, Arc<Nodes>), RequestError> {
        let (mut goal, mut nodes) = self.goals.up_to_date(id).await?;
        self.delays.show_on_nodes(id, &mut nodes);
        self.delays.show_on_goal(&mut goal, &mut nodes);
        Ok((goal, nodes))
    }

    /// An abridged summary of a large verified goal leaves out the nodes that need no attention.
    pub async fn summary(&self, id: &GoalId, abridged: bool) -> Result<Summary, RequestError> {
        // This is read first, so that a client which follows the events from here misses none.
        let last_event = self.project.db.last_event_id().await?;
        // The board is read meanwhile, and stays in memory for as long as it is held.
        let (current, _board) = tokio::join!(self.current(id), self.board.board_of(id));
        let (goal, nodes) = current?;
        Ok(Summary {
            last_event,
            ..self.summarize(&goal, &nodes, abridged).await?
        })
    }

    /// Returns the summary without a look at the goal's files, and so without waiting for the event loop.
    pub async fn stored_summary(&self, id: &GoalId) -> Result<Summary, RequestError> {
        let last_event = self.project.db.last_event_id().await?;
        Ok(Summary {
            last_event,
            ..self.summary_of_records(id, false).await?
        })
    }

    /// As `stored_summary`, for a caller that fills in `last_event` itself.
    pub async fn summary_of_records(
        &self,
        id: &GoalId,
        abridged: bool,
    ) -> Result<Summary, RequestError> {
        let (goal, nodes) = self.project.snapshot(id).await?;
        self.summarize(&goal, &nodes, abridged).await
    }

    /// Lists the open goals, and at most `closed` of the others. A goal that can't be examined, or
    /// even read, doesn't hide the rest.
    pub async fn list(&self, closed: u32) -> Result<GoalList, RequestError> {
        let total = self.project.db.count_goals().await?;
        let mut goals = Vec::new();
        for id in self.project.db.latest_goal_ids(closed).await? {
            match self.summary(&id, false).await {
                Ok(summary) => goals.push(summary),
                Err(RequestError::NotFound(_)) => {}
                Err(error) => goals.push(self.summary_of_failure(&id, &error).await),
            }
        }
        Ok(GoalList { goals, total })
    }

    pub async fn stats(&self) -> Result<Stats, RequestError> {
        let db = &self.project.db;
        let mut stats = Stats::default();
        for id in db.goal_ids().await? {
            match db.snapshot(&id).await {
                Ok(Some((goal, nodes))) => stats.add(&goal, &nodes, &db.charges(&id).await?),
                Ok(None) => {}
                Err(error) if error.is::<Damaged>() => stats.damaged.push(id.to_string()),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(stats)
    }

    pub async fn report(&self, id: &GoalId, node: Option<&str>) -> Result<Report, RequestError> {
        let (goal, nodes) = self.current(id).await?;
        let only = node.map(|node| find_node(&nodes, node)).transpose()?;
        let _objects = self.goals.use_objects().await;
        let plan = self.project.plan_of(&goal).await?;
        let sources = report::Sources {
            db: &self.project.db,
            store: self.project.object_store(),
            plan: &plan,
            goal: &goal,
            nodes: &nodes,
        };
        Ok(sources.report(only.as_ref()).await?)
    }

    pub async fn graph(&self, id: &GoalId) -> Result<GraphReport, RequestError> {
        let goal = self.project.goal(id).await?;
        let plan = self.project.plan_of(&goal).await?;
        Ok(GraphReport::new(&plan))
    }

    pub async fn timeline(&self, id: &GoalId) -> Result<Timeline, RequestError> {
        let goal = self.project.goal(id).await?;
        let plan = self.project.plan_of(&goal).await?;
        let ended = match goal.ended {
            Some(ended) if !goal.status.state.is_mid_run() => ended,
            _ => now(),
        };
        let events = self.project.db.node_events(id, goal.started).await?;
        Ok(Timeline::new(&plan, goal.started, ended, &events))
    }

    async fn summarize(
        &self,
        goal: &GoalRecord,
        nodes: &Nodes,
        abridged: bool,
    ) -> Result<Summary, RequestError> {
        let charges = self.project.db.charges(&goal.id).await?;
        let mut summary = Summary::new(goal, nodes, &charges, abridged);
        summary.queue = self.place_in_queue(goal).await?;
        let board = self.board.board_of(&goal.id).await?;
        let board = board.read();
        summary.unread = board.unread(None).count();
        for (name, key) in board.unresolved() {
            if let Some(node) = summary.nodes.get_mut(name)
                && node.cause == Some(Cause::Question)
            {
                node.once = Some(key.into());
            }
        }
        Ok(summary)
    }

    async fn place_in_queue(
        &self,
        goal: &GoalRecord,
    ) -> Result<Option<PlaceInQueue>, RequestError> {
        let (Some(entry), Some(branch)) = (&goal.queued, goal.origin.base_name()) else {
            return Ok(None);
        };
        let mut ahead = self.project.queued_goals().await?;
        ahead.retain(|other| {
            other.origin.base_ref == goal.origin.base_ref
                && other
                    .queued
                    .as_ref()
                    .is_some_and(|other| other.place < entry.place)
        });
        Ok(Some(PlaceInQueue {
            branch: branch.into(),
            place: ahead.len() + 1,
        }))
    }

    async fn summary_of_failure(&self, id: &GoalId, error: &RequestError) -> Summary {
        let stored = self.stored_summary(id).await;
        Summary {
            state: GoalState::Error,
            cause: Some(Cause::Environment),
            reason: Some(error.to_string()),
            commit: None,
            ..stored.unwrap_or_else(|_| Summary::blank(id))
        }
    }
}
