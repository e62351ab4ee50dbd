//! Judges one tree by the contracts of some goals. Each must pass on it, and no test may be lost that
//! the base has, or that one of the goals has added.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::super::shared_verdict::NO_RUN;
use super::super::{GateOrder, TreeQuestion};
use super::{QueuedGoal, RoundTrees};
use crate::plan::Subject;
use crate::record::{
    Acceptance, Digest, Evidence, Extent, Fault, GoalId, Miss, Oid, ProofScope, Toolchain, View,
};

/// A gate that a round needs. It runs as one of this goal's.
#[derive(Clone)]
pub struct QueueGate {
    pub goal: Arc<QueuedGoal>,
    pub order: GateOrder,
    question: GateQuestion,
}

/// Gates that ask the same question share one answer, whichever goals they are for.
#[derive(Clone, PartialEq)]
struct GateQuestion {
    /// This is the key of a whole gate on the view. A proof's own key has the goal's task in it too.
    key: Digest,
    extent: Extent,
    toolchain: Toolchain,
    /// A gate after `expect: fail` is held against the tests that failed in this goal.
    only_for: Option<GoalId>,
}

/// What the gates of a round have found.
pub(super) struct GateResults {
    base: Oid,
    /// A goal's view never has its own pipeline and contract files. Here it has none of the other
    /// goals' either, since goals could otherwise share no gate.
    pipeline_files: BTreeSet<String>,
    /// An error says why a gate could not check.
    answers: Vec<(GateQuestion, Result<Arc<Evidence>, String>)>,
}

pub(super) enum Trial {
    /// Each goal has the evidence of its own gates here.
    Passed(Vec<(GoalId, Arc<Evidence>)>),
    Failed(Box<TrialFailure>),
    Needs(Vec<QueueGate>),
}

pub(super) struct TrialFailure {
    /// The contract that failed is this goal's.
    pub goal: Arc<QueuedGoal>,
    /// An error says why the gate could not check.
    pub fault: Result<Fault, String>,
    pub evidence: Option<Arc<Evidence>>,
}

/// One contract that has passed on the tree.
struct Pass<'a> {
    goal: &'a Arc<QueuedGoal>,
    subject: Subject,
    view: View,
    evidence: Arc<Evidence>,
}

/// Looks up the results of one trial's gates, and collects the gates that have none yet.
struct Judge<'a, T> {
    results: &'a GateResults,
    trees: &'a mut T,
    needed: Vec<QueueGate>,
}

impl GateResults {
    pub fn new(base: Oid, goals: &[Arc<QueuedGoal>]) -> Self {
        let files = goals
            .iter()
            .flat_map(|goal| goal.plan.files.iter().cloned());
        Self {
            base,
            pipeline_files: files.collect(),
            answers: Vec::new(),
        }
    }

    pub fn add(&mut self, gate: QueueGate, result: Result<Evidence, String>) {
        self.answers.push((gate.question, result.map(Arc::new)));
    }

    /// A failure is told of the first of `goals` that has it.
    pub fn judge<T: RoundTrees>(
        &self,
        goals: &[Arc<QueuedGoal>],
        tree: Oid,
        trees: &mut T,
    ) -> Result<Trial, T::Error> {
        let mut judge = Judge {
            results: self,
            trees,
            needed: Vec::new(),
        };
        let passes = match judge.run_contracts(goals, tree)? {
            Ok(passes) => passes,
            Err(failure) => return Ok(Trial::Failed(failure)),
        };
        if judge.needed.is_empty() {
            let approved = approved_losses(goals);
            for pass in &passes {
                if let Err(failure) = judge.check_tests_are_kept(pass, &approved)? {
                    return Ok(Trial::Failed(failure));
                }
            }
        }
        if !judge.needed.is_empty() {
            return Ok(Trial::Needs(judge.needed));
        }
        let evidence = |pass: Pass| (pass.goal.record.id.clone(), pass.evidence);
        Ok(Trial::Passed(passes.into_iter().map(evidence).collect()))
    }
}

type Judged<V> = Result<V, Box<TrialFailure>>;

impl<T: RoundTrees> Judge<'_, T> {
    fn run_contracts<'g>(
        &mut self,
        goals: &'g [Arc<QueuedGoal>],
        tree: Oid,
    ) -> Result<Judged<Vec<Pass<'g>>>, T::Error> {
        let tree = self.without_pipeline_files(tree)?;
        let mut passes = Vec::new();
        for goal in goals {
            let tree = goal.with_outputs(tree, self.trees)?;
            let views = self
                .trees
                .answer(&goal.plan, TreeQuestion::Views { tree })?;
            for (subject, view) in goal.plan.assembled().into_iter().zip(&*views.into_views()) {
                match self.evidence(goal, subject, *view, Extent::Whole) {
                    Err(failure) => return Ok(Err(failure)),
                    Ok(None) => {}
                    Ok(Some(evidence)) => passes.push(Pass {
                        goal,
                        subject,
                        view: *view,
                        evidence,
                    }),
                }
            }
        }
        Ok(Ok(passes))
    }

    fn without_pipeline_files(&mut self, tree: Oid) -> Result<Oid, T::Error> {
        let GateResults {
            base,
            pipeline_files,
            ..
        } = self.results;
        self.trees.without_unchanged(*base, tree, pipeline_files)
    }

    fn check_tests_are_kept(
        &mut self,
        pass: &Pass,
        approved: &HashSet<&str>,
    ) -> Result<Judged<()>, T::Error> {
        let own = pass.goal.acceptance_of(pass.subject);
        if !pass.evidence.verdict.runs_tests && own.is_none_or(|own| !own.verdict.runs_tests) {
            return Ok(Ok(()));
        }
        let mut misses = match self.lost_since(pass, self.results.base, approved)? {
            Ok(misses) => misses.unwrap_or_default(),
            Err(failure) => return Ok(Err(failure)),
        };
        if let Some(own) = own.filter(|own| misses.is_empty() && !own.change.is_empty()) {
            misses = match self.lost_of_own_tests(pass, own, approved)? {
                Ok(misses) => misses,
                Err(failure) => return Ok(Err(failure)),
            };
        }
        if misses.is_empty() {
            return Ok(Ok(()));
        }
        let fault = Fault::Unproven {
            evidence: pass.evidence.verdict.id.clone(),
            misses,
            uncaught: Vec::new(),
        };
        Ok(Err(Box::new(TrialFailure {
            goal: pass.goal.clone(),
            fault: Ok(fault),
            evidence: None,
        })))
    }

    /// A test that the node started from doesn't count, since the base may have dropped that meanwhile.
    fn lost_of_own_tests(
        &mut self,
        pass: &Pass,
        own: &Acceptance,
        approved: &HashSet<&str>,
    ) -> Result<Judged<Vec<Miss>>, T::Error> {
        let misses = match self.lost_since(pass, own.change.to, approved)? {
            Ok(Some(misses)) if !misses.is_empty() => misses,
            other => return Ok(other.map(Option::unwrap_or_default)),
        };
        let older = match self.lost_since(pass, own.change.from, approved)? {
            Ok(Some(older)) => older,
            other => return Ok(other.map(Option::unwrap_or_default)),
        };
        let tests = older.iter().flat_map(|miss| &miss.tests);
        let older = tests.map(|test| test.name.as_str()).collect();
        Ok(Ok(without_tests(misses, &older)))
    }

    /// Lists the tests that ran on the tree `before`, and no longer do. Returns None until that is known.
    fn lost_since(
        &mut self,
        pass: &Pass,
        before: Oid,
        approved: &HashSet<&str>,
    ) -> Result<Judged<Option<Vec<Miss>>>, T::Error> {
        let before = self.without_pipeline_files(before)?;
        let input = pass.goal.view(pass.subject, before, self.trees)?;
        if input.has_same_files(&pass.view) {
            return Ok(Ok(Some(Vec::new())));
        }
        let scope = ProofScope::Merge;
        let extent = Extent::Proof { input, scope };
        let misses_of = |evidence: Arc<Evidence>| {
            let proof = evidence.verdict.proof.as_deref();
            let misses = proof.map(|proof| proof.misses.clone());
            without_tests(misses.unwrap_or_default(), approved)
        };
        let evidence = self.evidence(pass.goal, pass.subject, pass.view, extent);
        Ok(evidence.map(|evidence| evidence.map(misses_of)))
    }

    /// Returns the evidence of a pass, or None if the gate has yet to run.
    fn evidence(
        &mut self,
        goal: &Arc<QueuedGoal>,
        subject: Subject,
        view: View,
        extent: Extent,
    ) -> Judged<Option<Arc<Evidence>>> {
        let gate = QueueGate::new(goal, subject, view, extent);
        let mut known = self.results.answers.iter();
        let Some((_, result)) = known.find(|(question, _)| *question == gate.question) else {
            add_gate(&mut self.needed, gate);
            return Ok(None);
        };
        let fault = match result {
            Ok(evidence) => match &evidence.verdict.fault {
                Some(fault) => Ok(fault.clone()),
                None => return Ok(Some(evidence.clone())),
            },
            Err(trouble) => Err(trouble.clone()),
        };
        Err(Box::new(TrialFailure {
            goal: goal.clone(),
            fault,
            evidence: result.clone().ok(),
        }))
    }
}

impl QueueGate {
    fn new(goal: &Arc<QueuedGoal>, subject: Subject, view: View, extent: Extent) -> Self {
        let plan = &goal.plan;
        let toolchain = goal.toolchains.get(&plan.spec_hashes(subject).sandbox);
        let toolchain = toolchain.cloned().unwrap_or_default();
        Self {
            question: GateQuestion {
                key: plan.gate_key(subject, view, Extent::Whole),
                extent,
                toolchain: toolchain.clone(),
                only_for: matches!(subject, Subject::Green(_)).then(|| goal.record.id.clone()),
            },
            order: GateOrder {
                subject,
                view,
                extent,
                key: plan.gate_key(subject, view, extent),
                run: NO_RUN,
                attempt: None,
                assembled: true,
                toolchain,
            },
            goal: goal.clone(),
        }
    }
}

/// Adds a gate to a list, unless one there asks the same.
pub(super) fn add_gate(gates: &mut Vec<QueueGate>, gate: QueueGate) {
    if gates.iter().all(|other| other.question != gate.question) {
        gates.push(gate);
    }
}

impl QueuedGoal {
    fn acceptance_of(&self, subject: Subject) -> Option<&Acceptance> {
        let record = self.nodes.get(self.plan.name_of(subject)?)?;
        record.acceptance.as_ref()
    }
}

/// Work that loses a test is verified only once a person has approved that.
fn approved_losses(goals: &[Arc<QueuedGoal>]) -> HashSet<&str> {
    let nodes = goals.iter().flat_map(|goal| goal.nodes.values());
    let delivered = nodes.filter(|node| node.delivered && node.position.is_some());
    let proofs = delivered.filter_map(|node| node.acceptance.as_ref()?.proof.as_ref());
    let lost = proofs.flat_map(|proof| proof.lost_tests());
    lost.map(|test| test.name.as_str()).collect()
}

fn without_tests(mut misses: Vec<Miss>, names: &HashSet<&str>) -> Vec<Miss> {
    for miss in &mut misses {
        miss.tests
            .retain(|test| !names.contains(test.name.as_str()));
    }
    misses.retain(|miss| !miss.tests.is_empty());
    misses
}
