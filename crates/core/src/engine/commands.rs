//! Carries out what a person tells a goal to do: cancel, approve or reject.

use super::Refusal;
use super::queues::Queues;
use super::step::GoalStep;
use crate::record::{Cause, Digest, GoalState, NodeName, NodeRecord, NodeState, Status};

impl GoalStep<'_> {
    /// Stops the goal's jobs, and its watch. The goal is `cancelled` once the jobs have ended.
    pub fn cancel(&mut self) -> Result<(), Refusal> {
        self.leave_queue("a person cancelled it".into(), None);
        let record = &mut self.goal.record;
        let was_watched = std::mem::take(&mut record.origin.watch);
        match record.status.state {
            GoalState::Cancelled => {}
            GoalState::Accepted | GoalState::Landed if was_watched => {}
            GoalState::Landed => {
                let id = &record.id;
                return Err(Refusal(format!(
                    "{id} is landed, so there is nothing to cancel"
                )));
            }
            _ => self.begin_cancelling(),
        }
        Ok(())
    }

    fn begin_cancelling(&mut self) {
        let record = &mut self.goal.record;
        record.status = Status::because(GoalState::Running, Cause::Cancelled, "cancelling");
        record.cancelling = true;
        record.revision += 1;
        self.goal.is_active = true;
        self.goal.queues = Queues::default();
        self.release_all_kept_locks();
        self.stop_all_jobs();
    }

    pub fn approve(&mut self, name: &NodeName, patch: Option<Digest>) -> Result<(), Refusal> {
        let index = self.find_node_to_decide_on(name)?;
        if let Some(branch) = self.goal.record.untried_commits() {
            let id = &self.goal.record.id;
            return Err(Refusal(format!(
                "{} has committed on {id} since; `gatework retry {id}` verifies that first",
                branch.person
            )));
        }
        let record = self.goal.edit(index);
        let Some(pending) = record.pending else {
            let state = record.status.state.name();
            return Err(Refusal(format!(
                "{name} is {state}, and has no change for you to approve"
            )));
        };
        if patch.is_some_and(|patch| patch != pending) {
            return Err(Refusal(format!(
                "{name} now waits with another change than the one you approved"
            )));
        }
        record.approved.push(pending);
        self.restart();
        Ok(())
    }

    /// Sends a node's work, its plan or its fix of the assembly back to its owner, with fresh attempts.
    pub fn send_back(&mut self, name: &NodeName, reason: String) -> Result<(), Refusal> {
        let index = self.find_node_to_decide_on(name)?;
        if self.goal.plan.has_given_work() {
            let id = &self.goal.record.id;
            return Err(Refusal(format!(
                "{id} has no agent to go back to; change the files, and verify them again"
            )));
        }
        let record = &self.goal.nodes[index].record;
        let state = record.status.state;
        let has_plan = self.goal.plan.nodes[index].delegated.is_some();
        let has_passed = matches!(
            state,
            NodeState::Paused | NodeState::Accepted | NodeState::Stale
        );
        if !has_plan && !has_passed {
            let rule = "only work that passed its gate can be rejected";
            return Err(Refusal(format!("{name} is {}; {rule}", state.name())));
        }
        self.return_to_owner(index, reason);
        Ok(())
    }

    pub fn return_to_owner(&mut self, index: usize, reason: String) {
        let name = &self.goal.plan.nodes[index].name.clone();
        let record = &self.goal.nodes[index].record;
        // A node whose own work is delivered can only be paused for a fix.
        if record.status.state == NodeState::Paused && record.delivered {
            self.remove_pending_fix(index, name);
        } else {
            self.goal.record.fixes.retain(|fix| fix.node != *name);
            retire_rejected_work(self.goal.edit(index));
        }
        let record = self.goal.edit(index);
        record.objections.retain(|earlier| *earlier != reason);
        record.objections.push(reason.clone());
        record.objection = Some(reason);
        record.attempts_at_reset = record.attempts;

        if !self.goal.record.status.state.is_mid_run() {
            self.count_new_run();
        }
        self.goal.record.refresh = false;
        self.restart();
        self.goal
            .set_status(index, Status::plain(NodeState::Waiting));
    }

    fn remove_pending_fix(&mut self, index: usize, name: &NodeName) {
        let node = &self.goal.nodes[index];
        self.goal.record.fixes.retain(|fix| {
            let patch = node.attempt(fix.attempt).map(|attempt| attempt.patch);
            fix.node != *name || patch != node.record.pending
        });
    }

    /// Finds a node, unless its state or the goal's rules out both approving and rejecting.
    pub fn find_node_to_decide_on(&self, name: &NodeName) -> Result<usize, Refusal> {
        let goal = &self.goal.record;
        let id = &goal.id;
        if goal.status.state == GoalState::Landed {
            return Err(Refusal(format!("{id} has landed")));
        }
        if goal.status.cause == Some(Cause::After) {
            return Err(Refusal(format!("{id} waits for another goal")));
        }
        if goal.cancelling {
            return Err(Refusal(format!("{id} is being cancelled")));
        }
        let index = self.find_node(name)?;
        if self.goal.nodes[index].record.status.cause == Some(Cause::Question) {
            return Err(Refusal(format!(
                "{name} waits for an answer; `gatework status {id}` says how to give it"
            )));
        }
        Ok(index)
    }

    pub fn find_node(&self, name: &NodeName) -> Result<usize, Refusal> {
        let missing = || Refusal(format!("{} has no node {name}", self.goal.record.id));
        self.goal.plan.find(name).ok_or_else(missing)
    }
}

/// Makes sure that none of the node's artifacts is tried again, and that no approval carries over.
fn retire_rejected_work(record: &mut NodeRecord) {
    retire_artifacts(record);
    record.approved.clear();
    if let Some(acceptance) = &record.acceptance {
        record.rejected_patch = Some(acceptance.patch);
        record.passed.retain(|passed| *passed != acceptance.attempt);
    }
}

/// Makes sure that none of the node's artifacts is tried again.
pub(super) fn retire_artifacts(record: &mut NodeRecord) {
    if record.head == record.landed {
        record.head = None;
    }
    record.landed = None;
    record.retired_up_to = record.attempts;
    record.delivered = false;
    record.rejected_patch = None;
}
