//! Begins a run of a goal, or carries one on when no person is there to ask for it.

use std::collections::HashMap;

use gatework_core::engine::{Event, FreshAttempts, Run, RunInputs};
use gatework_core::environment::Environment;
use gatework_core::record::{Cause, GoalRecord, GoalState, NodeName, Origin, Status};

use super::GoalGuard;
use crate::RequestError;
use crate::blocking::blocking;
use crate::project::CurrentInputs;

/// Who wants a run, which decides what it may do.
pub enum RunKind {
    /// A person asked for it, and gives these nodes fresh attempts.
    Requested(FreshAttempts),
    /// Something changed. No node gets fresh attempts.
    Automatic,
    /// It verifies the goal again, and calls no agent.
    Refresh,
}

impl GoalGuard<'_> {
    pub(super) async fn begin_run(
        &self,
        origin: Origin,
        current: CurrentInputs,
        kind: RunKind,
    ) -> Result<(), RequestError> {
        let RunInputs { plan, base, .. } = &current.run;
        let importing = self
            .goals
            .project
            .import_content(&origin, plan.clone(), *base);
        let warnings = importing.await?;
        self.begin_run_on_imported(origin, current, kind).await?;
        for warning in warnings {
            self.goals.scheduler.note(&self.id, warning);
        }
        Ok(())
    }

    /// The caller has had the content of the base imported.
    pub(super) async fn begin_run_on_imported(
        &self,
        origin: Origin,
        current: CurrentInputs,
        kind: RunKind,
    ) -> Result<(), RequestError> {
        let project = &self.goals.project;
        let CurrentInputs {
            run: inputs,
            loaded,
            ..
        } = current;
        let refresh = matches!(kind, RunKind::Refresh);
        let fresh = match kind {
            RunKind::Requested(fresh) => fresh,
            RunKind::Automatic | RunKind::Refresh => FreshAttempts::None,
        };
        // Only a person's run of the whole goal brings back what somebody took out of the base.
        let mut reverted = Vec::new();
        if fresh == FreshAttempts::All {
            reverted = project
                .reverted_nodes(&self.id, &inputs.plan, inputs.base)
                .await?;
        }
        let id = self.id.clone();
        let documents = blocking(move || loaded.documents(&id)).await?;
        let durations = self.earlier_durations(&origin).await?;
        let run = Run {
            origin,
            inputs,
            fresh,
            reverted,
            refresh,
            durations,
        };
        self.goals
            .scheduler
            .send_event_with(&self.id, Event::Run(Box::new(run)), documents)
            .await
    }

    /// Begins a run that verifies the goal on new inputs, and calls no agent.
    pub async fn refresh(
        &self,
        current: CurrentInputs,
        environment: Option<Environment>,
    ) -> Result<(), RequestError> {
        self.goals
            .environments
            .set_if_missing(&self.id, environment);
        let origin = self.record().await?.origin;
        self.begin_run(origin, current, RunKind::Refresh).await
    }

    /// Begins a run on the present inputs, in which the goal's agents mend what keeps it from landing.
    pub async fn repair(&self) -> Result<(), RequestError> {
        let goal = self.record().await?;
        let environment = self.goals.environments.of(&self.id);
        let current = self
            .goals
            .project
            .last_good_inputs(&goal, &environment)
            .await?;
        self.begin_run(goal.origin, current, RunKind::Automatic)
            .await
    }

    /// Carries on with a run that an earlier daemon left, or parks it until a client comes.
    pub async fn resume_after_restart(&self, goal: &GoalRecord) -> Result<(), RequestError> {
        if goal.status.cause == Some(Cause::After) {
            return Ok(());
        }
        if goal.cancelling || self.can_run_without_client(goal).await? {
            return self.send_event(Event::Resume).await;
        }
        self.send_event(Event::Park(self.waiting_for_client()))
            .await
    }

    /// A goal that waits for another takes that one's state, and starts once that has a commit.
    pub async fn follow_predecessor(&self) -> Result<(), RequestError> {
        let goal = match self.goals.project.db.goal(&self.id).await? {
            Some(goal) if goal.status.cause == Some(Cause::After) => goal,
            _ => return Ok(()),
        };
        let environment = self.goals.environments.of(&self.id);
        let mut current = self
            .goals
            .project
            .last_good_inputs(&goal, &environment)
            .await?;
        if current.run.hold.as_ref() == Some(&goal.status) {
            return Ok(());
        }
        if current.run.hold.is_none() && !self.can_run_without_client(&goal).await? {
            current.run.hold = Some(self.waiting_for_client());
        }
        self.begin_run(goal.origin, current, RunKind::Automatic)
            .await
    }

    /// Whether the goal has its environment, or could be given the daemon's own.
    pub async fn can_run_without_client(&self, goal: &GoalRecord) -> Result<bool, RequestError> {
        let environments = &self.goals.environments;
        if environments.has(&self.id) {
            return Ok(true);
        }
        let plan = self.goals.project.plan_of(goal).await?;
        Ok(environments.adopt_own(goal, &plan))
    }

    fn waiting_for_client(&self) -> Status<GoalState> {
        let id = &self.id;
        let reason = format!(
            "the daemon restarted and stores no environment; `gatework wait {id}` carries on"
        );
        Status::because(GoalState::Paused, Cause::Client, reason)
    }

    /// Returns how long each node's agents took in the last goal of the same pipeline, in milliseconds.
    async fn earlier_durations(
        &self,
        origin: &Origin,
    ) -> Result<HashMap<NodeName, u64>, RequestError> {
        let db = &self.goals.project.db;
        let mut durations = HashMap::new();
        let Some(earlier) = db.last_of_pipeline(&origin.pipeline, &self.id).await? else {
            return Ok(durations);
        };
        // The times are only a guess, so damage to that goal is no reason to stop this one.
        for charge in db.charges(&earlier).await.unwrap_or_default().iter() {
            if let Some(node) = &charge.node {
                *durations.entry(node.clone()).or_default() += charge.usage.millis;
            }
        }
        Ok(durations)
    }
}
