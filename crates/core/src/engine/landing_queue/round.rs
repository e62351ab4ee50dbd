//! Finds which of some queued goals can land together on one base.
//!
//! The round tries the whole stack first. If that fails, it searches for a goal with which the stack
//! ahead of it fails and without which it passes. It leaves that goal out, and tries the whole again.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::admission::can_be_repaired;
use super::trial::{GateResults, QueueGate, Trial, TrialFailure, add_gate};
use super::{QueuedGoal, RoundTrees};
use crate::record::{Base, Change, Evidence, Fault, GoalId, NodeName};
use crate::text::{counted, first_line};

pub struct LandingRound {
    base: Base,
    /// These goals are not on the stack yet.
    waiting: VecDeque<Arc<QueuedGoal>>,
    stack: Vec<StackedGoal>,
    /// This many goals from the bottom of the stack are known to pass together.
    passing: usize,
    /// A larger number of them is known to fail.
    failing: Option<(usize, Box<TrialFailure>)>,
    /// The stacks of these heights are being tried.
    probes: Vec<usize>,
    /// The last goal that failed was the first that could have, as every goal is on a broken base.
    suspects_next_goal: bool,
    /// Each of these doesn't fit on the stack of this height. It gets another try if that stack changes.
    unfit: Vec<(usize, LeftGoal)>,
    failed: Vec<LeftGoal>,
    order: Vec<GoalId>,
    results: GateResults,
}

pub enum RoundStep {
    /// Run all of these, record their results, and ask for the next step.
    Gates(Vec<QueueGate>),
    Done(RoundOutcome),
}

pub struct RoundOutcome {
    /// The base may move to the tip of the last of these.
    pub landing: Vec<StackedGoal>,
    pub left: Vec<LeftGoal>,
}

pub struct StackedGoal {
    pub goal: Arc<QueuedGoal>,
    /// This is the goal's last commit.
    pub tip: Base,
    /// Its commits make this change.
    pub change: Change,
    /// This shows that its contracts pass on the tallest stack that has passed.
    pub evidence: Vec<Arc<Evidence>>,
}

pub struct LeftGoal {
    pub goal: Arc<QueuedGoal>,
    pub reason: String,
    /// This is the gate that failed.
    pub evidence: Option<Arc<Evidence>>,
    /// The goal is to go back to its agent in this way, and to stay in the queue.
    pub remedy: Option<Remedy>,
    /// The goal fails a contract of this other one. The caller stores that before the branch moves.
    pub broke: Option<GoalId>,
}

pub enum Remedy {
    /// The goal's own run will meet the failure, once the goals ahead of it have landed.
    Rerun,
    /// Only another goal's contract fails, so this node has to be told.
    Objection { node: NodeName, text: String },
}

impl LandingRound {
    pub fn new(base: Base, goals: Vec<Arc<QueuedGoal>>) -> Self {
        Self {
            base,
            order: goals.iter().map(|goal| goal.record.id.clone()).collect(),
            results: GateResults::new(base.tree, &goals),
            waiting: goals.into(),
            stack: Vec::new(),
            passing: 0,
            failing: None,
            probes: Vec::new(),
            suspects_next_goal: false,
            unfit: Vec::new(),
            failed: Vec::new(),
        }
    }

    /// An error says why the gate could not check.
    pub fn record(&mut self, gate: QueueGate, result: Result<Evidence, String>) {
        self.results.add(gate, result);
    }

    /// `spare_gates` is how many gates could start at once now.
    pub fn next_step<T: RoundTrees>(
        &mut self,
        trees: &mut T,
        spare_gates: usize,
    ) -> Result<RoundStep, T::Error> {
        loop {
            while let Some(goal) = self.waiting.pop_front() {
                self.push(goal, trees)?;
            }
            if self.passing == self.stack.len() {
                return Ok(RoundStep::Done(self.outcome()));
            }
            let next = self.passing + 1;
            if let Some((_, failure)) = self.failing.take_if(|(height, _)| *height == next) {
                self.leave_out_next_goal(*failure);
                continue;
            }
            if self.probes.is_empty() {
                self.probes = self.heights_to_try(spare_gates.max(1));
            }
            let gates = self.try_probes(trees)?;
            if !gates.is_empty() {
                return Ok(RoundStep::Gates(gates));
            }
        }
    }

    /// Names the goals of the tallest stack that is being tried.
    pub fn goals_on_trial(&self) -> Vec<GoalId> {
        let height = self.probes.last().copied().unwrap_or(0);
        let goals = self.stack[..height].iter();
        goals
            .map(|stacked| stacked.goal.record.id.clone())
            .collect()
    }

    fn tip_at(&self, height: usize) -> Base {
        height
            .checked_sub(1)
            .map_or(self.base, |top| self.stack[top].tip)
    }

    fn push<T: RoundTrees>(
        &mut self,
        goal: Arc<QueuedGoal>,
        trees: &mut T,
    ) -> Result<(), T::Error> {
        let height = self.stack.len();
        if let Some(earlier) = self.missing_predecessor(&goal) {
            let reason = format!("it comes after {earlier}, which hasn't landed");
            self.unfit.push((height, LeftGoal::new(goal, reason, None)));
            return Ok(());
        }
        let below = self.tip_at(height);
        match goal.stack_on(below, trees)? {
            Ok(tip) => self.stack.push(StackedGoal {
                goal,
                tip,
                change: Change {
                    from: below.tree,
                    to: tip.tree,
                },
                evidence: Vec::new(),
            }),
            Err(problem) => {
                let reason = match self.first_in_the_way(&goal, trees)? {
                    Some(other) => format!("after {other}, {problem}"),
                    None => problem,
                };
                let left = LeftGoal::new(goal, reason, Some(Remedy::Rerun));
                self.unfit.push((height, left));
            }
        }
        Ok(())
    }

    fn missing_predecessor(&self, goal: &QueuedGoal) -> Option<GoalId> {
        let earlier = goal.record.origin.after.as_ref()?;
        let is_stacked = self
            .stack
            .iter()
            .any(|other| other.goal.record.id == *earlier);
        (self.order.contains(earlier) && !is_stacked).then(|| earlier.clone())
    }

    /// Returns None if the goal doesn't even fit on the base.
    fn first_in_the_way<T: RoundTrees>(
        &self,
        goal: &QueuedGoal,
        trees: &mut T,
    ) -> Result<Option<GoalId>, T::Error> {
        for height in (0..self.stack.len()).rev() {
            if goal.stack_on(self.tip_at(height), trees)?.is_ok() {
                return Ok(Some(self.stack[height].goal.record.id.clone()));
            }
        }
        Ok(None)
    }

    /// Returns the heights in rising order. With more gates, the search takes fewer steps.
    fn heights_to_try(&self, gates: usize) -> Vec<usize> {
        let Some((failing, _)) = &self.failing else {
            return vec![self.stack.len()];
        };
        let span = failing - self.passing;
        let count = gates.min(span - 1);
        let spread = (1..=count).map(|step| self.passing + step * span / (count + 1));
        let mut heights: Vec<usize> = spread.collect();
        if self.suspects_next_goal {
            heights[0] = self.passing + 1;
        }
        heights
    }

    /// Returns the gates that the probes still need. Once there are none, their results are taken in.
    fn try_probes<T: RoundTrees>(&mut self, trees: &mut T) -> Result<Vec<QueueGate>, T::Error> {
        let mut gates = Vec::new();
        let mut ended = Vec::new();
        for height in self.probes.clone() {
            match self.trial_of(height, trees)? {
                Trial::Needs(needed) => {
                    for gate in needed {
                        add_gate(&mut gates, gate);
                    }
                }
                Trial::Passed(evidence) => ended.push((height, Ok(evidence))),
                Trial::Failed(failure) => ended.push((height, Err(failure))),
            }
        }
        if !gates.is_empty() {
            return Ok(gates);
        }
        self.probes.clear();
        // A goal may mend what an earlier one broke, so the tallest stack that passes counts.
        for (height, result) in ended.into_iter().rev() {
            match result {
                Ok(evidence) => {
                    self.record_pass(height, &evidence);
                    break;
                }
                Err(failure) => self.failing = Some((height, failure)),
            }
        }
        Ok(Vec::new())
    }

    /// The top goal is judged first, so that a contract which others share fails as its own.
    fn trial_of<T: RoundTrees>(&self, height: usize, trees: &mut T) -> Result<Trial, T::Error> {
        let stacked = self.stack[..height]
            .iter()
            .rev()
            .map(|stacked| &stacked.goal);
        let landed = stacked.clone().flat_map(|goal| &goal.bound_by);
        let mut goals: Vec<_> = stacked.chain(landed).cloned().collect();
        let mut listed = HashSet::new();
        goals.retain(|goal| listed.insert(goal.record.id.clone()));
        self.results.judge(&goals, self.tip_at(height).tree, trees)
    }

    fn record_pass(&mut self, height: usize, evidence: &[(GoalId, Arc<Evidence>)]) {
        self.passing = height;
        self.suspects_next_goal = false;
        for stacked in &mut self.stack[..height] {
            let own = evidence
                .iter()
                .filter(|(id, _)| *id == stacked.goal.record.id);
            stacked.evidence = own.map(|(_, evidence)| evidence.clone()).collect();
        }
    }

    /// Takes the goal above those that pass off the stack. The goals behind it are stacked again.
    fn leave_out_next_goal(&mut self, failure: TrialFailure) {
        let height = self.passing;
        let mut above = self
            .stack
            .split_off(height)
            .into_iter()
            .map(|stacked| stacked.goal);
        let Some(culprit) = above.next() else { return };
        let unfit = self.unfit.extract_if(.., |(at, _)| *at > height);
        let mut behind: Vec<_> = above.chain(unfit.map(|(_, left)| left.goal)).collect();
        behind.sort_by_key(|goal| self.order.iter().position(|id| *id == goal.record.id));
        self.waiting = behind.into();
        self.suspects_next_goal = height == 0;
        self.failed
            .push(LeftGoal::for_failure(culprit, failure, height));
    }

    fn outcome(&mut self) -> RoundOutcome {
        let mut left = std::mem::take(&mut self.failed);
        left.extend(self.unfit.drain(..).map(|(_, left)| left));
        left.sort_by_key(|left| self.order.iter().position(|id| *id == left.goal.record.id));
        RoundOutcome {
            landing: std::mem::take(&mut self.stack),
            left,
        }
    }
}

impl LeftGoal {
    fn new(goal: Arc<QueuedGoal>, reason: String, remedy: Option<Remedy>) -> Self {
        let may_repair = goal.record.queued.as_ref().is_some_and(can_be_repaired);
        Self {
            remedy: remedy.filter(|_| may_repair),
            goal,
            reason,
            evidence: None,
            broke: None,
        }
    }

    /// `ahead` counts the goals that pass without this one.
    fn for_failure(goal: Arc<QueuedGoal>, failure: TrialFailure, ahead: usize) -> Self {
        let other = &failure.goal.record.id;
        let left = match &failure.fault {
            Err(trouble) => Self::new(goal, format!("it could not be verified: {trouble}"), None),
            Ok(fault) if *other == goal.record.id => {
                let place = match ahead {
                    0 => "on the present base".into(),
                    count => format!("with the {} ahead of it", counted(count as u64, "goal")),
                };
                Self::new(goal, format!("{place}, {fault}"), Some(Remedy::Rerun))
            }
            Ok(fault) => {
                let remedy = goal.last_writer().map(|node| Remedy::Objection {
                    node,
                    text: objection(other, fault, failure.evidence.as_deref()),
                });
                Self {
                    broke: Some(other.clone()),
                    ..Self::new(goal, format!("it breaks {other}: {fault}"), remedy)
                }
            }
        };
        Self {
            evidence: failure.evidence,
            ..left
        }
    }
}

impl QueuedGoal {
    fn last_writer(&self) -> Option<NodeName> {
        let mut steps = self.steps.iter().rev().map(|(step, _)| step);
        let step = steps.find(|step| !step.landed && !step.change.is_empty())?;
        Some(step.node.clone())
    }
}

/// An agent reads this, so it says nothing of a hidden check.
fn objection(broken: &GoalId, fault: &Fault, evidence: Option<&Evidence>) -> String {
    const OUTPUT_LINES: usize = 40;
    const OUTPUT_BYTES: usize = 4 << 10;
    let start = format!("This change breaks the goal {broken}, which lands before it");
    let check = evidence.and_then(|evidence| evidence.checks.last());
    match (fault, check) {
        (Fault::Check { hidden: false, .. }, Some(check)) => format!(
            "{start}. This check of that goal must pass too: {}\n\nThe end of its output:\n\n{}",
            first_line(&check.command),
            crate::text::last_lines(&check.output, OUTPUT_LINES, OUTPUT_BYTES)
        ),
        (Fault::Unproven { .. }, _) => format!("{start}. It is {fault}"),
        _ => format!("{start}. A check of that goal fails, which you can't see."),
    }
}
