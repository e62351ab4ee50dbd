//! Lands goals on their base branch, and only ever files on which their contracts have passed.
//!
//! This file lands one goal, step by step as the engine's `LandingAttempt` decides. `queue` lands several.

mod branch_move;
mod publishing;
mod queue;
mod queue_requests;
mod round;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::anyhow;
use gatework_core::engine::{
    LandedCopy, LandingAttempt, LandingStep, landing_waits_for, why_it_cannot_queue,
};
use gatework_core::environment::Environment;
use gatework_core::record::{Base, GoalId, GoalRecord, GoalState, Oid};
use gatework_git::{Landing, LeftBehind};
use gatework_sandbox::keyed_mutex::KeyedMutex;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::environments::Environments;
use crate::goals::{Goals, ObjectsInUse, WatchPause};
use crate::wire::LandRequest;
use crate::{Project, RequestError};
pub use publishing::BranchPublisher;
pub use queue::LandingQueues;

pub struct Lander {
    project: Arc<Project>,
    goals: Arc<Goals>,
    environments: Arc<Environments>,
    /// Whoever holds the key of a branch is the one that lands there now. It is taken before any goal's guard.
    turns: KeyedMutex,
    /// Branches move one at a time, since the repository has one record of a landing that is under way.
    moving: Mutex<()>,
}

/// The sole right to land on one branch.
struct Turn<'a> {
    _branch: OwnedMutexGuard<()>,
    _objects: ObjectsInUse,
    _watches: WatchPause<'a>,
}

impl Lander {
    pub fn new(project: Arc<Project>, goals: Arc<Goals>, environments: Arc<Environments>) -> Self {
        Self {
            project,
            goals,
            environments,
            turns: KeyedMutex::new(),
            moving: Mutex::new(()),
        }
    }

    async fn take_turn(&self, base_ref: &str) -> Turn<'_> {
        Turn {
            _branch: self.turns.take(base_ref).await,
            _objects: self.goals.use_objects().await,
            _watches: self.goals.watch_pauses.pause(base_ref),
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
        let mut turn = self.take_turn(&base_ref).await;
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
                self.check_nothing_is_left_behind(&goal).await?;
            }
            match attempt.next_step(&goal, current.as_ref().map(|current| &current.run)) {
                LandingStep::FastForward => match self
                    .fast_forward(&goal, environment.clone(), message)
                    .await?
                {
                    (Landing::Done, copy) => {
                        return guard.record_landing(copy.map(LandedCopy::SameFiles)).await;
                    }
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
                    turn = self.take_turn(&base_ref).await;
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
        self.check_nothing_is_left_behind(goal).await?;
        let lost = self.project.lost_work(goal).await?;
        let Some(node) = lost.first() else {
            return Ok(());
        };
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

    async fn check_nothing_is_left_behind(&self, goal: &GoalRecord) -> Result<(), RequestError> {
        match self.what_would_be_left_behind(goal).await? {
            Some(why) if goal.status.state == GoalState::Landed => Err(RequestError::Refused(why)),
            Some(why) => Err(RequestError::Refused(format!(
                "{} was not landed: {why}",
                goal.id
            ))),
            None => Ok(()),
        }
    }

    /// Looks for a person's work on the goal that isn't part of it: edits that aren't committed, and
    /// commits that came while the goal was at work.
    async fn what_would_be_left_behind(&self, goal: &GoalRecord) -> anyhow::Result<Option<String>> {
        let mut kept: Vec<Oid> = goal
            .verified_result()
            .iter()
            .map(|verified| verified.commit)
            .collect();
        kept.extend(goal.branch_tip);
        kept.extend(goal.adopted.iter().map(|branch| branch.tip.commit));
        // The commits of a running goal's branch are looked at once it has ended.
        let is_settled = goal.status.state.has_commit() && !kept.is_empty();
        let repo = self.project.repo();
        let id = goal.id.clone();
        let has_landed = goal.status.state == GoalState::Landed;
        let own_branch = goal.branch();
        let base_ref = goal.origin.base_ref.clone();
        let looking = self.project.with_objects(move |objects| {
            if let Some(problem) = repo.unfinished_edits(&own_branch)? {
                return Ok(Some(problem));
            }
            if !is_settled {
                return Ok(None);
            }
            if let Some(name) = base_ref {
                kept.extend(repo.tip(&name)?);
            }
            let Some(LeftBehind { branch, tip }) = repo.left_behind(objects, &own_branch, &kept)?
            else {
                return Ok(None);
            };
            let tip = tip.short();
            let advice = if has_landed {
                format!("The goal had landed before that; `gatework verify {branch}` judges it, and git can merge it")
            } else {
                format!(
                    "To take it along, cherry-pick it in the work tree of `gatework edit {id}`. Either \
                     way, then set that branch aside with `git branch -m {branch} mine-{tip}`"
                )
            };
            Ok(Some(format!(
                "{branch} has a commit of yours, {tip}, which is no part of the goal and would be \
                 left behind. {advice}"
            )))
        });
        looking.await
    }

    /// `environment` is that of the person who lands, whose key may have to sign. Returns the signed
    /// or reworded commit too, if one was made.
    async fn fast_forward(
        &self,
        goal: &GoalRecord,
        environment: Arc<Environment>,
        message: Option<&str>,
    ) -> Result<(Landing, Option<Oid>), RequestError> {
        let (Some(branch), Some(verified)) = (goal.origin.local_base(), &goal.verified) else {
            let reason = why_it_cannot_queue(goal).unwrap_or("it has no verified commit".into());
            return Ok((Landing::Refused(reason), None));
        };
        let base = verified.base;
        let mut tip = Base {
            commit: verified.commit,
            tree: verified.tree,
        };
        if let Some(message) = message.map(String::from) {
            let rewording = self
                .project
                .with_objects(move |objects| objects.reword(base.commit, tip.commit, &message));
            tip.commit = rewording.await?;
        }
        let exported = match self.export(base, tip, environment).await? {
            Ok(exported) => exported,
            Err(reason) => return Ok((Landing::Refused(reason), None)),
        };
        let landing = self.move_base(branch, &exported).await?;
        let commit = exported.in_repository(tip.commit);
        let copy = (commit != verified.commit).then_some(commit);
        if landing == Landing::Done && copy.is_some() {
            self.move_own_branch(goal, commit).await;
        }
        Ok((landing, copy))
    }
}
