//! Follows a pull request that is merged, closed or opened again.

use gatework_core::record::GoalState;
use gatework_core::text::short;
use gatework_daemon::report::Summary;
use gatework_daemon::wire::PullRequest;
use gatework_forge::{Pull, PullState};

use super::{ForgeSession, StepResult};

impl ForgeSession<'_> {
    /// Stores what the forge says of the pull request. Its merge lands the goal, and closing it cancels the goal.
    pub(super) async fn take_note_of(&self, mut goal: Summary, pull: &Pull) -> StepResult<Summary> {
        let link = PullRequest {
            number: Some(pull.number),
            url: Some(pull.url.clone()),
            base: pull.base.clone(),
            closed: pull.state != PullState::Open,
            ..goal.pull_request.clone().unwrap_or_default()
        };
        let is_merged = pull.state == PullState::Merged;
        // Whoever merges a draft has approved it.
        if is_merged && goal.waits_for_approval() {
            self.approve_pending(&goal).await?;
            goal = self.until_idle(&goal.id).await?;
        }
        if is_merged && goal.state.has_commit() {
            if goal.commit.as_ref() != Some(&pull.commit) {
                (self.say)(&format!(
                    "warning: {} was merged at {}, which is not the commit that gatework has verified",
                    pull.url,
                    short(&pull.commit)
                ));
            }
            goal = self.post(&goal, "/pull-request/merge", &()).await?;
            (self.say)(&format!(
                "{} has landed, since {} was merged",
                goal.id, pull.url
            ));
        } else if link.closed {
            goal = self.cancel(goal).await?;
            (self.say)(&format!(
                "cancelled {}, since {} is no longer open",
                goal.id, pull.url
            ));
        }
        self.store_link(&goal, &link).await
    }

    pub(super) async fn cancel(&self, mut goal: Summary) -> StepResult<Summary> {
        // The first `cancel` of an accepted goal only ends its watch.
        if goal.watch {
            goal = self.post(&goal, "/cancel", &()).await?;
        }
        self.post(&goal, "/cancel", &()).await
    }

    /// Returns the goal's closed pull request, if it is open again.
    pub(super) fn reopened_pull(&self, goal: &Summary) -> StepResult<Option<Pull>> {
        let closed = goal
            .pull_request
            .as_ref()
            .filter(|link| link.closed && goal.state != GoalState::Landed);
        let Some(number) = closed.and_then(|link| link.number) else {
            return Ok(None);
        };
        Ok(Some(self.forge.pull(number)?).filter(|pull| pull.state == PullState::Open))
    }
}
