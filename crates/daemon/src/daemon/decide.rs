//! What people decide about a goal that exists.

use super::{Daemon, RequestError};
use gatework_core::engine::{Event, FreshAttempts};
use gatework_core::environment::Environment;
use gatework_core::record::{Cause, GoalId, GoalState, NodeName};

impl Daemon {
    /// A client has come to wait. A goal that was held up by trouble, or for want of an
    /// environment, goes on with this client's.
    pub async fn attach(
        &self,
        id: &GoalId,
        environment: Option<Environment>,
    ) -> Result<(), RequestError> {
        let _turn = self.turn(id).await;
        let status = self.snapshot(id).await?.0.status;
        match status.state {
            GoalState::Error if environment.is_some() => self.environments.set(id, environment),
            GoalState::Landed => return Ok(()),
            _ => self.environments.offer(id, environment),
        }
        if status.state == GoalState::Error || status.cause == Some(Cause::Client) {
            self.tell(id, Event::Resume).await?;
        }
        Ok(())
    }

    /// Returns once its agents and gates have stopped.
    pub async fn cancel(&self, id: &GoalId) -> Result<(), RequestError> {
        let _turn = self.turn(id).await;
        self.tell(id, Event::Cancel).await?;
        self.until_at_rest(id).await
    }

    pub async fn approve(
        &self,
        id: &GoalId,
        node: &str,
        patch: Option<&str>,
        environment: Option<Environment>,
    ) -> Result<(), RequestError> {
        let (_turn, node) = (self.turn(id).await, self.node_name(id, node).await?);
        let patch = patch
            .map(str::parse)
            .transpose()
            .map_err(|_| RequestError::Invalid("`patch` is not a hash".into()))?;
        self.environments.offer(id, environment);
        self.tell(id, Event::Approve { node, patch }).await
    }

    pub async fn reject(
        &self,
        id: &GoalId,
        node: &str,
        reason: &str,
        environment: Option<Environment>,
    ) -> Result<(), RequestError> {
        if reason.trim().is_empty() {
            return Err(RequestError::Invalid(
                "give a reason: it is all that the agent has to go on".into(),
            ));
        }
        let (_using, _turn) = (self.objects_in_use.read().await, self.turn(id).await);
        let node = self.node_name(id, node).await?;
        self.environments.offer(id, environment);
        // A finished goal begins a new run, which should be on what is there now.
        let present = self.mark_staleness(id).await?;
        let goal = self.snapshot(id).await?.0;
        let present = present
            .filter(|present| !goal.status.state.is_mid_run() && !present.is_what_ran(&goal));
        self.tell(
            id,
            Event::Reject {
                node,
                reason: reason.trim().into(),
            },
        )
        .await?;
        match present {
            Some(present) => {
                self.begin(id, goal.origin, present, FreshAttempts::None, false)
                    .await
            }
            None => Ok(()),
        }
    }

    /// Runs the goal again as it was submitted, on the pipeline and base as they are now.
    pub async fn retry(
        &self,
        id: &GoalId,
        node: Option<&str>,
        environment: Option<Environment>,
    ) -> Result<(), RequestError> {
        let (_using, _turn) = (self.objects_in_use.read().await, self.turn(id).await);
        let fresh = match node {
            Some(node) => FreshAttempts::Only(self.node_name(id, node).await?),
            None => FreshAttempts::All,
        };
        match environment {
            Some(_) => self.environments.set(id, environment),
            None => self.environments.offer(id, None),
        }
        self.project.engines.doubt_cluster_images();
        self.mark_staleness(id).await?;
        let goal = self.snapshot(id).await?.0;
        let (present, _) = self
            .project
            .present(&goal, &self.environment(id), false)
            .await?;
        self.begin(id, goal.origin, present, fresh, false).await
    }

    async fn node_name(&self, id: &GoalId, node: &str) -> Result<NodeName, RequestError> {
        super::look::find_node(&self.snapshot(id).await?.1, node)
    }

    pub(super) async fn until_at_rest(&self, id: &GoalId) -> Result<(), RequestError> {
        let mut news = self.news.subscribe();
        while self
            .db
            .goal(id)
            .await?
            .is_some_and(|goal| goal.status.state == GoalState::Running)
        {
            if let Some(trouble) = self.storage_trouble() {
                return Err(anyhow::anyhow!(trouble).into());
            }
            let changed = tokio::time::timeout(std::time::Duration::from_secs(1), news.changed());
            self.stopping
                .run_until_cancelled(changed)
                .await
                .ok_or_else(RequestError::stopping)
                .map(drop)?;
        }
        Ok(())
    }
}
