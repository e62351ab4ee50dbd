//! Keeps a goal in step with the forge's two branches: its base, and that of its pull request.

use gatework_core::environment::own_environment;
use gatework_core::record::{GoalState, Oid};
use gatework_core::text::first_few;
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{AdoptedCommits, BaseToFollow, PullRequest, PushedCommits};
use gatework_forge::PullState;

use super::{ForgeSession, StepError, StepResult};

const MAX_BRANCH_NAMES: usize = 50;

impl ForgeSession<'_> {
    /// Returns the forge's branch that the goal is to be merged into.
    pub(super) async fn base_branch(&self, goal: &Summary) -> StepResult<String> {
        if let Some(link) = goal.open_pull_request() {
            return Ok(link.base.clone());
        }
        let id = &goal.id;
        if let Some(earlier) = &goal.after
            && self.goal(earlier).await?.state != GoalState::Landed
        {
            return Err(StepError::refused(format!(
                "{id} comes after {earlier}, which has to be merged first"
            )));
        }
        let Some(base_ref) = base_ref(goal) else {
            return Ok(self.forge.default_branch()?);
        };
        self.remote.branch_of(&base_ref)?.ok_or_else(|| {
            let base = goal.base.as_deref().unwrap_or_default();
            StepError::refused(format!(
                "the base of {id} is {base}, which is no branch of {}",
                self.remote.name
            ))
        })
    }

    pub(super) fn fetch_base(&self, branch: &str) -> StepResult<Oid> {
        if let Some(tip) = self.fetched_bases.borrow().get(branch) {
            return Ok(*tip);
        }
        let Some(tip) = self
            .remote
            .fetch_branch(branch)
            .map_err(StepError::of_remote)?
        else {
            let remote = &self.remote.name;
            return Err(StepError::refused(format!(
                "{remote} has no branch {branch} to merge into; push that first"
            )));
        };
        self.fetched_bases.borrow_mut().insert(branch.into(), tip);
        Ok(tip)
    }

    /// Has the goal build on the forge's base, once its local one differs. So a pull request never has
    /// commits that a person hasn't pushed, and a conflict shows without anyone pulling.
    pub(super) async fn follow_base(&self, goal: &Summary, branch: &str) -> StepResult<Summary> {
        let tip = self.fetch_base(branch)?;
        let tracking = self.remote.tracking_ref(branch);
        let is_in_step = match base_ref(goal) {
            Some(own) if goal.remote_base => own == tracking,
            Some(own) => self.client.repo.tip(&own)? == Some(tip),
            None => false,
        };
        if is_in_step {
            return self.goal(&goal.id).await;
        }
        (self.say)(&format!(
            "{} builds on {}/{branch} from now on",
            goal.id, self.remote.name
        ));
        self.post(
            goal,
            "/pull-request/base",
            &BaseToFollow { base_ref: tracking },
        )
        .await
    }

    /// Returns the goal's own branch name, or that with a number if the forge has used it for other work.
    pub(super) fn free_branch(
        &self,
        goal: &Summary,
        base: &str,
        commit: Oid,
    ) -> StepResult<String> {
        let repo = &self.client.repo;
        let numbered = (2..MAX_BRANCH_NAMES).map(|number| format!("{}-{number}", goal.branch));
        for name in [goal.branch.clone()].into_iter().chain(numbered) {
            let tip = self
                .remote
                .fetch_branch(&name)
                .map_err(StepError::of_remote)?;
            let has_other_work =
                tip.is_some_and(|tip| !repo.contains(tip, commit) && !repo.contains(commit, tip));
            let was_used = || {
                StepResult::Ok(
                    self.forge
                        .find_pull(&name, base)?
                        .is_some_and(|pull| pull.state != PullState::Open),
                )
            };
            if !has_other_work && !was_used()? {
                return Ok(name);
            }
        }
        Err(StepError::refused(format!(
            "{} has too many branches named like {}",
            self.remote.name, goal.branch
        )))
    }

    /// Adopts what others have pushed to the branch of the goal's pull request. Returns the goal as it is then.
    pub(super) async fn adopt_pushed_commits(&self, goal: Summary) -> StepResult<Summary> {
        let Some(mut link) = goal.open_pull_request().cloned() else {
            return Ok(goal);
        };
        let tip = self
            .remote
            .fetch_branch(&link.branch)
            .map_err(StepError::of_remote)?;
        let Some(tip) = tip.filter(|tip| !link.known_commits.contains(tip)) else {
            return Ok(goal);
        };
        // They may have merged a base that is newer than the last one fetched.
        self.fetched_bases.borrow_mut().remove(&link.base);
        let goal = self.follow_base(&goal, &link.base).await?;
        let pushed = PushedCommits {
            tip,
            environment: Some(own_environment()),
        };
        let adopted: AdoptedCommits = self.post(&goal, "/pull-request/commits", &pushed).await?;
        (self.say)(&format!(
            "{} adopts the commits up to {} from {}",
            goal.id,
            tip.short(),
            link.branch
        ));
        if let Some(number) = link.number.filter(|_| !adopted.conflicts.is_empty()) {
            self.tell_of_replaced_work(number, tip, &first_few(&adopted.conflicts, 0))?;
        }
        link.known_commits = vec![tip];
        link.kept_commit = Some(tip);
        self.post(&goal, "/pull-request", &link).await
    }

    /// Moves the pull request's branch to the commit, unless that would drop a commit of someone else's.
    pub(super) async fn push(
        &self,
        goal: &Summary,
        link: &mut PullRequest,
        commit: Oid,
    ) -> StepResult<()> {
        let branch = link.branch.clone();
        let tip = self.remote.tip(&branch).map_err(StepError::of_remote)?;
        if tip.is_some_and(|tip| tip != commit && !link.known_commits.contains(&tip)) {
            return Err(StepError::of_remote(anyhow::anyhow!(
                "someone has just pushed to {branch}"
            )));
        }
        if let Some(kept) = link
            .kept_commit
            .filter(|kept| !self.client.repo.contains(commit, *kept))
        {
            return Err(StepError::refused(format!(
                "{} no longer has the commit {}, which someone else pushed; merge {}/{branch} in the work tree of \
                 `gatework edit {}`, or push the branch yourself",
                goal.branch,
                kept.short(),
                self.remote.name,
                goal.id
            )));
        }
        if tip != Some(commit) {
            link.known_commits.retain(|known| Some(*known) == tip);
            link.known_commits.push(commit);
            self.store_link(goal, link).await?;
            self.remote
                .push(commit, &branch, tip)
                .map_err(StepError::of_remote)?;
            (self.say)(&format!("pushed {} to {branch}", commit.short()));
        }
        link.known_commits = vec![commit];
        Ok(())
    }
}

fn base_ref(goal: &Summary) -> Option<String> {
    let folder = if goal.remote_base { "remotes" } else { "heads" };
    Some(format!("refs/{folder}/{}", goal.base.as_ref()?))
}
