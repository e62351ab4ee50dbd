//! Calls a node's agent: chooses which one, waits until it may start, and records the call.

use std::sync::Arc;

use super::job_requests::JobKey;
use super::live_goal::LiveGoal;
use super::proof::InputTests;
use super::step::{GoalStep, Wait};
use super::transition::{Transition, transition};
use super::{CallBudget, CallOrder, Handover, HeldLocks, Question, Work};
use crate::pipeline::Agent;
use crate::plan::Subject;
use crate::record::{Attempt, Call, Fault, Millis, NodeName, NodeState, Oid, Repair, Role, View};

/// Says what an agent is to work on.
pub(super) struct CallRequest {
    pub input: Oid,
    /// This is the node's view of `input`.
    pub view: View,
    /// It is set where the agent is to repair the assembly.
    pub repair: Option<Repair>,
    /// The agent goes on from this earlier work.
    pub start: Option<Arc<Attempt>>,
    /// These went wrong before. The latest comes first.
    pub faults: Vec<Fault>,
    pub input_tests: InputTests,
}

/// Holds what an agent was given so that it may start.
struct Admission {
    call_budget: CallBudget,
    locks: HeldLocks,
}

impl GoalStep<'_> {
    /// Returns `Ok` once the agent has been started. The node must have an attempt left.
    pub fn call_agent(&mut self, index: usize, request: CallRequest) -> Result<(), Wait> {
        self.await_answer_to_question(index)?;
        self.goal
            .set_needs_agent(index, NodeState::Waiting, request.faults.first());

        let plan = self.plan();
        let spec = &plan.nodes[index];
        let attempts_left = self.goal.attempts_left(index);
        // Each agent has `attempts` of its own, and then the next one takes over.
        let agents_left = attempts_left.div_ceil(spec.attempts) as usize;
        let agent = self.agent_free_soonest(&spec.agents, spec.agents.len() - agents_left);
        let handover = (agents_left > 1).then(|| Handover {
            known_limit: self.usage_limit_of(&spec.agents[agent]),
        });
        let role = match request.repair {
            Some(_) => Role::Fix,
            None => Role::Work,
        };
        let admission = self.admit_agent(index, &spec.agents[agent], role)?;

        let call = self.record_call(index, &spec.agents[agent], &request);
        let record = &self.goal.nodes[index].record;
        let unfinished = record
            .unfinished
            .clone()
            .filter(|work| work.call.repair == request.repair);
        let order = CallOrder {
            node: index,
            call,
            start: unfinished.or(request.start),
            agent,
            handover,
            call_budget: admission.call_budget,
            faults: request.faults,
            failing: request.input_tests.failing,
            children: self.goal.rejected_children(index),
            objection: record.objection.clone(),
            earlier_objections: record.earlier_objections(),
            plan: record.plan.clone(),
            attempts_left,
            upstream: self.goal.attempts_in_input(index, role),
        };
        let key = JobKey::Call(spec.name.clone());
        self.start_job(key, Work::Call(order.into()), admission.locks);
        Ok(())
    }

    /// Returns the place of the first agent from `first` on that has no usage limit, or else of the one
    /// whose limit ends soonest.
    fn agent_free_soonest(&self, agents: &[Arc<Agent>], first: usize) -> usize {
        (first..agents.len())
            .min_by_key(|place| self.usage_limit_of(&agents[*place]))
            .unwrap_or(first)
    }

    fn usage_limit_of(&self, agent: &Agent) -> Option<Millis> {
        let until = self.goal.usage_limits.get(&agent.name).copied();
        until.filter(|until| *until > self.now)
    }

    /// An agent may start once its sandbox is known to work, no rival is running, and it has a slot,
    /// its locks and a budget.
    fn admit_agent(&mut self, index: usize, agent: &Agent, role: Role) -> Result<Admission, Wait> {
        let plan = self.plan();
        let subject = Subject::Node(index);
        self.await_job(&JobKey::Call(plan.nodes[index].name.clone()))?;
        self.ask(Question::Probe(plan.first_with_sandbox_of(subject)))?;
        self.await_agent_slot()?;
        if self.has_running_rival(index, role) {
            self.queue_for_wakeup();
            return Err(Wait::Others);
        }
        let locks = self.take_locks(index)?;
        let attempt = self.goal.nodes[index].record.attempts + 1;
        match self.reserve_budget(subject, agent, role, attempt) {
            Ok(call_budget) => Ok(Admission { call_budget, locks }),
            Err(wait) => {
                self.shared.release_locks(locks);
                Err(wait)
            }
        }
    }

    /// Whether a running agent might write a path that this one will.
    ///
    /// The graph keeps the owners of one path apart while a run goes forward. But a rejection, a retry
    /// or a new plan can send a node back to work while an agent further down is still running.
    fn has_running_rival(&self, index: usize, role: Role) -> bool {
        let goal = &*self.goal;
        goal.running_calls().any(|name| {
            let Some(other) = goal.plan.find(name) else {
                return true;
            };
            // The graph says nothing of a repair, or of a task that the plan no longer has.
            let is_outside_graph = goal.nodes[other].record.call.as_ref().is_some_and(|call| {
                call.repair.is_some() || call.spec_hashes.task != goal.task_hash(other)
            });
            role == Role::Fix || is_outside_graph || goal.plan.graph.are_ordered(index, other)
        })
    }

    /// The call is stored before the agent starts, so that a later daemon can collect its work.
    fn record_call(&mut self, index: usize, agent: &Agent, request: &CallRequest) -> Call {
        let record = &self.goal.nodes[index].record;
        let call = Call {
            serial: record.calls + 1,
            attempt: record.attempts + 1,
            run: self.goal.record.run,
            agent: agent.name.clone(),
            base: self.goal.record.base.commit,
            input: request.input,
            view: request.view,
            spec_hashes: self.goal.plan.spec_hashes(Subject::Node(index)),
            repair: request.repair,
            is_over_budget: false,
            runs_tests: request.input_tests.may_run,
            is_for_proof: request
                .faults
                .first()
                .is_some_and(|fault| !fault.misses().is_empty()),
            is_outside_work: false,
            outside_work: request
                .start
                .as_ref()
                .and_then(|start| start.call.outside_work),
        };
        let record = self.goal.edit(index);
        record.calls = call.serial;
        record.agent = call.agent.clone();
        record.call = Some(call.clone());
        transition(record, Transition::StartAgent);
        call
    }
}

impl LiveGoal {
    /// Counts the attempts that the node has left, over all its agents. Attempts at another task, or
    /// under decisions that have changed since, use none up.
    pub fn attempts_left(&self, index: usize) -> u32 {
        let spec = &self.plan.nodes[index];
        let allowed = spec.attempts * spec.agents.len() as u32;
        allowed.saturating_sub(self.counted_attempts(index).count() as u32)
    }

    /// Lists the attempts that count against the node's limit, the newest first.
    pub fn counted_attempts(&self, index: usize) -> impl Iterator<Item = &Arc<Attempt>> {
        let node = &self.nodes[index];
        node.attempts.iter().rev().take_while(move |attempt| {
            attempt.number() > node.record.attempts_at_reset
                && self.is_for_present_task(index, attempt)
        })
    }

    /// Lists the accepted attempts of other nodes that a call's input is made of. The input of a
    /// repair has the work of every node.
    fn attempts_in_input(&self, index: usize, role: Role) -> Vec<(NodeName, Arc<Attempt>)> {
        let upstream = &self.plan.graph.upstream[index];
        let mut found = Vec::new();
        for (other, spec) in self.plan.nodes.iter().enumerate() {
            let is_in_input = other != index && (role == Role::Fix || upstream.contains(other));
            if is_in_input && let Some(attempt) = self.delivered_attempt(other) {
                found.push((spec.name.clone(), attempt.clone()));
            }
        }
        found
    }

    pub fn delivered_attempt(&self, index: usize) -> Option<&Arc<Attempt>> {
        self.nodes[index].attempt(self.delivered(index)?.attempt)
    }
}
