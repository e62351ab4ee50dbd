//! What people ask of the landing queues: to add goals, to wait for them, and to take them out.

use std::collections::BTreeSet;
use std::sync::Arc;

use gatework_core::engine::{QueueEvent, QueueJoin, queue_order, why_it_cannot_queue};
use gatework_core::environment::Environment;
use gatework_core::record::{GoalId, GoalRecord, GoalState};
use gatework_core::sync::lock;

use super::LandingQueues;
use crate::RequestError;
use crate::wire::{LeftGoal, QueueOutcome, QueueRequest};

impl LandingQueues {
    /// Returns the goals in their order, once that is stored. It is safe to repeat.
    pub async fn join(
        self: &Arc<Self>,
        request: QueueRequest,
    ) -> Result<Vec<GoalId>, RequestError> {
        let goals = match (request.all, request.goals.is_empty()) {
            (true, true) => self.goals_that_could_land().await?,
            (false, false) => self.find_goals(&request.goals).await?,
            _ => return Err(RequestError::Invalid("give either `goals` or `all`".into())),
        };
        let goals = queue_order(&goals);
        let ids: Vec<GoalId> = goals.iter().map(|goal| goal.id.clone()).collect();
        let _joining = self.joining.lock().await;
        // No goal's guard is taken here, so this keeps `gc` away instead.
        let _objects = self.lander.goals.use_objects().await;
        let number = self.next_request_number().await?;
        let joins = QueueJoin::of_request(&goals, number, request.repair);
        self.scheduler.join_queues(joins).await?;
        self.attach(&ids, request.environment).await?;
        Ok(ids)
    }

    /// Returns once none of the goals is in a queue.
    pub async fn wait(
        self: &Arc<Self>,
        names: &[String],
        environment: Option<Environment>,
    ) -> Result<QueueOutcome, RequestError> {
        let goals = self.find_goals(names).await?;
        let ids: Vec<GoalId> = goals.into_iter().map(|goal| goal.id).collect();
        self.attach(&ids, environment).await?;
        let mut commits = self.scheduler.watch_commits();
        loop {
            if let Some(outcome) = self.outcome(&ids).await? {
                return Ok(outcome);
            }
            self.scheduler.check_storage()?;
            self.until_next_change(&mut commits).await?;
        }
    }

    /// With no names, this empties every queue. Returns the goals that were in one.
    pub async fn withdraw(&self, names: &[String]) -> Result<Vec<GoalId>, RequestError> {
        let goals = if names.is_empty() {
            self.lander.project.queued_goals().await?
        } else {
            self.find_goals(names).await?
        };
        let mut withdrawn = Vec::new();
        for goal in goals {
            let guard = self.lander.goals.lock(&goal.id).await;
            if guard.record().await?.queued.is_some() {
                let leave = QueueEvent::Leave {
                    reason: "a person took it out of the queue".into(),
                    evidence: None,
                };
                guard.update_queue_entry(leave).await?;
                withdrawn.push(goal.id);
            }
        }
        Ok(withdrawn)
    }

    /// Lends the client's environment to the queued goals, and has their queues served.
    async fn attach(
        self: &Arc<Self>,
        ids: &[GoalId],
        environment: Option<Environment>,
    ) -> Result<(), RequestError> {
        let mut branches = BTreeSet::new();
        for id in ids {
            let guard = self.lander.goals.lock(id).await;
            let goal = guard.record().await?;
            if goal.queued.is_some() {
                guard.attach(environment.clone()).await?;
                branches.extend(goal.origin.base_ref);
            }
        }
        let environment = self.lander.environments.or_own(environment);
        for branch in branches {
            lock(&self.landers).insert(branch.clone(), environment.clone());
            self.start_serving(branch);
        }
        Ok(())
    }

    /// Returns None while any of the goals is queued.
    async fn outcome(&self, ids: &[GoalId]) -> Result<Option<QueueOutcome>, RequestError> {
        let mut outcome = QueueOutcome::default();
        for id in ids {
            let reason = match self.lander.project.db.goal(id).await? {
                Some(goal) if goal.queued.is_some() => return Ok(None),
                Some(goal) if goal.status.state == GoalState::Landed => {
                    outcome.landed.push(id.to_string());
                    continue;
                }
                Some(goal) => goal.left_out.map(|left| left.reason),
                None => None,
            };
            outcome.left.push(LeftGoal {
                goal: id.to_string(),
                reason: reason.unwrap_or("it is not in the landing queue".into()),
            });
        }
        Ok(Some(outcome))
    }

    async fn find_goals(&self, names: &[String]) -> Result<Vec<GoalRecord>, RequestError> {
        let project = &self.lander.project;
        let mut goals = Vec::new();
        for name in names {
            goals.push(project.goal(&project.find_goal(name).await?).await?);
        }
        Ok(goals)
    }

    /// Lists the accepted and stale goals in the order in which they were accepted. A watched goal that
    /// is only being verified again counts too, and so does one that is queued already.
    async fn goals_that_could_land(&self) -> Result<Vec<GoalRecord>, RequestError> {
        let mut goals = self.lander.project.db.latest_goals(0).await?;
        goals.retain(|goal| {
            let is_verified_again = goal.status.state == GoalState::Running
                && (goal.origin.watch || goal.refresh)
                && goal.accepted.is_some();
            let is_ready = matches!(goal.status.state, GoalState::Accepted | GoalState::Stale);
            (is_ready || is_verified_again || goal.queued.is_some())
                && why_it_cannot_queue(goal).is_none()
        });
        goals.sort_by_key(|goal| goal.accepted.or(goal.ended));
        Ok(goals)
    }
}
