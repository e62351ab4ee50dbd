//! Answers a submission of a goal whose work all stands, without loading its history. Either nothing has
//! changed, or the base has moved in files that no view holds.

use std::sync::Arc;

use gatework_core::engine::{Event, NoopRun, RebaseRun};
use gatework_core::plan::Plan;
use gatework_core::record::{GoalId, GoalState, Oid, Origin};
use gatework_git::{Repo, UserGit};
use tokio_util::sync::CancellationToken;

use super::staleness::ExaminedGoal;
use super::{GoalGuard, Goals};
use crate::RequestError;
use crate::blocking::blocking;
use crate::wire::Submission;

impl Goals {
    /// Returns None if the submission needs a real run, or has a mistake that a real run will name.
    pub(super) async fn try_short_cut(
        &self,
        submission: &Submission,
        repo: &Repo,
        origin: &Origin,
    ) -> Result<Option<(GoalId, Arc<Plan>)>, RequestError> {
        if origin.after.is_some() {
            return Ok(None);
        }
        let wanted = submission.definition(&origin.pipeline);
        let name = self.project.known_plan_name(&wanted).await?;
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
        let is_verified = |state| matches!(state, GoalState::Accepted | GoalState::Stale);
        if !stored.is_some_and(|goal| is_verified(goal.status.state)) {
            return Ok(None);
        }
        let branch = format!("refs/heads/{}", origin.branch_of(&id));
        let branch_tip = {
            let repo = repo.clone();
            blocking(move || repo.tip(&branch)).await?
        };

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
        let has_stood_in = if inputs.base == guard.record().await?.base {
            guard.try_noop_run(&examined, origin, branch_tip).await?
        } else {
            let rebased = guard.try_rebase_run(&examined, origin, branch_tip, repo);
            rebased.await.unwrap_or_else(|error| {
                // If the real run meets the same trouble, it reports that as the goal's.
                tracing::warn!("{id} takes a whole run, since its rebase failed: {error}");
                false
            })
        };
        Ok(has_stood_in.then(|| (id, inputs.plan.clone())))
    }
}

impl GoalGuard<'_> {
    async fn try_noop_run(
        &self,
        examined: &ExaminedGoal,
        origin: Origin,
        branch_tip: Option<Oid>,
    ) -> Result<bool, RequestError> {
        let project = &self.goals.project;
        let inputs = &examined.current.run;
        let reverted = project
            .reverted_nodes(&self.id, &inputs.plan, inputs.base)
            .await?;
        let (goal, nodes) = project.snapshot(&self.id).await?;
        let report = examined.report(&goal, &nodes);
        let Some(run) = NoopRun::new(&report, &reverted, origin, branch_tip) else {
            return Ok(false);
        };
        Ok(self.send_event(Event::NoopRun(run.into())).await.is_ok())
    }

    async fn try_rebase_run(
        &self,
        examined: &ExaminedGoal,
        origin: Origin,
        branch_tip: Option<Oid>,
        repo: &Repo,
    ) -> Result<bool, RequestError> {
        let project = &self.goals.project;
        let inputs = &examined.current.run;
        let (goal, nodes) = project.snapshot(&self.id).await?;
        let Some(moved) = project.moved_paths(inputs, &goal).await? else {
            return Ok(false);
        };
        let run = RebaseRun::new(&examined.report(&goal, &nodes), &moved, origin, branch_tip);
        let (Some(run), Some(verified)) = (run, goal.verified) else {
            return Ok(false);
        };

        let repo = repo.clone();
        let base = inputs.base;
        let environment = self.goals.environments.of(&self.id);
        let rebased = project.with_objects(move |objects| {
            let user = UserGit::read(&repo, environment, CancellationToken::new())?;
            objects.rebase(&repo, &verified, base, &user.identities())
        });
        let Some(sealed) = rebased.await? else {
            return Ok(false);
        };
        let [verified, published] = run.steps(sealed);
        self.send_event(Event::Rebase(verified.into())).await?;
        let publisher = &self.goals.publisher;
        publisher.publish_exported(&self.id, sealed.commit).await?;
        self.send_event(Event::Rebase(published.into())).await?;
        Ok(true)
    }
}
