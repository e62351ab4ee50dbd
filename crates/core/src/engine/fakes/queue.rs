//! Stands in for the part of the daemon that carries out a round of the landing queue.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use super::FakeRepository;
use super::checks::toolchains;
use crate::engine::{
    Answer, LandingRound, QueueGate, QueuedGoal, RoundOutcome, RoundStep, RoundTrees, SealOrder,
    TreeQuestion,
};
use crate::plan::Plan;
use crate::record::{Base, Evidence, GoalId, GoalState, Oid, QueueEntry, Step};

/// How a round ended, and how many gates it asked for at each of its steps.
pub struct FinishedRound {
    pub outcome: RoundOutcome,
    pub gates_per_step: Vec<usize>,
}

impl RoundTrees for FakeRepository {
    type Error = Infallible;

    fn answer(&mut self, plan: &Plan, question: TreeQuestion) -> Result<Answer, Infallible> {
        Ok(self.trees.answer(plan, question))
    }

    fn without_unchanged(
        &mut self,
        base: Oid,
        tree: Oid,
        files: &BTreeSet<String>,
    ) -> Result<Oid, Infallible> {
        let mut kept = self.trees.get(tree).clone();
        let in_base = self.trees.get(base);
        kept.retain(|path, number| !files.contains(path) || in_base.get(path) != Some(number));
        Ok(self.trees.put(kept))
    }

    fn seal(&mut self, _: &QueuedGoal, order: &SealOrder) -> Result<Base, Infallible> {
        Ok(FakeRepository::seal(self, order))
    }
}

impl FakeRepository {
    pub fn queued_goal(&self, id: &GoalId, plan: Arc<Plan>) -> Arc<QueuedGoal> {
        let history = &self.goals[id];
        let with_attempt = |step: &Step| {
            let mut attempts = history.attempts.iter();
            let found =
                attempts.rfind(|(node, it)| *node == step.node && it.number() == step.attempt);
            (step.clone(), found.unwrap().1.clone())
        };
        let binding = history
            .goal
            .queued
            .iter()
            .flat_map(QueueEntry::binding_goals);
        let landed = binding.filter(|id| self.goals[*id].goal.status.state == GoalState::Landed);
        Arc::new(QueuedGoal {
            record: history.goal.clone(),
            nodes: history.nodes.clone().into(),
            toolchains: toolchains(&plan, self.tools),
            plan,
            steps: self.provenances[id]
                .steps
                .iter()
                .map(with_attempt)
                .collect(),
            bound_by: landed
                .map(|id| self.queued_goal(id, self.plan_of(id)))
                .collect(),
        })
    }

    pub fn run_round(
        &mut self,
        base: Base,
        goals: Vec<Arc<QueuedGoal>>,
        spare_gates: usize,
    ) -> FinishedRound {
        let mut round = LandingRound::new(base, goals);
        let mut gates_per_step = Vec::new();
        loop {
            let Ok(step) = round.next_step(self, spare_gates);
            match step {
                RoundStep::Done(outcome) => {
                    return FinishedRound {
                        outcome,
                        gates_per_step,
                    };
                }
                RoundStep::Gates(gates) => {
                    gates_per_step.push(gates.len());
                    for gate in gates {
                        let evidence = self.queue_evidence(&gate);
                        round.record(gate, Ok(evidence));
                    }
                }
            }
        }
    }

    fn queue_evidence(&mut self, gate: &QueueGate) -> Evidence {
        let plan = &gate.goal.plan;
        let shared = self.shared_evidence(plan, &gate.order);
        let evidence = shared.unwrap_or_else(|| self.run_gate(plan, &gate.order));
        self.evidence.insert(evidence.verdict.key, evidence.clone());
        evidence
    }
}
