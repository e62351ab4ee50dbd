//! Handles a node that delegates. Its attempts are plans, and at most one of them is grafted onto the
//! goal's own plan. The node then needs its children, and its gate checks their work.

use super::acceptance_rules::{needs_approval, reads_still_hold};
use super::artifacts::Verification;
use super::live_goal::LiveGoal;
use super::step::{GoalStep, Wait};
use super::{Question, Replanned};
use crate::pipeline::delegation::Delegated;
use crate::plan::Plan;
use crate::record::{Acceptance, Attempt, Change, Digest, Fault, NodeName, NodeState, Oid};

/// An agent that plans again is told of at most this many rejected children.
const MAX_REJECTED_CHILDREN: usize = 5;

/// The changes that a node's attempt stands for: its own, or those of all its children.
pub(super) struct NodeWork {
    /// This identifies the changes, whatever tree they were made on.
    pub patch: Digest,
    pub changes: Vec<Change>,
}

impl GoalStep<'_> {
    /// No node may work under a void plan. The outermost node with such a plan withdraws it, and the
    /// nodes below it wait.
    pub fn withdraw_void_plans(&mut self, index: usize) -> Result<(), Wait> {
        let lineage = self.goal.plan.lineage(index);
        let Some(outermost) = lineage.filter(|node| self.has_void_plan(*node)).last() else {
            return Ok(());
        };
        if outermost != index {
            return Err(Wait::Others);
        }
        match self.replan(index, None)? {
            Ok(replanned) => Err(self.switch_plan_after_move(replanned)),
            Err(fault) => Err(Wait::Error(fault.to_string())),
        }
    }

    /// A grafted plan is void if a person has rejected it, has yet to approve it, or has changed a
    /// decision that it rests on.
    fn has_void_plan(&self, index: usize) -> bool {
        let Some(number) = self.goal.plan.nodes[index].delegated else {
            return false;
        };
        let node = &self.goal.nodes[index];
        let Some(attempt) = node.attempt(number) else {
            return true;
        };
        !node.record.may_verify(number)
            || self.plan_needs_approval(index, attempt)
            || !reads_still_hold(&self.goal.record, &attempt.call_activity.reads)
    }

    /// Grafts the attempt's plan on. Once it is grafted, this verifies the work of its nodes.
    pub fn verify_plan(
        &mut self,
        index: usize,
        input: Oid,
        attempt: &Attempt,
    ) -> Result<Verification, Wait> {
        if self.goal.plan.nodes[index].delegated == Some(attempt.number()) {
            return self.verify_artifact(index, input, attempt);
        }
        let Some(text) = attempt.plan.clone() else {
            return Ok(Verification::Skipped);
        };
        if self.goal.is_refused(index, attempt.patch) {
            return Ok(Verification::Failed(Fault::Refused));
        }
        let delegated = Delegated {
            attempt: attempt.number(),
            task: attempt.call.spec_hashes.task,
            text,
        };
        let replanned = match self.replan(index, Some(delegated))? {
            Ok(replanned) => replanned,
            Err(fault) => return Ok(Verification::Failed(fault)),
        };
        let record = self.goal.edit(index);
        record.plan = attempt.plan.clone();
        record.fault = None;
        record.delivered = false;
        if self.plan_needs_approval(index, attempt) {
            self.goal
                .pause_for_approval(index, attempt.patch, "its plan waits for approval");
            return Err(Wait::Others);
        }
        self.grant_attempts_to_rejected_children(index, &replanned.plan);
        Err(self.switch_plan_after_move(replanned))
    }

    fn plan_needs_approval(&self, index: usize, attempt: &Attempt) -> bool {
        let spec = &self.goal.plan.nodes[index];
        let record = &self.goal.nodes[index].record;
        needs_approval(spec, record, attempt.number(), attempt.patch)
    }

    /// Under a new plan, a child that was rejected gets fresh attempts.
    fn grant_attempts_to_rejected_children(&mut self, index: usize, new_plan: &Plan) {
        let parent = self.goal.plan.nodes[index].name.clone();
        for spec in &new_plan.nodes {
            if !spec.name.is_below(&parent) {
                continue;
            }
            let record = &mut self.goal.edit_named(&spec.name).record;
            if record.status.state == NodeState::Rejected {
                record.attempts_at_reset = record.attempts;
            }
        }
    }

    /// Asks for the goal's plan with another delegated plan for this node, or with none.
    fn replan(
        &mut self,
        node: usize,
        plan: Option<Delegated>,
    ) -> Result<Result<Replanned, Fault>, Wait> {
        let question = Question::Replan {
            definition: self.goal.record.definition,
            node,
            plan,
        };
        Ok(self.ask(question)?.into_replanned())
    }

    /// The indices of the nodes change with the plan, so the present move has to end first.
    fn switch_plan_after_move(&mut self, replanned: Replanned) -> Wait {
        self.goal.next_plan = Some(replanned);
        Wait::Job
    }
}

impl LiveGoal {
    pub fn work_of(&self, index: usize, attempt: &Attempt) -> NodeWork {
        if !self.plan.nodes[index].delegate {
            return NodeWork {
                patch: attempt.patch,
                changes: vec![attempt.change()],
            };
        }
        let children: Vec<&Acceptance> = self.plan.graph.descendants[index]
            .clone()
            .filter(|child| !self.plan.nodes[*child].delegate)
            .filter_map(|child| self.delivered(child))
            .collect();
        NodeWork {
            patch: Digest::of(children.iter().map(|child| child.patch)),
            changes: children.iter().map(|child| child.artifact).collect(),
        }
    }

    /// Lists the rejected children of a plan that the node has withdrawn, each with its fault.
    pub fn rejected_children(&self, index: usize) -> Vec<(NodeName, Fault)> {
        let parent = &self.plan.nodes[index];
        if !parent.delegate {
            return Vec::new();
        }
        self.removed_nodes
            .iter()
            .filter(|(name, _)| name.is_below(&parent.name))
            .filter(|(_, node)| node.record.status.state == NodeState::Rejected)
            .filter_map(|(name, node)| Some((name.clone(), node.record.fault.clone()?)))
            .take(MAX_REJECTED_CHILDREN)
            .collect()
    }
}
