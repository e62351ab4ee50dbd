//! Makes the requests to the daemon that the steps share.

use std::time::Duration;

use gatework_core::environment::own_environment;
use gatework_core::record::{Cause, GoalState, Oid};
use gatework_daemon::report::{Report, Summary};
use gatework_daemon::wire::{Approval, ClientEnvironment, PullRequest};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{ForgeSession, StepResult};
use crate::client::goal_route;

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(200);

impl ForgeSession<'_> {
    pub(super) async fn goal(&self, id: &str) -> StepResult<Summary> {
        Ok(self.client.get(&goal_route(id, "", &[])).await?)
    }

    pub(super) async fn report(&self, goal: &Summary) -> StepResult<Report> {
        Ok(self
            .client
            .get(&goal_route(&goal.id, "/report", &[]))
            .await?)
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        goal: &Summary,
        path: &str,
        request: &impl Serialize,
    ) -> StepResult<T> {
        Ok(self
            .client
            .post(&goal_route(&goal.id, path, &[]), request)
            .await?)
    }

    /// Makes a request that takes only this process's environment.
    pub(super) async fn tell(&self, goal: &Summary, path: &str) -> StepResult<Summary> {
        let environment = Some(own_environment());
        self.post(goal, path, &ClientEnvironment { environment })
            .await
    }

    pub(super) async fn store_link(
        &self,
        goal: &Summary,
        link: &PullRequest,
    ) -> StepResult<Summary> {
        if goal.pull_request.as_ref() == Some(link) {
            return Ok(goal.clone());
        }
        self.post(goal, "/pull-request", link).await
    }

    pub(super) async fn until_idle(&self, id: &str) -> StepResult<Summary> {
        loop {
            let goal = self.goal(id).await?;
            if goal.cause == Some(Cause::Client) {
                self.tell(&goal, "/attach").await?;
            } else if goal.state != GoalState::Running {
                return Ok(goal);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Approves exactly the changes that this summary shows.
    pub(super) async fn approve_pending(&self, goal: &Summary) -> StepResult<()> {
        for (name, node) in goal.nodes.iter().filter(|(_, node)| node.pending.is_some()) {
            let approval = Approval {
                node: name.clone(),
                pending: node.pending.clone(),
                environment: Some(own_environment()),
            };
            self.post::<Summary>(goal, "/approve", &approval).await?;
        }
        Ok(())
    }

    pub(super) fn local_tip(&self, goal: &Summary) -> StepResult<Option<Oid>> {
        Ok(self
            .client
            .repo
            .tip(&format!("refs/heads/{}", goal.branch))?)
    }
}
