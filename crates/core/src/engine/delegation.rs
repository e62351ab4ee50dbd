//! A node that delegates. Its attempts are plans, and at most one is grafted onto the goal's own.
//! The node then needs its children, and what it offers to its gate is their work.

use super::node::Offered;
use super::turn::{GoalStep, Wait};
use super::{Question, Replanned};
use crate::pipeline::delegation::Delegated;
use crate::record::{Attempt, Change, Digest, Fault, NodeState, Oid};

impl GoalStep<'_> {
    /// Nothing may work on a plan that a person has rejected, has yet to approve, or has
    /// overtaken with a decision.
    pub fn withdraw_plans(&mut self, index: usize) -> Result<(), Wait> {
        let plan = self.plan();
        let is_void = |elder: &usize| {
            let node = &self.goal.nodes[*elder];
            plan.nodes[*elder].delegated.is_some_and(|number| {
                !node.record.may_offer(number)
                    || node.attempt(number).is_none_or(|attempt| {
                        self.must_ask(*elder, attempt) || !self.is_upheld(attempt)
                    })
            })
        };
        match plan.lineage(index).filter(is_void).last() {
            Some(elder) if elder == index => {
                let replanned = self.replan(index, None)?;
                Err(self.adopt(replanned.map_err(|fault| Wait::Trouble(fault.to_string()))?))
            }
            Some(_) => Err(Wait::Others),
            None => Ok(()),
        }
    }

    pub fn offer_plan(
        &mut self,
        index: usize,
        input: Oid,
        attempt: &Attempt,
    ) -> Result<Offered, Wait> {
        if self.goal.plan.nodes[index].delegated == Some(attempt.number()) {
            return self.offer(index, input, attempt);
        }
        let Some(text) = attempt.plan.clone() else {
            return Ok(Err(None));
        };
        if self.goal.nodes[index].record.refused == Some(attempt.patch)
            && !self.goal.plan.nodes[index].approval
        {
            return Ok(Err(Some(Fault::Refused)));
        }
        let delegated = Delegated {
            attempt: attempt.number(),
            task: attempt.call.spec_hashes.task,
            text,
        };
        let replanned = match self.replan(index, Some(delegated))? {
            Ok(replanned) => replanned,
            Err(fault) => return Ok(Err(Some(fault))),
        };
        let record = self.goal.edit(index);
        (record.plan, record.fault, record.delivered) = (attempt.plan.clone(), None, false);
        if self.must_ask(index, attempt) {
            self.pause(index, attempt.patch, "its plan waits for approval");
            return Err(Wait::Others);
        }
        let name = self.goal.plan.nodes[index].name.clone();
        // Under a new plan, a child that was rejected gets fresh attempts.
        for child in replanned
            .plan
            .nodes
            .iter()
            .filter(|child| child.name.is_below(&name))
        {
            let record = &mut self.goal.edit_named(&child.name).record;
            if record.status.state == NodeState::Rejected {
                record.granted = record.attempts;
            }
        }
        Err(self.adopt(replanned))
    }

    fn must_ask(&self, index: usize, attempt: &Attempt) -> bool {
        let record = &self.goal.nodes[index].record;
        self.goal.plan.nodes[index].approval
            && record.landed != Some(attempt.number())
            && !record.approved.contains(&attempt.patch)
    }

    fn replan(
        &mut self,
        node: usize,
        plan: Option<Delegated>,
    ) -> Result<Result<Replanned, Fault>, Wait> {
        let definition = self.goal.record.definition;
        Ok(self
            .ask(Question::Replan {
                definition,
                node,
                plan,
            })?
            .replanned())
    }

    /// Indices change with the plan, so it is taken up only once this move has ended.
    fn adopt(&mut self, replanned: Replanned) -> Wait {
        self.goal.replanned = Some(replanned);
        Wait::Job
    }

    /// What a node's attempt stands for: its own change, or that of all its children.
    pub fn work_of(&self, index: usize, attempt: &Attempt) -> (Digest, Vec<Change>) {
        let plan = &self.goal.plan;
        if !plan.nodes[index].delegate {
            return (attempt.patch, vec![attempt.change()]);
        }
        let leaves = plan.graph.descendants[index]
            .clone()
            .filter(|child| !plan.nodes[*child].delegate);
        let work = Vec::from_iter(leaves.filter_map(|child| self.delivered(child)));
        (
            Digest::of(work.iter().map(|work| work.patch)),
            work.iter().map(|work| work.artifact).collect(),
        )
    }
}
