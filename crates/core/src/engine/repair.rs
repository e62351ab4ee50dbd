//! Sends a failure of the assembly to the node that caused it, whose agent then writes a fix.

use std::sync::Arc;

use super::Question;
use super::agent_call::CallRequest;
use super::assembly::{Assembled, AssemblyFailure, AssemblyOutcome, AssemblyPart};
use super::step::{GoalStep, Wait};
use crate::plan::Subject;
use crate::record::{Attempt, Fault, NodeState, Repair};

impl GoalStep<'_> {
    /// Returns an outcome only if no node is to blame. Otherwise the assembly waits for the culprit.
    pub fn repair_assembly(
        &mut self,
        assembled: &Assembled,
        failure: AssemblyFailure,
    ) -> Result<AssemblyOutcome, Wait> {
        let name = self.goal.plan.name_of(failure.subject);
        let fault = Fault::Assembly {
            node: name.map(ToString::to_string),
            fault: failure.fault.clone().into(),
        };
        self.goal.record.fault = Some(fault.clone());
        self.set_assembly_status(fault.to_string());
        let Some(culprit) = self.find_culprit(assembled, &failure)? else {
            return Ok(AssemblyOutcome::Failed(fault));
        };
        self.remember_culprit(culprit, &failure)?;
        if self.pause_if_unproven(culprit, &fault) {
            return Err(Wait::Others);
        }
        if let Err(wait) = self.call_for_fix(assembled, culprit, fault) {
            self.goal.set_status_for_wait(culprit, &wait);
            return Err(wait);
        }
        Err(Wait::Job)
    }

    /// The memory keeps a note where one node's work broke a check that is not its own.
    fn remember_culprit(&mut self, culprit: usize, failure: &AssemblyFailure) -> Result<(), Wait> {
        if let Fault::Check { index: check, .. } = failure.fault
            && self.goal.plan.remembers
            && failure.subject.node() != Some(culprit)
        {
            self.ask(Question::Remember {
                culprit,
                subject: failure.subject,
                check,
            })?;
        }
        Ok(())
    }

    /// Returns `Ok` once the node's agent has been started.
    fn call_for_fix(
        &mut self,
        assembled: &Assembled,
        index: usize,
        fault: Fault,
    ) -> Result<(), Wait> {
        // The agent goes on with a fix that didn't cure, so that the branch gets one good commit for it.
        let replaced = assembled.fixes.last().filter(|fix| fix.node == index);
        let start = self.start_of_fix(assembled, index, replaced);
        let mut faults = Vec::new();
        if let Some(earlier_fault) = start.as_ref().and_then(|start| start.fault.clone()) {
            faults.push(earlier_fault);
        }
        faults.push(fault);

        if self.goal.record.refresh {
            self.goal
                .set_needs_agent(index, NodeState::Stale, faults.first());
            return Err(Wait::Others);
        }
        if self.goal.attempts_left(index) == 0 {
            self.goal
                .set_needs_agent(index, NodeState::Rejected, faults.first());
            return Err(Wait::Others);
        }
        let input = replaced.map_or(assembled.tree, |fix| fix.change.from);
        let repair = Repair {
            over: assembled.artifacts[index].attempt.number(),
            replaces: replaced.map(|fix| fix.attempt.number()),
        };
        let request = CallRequest {
            input,
            view: self.view(Subject::Node(index), input)?,
            repair: Some(repair),
            start,
            faults,
            input_tests: Default::default(),
        };
        self.call_agent(index, request)
    }

    /// The agent starts from the node's latest try at a fix, unless that is in its input already.
    /// Otherwise it starts from the fix that it replaces.
    fn start_of_fix(
        &self,
        assembled: &Assembled,
        index: usize,
        replaced: Option<&AssemblyPart>,
    ) -> Option<Arc<Attempt>> {
        let fixes_in_input = match replaced {
            Some(_) => &assembled.fixes[..assembled.fixes.len() - 1],
            None => &assembled.fixes[..],
        };
        if let Some(latest) = self.goal.nodes[index].attempts.last()
            && self.is_fix_of_present_artifact(index, latest)
            && !fixes_in_input
                .iter()
                .any(|fix| Arc::ptr_eq(&fix.attempt, latest))
        {
            return Some(latest.clone());
        }
        replaced.map(|fix| fix.attempt.clone())
    }
}
