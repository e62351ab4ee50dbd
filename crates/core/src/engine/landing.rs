//! Records that a goal's work has come into the base, or has left it again.

use super::step::GoalStep;
use super::transition::{Transition, transition};
use super::{LandedCopy, Refusal};
use crate::record::{Change, GoalState, NodeName, NodeRecord, NodeState, Status};

impl GoalStep<'_> {
    /// From now on, every artifact of the goal counts as part of the base.
    pub fn record_landing(&mut self, copy: Option<LandedCopy>) -> Result<(), Refusal> {
        let goal = &mut self.goal.record;
        let Some(verified) = goal.verified_result() else {
            let state = goal.status.state.name();
            return Err(Refusal(format!("{} is {state}", goal.id)));
        };
        let mut whole_change = verified.change();
        let announced = goal.queued.take().and_then(|entry| entry.landing);
        let queue_landing = announced.filter(|_| matches!(copy, Some(LandedCopy::Queued)));
        let mut landed_copy = None;
        if let Some(LandedCopy::SameFiles(commit)) = copy {
            landed_copy = Some(commit);
        }
        if let Some(landing) = &queue_landing {
            whole_change = landing.change;
            landed_copy = Some(landing.commit);
        }
        if let Some(verified) = &mut goal.verified {
            verified.landed_copy = landed_copy;
            verified.queue_landing = queue_landing;
        }
        if let Some(link) = &mut goal.pull_request {
            link.is_closed = true;
        }
        goal.approving_review = None;
        goal.left_out = None;
        goal.accepted = None;
        goal.status = Status::plain(GoalState::Landed);
        goal.pipeline_error = None;
        goal.revision += 1;
        goal.landings += 1;
        goal.fixes.clear();
        goal.adopted = None;
        goal.branch_tip = landed_copy.or(goal.branch_tip);
        for index in 0..self.goal.nodes.len() {
            let record = self.goal.edit(index);
            count_as_landed(record, whole_change);
            if record.acceptance.is_some() {
                transition(record, Transition::To(Status::plain(NodeState::Accepted)));
            }
        }
        Ok(())
    }

    /// A person has taken the work of these nodes into the base, but not the whole goal.
    pub fn record_partial_landing(&mut self, nodes: &[NodeName]) {
        if self.goal.is_active {
            return;
        }
        self.goal.record.revision += 1;
        for name in nodes {
            let record = &mut self.goal.edit_named(name).record;
            if let Some(acceptance) = &record.acceptance {
                let own_change = acceptance.change;
                count_as_landed(record, own_change);
            }
        }
    }

    /// Has a node start afresh, since nothing is left of what it landed. The old artifact stays
    /// retired: a person took it out, so it is neither tried again nor still approved.
    pub fn forget_landed_work(&mut self, name: &NodeName) {
        let record = &mut self.goal.edit_named(name).record;
        if record.head == record.landed {
            record.head = None;
        }
        record.landed = None;
        record.landed_in = None;
        record.acceptance = None;
        record.delivered = false;
        record.approved.clear();
        record.attempts_at_reset = record.attempts;
        transition(record, Transition::To(Status::plain(NodeState::Waiting)));
    }
}

fn count_as_landed(record: &mut NodeRecord, landed_in: Change) {
    record.retired_up_to = record.attempts;
    let Some(acceptance) = &record.acceptance else {
        return;
    };
    let attempt = acceptance.attempt;
    // An artifact that had landed before is no part of this change.
    if record.landed != Some(attempt) {
        record.landed_in = Some(landed_in);
    }
    record.landed = Some(attempt);
    record.head = Some(attempt);
}
