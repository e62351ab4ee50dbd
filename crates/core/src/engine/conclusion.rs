//! Ends a run in which nothing more can move: gives the goal its status, and counts what was done.

use std::collections::HashSet;

use super::assembly::AssemblyOutcome;
use super::live_goal::LiveGoal;
use super::step::GoalStep;
use super::transition::{Transition, transition};
use crate::record::{Cause, Digest, GoalState, NodeState, Status, Tally, Verdict, VerdictKind};

/// No run should end with this reason. The simulation asserts that none does.
pub(super) const STUCK: &str = "nothing can move, and gatework can't tell why; please report this";

const CANCELLED: &str = "cancelled by a person";

impl GoalStep<'_> {
    pub fn conclude_run(&mut self) {
        let status = if self.goal.record.cancelling {
            self.cancel_unfinished_nodes();
            Status::because(GoalState::Cancelled, Cause::Cancelled, CANCELLED)
        } else if let Some(status) = self.status_from_nodes() {
            status
        } else {
            self.conclude_assembly()
        };
        let tally = self.goal.tally();
        let record = &mut self.goal.record;
        if status.state == GoalState::Accepted {
            record.accepted.get_or_insert(self.now);
        }
        record.status = status;
        record.tally = tally;
        record.ended = Some(self.now);
        record.cancelling = false;
        self.goal.is_active = false;
    }

    fn cancel_unfinished_nodes(&mut self) {
        for index in 0..self.goal.nodes.len() {
            let record = self.goal.edit(index);
            let has_ended = matches!(
                record.status.state,
                NodeState::Accepted | NodeState::Stale | NodeState::Rejected | NodeState::Blocked
            );
            if !has_ended {
                let status = Status::because(NodeState::Cancelled, Cause::Cancelled, CANCELLED);
                transition(record, Transition::To(status));
            }
        }
    }

    /// Returns the goal's status if a node holds it up. What a person can do something about comes first.
    fn status_from_nodes(&self) -> Option<Status<GoalState>> {
        let first_in = |state: NodeState, goal_state: GoalState| {
            self.status_from_first_node(goal_state, |status| status.state == state)
        };
        let is_out_of_budget = |status: &Status<NodeState>| {
            status.state == NodeState::Waiting && status.cause == Some(Cause::Budget)
        };
        first_in(NodeState::Error, GoalState::Error)
            .or_else(|| first_in(NodeState::Paused, GoalState::Paused))
            .or_else(|| self.status_from_first_node(GoalState::Paused, is_out_of_budget))
            .or_else(|| first_in(NodeState::Rejected, self.failed_state()))
            .or_else(|| first_in(NodeState::Stale, GoalState::Stale))
    }

    /// Returns a status with the cause and the reason of the first node whose own status matches.
    fn status_from_first_node(
        &self,
        state: GoalState,
        matches: impl Fn(&Status<NodeState>) -> bool,
    ) -> Option<Status<GoalState>> {
        let nodes = &self.goal.nodes;
        let index = nodes.iter().position(|node| matches(&node.record.status))?;
        let name = &self.goal.plan.nodes[index].name;
        let status = &nodes[index].record.status;
        Some(Status {
            state,
            cause: status.cause,
            reason: status
                .reason
                .as_ref()
                .map(|reason| format!("{name}: {reason}")),
        })
    }

    fn conclude_assembly(&mut self) -> Status<GoalState> {
        match &self.goal.assembly_outcome {
            Some(AssemblyOutcome::Published) => Status::plain(GoalState::Accepted),
            Some(AssemblyOutcome::Failed(fault)) => {
                self.goal.record.fault = Some(fault.clone());
                Status::for_fault(self.failed_state(), fault)
            }
            Some(AssemblyOutcome::HeldUp(status)) => status.clone(),
            None => Status::because(GoalState::Error, Cause::Environment, STUCK),
        }
    }

    /// A refresh has called no agent, so its failure only shows that the goal is stale.
    fn failed_state(&self) -> GoalState {
        if self.goal.record.refresh {
            GoalState::Stale
        } else {
            GoalState::Rejected
        }
    }
}

impl LiveGoal {
    fn tally(&self) -> Tally {
        let run = self.record.run;
        let mut reused_calls = 0;
        let mut own_verdicts = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let Some(acceptance) = self.delivered(index) else {
                continue;
            };
            own_verdicts.push(&acceptance.verdict);
            if !node.attempts.iter().any(|attempt| attempt.call.run == run) {
                reused_calls += 1;
            }
        }
        let calls = self.charges.values().filter(|charge| charge.run == run);
        let gates = self
            .verdicts
            .values()
            .filter(|verdict| verdict.run == run && verdict.kind == VerdictKind::Gate);
        // A published assembly has left a count that includes its own gates.
        let reused_by_assembly = self.record.tally.reused_gates;
        let reused_by_nodes = self.count_reused_gates(own_verdicts.into_iter());
        Tally {
            calls: calls.count() as u32,
            gates: gates.count() as u32,
            reused_calls,
            reused_gates: reused_by_nodes.max(reused_by_assembly),
        }
    }

    /// Counts the different gates, among these verdicts, that did not have to run in this run.
    pub fn count_reused_gates<'v>(&self, verdicts: impl Iterator<Item = &'v Verdict>) -> u32 {
        count_gates(verdicts.filter(|verdict| verdict.run < self.record.run))
    }
}

/// Counts the different gates among these verdicts.
pub(super) fn count_gates<'v>(verdicts: impl Iterator<Item = &'v Verdict>) -> u32 {
    let keys: HashSet<&Digest> = verdicts.map(|verdict| &verdict.key).collect();
    keys.len() as u32
}
