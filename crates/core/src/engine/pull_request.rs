//! Keeps a goal in step with what becomes of its pull request.

use super::Refusal;
use super::step::GoalStep;
use crate::record::{
    ApprovingReview, Cause, GoalState, NodeName, NodeState, PullRequestLink, Status,
};

pub enum PullRequestEvent {
    Linked(Box<PullRequestLink>),
    /// From now on the goal builds on this remote-tracking ref.
    FollowBase(String),
    /// The approvals that follow rest on this review.
    Approving(ApprovingReview),
    /// That review no longer stands. The sender then begins a run, which asks for the approvals again.
    ApprovalWithdrawn,
    /// A review or CI wants other work of the node. Its last try may have failed, while the pull
    /// request still shows an earlier one.
    ChangesRequested {
        node: NodeName,
        reason: String,
    },
}

impl GoalStep<'_> {
    pub fn apply_pull_request_event(&mut self, event: PullRequestEvent) -> Result<(), Refusal> {
        match event {
            PullRequestEvent::Linked(link) => self.goal.record.pull_request = Some(*link),
            PullRequestEvent::Approving(review) => self.goal.record.approving_review = Some(review),
            PullRequestEvent::ApprovalWithdrawn => self.withdraw_approvals()?,
            PullRequestEvent::FollowBase(base_ref) => self.follow_base(base_ref),
            PullRequestEvent::ChangesRequested { node, reason } => {
                let index = self.find_node_to_decide_on(&node)?;
                if self.goal.nodes[index].record.status.state == NodeState::Rejected {
                    self.return_to_owner(index, reason);
                } else {
                    self.send_back(&node, reason)?;
                }
                self.goal.record.accepted = None;
            }
        }
        Ok(())
    }

    /// The goal is no longer accepted from this very step on, in case the sender dies before its run.
    fn withdraw_approvals(&mut self) -> Result<(), Refusal> {
        let record = &mut self.goal.record;
        if self.goal.is_active || record.status.state == GoalState::Landed {
            return Err(Refusal(format!(
                "{} is {}",
                record.id,
                record.status.state.name()
            )));
        }
        record.approving_review = None;
        record.revision += 1;
        if record.status.state.has_commit() {
            record.status = Status::because(
                GoalState::Stale,
                Cause::Approval,
                "its approval was withdrawn",
            );
        }
        for index in 0..self.goal.nodes.len() {
            self.goal.edit(index).approved.clear();
        }
        Ok(())
    }

    fn follow_base(&mut self, base_ref: String) {
        self.leave_queue("it lands through its pull request".into(), None);
        let origin = &mut self.goal.record.origin;
        if origin.local_base().is_some() {
            origin.submitted_on = origin.base_ref.take();
        }
        origin.base_ref = Some(base_ref);
    }
}
