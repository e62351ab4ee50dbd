//! Records work that was made outside gatework as an attempt, so that it is judged like an agent's.

use std::sync::Arc;

use super::TreeQuestion;
use super::step::{GoalStep, Wait};
use crate::plan::Subject;
use crate::record::{Attempt, Call, Change};

impl GoalStep<'_> {
    /// Makes the change the node's latest attempt. That counts as no agent call, and needs no slot, lock or budget.
    pub fn adopt(&mut self, index: usize, change: Change) -> Result<(), Wait> {
        // A branch may come back to a state that it has had before.
        if let Some(known) = self.goal.candidates(index).first() {
            self.goal.edit(index).head = Some(known.number());
            return Ok(());
        }
        let subject = Subject::Node(index);
        let view = self.view(subject, change.from)?;
        let facts = self
            .ask_tree(TreeQuestion::Describe { subject, change })?
            .into_described();
        let question = TreeQuestion::RunsTests { subject, view };
        let runs_tests = self.ask_tree(question)?.into_runs_tests();

        let plan = self.plan();
        let record = &self.goal.nodes[index].record;
        let call = Call {
            serial: record.calls,
            attempt: record.attempts + 1,
            run: self.goal.record.run,
            agent: plan.nodes[index].agents[0].name.clone(),
            base: self.goal.record.base.commit,
            input: change.from,
            view,
            spec_hashes: plan.spec_hashes(subject),
            repair: None,
            is_over_budget: false,
            runs_tests,
            is_for_proof: false,
        };
        let attempt = Attempt {
            call,
            output: change.to,
            patch: facts.patch,
            stat: facts.stat,
            fault: None,
            handoff: None,
            bad_handoff: None,
            dropped: Vec::new(),
            left_out: Vec::new(),
            flags: facts.flags.clone(),
            edited_tests: facts.edited_tests.clone(),
            plan: None,
            call_activity: Default::default(),
            memory_use: Default::default(),
            started: self.now,
            ended: self.now,
        };
        self.record_attempt(&plan.nodes[index].name, Arc::new(attempt));
        Ok(())
    }
}
