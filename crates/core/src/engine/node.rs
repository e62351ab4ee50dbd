//! Decides what a node does next. It waits for the nodes upstream, puts its recorded artifacts to the
//! gate, and calls its agent only if none of them passes.

use super::acceptance_rules::{has_landed, input_question, why_it_waits};
use super::agent_call::CallRequest;
use super::artifacts::Verification;
use super::job_requests::JobKey;
use super::live_goal::NodeOutcome;
use super::queues::Actor;
use super::step::{GoalStep, Wait};
use super::{HeldLocks, Work};
use crate::plan::Subject;
use crate::record::{
    Acceptance, Attempt, Cause, Change, Extent, Fault, NodeRecord, NodeState, Oid, Status, View,
};

impl GoalStep<'_> {
    pub fn move_node(&mut self, index: usize) {
        let result = self.next_action(index);
        let goes_on_soon = matches!(result, Err(Wait::Job | Wait::Queue));
        if !goes_on_soon {
            self.release_kept_locks(index);
        }
        match result {
            Ok(outcome) => self.finish_node(index, outcome),
            Err(wait) => self.goal.set_status_for_wait(index, &wait),
        }
    }

    /// Takes the node as far as it can go. Each `?` is a place where it may have to wait, and it
    /// begins at the top again when it is woken.
    fn next_action(&mut self, index: usize) -> Result<NodeOutcome, Wait> {
        self.await_recorded_call(index)?;
        self.withdraw_void_plans(index)?;
        self.await_predecessors(index)?;
        if let Some(need) = self.failed_need(index) {
            return Ok(self.block(index, need));
        }
        let input = match self.input_tree(index)? {
            Ok(input) => input,
            Err(fault) => return Ok(self.reject(index, Some(&fault))),
        };
        let given_work = self.goal.plan.nodes[index].given_work;
        if let Some(tree) = given_work {
            self.take_given_work(
                index,
                Change {
                    from: input,
                    to: tree,
                },
            )?;
        }
        let mut first_fault = None;
        for attempt in self.goal.candidates(index) {
            let verification = if self.goal.plan.nodes[index].delegate {
                self.verify_plan(index, input, &attempt)?
            } else {
                self.verify_artifact(index, input, &attempt)?
            };
            match verification {
                Verification::Passed(acceptance) => {
                    return self.accept(index, &attempt, *acceptance);
                }
                Verification::Failed(fault) => first_fault = first_fault.or(Some(fault)),
                Verification::Skipped => {}
            }
        }
        if given_work.is_some() {
            return Ok(self.reject(index, first_fault.as_ref()));
        }
        self.call_owner(index, input, first_fault)
    }

    /// Waits for the node's agent. If no job runs the recorded call, as after a crash, a job is
    /// started to collect its work.
    fn await_recorded_call(&mut self, index: usize) -> Result<(), Wait> {
        let Some(call) = self.goal.nodes[index].record.call.clone() else {
            return Ok(());
        };
        let key = JobKey::Call(self.goal.plan.nodes[index].name.clone());
        self.await_job(&key)?;
        let work = Work::Collect {
            node: index,
            call: call.into(),
        };
        self.start_job(key, work, HeldLocks::default());
        Err(Wait::Job)
    }

    fn await_predecessors(&mut self, index: usize) -> Result<(), Wait> {
        let goal = &mut *self.goal;
        let mut last_first = goal.plan.graph.before[index].iter().rev();
        let Some(&unfinished) = last_first.find(|other| goal.nodes[**other].outcome.is_none())
        else {
            return Ok(());
        };
        // The node may have been at work when something upstream went back to its owner.
        if matches!(
            goal.nodes[index].record.status.state,
            NodeState::Waiting | NodeState::Running | NodeState::Verifying
        ) {
            let reason = format!("waits for {}", goal.plan.nodes[unfinished].name);
            let status = Status::because(NodeState::Waiting, Cause::Upstream, reason);
            goal.set_status(index, status);
        }
        Err(Wait::Others)
    }

    fn failed_need(&self, index: usize) -> Option<usize> {
        let mut needs = self.goal.plan.nodes[index].needs.iter().copied();
        needs.find(|need| self.goal.nodes[*need].outcome == Some(NodeOutcome::Failed))
    }

    /// The fault says that the work upstream can't be put together.
    fn input_tree(&mut self, index: usize) -> Result<Result<Oid, Fault>, Wait> {
        if let Some(input) = self.goal.nodes[index].input {
            return Ok(Ok(input));
        }
        let goal = &*self.goal;
        let change_of = |other| goal.delivered(other).map(|acceptance| acceptance.change);
        let question = input_question(&goal.plan, goal.record.base.tree, index, change_of);
        let input = self.ask_tree(question)?.into_composed();
        if let Ok(tree) = input {
            self.goal.nodes[index].input = Some(tree);
        }
        Ok(input)
    }

    /// Records that an artifact has passed. The node is accepted unless a person must approve first.
    fn accept(
        &mut self,
        index: usize,
        attempt: &Attempt,
        acceptance: Acceptance,
    ) -> Result<NodeOutcome, Wait> {
        let plan = self.plan();
        let spec = &plan.nodes[index];
        let patch = acceptance.patch;
        if self
            .goal
            .misses_more_than_before(index, patch, acceptance.proof.as_deref())
        {
            self.goal
                .edit(index)
                .approved
                .retain(|approved| *approved != patch);
        }
        let wait = why_it_waits(spec, &self.goal.nodes[index].record, &acceptance);
        if wait.is_none() {
            self.bind_decisions(index, attempt)?;
        }
        let record = self.goal.edit(index);
        let author = &attempt.call.agent;
        if spec.agents.iter().any(|agent| agent.name == *author) {
            record.agent = author.clone();
        }
        record_acceptance(record, acceptance);
        record.delivered = wait.is_none();
        if let Some((cause, reason)) = wait {
            self.goal.pause(index, patch, cause, reason);
            return Err(Wait::Others);
        }
        self.goal
            .set_status(index, Status::plain(NodeState::Accepted));
        Ok(NodeOutcome::Accepted)
    }

    /// No recorded artifact passes, so the node needs its agent. `artifact_fault` says what was wrong
    /// with the first artifact that failed.
    fn call_owner(
        &mut self,
        index: usize,
        input: Oid,
        artifact_fault: Option<Fault>,
    ) -> Result<NodeOutcome, Wait> {
        let faults: Vec<Fault> = [self.fault_of_last_attempt(index), artifact_fault]
            .into_iter()
            .flatten()
            .collect();
        if self.goal.record.refresh {
            self.goal
                .set_needs_agent(index, NodeState::Stale, faults.first());
            return Err(Wait::Others);
        }
        // Work that has passed once, and has gone stale since, gets fresh attempts.
        let record = self.goal.edit(index);
        record.attempts_at_reset = record.attempts_at_reset.max(record.attempts_at_last_pass);
        if self.goal.attempts_left(index) == 0
            || self.goal.has_given_up(index, faults.first())
            || self.is_for_a_person_to_resolve(index, &faults)
        {
            return Ok(self.reject(index, faults.first()));
        }
        let view = self.view(Subject::Node(index), input)?;
        if let Some(fault) = self.check_fails_before(index, view)? {
            return Ok(self.reject(index, Some(&fault)));
        }
        let input_tests = self.input_tests(index, input, view)?;
        // Work that has landed is in the input already, so the agent doesn't start from it.
        let node = &self.goal.nodes[index];
        let start = node
            .head()
            .filter(|head| !has_landed(&node.record, head.number()));
        let request = CallRequest {
            input,
            view,
            repair: None,
            start: start.cloned(),
            faults,
            input_tests,
        };
        self.call_agent(index, request)?;
        Err(Wait::Job)
    }

    /// An agent can't carry over a person's change to a path that the node may not write.
    fn is_for_a_person_to_resolve(&self, index: usize, faults: &[Fault]) -> bool {
        let head = self.goal.nodes[index].head();
        if head.is_none_or(|head| head.call.outside_work.is_none()) {
            return false;
        }
        let rules = self.goal.plan.rules(index, false);
        let is_out_of_reach = |path: &String| rules.breach(path.as_bytes()).is_some();
        faults.iter().any(|fault| match fault {
            Fault::Conflict { paths } => paths.iter().any(is_out_of_reach),
            _ => false,
        })
    }

    /// Returns what was wrong with the node's last attempt, if that was made for the present task.
    fn fault_of_last_attempt(&self, index: usize) -> Option<Fault> {
        let head = self.goal.nodes[index].head()?;
        if head.call.spec_hashes.task != self.goal.task_hash(index) {
            return None;
        }
        head.fault.clone()
    }

    /// Returns a fault if a `fails_before` check passes without the node's work. That is checked only
    /// until the node has its first artifact.
    fn check_fails_before(&mut self, index: usize, view: View) -> Result<Option<Fault>, Wait> {
        let attempts = &self.goal.nodes[index].attempts;
        let has_artifact = attempts.iter().any(|attempt| attempt.fault.is_none());
        let checks = &self.goal.plan.nodes[index].contract.checks;
        if has_artifact || !checks.iter().any(|check| check.fails_before) {
            return Ok(None);
        }
        let verdict = self.verdict(Subject::Node(index), view, Extent::Before, None)?;
        Ok(verdict.fault)
    }

    fn block(&mut self, index: usize, failed_need: usize) -> NodeOutcome {
        let reason = format!("needs {}", self.goal.plan.nodes[failed_need].name);
        let status = Status::because(NodeState::Blocked, Cause::Upstream, reason);
        self.goal.set_status(index, status);
        self.goal.edit(index).fault = None;
        NodeOutcome::Failed
    }

    fn reject(&mut self, index: usize, fault: Option<&Fault>) -> NodeOutcome {
        self.goal.set_needs_agent(index, NodeState::Rejected, fault);
        NodeOutcome::Failed
    }

    /// Wakes the nodes that come after this one, and the assembly once every node is accepted.
    fn finish_node(&mut self, index: usize, outcome: NodeOutcome) {
        let goal = &mut *self.goal;
        let is_accepted = outcome == NodeOutcome::Accepted;
        goal.edit(index).delivered = is_accepted;
        let earlier_outcome = goal.nodes[index].outcome.replace(outcome);
        if earlier_outcome.is_none() {
            if is_accepted {
                goal.accepted_nodes += 1;
            }
            for &later in &goal.plan.graph.after[index] {
                goal.queues.ready.insert(Actor::Node(later));
            }
        }
        if goal.accepted_nodes == goal.nodes.len() {
            goal.queues.ready.insert(Actor::Assembly);
        }
    }
}

fn record_acceptance(record: &mut NodeRecord, new: Acceptance) {
    let old = record.acceptance.as_ref();
    let was_stale =
        old.is_some_and(|old| old.view != new.view || old.spec_hashes != new.spec_hashes);
    let is_other_artifact = old.is_none_or(|old| old.attempt != new.attempt);
    if !record.passed.contains(&new.attempt) {
        record.passed.push(new.attempt);
    } else if was_stale {
        record.calls_saved += 1;
    }
    if is_other_artifact {
        record.objection = None;
        record.rejected_patch = None;
    }
    // An unfinished repair of the assembly may still be needed, but unfinished work on the task is not.
    record.unfinished.take_if(|work| work.call.repair.is_none());
    record.head = Some(new.attempt);
    record.attempts_at_last_pass = record.attempts;
    record.fault = None;
    record.acceptance = Some(new);
}
