//! Records work that was made outside gatework as an attempt, so that it is judged like an agent's.
//! Such work is the branch that `verify` is given, or a person's commits on a goal's branch.

use std::sync::Arc;

use super::commands::retire_artifacts;
use super::step::{GoalStep, Wait};
use super::transition::{Transition, transition};
use super::{ChangeFacts, Refusal, TreeQuestion};
use crate::plan::Subject;
use crate::record::{
    AdoptedBranch, Attempt, Call, CallActivity, Cause, Change, GoalRecord, GoalState, NodeName,
    NodeState, Oid, Status, View,
};

/// A person's commits on a goal's branch, divided among the goal's nodes.
pub struct Adoption {
    /// The goal had this revision when its work was compared with the branch.
    pub revision: u32,
    pub branch: AdoptedBranch,
    /// Each of these replaces all the work of its node. The other nodes keep theirs.
    pub shares: Vec<(NodeName, OutsideWork)>,
}

/// A change for one node, with what an attempt says of it.
pub struct OutsideWork {
    pub change: Change,
    /// This is the node's view of the tree that the change starts from.
    pub view: View,
    pub facts: Arc<ChangeFacts>,
    pub runs_tests: bool,
}

impl OutsideWork {
    pub fn describe<E>(
        node: usize,
        change: Change,
        mut ask: impl FnMut(TreeQuestion) -> Result<super::Answer, E>,
    ) -> Result<Self, E> {
        let subject = Subject::Node(node);
        let tree = change.from;
        let view = ask(TreeQuestion::View { subject, tree })?.into_view();
        Ok(Self {
            change,
            view,
            facts: ask(TreeQuestion::Describe { subject, change })?.into_described(),
            runs_tests: ask(TreeQuestion::RunsTests { subject, view })?.into_runs_tests(),
        })
    }
}

impl GoalStep<'_> {
    /// Makes the work of a verification its node's latest attempt.
    pub fn take_given_work(&mut self, index: usize, change: Change) -> Result<(), Wait> {
        // A branch may come back to a state that it has had before.
        if let Some(known) = self.goal.candidates(index).first() {
            self.goal.edit(index).head = Some(known.number());
            return Ok(());
        }
        let work = OutsideWork::describe(index, change, |question| self.ask_tree(question))?;
        let spec = &self.goal.plan.nodes[index];
        let name = spec.name.clone();
        let author = spec.agents[0].name.clone();
        let attempt = self.outside_attempt(index, work, author, self.goal.record.base.commit);
        self.record_attempt(&name, Arc::new(attempt));
        Ok(())
    }

    /// The goal is stale afterwards, until a run has verified the commits.
    pub fn adopt_commits(&mut self, adoption: Adoption) -> Result<(), Refusal> {
        let goal = &*self.goal;
        let has_uncollected_work = goal.nodes.iter().any(|node| node.record.call.is_some());
        if goal.is_active || has_uncollected_work || goal.record.revision != adoption.revision {
            return Err(Refusal(format!("{} is at work", goal.record.id)));
        }
        let mut shares = Vec::new();
        for (name, work) in adoption.shares {
            shares.push((self.find_node(&name)?, work));
        }
        if !shares.is_empty() {
            // The shares have what the fixes did.
            self.goal.record.fixes.clear();
        }
        let branch = adoption.branch;
        for (index, work) in shares {
            self.replace_work_of_node(index, work, &branch);
        }
        let record = &mut self.goal.record;
        record.set_branch_tip(branch.tip.commit);
        record.adopted = Some(branch);
        if let Some(status) = status_of_untried_commits(record) {
            record.status = status;
        }
        record.fault = None;
        record.revision += 1;
        // A watch would call an agent on commits that a person may still be working on.
        record.origin.watch = false;
        Ok(())
    }

    /// An older artifact that passes must not stand in for commits that fail, so none is tried again.
    fn replace_work_of_node(&mut self, index: usize, work: OutsideWork, branch: &AdoptedBranch) {
        let person = &branch.person;
        let mut attempt = self.outside_attempt(index, work, person.clone(), branch.fork.commit);
        // The person has amended this work, so its task and its dealings with the board still apply.
        if let Some(earlier) = self.goal.nodes[index].head() {
            attempt.call.spec_hashes.task = earlier.call.spec_hashes.task;
            attempt.handoff = earlier.handoff.clone();
            attempt.call_activity = CallActivity {
                reads: earlier.call_activity.reads.clone(),
                decisions: earlier.call_activity.decisions.clone(),
                ..CallActivity::default()
            };
        }
        let record = self.goal.edit(index);
        retire_artifacts(record);
        record.attempts_at_reset = record.attempts + 1;
        record.fault = None;
        let reason = format!("{person} has changed its work");
        let status = Status::because(NodeState::Stale, Cause::Changed, reason);
        transition(record, Transition::To(status));
        let name = self.goal.plan.nodes[index].name.clone();
        self.record_attempt(&name, Arc::new(attempt));
    }

    /// Such an attempt counts as no agent call, and needs no slot, lock or budget.
    fn outside_attempt(
        &self,
        index: usize,
        work: OutsideWork,
        author: String,
        base: Oid,
    ) -> Attempt {
        let record = &self.goal.nodes[index].record;
        let call = Call {
            serial: record.calls,
            attempt: record.attempts + 1,
            run: self.goal.record.run,
            agent: author,
            base,
            input: work.change.from,
            view: work.view,
            spec_hashes: self.goal.plan.spec_hashes(Subject::Node(index)),
            repair: None,
            is_over_budget: false,
            runs_tests: work.runs_tests,
            is_for_proof: false,
            is_outside_work: true,
            outside_work: Some(work.change),
        };
        Attempt {
            stat: work.facts.stat,
            flags: work.facts.flags.clone(),
            edited_tests: work.facts.edited_tests.clone(),
            ..Attempt::bare(call, work.change.to, work.facts.patch, self.now)
        }
    }
}

pub(super) fn status_of_untried_commits(goal: &GoalRecord) -> Option<Status<GoalState>> {
    let reason = format!(
        "{} has committed on {}, and that isn't verified yet",
        goal.untried_commits()?.person,
        goal.branch()
    );
    Some(Status::because(GoalState::Stale, Cause::Commits, reason))
}
