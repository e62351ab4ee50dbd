//! Keeps a goal in step with what becomes of its pull request.

use super::Refusal;
use super::step::GoalStep;
use crate::record::{NodeName, NodeState, PullRequestLink};

pub enum PullRequestEvent {
    Linked(Box<PullRequestLink>),
    /// From now on the goal builds on this remote-tracking ref.
    FollowBase(String),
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

    fn follow_base(&mut self, base_ref: String) {
        self.leave_queue("it lands through its pull request".into(), None);
        let origin = &mut self.goal.record.origin;
        if origin.local_base().is_some() {
            origin.submitted_on = origin.base_ref.take();
        }
        origin.base_ref = Some(base_ref);
    }
}
