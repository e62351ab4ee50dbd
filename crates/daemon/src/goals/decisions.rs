//! What people decide about a goal that exists. `environment` is always that of the client.

use std::collections::BTreeMap;

use gatework_core::engine::{Event, FreshAttempts};
use gatework_core::environment::Environment;
use gatework_core::pipeline::Access;
use gatework_core::plan::Plan;
use gatework_core::record::{Cause, GoalState, NodeName};

use super::GoalGuard;
use super::runs::RunKind;
use crate::RequestError;
use crate::project::find_node;
use crate::wire::{Approval, Rejection, RetryRequest};

impl GoalGuard<'_> {
    /// A client has come to wait. A goal that was held up by trouble, or for want of an environment,
    /// goes on with this client's.
    pub async fn attach(&self, environment: Option<Environment>) -> Result<(), RequestError> {
        self.notice_new_commits().await?;
        let status = self.record().await?.status;
        let environments = &self.goals.environments;
        match status.state {
            GoalState::Landed => return Ok(()),
            GoalState::Error if environment.is_some() => environments.set(&self.id, environment),
            _ => environments.set_if_missing(&self.id, environment),
        }
        if status.state == GoalState::Error || status.cause == Some(Cause::Client) {
            self.send_event(Event::Resume).await?;
        }
        Ok(())
    }

    /// Returns once the goal's agents and gates have stopped.
    pub async fn cancel(&self) -> Result<(), RequestError> {
        self.send_event(Event::Cancel).await?;
        self.goals.until_not_running(&self.id).await
    }

    pub async fn approve(&self, approval: Approval) -> Result<(), RequestError> {
        let node = self.find_node(&approval.node).await?;
        let patch = approval.pending.as_deref().map(str::parse).transpose();
        let patch = patch.map_err(|_| RequestError::Invalid("`patch` is not a hash".into()))?;
        self.goals
            .environments
            .set_if_missing(&self.id, approval.environment);
        self.notice_new_commits().await?;
        self.send_event(Event::Approve { node, patch }).await
    }

    pub async fn reject(&self, rejection: Rejection) -> Result<(), RequestError> {
        self.send_back(rejection, |node, reason| Event::Reject { node, reason })
            .await
    }

    /// Verifies a stale goal again, and calls no agent. Any other goal stays as it is.
    pub async fn refresh_if_stale(
        &self,
        environment: Option<Environment>,
    ) -> Result<(), RequestError> {
        if let Some(examined) = self.update_staleness().await?
            && self.record().await?.status.state == GoalState::Stale
        {
            self.refresh(examined.current, environment).await?;
        }
        Ok(())
    }

    pub(super) async fn send_back(
        &self,
        rejection: Rejection,
        event: fn(NodeName, String) -> Event,
    ) -> Result<(), RequestError> {
        let reason = rejection.reason.trim().to_string();
        if reason.is_empty() {
            return Err(RequestError::Invalid(
                "give a reason: it is all that the agent has to go on".into(),
            ));
        }
        let node = self.find_node(&rejection.node).await?;
        self.goals
            .environments
            .set_if_missing(&self.id, rejection.environment);
        let examined = self.update_staleness().await?;
        let goal = self.record().await?;
        self.send_event(event(node, reason)).await?;

        // A rejection begins a new run of a finished goal, and that should be on what is there now.
        if let Some(examined) = examined
            && !goal.status.state.is_mid_run()
            && !examined.current.run.match_last_run(&goal)
        {
            self.begin_run(goal.origin, examined.current, RunKind::Automatic)
                .await?;
        }
        Ok(())
    }

    /// Runs the goal again as it was submitted, on the pipeline and base as they are now.
    pub async fn retry(&self, request: RetryRequest) -> Result<(), RequestError> {
        let fresh = match &request.node {
            Some(node) => FreshAttempts::Only(self.find_node(node).await?),
            None => FreshAttempts::All,
        };
        let environments = &self.goals.environments;
        if request.environment.is_some() || !environments.has(&self.id) {
            environments.set(&self.id, request.environment);
        }
        let project = &self.goals.project;
        project.backends.expire_names();
        self.update_staleness().await?;
        let goal = self.record().await?;
        let current = project.inputs(&goal, &environments.of(&self.id)).await?;
        self.begin_run(goal.origin, current, RunKind::Requested(fresh))
            .await
    }

    /// An agent asks for what it can't reach, and a person adds that to the pipeline before answering.
    /// So the goal goes on with the pipeline as it is now, if any agent's `access` has changed.
    pub async fn take_up_new_access(&self) -> Result<(), RequestError> {
        let goal = self.record().await?;
        if !goal.status.state.is_mid_run() {
            return Ok(());
        }
        let project = &self.goals.project;
        let environment = self.goals.environments.of(&self.id);
        let current = match project.last_good_inputs(&goal, &environment).await {
            // A base that is gone is no reason to refuse the answer.
            Err(RequestError::Invalid(_)) => return Ok(()),
            current => current?,
        };
        let plan = project.plan_of(&goal).await?;
        if access_by_agent(&plan) == access_by_agent(&current.run.plan) {
            return Ok(());
        }
        self.begin_run(goal.origin, current, RunKind::Automatic)
            .await
    }

    async fn find_node(&self, name: &str) -> Result<NodeName, RequestError> {
        let (_, nodes) = self.goals.project.snapshot(&self.id).await?;
        find_node(&nodes, name)
    }
}

/// Leaves out the agents that have only the defaults.
fn access_by_agent(plan: &Plan) -> BTreeMap<&str, &Access> {
    let agents = plan.agents.iter();
    let given = agents.filter(|agent| agent.access != Access::default());
    given
        .map(|agent| (agent.name.as_str(), &agent.access))
        .collect()
}
