//! Answers a submission of an accepted goal in which nothing has changed, without loading its history.

use std::sync::Arc;

use gatework_core::engine::{Event, NoopRun};
use gatework_core::plan::Plan;
use gatework_core::record::{GoalId, GoalState, Origin};
use gatework_git::Repo;

use super::Goals;
use crate::RequestError;
use crate::blocking::blocking;
use crate::wire::Submission;

impl Goals {
    /// Returns None if the submission needs a real run, or has a mistake that a real run will name.
    pub(super) async fn try_noop_run(
        &self,
        submission: &Submission,
        repo: &Repo,
        origin: &Origin,
    ) -> Result<Option<(GoalId, Arc<Plan>)>, RequestError> {
        if origin.after.is_some() {
            return Ok(None);
        }
        let wanted = submission.definition(&origin.pipeline);
        let name = self.project.recent_plan_name(&wanted);
        let Some(usual_id) = name.and_then(|name| submission.goal_id(&name).ok()) else {
            return Ok(None);
        };
        let Ok((commit, base_ref)) = submission.find_base(repo).await else {
            return Ok(None);
        };
        let origin = Origin {
            base_ref,
            ..origin.clone()
        };
        let id = self
            .project
            .id_on_branch(submission, usual_id.clone(), &origin)
            .await?;
        let guard = self.lock(&id).await;
        let stored = self.project.db.goal(&id).await?;
        if stored.is_none_or(|goal| goal.status.state != GoalState::Accepted) {
            return Ok(None);
        }
        let branch = format!("refs/heads/{}", origin.branch_of(&id));
        let repo = repo.clone();
        let branch_tip = blocking(move || repo.tip(&branch)).await?;

        self.environments.set(&id, submission.environment.clone());
        let Some(examined) = guard.update_staleness().await? else {
            return Ok(None);
        };
        let inputs = &examined.current.run;
        let asks_for_these_inputs = commit == inputs.base.commit
            && examined
                .current
                .loaded
                .source
                .definition
                .is_asked_as(&wanted)
            && submission
                .goal_id(&inputs.plan.name)
                .is_ok_and(|own| own == usual_id);
        if !asks_for_these_inputs {
            return Ok(None);
        }
        let reverted = self
            .project
            .reverted_nodes(&id, &inputs.plan, inputs.base)
            .await?;
        let (goal, nodes) = self.project.snapshot(&id).await?;
        let Some(run) = NoopRun::new(
            &examined.report(&goal, &nodes),
            &reverted,
            origin,
            branch_tip,
        ) else {
            return Ok(None);
        };
        if guard
            .send_event(Event::NoopRun(Box::new(run)))
            .await
            .is_err()
        {
            return Ok(None);
        }
        Ok(Some((id, inputs.plan.clone())))
    }
}
