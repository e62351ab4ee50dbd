//! Answers the requests that read the board or write to it.

use std::sync::Arc;

use gatework_core::engine::CallOrder;
use gatework_core::record::{BoardAction, GoalRecord};
use gatework_core::sync::lock;

use super::overview::overview;
use super::replies::reply_to;
use super::{BoardClient, BoardService, GoalSnapshot};
use crate::RequestError;
use crate::goals::GoalGuard;
use crate::store::Nodes;
use crate::wire::{BoardReply, BoardRequest};

impl BoardService {
    /// Answers any request but an agent's trial of its gate. A person's overview from here shows the
    /// goal as it is stored; `overview_for_person` takes one that was just brought up to date.
    pub async fn respond(
        &self,
        client: &BoardClient,
        request: BoardRequest,
    ) -> Result<BoardReply, RequestError> {
        if let BoardRequest::Show {} = request {
            let snapshot = self.snapshot_for(client).await?;
            return self.overview(client, &snapshot).await;
        }
        let guard = self.lock_for_person(client, &request).await?;
        let snapshot = self.snapshot_for(client).await?;
        if let (Some(guard), BoardRequest::Answer { node, text, .. }) = (&guard, &request) {
            let requester = client.requester(&snapshot.goal, &snapshot.plan);
            // An answer that will be refused must change nothing.
            client.board.read().answer(&requester, node, text)?;
            guard.take_up_new_access().await?;
        }
        let expired_entry = match &request {
            BoardRequest::Expire { key } => client.board.read().entry(key).cloned(),
            _ => None,
        };
        let reply = self.contribute(client, |board| {
            let requester = client.requester(&snapshot.goal, &snapshot.plan);
            Ok(reply_to(board, &requester, &request)?)
        });
        let reply = reply.await?;

        if let Some(entry) = expired_entry
            && let BoardAction::Fetch { value, .. } = entry.action
        {
            // A file that stays does no harm, and goes when the goal is forgotten.
            let _ =
                tokio::fs::remove_file(self.project.layout().values(&client.goal).join(value.file))
                    .await;
        }
        if let BoardRequest::Send { to, text } = &request
            && let Some(author) = client.author()
            && to == "person"
        {
            let text = format!("{} says: {:.500}", author.node, client.secrets.mask(text));
            self.scheduler.note(&client.goal, text);
        }
        Ok(reply)
    }

    pub async fn overview_for_person(
        &self,
        client: &BoardClient,
        goal: GoalRecord,
        nodes: Arc<Nodes>,
    ) -> Result<BoardReply, RequestError> {
        let plan = self.project.plan_of(&goal).await?;
        self.overview(client, &GoalSnapshot { goal, plan, nodes })
            .await
    }

    /// Returns the board's part of an agent's brief. What that shows is stored as read.
    pub async fn brief_section(
        &self,
        client: &BoardClient,
        order: &CallOrder,
    ) -> Result<String, RequestError> {
        let Some(call) = &client.call else {
            return Ok(String::new());
        };
        let goal = self.project.goal(&client.goal).await?;
        let earlier = order
            .start
            .as_ref()
            .map(|start| start.call_activity.reads.clone());
        let earlier = earlier.unwrap_or_default();
        self.contribute(client, |board| {
            let requester = client.requester(&goal, &call.plan);
            let section = board.brief_section(&requester, order.node, &earlier);
            Ok((section.value, section.action))
        })
        .await
    }

    /// Some of a person's requests can send a goal back to work, so they take its turn.
    async fn lock_for_person(
        &self,
        client: &BoardClient,
        request: &BoardRequest,
    ) -> Result<Option<GoalGuard<'_>>, RequestError> {
        if client.call.is_some() {
            return Ok(None);
        }
        let id = &client.goal;
        match request {
            BoardRequest::Resolve { key, .. } if self.claims.is_once_running(id, key) => {
                Err(RequestError::Refused(format!("{key} is running")))
            }
            BoardRequest::Answer { environment, .. }
            | BoardRequest::Resolve { environment, .. } => {
                let guard = self.goals.lock(id).await;
                self.environments.set_if_missing(id, environment.clone());
                Ok(Some(guard))
            }
            BoardRequest::Decide { .. } | BoardRequest::Expire { .. } => {
                Ok(Some(self.goals.lock(id).await))
            }
            _ => Ok(None),
        }
    }

    async fn overview(
        &self,
        client: &BoardClient,
        snapshot: &GoalSnapshot,
    ) -> Result<BoardReply, RequestError> {
        let agents = self.agents_of(&client.goal);
        let millis_left = |node: &str| {
            let mut calls = agents.iter().filter_map(|agent| agent.call.as_ref());
            Some(calls.find(|call| call.author.node == node)?.millis_left())
        };
        self.contribute(client, |board| {
            let requester = client.requester(&snapshot.goal, &snapshot.plan);
            let claims = lock(&self.claims.queue);
            let overview = overview(board, requester.by, snapshot, &claims, &millis_left);
            // The overview shows the decisions, so it counts as reading them.
            let action = board.record_read_of_all_decisions(&requester);
            Ok((BoardReply::Board(Box::new(overview)), action))
        })
        .await
    }
}
