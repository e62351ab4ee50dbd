//! What a run would do first. It is the engine itself that says so: it is run on a copy of the
//! goal's records, and no gate or agent is started.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use serde::Serialize;

use super::goal::{Actor, LiveGoal};
use super::turn::GoalStep;
use super::{Answer, Effect, Engine, Event, JobOutcome, Question, TreeQuestion, Work};
use crate::plan::Plan;
use crate::record::{Cause, Digest, Evidence, History, NodeState};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WouldRun {
    Nothing,
    /// Nothing, until a person approves or answers.
    Approval,
    /// Nothing, until its budget is raised. To a program, that is one more wait for a person.
    #[serde(rename = "approval")]
    Budget,
    /// The gate first, and the agent only if that fails.
    Gate,
    Agent,
    /// That depends on what becomes of a node upstream.
    Upstream,
}

/// What a forecast may look up. Neither method runs or changes anything.
pub trait Lookups {
    type Error;

    fn answer(&mut self, question: TreeQuestion) -> Result<Answer, Self::Error>;

    /// Returns the repository's latest evidence for a gate's key, from any goal.
    fn latest_evidence(&mut self, key: Digest) -> Result<Option<Evidence>, Self::Error>;
}

/// Gives the events to a stored goal, the last of which begins a run. Returns what each node of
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
            let outcome = match job.work {
                Work::Ask(Question::Tree(question)) => {
                    JobOutcome::Answer(lookups.answer(question)?)
                }
                Work::Ask(Question::Probe(_)) => JobOutcome::Answer(Answer::Done),
                Work::Gate(order) => {
                    let latest = lookups.latest_evidence(order.key)?;
                    match latest.and_then(|evidence| order.adopt(&job.plan, evidence)) {
                        Some(evidence) => JobOutcome::Evidence(evidence.into()),
                        None => continue,
                    }
                }
                _ => continue,
            };
            events.push_back(Event::Done {
                job: job.id,
                outcome,
            });
        }
    }
    let mut effects = Vec::new();
    let turns = engine
        .goals
        .get_mut(&id)
        .map(|goal| GoalStep::new(goal, &mut engine.pool, &mut effects, 0));
    Ok(turns.map(|turn| turn.foretell()).unwrap_or_default())
}

impl GoalStep<'_> {
    fn foretell(&self) -> Vec<WouldRun> {
        let in_line = &self.goal.queues.slot;
        let in_line = HashSet::from_iter(in_line.iter().filter_map(|(_, who)| match who {
            Actor::Node(index) => Some(*index),
            Actor::Assembly => None,
        }));
        (0..self.goal.nodes.len())
            .map(|index| self.foretell_node(index, &in_line))
            .collect()
    }

    fn foretell_node(&self, index: usize, in_line: &HashSet<usize>) -> WouldRun {
        let node = &self.goal.nodes[index];
        let status = &node.record.status;
        match status.state {
            _ if is_called(self.goal, index) => WouldRun::Agent,
            NodeState::Paused => WouldRun::Approval,
            NodeState::Waiting if status.cause == Some(Cause::Budget) => WouldRun::Budget,
            NodeState::Waiting if in_line.contains(&index) => WouldRun::Agent,
            _ if node.settled.is_some() => WouldRun::Nothing,
            // An earlier call is still to be collected.
            _ if node.record.call.is_some() => WouldRun::Gate,
            _ if self.candidates(index).is_empty() => WouldRun::Agent,
            _ if self.goal.plan.graph.before[index]
                .iter()
                .any(|earlier| self.goal.nodes[*earlier].settled.is_none()) =>
            {
                WouldRun::Upstream
            }
            _ => WouldRun::Gate,
        }
    }
}

/// Whether this run has started the node's agent.
fn is_called(goal: &LiveGoal, index: usize) -> bool {
    let name = &goal.plan.nodes[index].name;
    let mut tabs = goal
        .jobs
        .values()
        .filter_map(|flight| flight.call_budget.as_ref());
    goal.nodes[index].record.call.is_some()
        && tabs.any(|call_budget| call_budget.charge.node.as_ref() == Some(name))
}
