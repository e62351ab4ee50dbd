//! Takes one goal as far towards a verified pull request as it can go now. `pr` and `serve` both do
//! this, again and again, until the goal no longer runs.

use gatework_core::environment::own_environment;
use gatework_core::record::{Cause, DraftReason, GoalState, Oid};
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{Failure, PullRequest, RetryRequest};
use gatework_forge::{Pull, PullState, StatusState};

use super::{ForgeSession, StepError, StepResult, retrying, verdict};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Asker {
    /// `gatework pr` verifies a stale goal again, and never calls an agent.
    Person { wants_draft: bool },
    /// `gatework serve` leaves a pull request alone while it can be merged, and calls agents.
    Server,
}

pub(super) enum Progress {
    /// The goal is running, or has just changed. Another step follows.
    Working,
    /// The pull request shows the goal's latest work.
    Published,
    /// The pull request was merged or closed.
    Ended,
    /// The goal has nothing that could be pushed.
    Stuck,
}

impl ForgeSession<'_> {
    /// Opens or updates the goal's pull request, and returns the goal.
    pub async fn send_out(&self, name: &str, wants_draft: bool) -> Result<Summary, Failure> {
        let id = self.goal(name).await?.id;
        loop {
            let progress =
                retrying(async || self.step(&id, Asker::Person { wants_draft }).await).await?;
            let goal = self.until_idle(&id).await?;
            match progress {
                Progress::Working => {}
                Progress::Published => return Ok(goal),
                Progress::Ended if goal.state == GoalState::Landed => return Ok(goal),
                Progress::Ended | Progress::Stuck => {
                    return Err(StepError::refused(why_not_pushed(&goal)).into());
                }
            }
        }
    }

    pub(super) async fn step(&self, id: &str, asker: Asker) -> StepResult<Progress> {
        let _turn = self.take_turn()?;
        let mut goal = self.goal(id).await?;
        if goal.verifies.is_some() || goal.state == GoalState::Landed {
            let has_ended = goal
                .pull_request
                .as_ref()
                .is_some_and(|link| link.number.is_some());
            return Ok(if has_ended {
                Progress::Ended
            } else {
                Progress::Stuck
            });
        }
        let mut pull = None;
        if let Some(link) = goal.open_pull_request() {
            pull = self.linked_pull(link)?;
        } else if let Some(reopened) = self.reopened_pull(&goal)? {
            if asker == Asker::Server && goal.state == GoalState::Cancelled {
                (self.say)(&format!(
                    "{} goes on, since {} is open again",
                    goal.id, reopened.url
                ));
                goal = self.retry(&goal).await?;
            }
            pull = Some(reopened);
        }
        if let Some(pull) = &pull {
            goal = self.take_note_of(goal, pull).await?;
            if pull.state != PullState::Open {
                return Ok(Progress::Ended);
            }
        }
        if goal.state == GoalState::Running || goal.cause == Some(Cause::Client) {
            return Ok(Progress::Working);
        }
        let has_passed = goal.state.has_commit() || goal.waits_for_approval();
        let may_get_commits = pull.is_some() && goal.state == GoalState::Rejected;
        if !has_passed && !may_get_commits {
            return self.explain_standstill(&goal, asker).await;
        }

        let base = self.base_branch(&goal).await?;
        goal = self.follow_base(&goal, &base).await?;
        if goal.state == GoalState::Landed {
            return Ok(Progress::Working);
        }
        goal = self.adopt_pushed_commits(goal).await?;
        if let Some(pull) = &pull
            && self.withdraw_lapsed_approval(&goal, pull).await?
        {
            return Ok(Progress::Working);
        }
        let is_unjudged = matches!(goal.cause, Some(Cause::Commits | Cause::Approval));
        let needs_gate = goal.state == GoalState::Stale && (is_unjudged || asker != Asker::Server);
        if needs_gate && self.is_first_rerun(&goal, "refresh", &base)? {
            (self.say)(&format!("verifying {id} again"));
            self.tell(&goal, "/refresh").await?;
            return Ok(Progress::Working);
        }
        self.publish_and_listen(goal, pull, &base, asker).await
    }

    async fn publish_and_listen(
        &self,
        goal: Summary,
        mut pull: Option<Pull>,
        base: &str,
        asker: Asker,
    ) -> StepResult<Progress> {
        let is_fit = goal.state == GoalState::Accepted
            || goal.waits_for_approval()
            || (goal.is_merely_behind() && asker == Asker::Server);
        let mut commit = None;
        if is_fit {
            commit = self.commit_to_publish(&goal).await?;
            if commit.is_none() && self.goal(&goal.id).await?.cause == Some(Cause::Commits) {
                return Ok(Progress::Working);
            }
        }
        if let Some(commit) = commit {
            self.check_fits_base(&goal, commit, base)?;
            let Some(link) = goal.open_pull_request().cloned() else {
                self.begin_link(&goal, base, commit).await?;
                return Ok(Progress::Working);
            };
            let is_draft_asked = match asker {
                Asker::Person { wants_draft } => wants_draft,
                Asker::Server => link.draft == Some(DraftReason::Asked),
            };
            pull = Some(
                self.publish(&goal, link, pull, commit, is_draft_asked)
                    .await?,
            );
        } else if let Some(pull) = &pull {
            self.mark_failing_commits(&goal, pull).await?;
        }

        if let Some(pull) = &pull {
            if asker == Asker::Server && self.pass_on_reviews(&goal, pull).await? {
                return Ok(Progress::Working);
            }
            if commit.is_some() && self.approve_if_reviewed(&goal, pull).await? {
                return Ok(Progress::Working);
            }
        }
        if asker == Asker::Server
            && self
                .mend(&goal, pull.as_ref(), base, commit.is_some())
                .await?
        {
            return Ok(Progress::Working);
        }
        match commit {
            Some(_) => Ok(Progress::Published),
            None => self.explain_standstill(&goal, asker).await,
        }
    }

    /// Has the agent resolve a conflict, or mend a failure of CI. Returns whether the goal runs again.
    async fn mend(
        &self,
        goal: &Summary,
        pull: Option<&Pull>,
        base: &str,
        is_published: bool,
    ) -> StepResult<bool> {
        let is_unmergeable = pull.is_some_and(|pull| pull.has_conflict) && goal.is_merely_behind();
        let has_conflict = goal.state == GoalState::Stale && goal.cause == Some(Cause::Conflict);
        if (has_conflict || is_unmergeable) && self.is_first_rerun(goal, "retry", base)? {
            (self.say)(&format!("bringing {} up to date with {base}", goal.id));
            self.retry(goal).await?;
            return Ok(true);
        }
        match pull.filter(|_| is_published) {
            Some(pull) => self.pass_on_ci_failures(goal, pull).await,
            None => Ok(false),
        }
    }

    pub(super) async fn retry(&self, goal: &Summary) -> StepResult<Summary> {
        let request = RetryRequest {
            node: None,
            environment: Some(own_environment()),
        };
        self.post(goal, "/retry", &request).await
    }

    async fn begin_link(&self, goal: &Summary, base: &str, commit: Oid) -> StepResult<()> {
        let link = PullRequest {
            branch: self.free_branch(goal, base, commit)?,
            base: base.into(),
            ..PullRequest::default()
        };
        self.store_link(goal, &link).await?;
        Ok(())
    }

    fn check_fits_base(&self, goal: &Summary, commit: Oid, base: &str) -> StepResult<()> {
        let id = &goal.id;
        let own_base: Oid = goal.base_commit.parse()?;
        if commit == own_base {
            return Err(StepError::refused(format!(
                "{id} changes no file, so there is nothing to merge"
            )));
        }
        let remote = &self.remote.name;
        let forges_base = self.client.repo.tip(&self.remote.tracking_ref(base))?;
        if !forges_base.is_some_and(|tip| self.client.repo.contains(tip, own_base)) {
            return Err(StepError::refused(format!(
                "{id} builds on commits that {remote}/{base} lacks; push those, or have it run on \
                 {remote}/{base} with `gatework retry {id}`"
            )));
        }
        Ok(())
    }

    /// Commits that others have pushed stay on the branch even if they fail, so their status says that.
    async fn mark_failing_commits(&self, goal: &Summary, pull: &Pull) -> StepResult<()> {
        let is_verdict = !goal.is_merely_behind()
            && !matches!(
                goal.cause,
                Some(Cause::Conflict | Cause::Commits | Cause::BaseGone)
            );
        let tip = self.local_tip(goal)?;
        let is_their_commit =
            tip.is_some() && tip == goal.open_pull_request().and_then(|link| link.kept_commit);
        if goal.state == GoalState::Stale
            && is_verdict
            && is_their_commit
            && tip.is_some_and(|tip| tip.to_string() == pull.commit)
        {
            let report = self.report(goal).await?;
            self.set_status(
                &pull.commit,
                StatusState::Failure,
                verdict::verdict_line(&report),
            )?;
            self.update_pull(pull, &report, pull.commit.parse()?)?;
        }
        Ok(())
    }

    async fn explain_standstill(&self, goal: &Summary, asker: Asker) -> StepResult<Progress> {
        if asker == Asker::Server && self.converse(goal).await? {
            return Ok(Progress::Working);
        }
        Ok(Progress::Stuck)
    }

    /// Whether this session has yet to run the goal in this way, on this base and these commits.
    fn is_first_rerun(&self, goal: &Summary, way: &str, base: &str) -> StepResult<bool> {
        let state = format!(
            "{} {way} {} {:?}",
            goal.id,
            self.fetch_base(base)?,
            self.local_tip(goal)?
        );
        Ok(self.reruns.borrow_mut().insert(state))
    }
}

fn why_not_pushed(goal: &Summary) -> String {
    let id = &goal.id;
    let state = goal.state.name();
    let reason = goal
        .reason
        .as_ref()
        .map(|reason| format!(" ({reason})"))
        .unwrap_or_default();
    match (goal.state, &goal.pull_request) {
        _ if goal.verifies.is_some() => {
            format!("{id} only judged {}; push that with git", goal.branch)
        }
        (GoalState::Landed, _) => format!("{id} has landed, so its work is in its base"),
        (
            GoalState::Cancelled,
            Some(PullRequest {
                closed: true,
                url: Some(url),
                ..
            }),
        ) => {
            format!(
                "{id} is cancelled, and {url} is closed; after `gatework retry {id}`, it can get a new pull request"
            )
        }
        _ => format!(
            "{id} is {state}{reason}, so it isn't pushed; `gatework status {id}` says what to do"
        ),
    }
}
