//! Asks what the tests prove of a node's work, and decides where work goes that they don't prove.

use std::collections::HashSet;
use std::sync::Arc;

use super::acceptance_rules::{has_landed, input_question, is_approved};
use super::live_goal::LiveGoal;
use super::step::{GoalStep, Wait};
use super::{Question, TreeQuestion};
use crate::pipeline::{Check, Node};
use crate::plan::Subject;
use crate::record::{
    Acceptance, Attempt, Digest, Extent, Fault, Oid, Proof, ProofRule, ProofScope, Verdict, View,
    WorkKind,
};
use crate::text::first_line;

/// An artifact whose checks have passed.
pub(super) struct PassedWork<'a> {
    pub attempt: &'a Attempt,
    pub patch: Digest,
    /// The artifact was fitted onto this tree.
    pub input: Oid,
    pub view: View,
    pub verdict: &'a Verdict,
}

/// What is known of the tests on an agent's input.
#[derive(Default)]
pub(super) struct InputTests {
    pub may_run: bool,
    pub failing: Vec<String>,
}

impl GoalStep<'_> {
    /// Has the tests run on a node's input. A test that fails on the base is to be named before an
    /// agent is paid, so the agent waits for that. On any other input, the two run side by side.
    pub fn input_tests(
        &mut self,
        index: usize,
        input: Oid,
        view: View,
    ) -> Result<InputTests, Wait> {
        let subject = Subject::Node(index);
        let question = TreeQuestion::RunsTests { subject, view };
        if !self.ask_tree(question)?.into_runs_tests() {
            return Ok(InputTests::default());
        }
        self.ask(Question::Probe(
            self.goal.plan.first_with_sandbox_of(subject),
        ))?;
        let must_wait =
            input == self.goal.record.base.tree || !self.goal.plan.nodes[index].locks.is_empty();
        // Which contracts of a list will count is known only once there is work.
        let mut view = view;
        let count = self.goal.plan.contract(subject).covers.len();
        if count > 1 {
            view.skipped = (0..count).collect();
        }
        let failing = match self.verdict(subject, view, Extent::Input, None) {
            Ok(verdict) => verdict.failing,
            Err(Wait::Job | Wait::Queue) if !must_wait => Vec::new(),
            Err(wait) => return Err(wait),
        };
        Ok(InputTests {
            may_run: true,
            failing,
        })
    }

    /// Returns the fault of a node's own gate, which says so if only tests failed that fail on the input too.
    pub fn fault_of_gate(
        &mut self,
        index: usize,
        input: Oid,
        work: View,
        verdict: &Verdict,
    ) -> Result<Option<Fault>, Wait> {
        let mut fault = verdict.fault.clone();
        if let Some(Fault::Check { failed_before, .. }) = &mut fault
            && !verdict.failing.is_empty()
        {
            let view = self.view_before_work(index, input)?.with_checks_of(work);
            let on_input = self.verdict(Subject::Node(index), view, Extent::Input, None)?;
            *failed_before = verdict
                .failing
                .iter()
                .all(|test| on_input.failing.contains(test));
        }
        Ok(fault)
    }

    /// Returns the proof that the work may go on with. It is unproven only if a person is to judge
    /// it, or has approved it. There is none if no check gives results by test.
    pub fn prove(
        &mut self,
        index: usize,
        work: &PassedWork,
    ) -> Result<Result<Option<Arc<Proof>>, Fault>, Wait> {
        let proof = match self.find_proof(index, work)? {
            Ok(Some(proof)) if !proof.is_complete() => proof,
            other => return Ok(other),
        };
        let record = &self.goal.nodes[index].record;
        let is_approved = is_approved(record, work.attempt.number(), work.patch)
            && !self
                .goal
                .misses_more_than_before(index, work.patch, Some(&proof));
        if is_approved || self.goal.goes_to_person(index, work.attempt) {
            return Ok(Ok(Some(proof)));
        }
        Ok(Err(Fault::Unproven {
            evidence: work.verdict.id.clone(),
            misses: proof.misses.clone(),
            uncaught: proof.uncaught.clone(),
        }))
    }

    /// Work gets the whole proof once for each contract. On new inputs, it must only keep their tests.
    fn find_proof(
        &mut self,
        index: usize,
        work: &PassedWork,
    ) -> Result<Result<Option<Arc<Proof>>, Fault>, Wait> {
        let number = work.attempt.number();
        let record = &self.goal.nodes[index].record;
        let earlier = record
            .acceptance
            .as_ref()
            .filter(|earlier| earlier.attempt == number);
        if has_landed(record, number) {
            return Ok(Ok(earlier.and_then(|earlier| earlier.proof.clone())));
        }
        let contract = self.goal.plan.spec_hashes(Subject::Node(index)).contract;
        let earlier = earlier.filter(|earlier| {
            earlier.patch == work.patch && earlier.spec_hashes.contract == contract
        });
        let earlier_proof = earlier.and_then(|earlier| earlier.proof.clone());
        let is_merge = earlier.is_some();
        if earlier.is_some_and(|earlier| earlier.view == work.view) {
            return Ok(Ok(earlier_proof));
        }
        if !work.verdict.runs_tests && !work.attempt.call.runs_tests {
            return Ok(Ok(None));
        }

        let scope = if is_merge {
            ProofScope::Merge
        } else {
            whole_scope(&self.goal.plan.nodes[index])
        };
        let input = self.view_before_work(index, work.input)?;
        let attempt = (!is_merge).then_some(number);
        let verdict = self.verdict(
            Subject::Node(index),
            work.view,
            Extent::Proof { input, scope },
            attempt,
        )?;
        Ok(match (verdict.fault, earlier_proof, verdict.proof) {
            (Some(fault), _, _) => Err(fault),
            (None, Some(earlier), merge) => {
                Ok(Some(earlier.after_merge(&merge.unwrap_or_default()).into()))
            }
            (None, None, proof) => Ok(proof),
        })
    }

    /// The input of a node that delegates has its children's work, which is what it answers for.
    fn view_before_work(&mut self, index: usize, input: Oid) -> Result<View, Wait> {
        let goal = &*self.goal;
        let mut tree = input;
        if goal.plan.nodes[index].delegate {
            let base = goal.record.base.tree;
            let children = &goal.plan.graph.descendants[index];
            let change_of = |other| {
                let delivered = goal.delivered(other).filter(|_| !children.contains(&other));
                delivered.map(|acceptance| acceptance.change)
            };
            let question = input_question(&goal.plan, base, index, change_of);
            tree = self.ask_tree(question)?.into_composed().unwrap_or(base);
        }
        self.view(Subject::Node(index), tree)
    }
}

impl LiveGoal {
    /// Unproven work goes back to its agent once, unless the agent has said why it can't be proven.
    /// A lead could only plan all the work again, so its work goes straight to a person.
    fn goes_to_person(&self, index: usize, attempt: &Attempt) -> bool {
        let record = &self.nodes[index].record;
        let is_same = |earlier: &&Acceptance| earlier.attempt == attempt.number();
        let waits_already = record
            .acceptance
            .as_ref()
            .filter(is_same)
            .is_some_and(Acceptance::is_unproven);
        let is_latest = record.head == Some(attempt.number());
        let is_agents_last_word =
            is_latest && (attempt.needs_review().is_some() || self.was_sent_back_for_proof(index));
        waits_already
            || is_agents_last_word
            || self.plan.nodes[index].delegate
            || attempt.call.is_outside_work
            || self.attempts_left(index) == 0
    }

    pub fn was_sent_back_for_proof(&self, index: usize) -> bool {
        self.counted_attempts(index)
            .any(|attempt| attempt.call.is_for_proof)
    }

    /// Whether only tests fail that failed before, and the agent has said that they aren't its to fix.
    pub fn has_given_up(&self, index: usize, fault: Option<&Fault>) -> bool {
        let latest = self.counted_attempts(index).next();
        fault.is_some_and(Fault::is_old_failure)
            && latest.is_some_and(|attempt| attempt.needs_review().is_some())
    }

    /// An approval covers what the person was shown. This says whether a proof of the same patch
    /// misses something beyond that.
    pub fn misses_more_than_before(
        &self,
        index: usize,
        patch: Digest,
        proof: Option<&Proof>,
    ) -> bool {
        let earlier = self.nodes[index].record.acceptance.as_ref();
        let (Some(earlier), Some(proof)) =
            (earlier.filter(|earlier| earlier.patch == patch), proof)
        else {
            return false;
        };
        let shown = earlier.proof.as_deref().map(missed).unwrap_or_default();
        !missed(proof).is_subset(&shown)
    }

    /// Lists the open risks of a node's work, apart from those that its proof has.
    pub fn risks_of(
        &self,
        index: usize,
        attempt: &Attempt,
        proof: Option<&Proof>,
        uncovered: &[String],
    ) -> Vec<String> {
        let checks = self.plan.nodes[index].contract.checks.iter();
        let unproving = checks.filter(|check| !check.proves);
        let as_risk =
            |check: &Check| format!("the check `{}` has `proof: off`", first_line(&check.name));
        let mut risks: Vec<String> = unproving.map(as_risk).collect();
        if let Some(files) = first_files(uncovered) {
            risks.push(format!(
                "this change touches {files}, which no contract `covers`"
            ));
        }
        if proof.is_none()
            && let Some(files) = first_files(&attempt.edited_tests)
        {
            risks.push(format!(
                "this change edits the tests in {files}, and nothing shows that they are as strict as before"
            ));
        }
        risks.extend(attempt.risks());
        risks
    }
}

/// Unlike `first_few`, this doesn't count the rest, since an attempt lists only some of its edited tests.
fn first_files(paths: &[String]) -> Option<String> {
    const MAX_NAMED: usize = 5;
    let named = paths.chunks(MAX_NAMED).next()?.join(", ");
    Some(if paths.len() > MAX_NAMED {
        named + " and more"
    } else {
        named
    })
}

fn whole_scope(node: &Node) -> ProofScope {
    match node.kind {
        _ if node.contract.expects_failure() => ProofScope::TestsFirst,
        WorkKind::Change => ProofScope::Change,
        WorkKind::Refactor => ProofScope::Refactor,
        WorkKind::Migration => ProofScope::Migration,
    }
}

/// Lists each rule that is missed, alone and with each of its tests.
fn missed(proof: &Proof) -> HashSet<(ProofRule, &str)> {
    let mut all = HashSet::new();
    for miss in &proof.misses {
        all.insert((miss.rule, ""));
        all.extend(
            miss.tests
                .iter()
                .map(|test| (miss.rule, test.name.as_str())),
        );
    }
    all
}
