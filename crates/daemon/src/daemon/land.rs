//! Landing: a merge queue in small. One goal at a time, and only ever its verified commit.

use super::{Daemon, RequestError, blocking};
use gatework_core::engine::FreshAttempts;
use gatework_core::environment::Environment;
use gatework_core::record::{GoalId, GoalRecord, GoalState};
use gatework_git::{Landing, LeftBehind};

/// How often `--refresh` verifies again for a base that keeps moving.
const MAX_REFRESHES: usize = 5;

impl Daemon {
    pub async fn land(
        &self,
        id: &GoalId,
        refresh: bool,
        environment: Option<Environment>,
    ) -> Result<(), RequestError> {
        let (_queue, _using) = (self.landing.lock().await, self.objects_in_use.read().await);
        self.project.engines.doubt_toolchains().await;
        let mut refreshes = if refresh { MAX_REFRESHES } else { 0 };
        for _ in 0..2 * MAX_REFRESHES + 2 {
            let turn = self.turn(id).await;
            let present = self.mark_staleness(id).await?;
            let goal = self.snapshot(id).await?.0;
            let reason = goal
                .status
                .reason
                .as_ref()
                .map(|reason| format!(" ({reason})"))
                .unwrap_or_default();
            if goal.status.state != GoalState::Landed {
                self.after_its_predecessor(&goal).await?;
                self.leaves_no_commit_behind(&goal).await?;
            }
            match (goal.status.state, present) {
                (GoalState::Landed, _) => return self.land_again(&goal).await,
                (GoalState::Accepted, _) => match self.fast_forward(&goal).await? {
                    Landing::Done => return self.record_landing(id).await,
                    Landing::Refused(why) => {
                        return Err(RequestError::Refused(format!("{id} was not landed: {why}")));
                    }
                    Landing::BaseMoved => {}
                },
                (GoalState::Stale, Some(present)) if refreshes > 0 => {
                    self.environments.offer(id, environment.clone());
                    if refreshes < MAX_REFRESHES && present.is_what_ran(&goal) {
                        return Err(RequestError::Refused(format!(
                            "{id} needs an agent{reason}; run it again"
                        )));
                    }
                    refreshes -= 1;
                    self.begin(id, goal.origin, present, FreshAttempts::None, true)
                        .await?;
                    drop(turn);
                    self.until_at_rest(id).await?;
                }
                (GoalState::Stale, _) => {
                    let advice = if refresh {
                        ""
                    } else {
                        "; `--refresh` verifies it again first"
                    };
                    return Err(RequestError::Refused(format!(
                        "{id} is stale{reason}{advice}"
                    )));
                }
                (GoalState::Error, _) if refresh && refreshes < MAX_REFRESHES => {
                    return Err(anyhow::anyhow!("{id} could not be verified again{reason}").into());
                }
                (state, _) => {
                    return Err(RequestError::Refused(format!(
                        "{id} is {}{reason}; only an accepted goal lands",
                        state.name()
                    )));
                }
            }
        }
        Err(RequestError::Refused(format!(
            "{id} was not landed: its base keeps moving"
        )))
    }

    /// A landing that was taken back can be made again, on the very base that it was verified on.
    async fn land_again(&self, goal: &GoalRecord) -> Result<(), RequestError> {
        let lost = self.lost_work(goal).await?;
        let Some(node) = lost.first() else {
            return Ok(());
        };
        self.leaves_no_commit_behind(goal).await?;
        if self.fast_forward(goal).await? == Landing::Done {
            return Ok(());
        }
        Err(RequestError::Refused(format!(
            "{} landed, but its base no longer has that commit, or has reverted the work of {node}; run it again",
            goal.id
        )))
    }

    /// Only the verified commit lands, so a person's own on the goal's branch would be lost from sight.
    async fn leaves_no_commit_behind(&self, goal: &GoalRecord) -> Result<(), RequestError> {
        let Some(verified) = goal.verified_result().map(|verified| verified.commit) else {
            return Ok(());
        };
        let (store, repo) = (self.project.store(), self.project.repo());
        let (branch, base_ref) = (goal.id.branch(), goal.origin.base_ref.clone());
        let left = blocking(move || {
            let base = base_ref.map(|name| repo.tip(&name)).transpose()?.flatten();
            let kept = Vec::from_iter([verified].into_iter().chain(base));
            repo.left_behind(&store.objects(), &branch, &kept)
        });
        let Some(LeftBehind { branch, tip }) = left.await? else {
            return Ok(());
        };
        let tip = tip.short();
        Err(RequestError::Refused(format!(
            "{} was not landed: {branch} has a commit of yours, {tip}, which no gate has verified and which would be \
             left behind. To take it along, use `git merge {branch}`. To land without it, first use \
             `git branch -m {branch} mine-{tip}`",
            goal.id
        )))
    }

    async fn after_its_predecessor(&self, goal: &GoalRecord) -> Result<(), RequestError> {
        let Some(after) = &goal.origin.after else {
            return Ok(());
        };
        // It may have been merged by hand a moment ago.
        let _turn = self.turn(after).await;
        self.mark_staleness(after).await?;
        match self.db.goal(after).await? {
            Some(earlier) if earlier.status.state != GoalState::Landed => Err(
                RequestError::Refused(format!("{} comes after {after}; land that first", goal.id)),
            ),
            _ => Ok(()),
        }
    }

    async fn fast_forward(&self, goal: &GoalRecord) -> Result<Landing, RequestError> {
        let branch = goal
            .origin
            .base_ref
            .clone()
            .filter(|name| name.starts_with("refs/heads/"));
        let (Some(branch), Some(verified)) = (branch, goal.verified.clone()) else {
            return Ok(Landing::Refused(format!(
                "its base is not a local branch; merge {} yourself",
                goal.id.branch()
            )));
        };
        let (store, repo) = (self.project.store(), self.project.repo());
        let land = move || {
            let (objects, base) = (store.objects(), verified.base);
            objects.export(&repo, base.commit, verified.commit)?;
            repo.land(
                &branch,
                base.commit,
                verified.commit,
                &objects.diff(verified.change())?,
            )
        };
        Ok(blocking(land).await?)
    }
}
