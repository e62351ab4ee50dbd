//! Records what a client has done to a goal's pull request, or has found there.

use gatework_core::engine::{Event, PullRequestEvent};
use gatework_core::environment::Environment;
use gatework_core::record::{ApprovingReview, GoalState, Oid, PullRequestLink};
use gatework_git::{Identities, Objects, Repo, UserGit};
use tokio_util::sync::CancellationToken;

use super::GoalGuard;
use crate::RequestError;
use crate::wire::{AdoptedCommits, PushedCommits, Rejection};

impl GoalGuard<'_> {
    pub async fn link_pull_request(&self, link: PullRequestLink) -> Result<(), RequestError> {
        self.send_event(Event::PullRequest(PullRequestEvent::Linked(link.into())))
            .await
    }

    pub async fn follow_base(&self, base_ref: String) -> Result<(), RequestError> {
        if !base_ref.starts_with("refs/remotes/") {
            return Err(RequestError::Invalid(format!(
                "`{base_ref}` is no remote-tracking ref"
            )));
        }
        self.send_event(Event::PullRequest(PullRequestEvent::FollowBase(base_ref)))
            .await
    }

    pub async fn record_approving_review(
        &self,
        review: ApprovingReview,
    ) -> Result<(), RequestError> {
        self.send_event(Event::PullRequest(PullRequestEvent::Approving(review)))
            .await
    }

    /// Work that needed the approval waits for a person again, after a run that calls no agent.
    pub async fn withdraw_approval(
        &self,
        environment: Option<Environment>,
    ) -> Result<(), RequestError> {
        let goal = self.record().await?;
        self.send_event(Event::PullRequest(PullRequestEvent::ApprovalWithdrawn))
            .await?;
        if goal.status.state.has_commit() {
            let own = self.goals.environments.of(&self.id);
            let current = self.goals.project.last_good_inputs(&goal, &own).await?;
            self.refresh(current, environment).await?;
        }
        Ok(())
    }

    pub async fn request_changes(&self, rejection: Rejection) -> Result<(), RequestError> {
        let event =
            |node, reason| Event::PullRequest(PullRequestEvent::ChangesRequested { node, reason });
        self.send_back(rejection, event).await
    }

    /// The goal has landed, whatever the merge made of its commits.
    pub async fn record_merge(&self) -> Result<(), RequestError> {
        if self.record().await?.status.state == GoalState::Landed {
            return Ok(());
        }
        self.record_landing(None).await
    }

    /// Moves the goal's branch so that it has what others have pushed, and adopts that. It is safe to repeat.
    pub async fn adopt_pushed_commits(
        &self,
        pushed: PushedCommits,
    ) -> Result<AdoptedCommits, RequestError> {
        let project = &self.goals.project;
        self.update_staleness().await?;
        let goal = self.record().await?;
        let Some(link) = goal.open_pull_request().cloned() else {
            return Err(RequestError::Refused(format!(
                "{} has no open pull request",
                goal.id
            )));
        };
        // An agent's try that has failed is no part of the pull request, so it gives way.
        let has_own_work = goal.status.state != GoalState::Rejected;
        if has_own_work {
            self.publish_draft(pushed.environment.clone()).await?;
        }

        let repo = project.repo();
        let environment = self.goals.environments.or_own(pushed.environment);
        let moving = project.with_objects(move |objects| {
            let identities =
                UserGit::read(&repo, environment, CancellationToken::new())?.identities();
            let branch = goal.branch();
            let old = repo.tip(&format!("refs/heads/{branch}"))?;
            let ours = old.filter(|_| has_own_work || goal.adopted.is_some());
            let (commit, conflicts) =
                with_both(objects, &repo, &link, ours, pushed.tip, &identities)?;
            if old != Some(commit) {
                repo.move_for_person(&branch, old, commit)?;
            }
            Ok(conflicts)
        });
        let conflicts = moving.await?;
        self.update_staleness().await?;
        Ok(AdoptedCommits { conflicts })
    }
}

/// Returns a commit that has `theirs` in its history and the work of `ours` too, and the files that conflict.
fn with_both(
    objects: &Objects,
    repo: &Repo,
    link: &PullRequestLink,
    ours: Option<Oid>,
    theirs: Oid,
    identities: &Identities,
) -> anyhow::Result<(Oid, Vec<String>)> {
    let known = &link.known_commits;
    let is_newer = |ours: &Oid| known[..] != [*ours] && !repo.contains(theirs, *ours);
    let Some(ours) = ours.filter(is_newer) else {
        return Ok((theirs, Vec::new()));
    };
    if repo.contains(ours, theirs) {
        return Ok((ours, Vec::new()));
    }
    // They have built on one of the known commits, unless they have rewritten the branch.
    let built_on = known.iter().rfind(|commit| repo.contains(theirs, **commit));
    let Some(&shared) = built_on.or(known.first()) else {
        return Ok((theirs, Vec::new()));
    };
    let joined = objects.join_pushed_commits(repo, [ours, theirs, shared], identities)?;
    Ok((joined.commit, joined.conflicts))
}
