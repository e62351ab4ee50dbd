//! Says what a run would do first. It runs the engine itself on a copy of the goal's records, and
//! starts no gate and no agent.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use serde::Serialize;

use super::live_goal::LiveGoal;
use super::queues::Actor;
use super::{
    Answer, Effect, Engine, Event, GateOrder, Job, JobOutcome, Question, TreeQuestion, Work,
};
use crate::plan::Plan;
use crate::record::{Cause, Evidence, History, NodeState};

/// Gives the events to a stored goal. The last of them must begin a run. Returns what each node of
/// that run's plan would do, in the plan's order.
pub fn forecast<L: Lookups>(
    history: History,
    stored_plan: Arc<Plan>,
    events: Vec<Event>,
    lookups: &mut L,
) -> Result<Vec<WouldRun>, L::Error> {
    let id = history.goal.id.clone();
    let mut engine = Engine::new(usize::MAX);
    engine.load(history, stored_plan);
    let mut events = VecDeque::from(events);
    while let Some(event) = events.pop_front() {
        for effect in engine.step(&id, event, 0).unwrap_or_default() {
            let Effect::Start(job) = effect else { continue };
            let job_id = job.id;
            if let Some(outcome) = look_up_outcome(job, lookups)? {
                events.push_back(Event::Done {
                    job: job_id,
                    outcome,
                });
            }
        }
    }
    Ok(what_each_node_would_run(&engine.goals[&id]))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WouldRun {
    Nothing,
    /// Nothing would run until a person approves or answers.
    Approval,
    /// Nothing would run until a budget is raised. To a program, that is one more wait for a person.
    #[serde(rename = "approval")]
    Budget,
    /// The gate would run first, and the agent only if that fails.
    Gate,
    Agent,
    /// What would run depends on what becomes of a node upstream.
    Upstream,
}

/// What a forecast may look up. Neither method runs or changes anything.
pub trait Lookups {
    type Error;

    fn answer(&mut self, question: TreeQuestion) -> Result<Answer, Self::Error>;

    /// Returns another goal's evidence, if the order can adopt it.
    fn shared_evidence(&mut self, order: &GateOrder) -> Result<Option<Evidence>, Self::Error>;
}

/// Returns None for a job that would really have to run. The forecast goes no further than that job.
fn look_up_outcome<L: Lookups>(job: Job, lookups: &mut L) -> Result<Option<JobOutcome>, L::Error> {
    Ok(match job.work {
        Work::Ask(Question::Tree(question)) => Some(JobOutcome::Answer(lookups.answer(question)?)),
        Work::Ask(Question::Probe(_)) => Some(JobOutcome::Answer(Answer::Done)),
        Work::Gate(order) => lookups
            .shared_evidence(&order)?
            .map(|evidence| JobOutcome::Evidence(evidence.into())),
        _ => None,
    })
}

fn what_each_node_would_run(goal: &LiveGoal) -> Vec<WouldRun> {
    let mut queued_for_slot = HashSet::new();
    for request in &goal.queues.agent_slot {
        if let Actor::Node(index) = request.actor {
            queued_for_slot.insert(index);
        }
    }
    (0..goal.nodes.len())
        .map(|index| what_node_would_run(goal, index, queued_for_slot.contains(&index)))
        .collect()
}

fn what_node_would_run(goal: &LiveGoal, index: usize, is_queued_for_slot: bool) -> WouldRun {
    if has_started_agent(goal, index) {
        return WouldRun::Agent;
    }
    let node = &goal.nodes[index];
    let status = &node.record.status;
    match status.state {
        NodeState::Paused => return WouldRun::Approval,
        NodeState::Waiting if status.cause == Some(Cause::Budget) => return WouldRun::Budget,
        NodeState::Waiting if is_queued_for_slot => return WouldRun::Agent,
        _ => {}
    }
    if node.outcome.is_some() {
        return WouldRun::Nothing;
    }
    // The work of an earlier call is still to be collected.
    if node.record.call.is_some() {
        return WouldRun::Gate;
    }
    if goal.candidates(index).is_empty() {
        return WouldRun::Agent;
    }
    let mut predecessors = goal.plan.graph.before[index].iter();
    if predecessors.any(|earlier| goal.nodes[*earlier].outcome.is_none()) {
        return WouldRun::Upstream;
    }
    WouldRun::Gate
}

/// Whether this run has started the node's agent. A job that only collects a call has no budget.
fn has_started_agent(goal: &LiveGoal, index: usize) -> bool {
    let name = &goal.plan.nodes[index].name;
    goal.nodes[index].record.call.is_some()
        && goal
            .jobs
            .values()
            .filter_map(|job| job.call_budget.as_ref())
            .any(|call_budget| call_budget.charge.node.as_ref() == Some(name))
}
