//! Checks that putting the nodes' work together has lost no test, and that no fix has weakened one.

use super::assembly::{Assembled, AssemblyFailure};
use super::live_goal::LiveGoal;
use super::step::{GoalStep, Wait};
use crate::plan::Subject;
use crate::record::{
    Cause, Digest, Extent, Fault, Miss, Oid, ProofRule, ProofScope, Verdict, View,
};

impl GoalStep<'_> {
    /// `verdicts` are the passes on the assembled tree, in the order of `Plan::assembled`.
    pub fn prove_assembly(
        &mut self,
        assembled: &Assembled,
        verdicts: &[Verdict],
    ) -> Result<Option<AssemblyFailure>, Wait> {
        let subjects = self.goal.plan.assembled();
        for ((subject, view), verdict) in subjects
            .into_iter()
            .zip(assembled.views.iter())
            .zip(verdicts)
        {
            if let (Some(first), Some(last)) = (assembled.fixes.first(), assembled.fixes.last())
                && let Some(fault) = self.fault_of_tests(
                    subject,
                    first.change.from,
                    *view,
                    verdict,
                    ProofScope::Refactor,
                )?
            {
                let culprit = Some(last.node);
                return Ok(Some(AssemblyFailure {
                    subject,
                    fault,
                    culprit,
                }));
            }
            if let Some(fault) = self.lost_tests(subject, *view, verdict)? {
                return Ok(Some(AssemblyFailure::new(subject, fault)));
            }
        }
        Ok(None)
    }

    /// A node's contract must keep the tests that passed at its own gate, and the assembly's those of the base.
    pub fn lost_tests(
        &mut self,
        subject: Subject,
        view: View,
        verdict: &Verdict,
    ) -> Result<Option<Fault>, Wait> {
        let own = subject.node().and_then(|index| self.goal.delivered(index));
        let before = own.map_or(self.goal.record.base.tree, |own| own.change.to);
        self.fault_of_tests(subject, before, view, verdict, ProofScope::Merge)
    }

    /// Compares a view that has passed with the tree `before`. What a person has approved is no fault.
    fn fault_of_tests(
        &mut self,
        subject: Subject,
        before: Oid,
        view: View,
        verdict: &Verdict,
        scope: ProofScope,
    ) -> Result<Option<Fault>, Wait> {
        let own = subject.node().and_then(|index| self.goal.delivered(index));
        if !verdict.runs_tests && own.is_none_or(|own| !own.verdict.runs_tests) {
            return Ok(None);
        }
        let input = self.view(subject, before)?;
        if input.has_same_files(&view) {
            return Ok(None);
        }
        let compared = self.verdict(subject, view, Extent::Proof { input, scope }, None)?;
        let Some(proof) = compared.proof else {
            return Ok(compared.fault);
        };
        let mut misses = proof.misses.clone();
        for miss in misses
            .iter_mut()
            .filter(|miss| miss.rule == ProofRule::Kept)
        {
            miss.tests
                .retain(|test| !self.goal.has_approved_loss_of(&test.name));
        }
        misses.retain(|miss| !miss.tests.is_empty());
        if misses.is_empty() || self.goal.has_approved(&misses) {
            return Ok(None);
        }
        Ok(Some(Fault::Unproven {
            evidence: verdict.id.clone(),
            misses,
            uncaught: Vec::new(),
        }))
    }

    /// As with a node's own work, the agent gets one try, unless it has said why the tests had to change.
    /// Returns whether the node now waits for a person.
    pub fn pause_if_unproven(&mut self, index: usize, fault: &Fault) -> bool {
        let goal = &mut *self.goal;
        let node = &goal.nodes[index];
        let has_explained = node
            .attempts
            .last()
            .is_some_and(|attempt| attempt.needs_review().is_some());
        let goes_to_person = (has_explained && node.record.objection.is_none())
            || goal.was_sent_back_for_proof(index)
            || goal.attempts_left(index) == 0;
        if fault.misses().is_empty() || !goes_to_person {
            return false;
        }
        goal.pause(
            index,
            goal.digest_of_misses(fault.misses()),
            Cause::Unproven,
            fault.to_string(),
        );
        goal.edit(index).fault = Some(fault.clone());
        true
    }
}

impl LiveGoal {
    /// Work that loses a test is delivered only once a person has approved it.
    fn has_approved_loss_of(&self, name: &str) -> bool {
        let proofs =
            (0..self.nodes.len()).filter_map(|index| self.delivered(index)?.proof.as_ref());
        proofs
            .flat_map(|proof| proof.lost_tests())
            .any(|test| test.name == name)
    }

    fn has_approved(&self, misses: &[Miss]) -> bool {
        let digest = self.digest_of_misses(misses);
        self.nodes
            .iter()
            .any(|node| node.record.approved.contains(&digest))
    }

    /// This is what a person approves: these tests, with the present fixes.
    fn digest_of_misses(&self, misses: &[Miss]) -> Digest {
        let tests = misses.iter().flat_map(|miss| &miss.tests);
        let fixes = self
            .record
            .fixes
            .iter()
            .map(|fix| format!("{} {}", fix.attempt, fix.node));
        Digest::of([Digest::of(tests.map(|test| &test.name)), Digest::of(fixes)])
    }
}
