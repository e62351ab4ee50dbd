//! Approves a goal's work on the strength of a review, for as long as that review stands.

use gatework_daemon::report::Summary;
use gatework_daemon::wire::ApprovingReview;
use gatework_forge::{Pull, Review};

use super::{ForgeSession, StepResult};

impl ForgeSession<'_> {
    /// An approval counts only for the very commit that it was given to. Returns whether the goal goes on.
    pub(super) async fn approve_if_reviewed(
        &self,
        goal: &Summary,
        pull: &Pull,
    ) -> StepResult<bool> {
        if !goal.waits_for_approval() {
            return Ok(false);
        }
        let approvals = self.standing_approvals(pull)?;
        let Some(approval) = approvals
            .into_iter()
            .find(|review| review.commit == pull.commit)
        else {
            return Ok(false);
        };
        let review = ApprovingReview {
            id: approval.id,
            author: approval.author.login,
        };
        self.post::<Summary>(goal, "/pull-request/review", &review)
            .await?;
        self.approve_pending(goal).await?;
        (self.say)(&format!("{} has approved {}", review.author, goal.id));
        Ok(true)
    }

    /// The review may have been dismissed, or its author may have changed their mind. Returns whether the
    /// goal goes on.
    pub(super) async fn withdraw_lapsed_approval(
        &self,
        goal: &Summary,
        pull: &Pull,
    ) -> StepResult<bool> {
        let Some(given) = &goal.approving_review else {
            return Ok(false);
        };
        let upholds_it =
            |review: &Review| review.author.login == given.author && review.id >= given.id;
        if self.standing_approvals(pull)?.iter().any(upholds_it) {
            return Ok(false);
        }
        self.tell(goal, "/pull-request/withdrawal").await?;
        (self.say)(&format!("{} no longer approves {}", given.author, goal.id));
        Ok(true)
    }

    /// Lists the approvals that are the last word of a writer.
    fn standing_approvals(&self, pull: &Pull) -> StepResult<Vec<Review>> {
        let mut latest: Vec<Review> = Vec::new();
        for review in self.reviews_of_writers(pull)? {
            latest.retain(|earlier| earlier.author != review.author);
            latest.push(review);
        }
        latest.retain(|review| review.approves && review.author != pull.author);
        Ok(latest)
    }
}
