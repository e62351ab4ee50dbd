//! What it means for a goal's records that its work has come into the base, or has left it again.

use super::Refusal;
use super::turn::GoalStep;
use crate::record::{Change, GoalState, NodeName, NodeRecord, NodeState, Status};

impl GoalStep<'_> {
    /// From now on every artifact counts as part of the base.
    pub fn land(&mut self) -> Result<(), Refusal> {
        let record = &mut self.goal.record;
        let Some(whole) = record.verified_result().map(|verified| verified.change()) else {
            return Err(Refusal(format!(
                "{} is {}",
                record.id,
                record.status.state.name()
            )));
        };
        record.status = Status::plain(GoalState::Landed);
        record.broken = None;
        record.revision += 1;
        record.landings += 1;
        record.fixes.clear();
        for index in 0..self.goal.nodes.len() {
            let record = self.goal.edit(index);
            count_as_landed(record, whole);
            if record.acceptance.is_some() {
                record.status = Status::plain(NodeState::Accepted);
            }
        }
        Ok(())
    }

    /// A person has taken the work of these nodes into the base, but not the whole goal.
    pub fn land_part(&mut self, nodes: &[NodeName]) {
        if self.goal.active {
            return;
        }
        self.goal.record.revision += 1;
        for name in nodes {
            let record = &mut self.goal.edit_named(name).record;
            if let Some(own) = record
                .acceptance
                .as_ref()
                .map(|acceptance| acceptance.change)
            {
                count_as_landed(record, own);
            }
        }
    }

    /// Has a node start afresh, since nothing is left of what it landed. The old artifact stays
    /// retired: a person took it out, so it is neither offered again nor still approved.
    pub fn take_back(&mut self, name: &NodeName) {
        let record = &mut self.goal.edit_named(name).record;
        if record.head == record.landed {
            record.head = None;
        }
        record.landed = None;
        record.landed_in = None;
        record.acceptance = None;
        record.delivered = false;
        record.approved.clear();
        record.granted = record.attempts;
        record.status = Status::plain(NodeState::Waiting);
    }
}

fn count_as_landed(record: &mut NodeRecord, landed_in: Change) {
    record.retired = record.attempts;
    let Some(attempt) = record
        .acceptance
        .as_ref()
        .map(|acceptance| acceptance.attempt)
    else {
        return;
    };
    // An artifact that had landed before is no part of this change.
    if record.landed != Some(attempt) {
        record.landed_in = Some(landed_in);
    }
    record.landed = Some(attempt);
    record.head = Some(attempt);
}
