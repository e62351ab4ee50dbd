//! Lands goals on their base branch: one goal at a time on each branch, and only ever its verified files.
//!
//! The engine's `LandingAttempt` decides each step, and this module carries it out.

mod publishing;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::anyhow;
use gatework_core::engine::{LandingAttempt, LandingStep, landing_waits_for};
use gatework_core::environment::Environment;
use gatework_core::record::{GoalId, GoalRecord, GoalState, Oid};
use gatework_git::{Landing, LeftBehind, UserGit};
use gatework_sandbox::keyed_mutex::KeyedMutex;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::environments::Environments;
use crate::goals::Goals;
use crate::wire::LandRequest;
use crate::{Project, RequestError};
pub use publishing::BranchPublisher;

pub struct Lander {
    project: Arc<Project>,
    goals: Arc<Goals>,
    environments: Arc<Environments>,
    /// Whoever holds the key of a branch is the one that lands there now. It is taken before any goal's guard.
    queues: KeyedMutex,
    /// Branches move one at a time, since the repository has one record of a landing that is under way.
    moving: Mutex<()>,
}

impl Lander {
    pub fn new(project: Arc<Project>, goals: Arc<Goals>, environments: Arc<Environments>) -> Self {
        Self {
            project,
            goals,
            environments,
            queues: KeyedMutex::new(),
            moving: Mutex::new(()),
        }
    }

    pub async fn land(&self, id: &GoalId, request: LandRequest) -> Result<(), RequestError> {
        let origin = self.project.goal(id).await?.origin;
        if let Some(work) = origin.verifies {
            return Err(RequestError::Refused(format!(
                "{id} only judged {}, and has nothing to land; merge that with git",
                work.name
            )));
        }
        let message = request.message.as_deref();
        if message.is_some_and(|message| message.trim().is_empty()) {
            return Err(RequestError::Invalid("the commit message is empty".into()));
        }
        let base_ref = origin.base_ref.unwrap_or_default();
        let take_turn = async || {
            (
                self.queues.take(&base_ref).await,
                self.goals.use_objects().await,
            )
        };
        let mut turn = take_turn().await;
        self.project.backends.expire_toolchains().await;
        let environment = self.environments.or_own(request.environment.clone());
        let mut attempt = LandingAttempt::new(request.refresh);
        loop {
            self.goals
                .update_predecessor(&self.project.goal(id).await?)
                .await?;
            let guard = self.goals.lock(id).await;
            let current = guard
                .update_staleness()
                .await?
                .map(|examined| examined.current);
            let goal = guard.record().await?;
            if goal.status.state != GoalState::Landed {
                self.check_predecessor_has_landed(&goal).await?;
                self.check_no_commit_is_left_behind(&goal).await?;
            }
            match attempt.next_step(&goal, current.as_ref().map(|current| &current.run)) {
                LandingStep::FastForward => match self
                    .fast_forward(&goal, environment.clone(), message)
                    .await?
                {
                    (Landing::Done, landed_copy) => return guard.record_landing(landed_copy).await,
                    (Landing::Refused(why), _) => {
                        return Err(RequestError::Refused(format!("{id} was not landed: {why}")));
                    }
                    (Landing::BaseMoved, _) => {}
                },
                LandingStep::Refresh => {
                    if let Some(current) = current {
                        guard.refresh(current, request.environment.clone()).await?;
                    }
                    drop(guard);
                    self.goals.until_not_running(id).await?;
                }
                LandingStep::Wait => {
                    // An agent may take long, and other goals can land meanwhile.
                    drop(guard);
                    drop(turn);
                    self.goals.until_not_running(id).await?;
                    turn = take_turn().await;
                }
                LandingStep::LandAgain => return self.land_again(&goal, environment).await,
                LandingStep::Refuse(reason) => return Err(RequestError::Refused(reason)),
                LandingStep::Fail(reason) => return Err(anyhow!(reason).into()),
            }
        }
    }

    /// A landing that was taken back can be made again, on the very base that it was verified on.
    async fn land_again(
        &self,
        goal: &GoalRecord,
        environment: Arc<Environment>,
    ) -> Result<(), RequestError> {
        let lost = self.project.lost_work(goal).await?;
        let Some(node) = lost.first() else {
            return Ok(());
        };
        self.check_no_commit_is_left_behind(goal).await?;
        if let (Landing::Done, _) = self.fast_forward(goal, environment, None).await? {
            return Ok(());
        }
        Err(RequestError::Refused(format!(
            "{0} landed, but its base no longer has that commit, or has reverted the work of \
             {node}; `gatework retry {0}` does it again",
            goal.id
        )))
    }

    async fn check_predecessor_has_landed(&self, goal: &GoalRecord) -> Result<(), RequestError> {
        if let Some(after) = &goal.origin.after
            && let Some(earlier) = self.project.db.goal(after).await?
            && let Some(reason) = landing_waits_for(goal, &earlier)
        {
            return Err(RequestError::Refused(reason));
        }
        Ok(())
    }

    /// Only the verified commit lands, so a person's own commit on the goal's branch would be lost.
    async fn check_no_commit_is_left_behind(&self, goal: &GoalRecord) -> Result<(), RequestError> {
        let Some(verified) = goal.verified_result() else {
            return Ok(());
        };
        let mut kept = vec![verified.commit];
        let repo = self.project.repo();
        let branch = goal.branch();
        let base_ref = goal.origin.base_ref.clone();
        let left_behind = self.project.with_objects(move |objects| {
            if let Some(name) = base_ref
                && let Some(tip) = repo.tip(&name)?
            {
                kept.push(tip);
            }
            repo.left_behind(objects, &branch, &kept)
        });
        let Some(LeftBehind { branch, tip }) = left_behind.await? else {
            return Ok(());
        };
        let tip = tip.short();
        Err(RequestError::Refused(format!(
            "{} was not landed: {branch} has a commit of yours, {tip}, which no gate has verified \
             and which would be left behind. To take it along, use `git merge {branch}`. To land \
             without it, first use `git branch -m {branch} mine-{tip}`",
            goal.id
        )))
    }

    /// `environment` is that of the person who lands, whose key may have to sign. Returns the signed
    /// or reworded commit too, if one was made.
    async fn fast_forward(
        &self,
        goal: &GoalRecord,
        environment: Arc<Environment>,
        message: Option<&str>,
    ) -> Result<(Landing, Option<Oid>), RequestError> {
        let branch = goal.origin.local_base().map(String::from);
        let (Some(branch), Some(verified)) = (branch, goal.verified.clone()) else {
            let reason = format!(
                "its base is not a local branch; merge {} yourself",
                goal.branch()
            );
            return Ok((Landing::Refused(reason), None));
        };
        let repo = self.project.repo();
        let own_branch = goal.branch();
        let message = message.map(String::from);
        let _moving = self.moving.lock().await;
        let landing = self.project.with_objects(move |objects| {
            let base = verified.base.commit;
            let worded = match &message {
                Some(message) => objects.reword(base, verified.commit, message)?,
                None => verified.commit,
            };
            objects.export(&repo, base, worded)?;
            let user = UserGit::read(&repo, environment, CancellationToken::new())?;
            let commit = match objects.sign_if_wanted(&user, base, worded) {
                Ok(commit) => commit,
                Err(error) => {
                    let reason = format!("you sign your commits, and git couldn't: {error:#}");
                    return Ok((Landing::Refused(reason), None));
                }
            };
            let landing = repo.land(&branch, base, commit, &objects.diff(verified.change())?)?;
            let landed_copy = (commit != verified.commit).then_some(commit);
            if landing == Landing::Done && landed_copy.is_some() {
                // The work has landed, so a goal's branch that can't move is no failure.
                let _ = repo.publish(objects, &own_branch, commit);
            }
            Ok((landing, landed_copy))
        });
        Ok(landing.await?)
    }
}
