//! Chooses which of a node's recorded artifacts to try, and verifies one on the node's input.

use std::collections::HashSet;
use std::sync::Arc;

use super::TreeQuestion;
use super::acceptance_rules::{fit_question, has_landed, reads_still_hold};
use super::live_goal::LiveGoal;
use super::proof::PassedWork;
use super::review::WorkToReview;
use super::step::{GoalStep, Wait};
use crate::plan::Subject;
use crate::record::{Acceptance, Attempt, Change, DiffStat, Digest, Extent, Fault, Oid, WorkKind};

/// At most this many recorded artifacts are tried before an agent is called.
const MAX_CANDIDATES: usize = 16;

/// Says what came of verifying one artifact.
pub(super) enum Verification {
    Passed(Box<Acceptance>),
    Failed(Fault),
    /// The artifact was not tried, and nothing is known to be wrong with it.
    Skipped,
}

impl GoalStep<'_> {
    /// Fits an artifact onto the input, and asks the gate, the proof and then the reviewers.
    pub fn verify_artifact(
        &mut self,
        index: usize,
        input: Oid,
        attempt: &Attempt,
    ) -> Result<Verification, Wait> {
        if self.must_be_redone(index, input, attempt)? {
            return Ok(Verification::Skipped);
        }
        let work = self.goal.work_of(index, attempt);
        let record = &self.goal.nodes[index].record;
        let has_landed = has_landed(record, attempt.number());
        if !has_landed && let Some(fault) = self.fault_before_gate(index, attempt, work.patch) {
            return Ok(Verification::Failed(fault));
        }

        let outside_work = attempt.call.outside_work;
        let number = attempt.number();
        let question = fit_question(index, record, number, attempt.change(), outside_work, input);
        let fitted = match self.ask_tree(question)?.into_fitted() {
            Ok(fitted) => fitted,
            Err(fault) => return Ok(Verification::Failed(fault)),
        };

        let subject = if has_landed {
            self.goal.plan.finished(index)
        } else {
            Subject::Node(index)
        };
        let verdict = self.verdict(subject, fitted.view, Extent::Whole, Some(attempt.number()))?;
        if let Some(fault) = self.fault_of_gate(index, input, fitted.view, &verdict)? {
            return Ok(Verification::Failed(fault));
        }

        let passed = PassedWork {
            attempt,
            patch: work.patch,
            input,
            view: fitted.view,
            verdict: &verdict,
        };
        let proof = match self.prove(index, &passed)? {
            Ok(proof) => proof,
            Err(fault) => return Ok(Verification::Failed(fault)),
        };
        let protected_from = outside_work.map(|_| index);
        let mut approval_paths = self.approval_paths(work.changes.clone(), protected_from)?;
        let uncovered = self.uncovered_code(subject, work.changes.clone())?;
        let risks = self
            .goal
            .risks_of(index, attempt, proof.as_deref(), &uncovered);
        // Other kinds of work need not turn a test green, so nothing shows that any check runs that code.
        if self.goal.plan.nodes[index].kind != WorkKind::Change {
            approval_paths.extend(uncovered);
        }

        let to_review = WorkToReview {
            subject,
            attempt: attempt.number(),
            patch: work.patch,
            changes: work.changes,
            view: fitted.view,
            verdict: &verdict,
        };
        let opinions = match self.review(&to_review)? {
            Ok(opinions) => opinions,
            Err(fault) => return Ok(Verification::Failed(fault)),
        };

        let stat = if has_landed {
            DiffStat::default()
        } else {
            attempt.stat
        };
        Ok(Verification::Passed(Box::new(Acceptance {
            attempt: attempt.number(),
            artifact: attempt.change(),
            outside_work,
            patch: work.patch,
            opinions,
            reads: attempt.call_activity.reads.clone(),
            change: Change {
                from: input,
                to: fitted.output,
            },
            stat,
            view: fitted.view,
            spec_hashes: self.goal.plan.spec_hashes(Subject::Node(index)),
            verdict,
            proof,
            risks,
            approval_paths,
        })))
    }

    /// Lists the changed paths that wait for a person. Work from outside may change what is protected
    /// from its node, and those paths are among them.
    pub fn approval_paths(
        &mut self,
        changes: Vec<Change>,
        protected_from: Option<usize>,
    ) -> Result<Vec<String>, Wait> {
        if self.goal.plan.approval_paths().is_empty() && protected_from.is_none() {
            return Ok(Vec::new());
        }
        let question = TreeQuestion::ApprovalPaths {
            changes,
            protected_from,
        };
        Ok(self.ask_tree(question)?.into_paths())
    }

    /// Lists the changed code that no check is meant for.
    fn uncovered_code(
        &mut self,
        subject: Subject,
        changes: Vec<Change>,
    ) -> Result<Vec<String>, Wait> {
        if !self
            .goal
            .plan
            .contract(subject)
            .checks_only_what_it_covers()
        {
            return Ok(Vec::new());
        }
        let question = TreeQuestion::UncoveredCode { subject, changes };
        Ok(self.ask_tree(question)?.into_paths())
    }

    /// With `on_stale: redo`, an artifact counts only for the very files and spec that it was made for.
    fn must_be_redone(
        &mut self,
        index: usize,
        input: Oid,
        attempt: &Attempt,
    ) -> Result<bool, Wait> {
        let spec = &self.goal.plan.nodes[index];
        if !spec.redo_on_stale || spec.delegate || attempt.call.is_outside_work {
            return Ok(false);
        }
        // Outputs never land, so a node that has nothing else goes on being redone after a landing.
        let record = &self.goal.nodes[index].record;
        if has_landed(record, attempt.number()) && spec.owns != spec.outputs {
            return Ok(false);
        }
        let subject = Subject::Node(index);
        if attempt.call.spec_hashes != self.goal.plan.spec_hashes(subject) {
            return Ok(true);
        }
        let view = self.view(subject, input)?;
        Ok(!attempt.call.view.has_same_files(&view))
    }

    /// Returns a fault that the records show, with no need for a gate.
    fn fault_before_gate(&self, index: usize, attempt: &Attempt, patch: Digest) -> Option<Fault> {
        if self.goal.is_refused(index, patch) {
            return Some(Fault::Refused);
        }
        let needs_handoff = self.goal.plan.nodes[index].contract.needs_handoff;
        if needs_handoff && attempt.handoff.is_none() && !attempt.call.is_outside_work {
            return Some(Fault::Handoff {
                problem: "none was written".into(),
            });
        }
        None
    }
}

impl LiveGoal {
    /// Lists the recorded artifacts for the node's present task: the one last used, and then the
    /// others from the newest.
    pub fn candidates(&self, index: usize) -> Vec<Arc<Attempt>> {
        let node = &self.nodes[index];
        let is_usable = |attempt: &Attempt| {
            attempt.fault.is_none()
                && attempt.call.repair.is_none()
                && node.record.may_verify(attempt.number())
                && self.is_for_present_task(index, attempt)
        };
        // To try an older plan would set its children to work.
        let limit = if self.plan.nodes[index].delegate {
            1
        } else {
            MAX_CANDIDATES
        };
        let mut seen = HashSet::new();
        node.head()
            .into_iter()
            .chain(node.attempts.iter().rev())
            .filter(|attempt| is_usable(attempt) && seen.insert(attempt.number()))
            .take(limit)
            .cloned()
            .collect()
    }

    /// Whether the attempt was made for the node's task, and for the board, as they are now.
    pub fn is_for_present_task(&self, index: usize, attempt: &Attempt) -> bool {
        attempt.call.spec_hashes.task == self.task_hash(index)
            && reads_still_hold(&self.record, &attempt.call_activity.reads)
    }

    /// Whether a person has rejected this very patch. With `approval` the person is asked again, since
    /// they may have changed their mind.
    pub fn is_refused(&self, index: usize, patch: Digest) -> bool {
        !self.plan.nodes[index].approval && self.nodes[index].record.rejected_patch == Some(patch)
    }
}
