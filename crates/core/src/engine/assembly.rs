//! Puts the artifacts of all nodes onto the base, and verifies the result. A failure goes to `repair`,
//! and a pass to `publish`.

use std::sync::Arc;

use super::acceptance_rules::{is_approved, reads_still_hold, reason_for_paths};
use super::job_requests::JobKey;
use super::queues::Actor;
use super::review::WorkToReview;
use super::step::{GoalStep, Wait};
use super::{Effect, TreeQuestion};
use crate::plan::Subject;
use crate::record::{
    Attempt, Cause, Change, Digest, Extent, Fault, Fix, GoalState, Oid, Opinion, Status, Verdict,
    View,
};

/// The tree with everyone's work, and what it is made of.
pub(super) struct Assembled {
    pub tree: Oid,
    /// Each node has one artifact here, in the plan's order.
    pub artifacts: Vec<AssemblyPart>,
    /// The fixes apply in order, after all the artifacts.
    pub fixes: Vec<AssemblyPart>,
    /// Each subject of `Plan::assembled` has its view of the tree here.
    pub views: Arc<[View]>,
}

/// One artifact or fix of an assembly.
pub(super) struct AssemblyPart {
    pub node: usize,
    pub attempt: Arc<Attempt>,
    /// This is the attempt's change, as it was fitted onto its input in this run.
    pub change: Change,
}

pub(super) enum AssemblyOutcome {
    Published,
    /// The assembly failed, and no node is to blame.
    Failed(Fault),
    /// An error, a spent budget or a refresh keeps the assembly from going on.
    HeldUp(Status<GoalState>),
}

/// A check, a proof or a review that failed on the assembled tree.
pub(super) struct AssemblyFailure {
    pub subject: Subject,
    pub fault: Fault,
    /// This node is known to be to blame, so none has to be searched for.
    pub culprit: Option<usize>,
}

impl AssemblyFailure {
    pub fn new(subject: Subject, fault: Fault) -> Self {
        Self {
            subject,
            fault,
            culprit: None,
        }
    }
}

impl Assembled {
    pub fn parts(&self) -> impl Iterator<Item = &AssemblyPart> {
        self.artifacts.iter().chain(&self.fixes)
    }
}

impl GoalStep<'_> {
    pub fn move_assembly(&mut self) {
        let goal = &*self.goal;
        let are_all_accepted = goal.accepted_nodes >= goal.nodes.len();
        let is_being_repaired = goal.running_calls().next().is_some();
        if !are_all_accepted || is_being_repaired || goal.assembly_outcome.is_some() {
            return;
        }
        self.goal.assembly_outcome = match self.assemble() {
            Ok(outcome) => Some(outcome),
            Err(wait) => status_when_held_up(wait).map(AssemblyOutcome::HeldUp),
        };
    }

    /// Has the assembly put together again, because what it is made of may have changed.
    pub fn forget_assembly(&mut self) {
        self.goal.assembled = None;
        self.goal.assembly_passes.clear();
        self.goal.assembly_outcome = None;
        self.goal.answers.remove(&JobKey::Seal);
        if let Some(job) = self.goal.awaited.remove(&JobKey::Seal) {
            self.effects.push(Effect::Stop(job.id));
        }
        self.goal.queues.ready.insert(Actor::Assembly);
    }

    /// Like a node's `next_action`, this begins at the top each time that the assembly is woken.
    fn assemble(&mut self) -> Result<AssemblyOutcome, Wait> {
        let assembled = match self.assembled_tree()? {
            Ok(assembled) => assembled,
            Err(fault) => return Ok(AssemblyOutcome::Failed(fault)),
        };
        let verdicts = match self.verify_assembly(&assembled)? {
            Ok(verdicts) => verdicts,
            Err(failure) => return self.repair_assembly(&assembled, failure),
        };
        if let Some(failure) = self.prove_assembly(&assembled, &verdicts)? {
            return self.repair_assembly(&assembled, failure);
        }
        if let Some(failure) = self.review_fixes(&assembled, &verdicts)? {
            return self.repair_assembly(&assembled, failure);
        }
        let opinions = match self.review_whole_change(&assembled, &verdicts)? {
            Ok(opinions) => opinions,
            Err(failure) => return self.repair_assembly(&assembled, failure),
        };
        self.goal.record.fault = None;
        self.await_approval_of_fixes(&assembled)?;
        self.publish(&assembled, &verdicts, opinions)?;
        Ok(AssemblyOutcome::Published)
    }

    /// A fix is dropped when its node was redone, or when it no longer merges. If it is still needed,
    /// the failure that it cured comes back and goes to its owner.
    fn assembled_tree(&mut self) -> Result<Result<Arc<Assembled>, Fault>, Wait> {
        if let Some(assembled) = &self.goal.assembled {
            return Ok(Ok(assembled.clone()));
        }
        let artifacts: Vec<AssemblyPart> = (0..self.goal.nodes.len())
            .filter_map(|node| self.delivered_part(node))
            .collect();
        let mut tree = match self.compose(self.goal.record.base.tree, &artifacts)? {
            Ok(tree) => tree,
            Err(fault) => return Ok(Err(fault)),
        };
        let mut fixes = Vec::new();
        let mut kept_fixes = Vec::new();
        for fix in self.goal.record.fixes.clone() {
            if let Some(part) = self.fit_fix(&fix, tree)? {
                tree = part.change.to;
                fixes.push(part);
                kept_fixes.push(fix);
            }
        }
        self.goal.record.fixes = kept_fixes;
        let views = self.ask_tree(TreeQuestion::Views { tree })?.into_views();
        let assembled = Arc::new(Assembled {
            tree,
            artifacts,
            fixes,
            views,
        });
        self.goal.assembled = Some(assembled.clone());
        Ok(Ok(assembled))
    }

    fn delivered_part(&self, node: usize) -> Option<AssemblyPart> {
        Some(AssemblyPart {
            node,
            attempt: self.goal.delivered_attempt(node)?.clone(),
            change: self.goal.delivered(node)?.change,
        })
    }

    pub fn compose<'p>(
        &mut self,
        onto: Oid,
        parts: impl IntoIterator<Item = &'p AssemblyPart>,
    ) -> Result<Result<Oid, Fault>, Wait> {
        let changes = parts
            .into_iter()
            .map(|part| part.change)
            .filter(|change| !change.is_empty())
            .collect();
        let answer = self.ask_tree(TreeQuestion::Compose { onto, changes })?;
        Ok(answer.into_composed())
    }

    /// Returns None for a fix that no longer applies.
    fn fit_fix(&mut self, fix: &Fix, tree: Oid) -> Result<Option<AssemblyPart>, Wait> {
        let Some(node) = self.goal.plan.find(&fix.node) else {
            return Ok(None);
        };
        let attempt = match self.goal.nodes[node].attempt(fix.attempt) {
            Some(attempt) if self.is_fix_of_present_artifact(node, attempt) => attempt.clone(),
            _ => return Ok(None),
        };
        let question = TreeQuestion::Fit {
            node,
            input: tree,
            artifact: attempt.change(),
            outside_work: None,
            repair: true,
            landed: false,
        };
        let Ok(fitted) = self.ask_tree(question)?.into_fitted() else {
            return Ok(None);
        };
        let change = Change {
            from: tree,
            to: fitted.output,
        };
        Ok(Some(AssemblyPart {
            node,
            attempt,
            change,
        }))
    }

    pub fn is_fix_of_present_artifact(&self, node: usize, attempt: &Attempt) -> bool {
        let Some(repair) = attempt.call.repair else {
            return false;
        };
        let delivered = self.goal.delivered(node);
        delivered.is_some_and(|acceptance| acceptance.attempt == repair.over)
            && attempt.number() > self.goal.nodes[node].record.retired_up_to
            && reads_still_hold(&self.goal.record, &attempt.call_activity.reads)
    }

    /// The nodes' gates run side by side, but the failure that counts is the first in the plan's order.
    /// The assembly's own contract is checked once they have all passed.
    fn verify_assembly(
        &mut self,
        assembled: &Assembled,
    ) -> Result<Result<Vec<Verdict>, AssemblyFailure>, Wait> {
        let subjects = self.goal.plan.assembled();
        let gates = subjects.into_iter().zip(assembled.views.iter());
        let mut first_wait = None;
        for (subject, view) in gates.skip(self.goal.assembly_passes.len()) {
            if subject == Subject::Assembly && first_wait.is_some() {
                break;
            }
            match self.verdict(subject, *view, Extent::Whole, None) {
                Ok(verdict) => match verdict.fault {
                    None if first_wait.is_some() => {}
                    None => self.goal.assembly_passes.push(verdict),
                    // An earlier gate may yet fail, and a later one can no longer matter.
                    Some(_) if first_wait.is_some() => break,
                    Some(fault) => return Ok(Err(AssemblyFailure::new(subject, fault))),
                },
                Err(wait) => {
                    let can_start_more = !matches!(wait, Wait::Queue | Wait::Error(_));
                    first_wait = first_wait.or(Some(wait));
                    if !can_start_more {
                        break;
                    }
                }
            }
        }
        let Some(wait) = first_wait else {
            return Ok(Ok(self.goal.assembly_passes.clone()));
        };
        self.set_assembly_status("verifying the assembled tree".into());
        Err(wait)
    }

    pub fn set_assembly_status(&mut self, reason: String) {
        self.goal.record.status = Status::because(GoalState::Running, Cause::Assembly, reason);
    }

    /// Each fix is reviewed as its node's own work was. The last fix is reviewed first.
    fn review_fixes(
        &mut self,
        assembled: &Assembled,
        verdicts: &[Verdict],
    ) -> Result<Option<AssemblyFailure>, Wait> {
        for (fixes_after_it, fix) in assembled.fixes.iter().rev().enumerate() {
            let subject = Subject::Node(fix.node);
            let work = work_to_review(
                subject,
                fix.attempt.number(),
                [fix],
                assembled.views[fix.node],
                &verdicts[fix.node],
            );
            let Err(fault) = self.review(&work)? else {
                continue;
            };
            if fixes_after_it == 0 {
                return Ok(Some(AssemblyFailure::new(subject, fault)));
            }
            // An agent can only go on with the last fix, so this one is moved to the end.
            let fixes = &mut self.goal.record.fixes;
            let position = fixes.len() - 1 - fixes_after_it;
            fixes[position..].rotate_left(1);
            self.forget_assembly();
            return Err(Wait::Others);
        }
        Ok(None)
    }

    fn review_whole_change(
        &mut self,
        assembled: &Assembled,
        verdicts: &[Verdict],
    ) -> Result<Result<Vec<Opinion>, AssemblyFailure>, Wait> {
        if self.goal.plan.assembly.is_none() {
            return Ok(Ok(Vec::new()));
        }
        let subject = Subject::Assembly;
        // The assembly's view and verdict come after those of the nodes. It has no attempt of its own.
        let last = self.goal.nodes.len();
        let view = assembled.views[last];
        let work = work_to_review(subject, 0, assembled.parts(), view, &verdicts[last]);
        let result = self.review(&work)?;
        Ok(result.map_err(|fault| AssemblyFailure::new(subject, fault)))
    }

    /// A person is asked about a fix only once it is known to cure the failure.
    fn await_approval_of_fixes(&mut self, assembled: &Assembled) -> Result<(), Wait> {
        let plan = self.plan();
        let mut result = Ok(());
        for fix in assembled.fixes.iter().rev() {
            let patch = fix.attempt.patch;
            let paths = self.approval_paths(vec![fix.attempt.change()], None)?;
            let record = self.goal.edit(fix.node);
            record.objection = None;
            let is_wanted = plan.nodes[fix.node].approval || !paths.is_empty();
            if is_wanted && !is_approved(record, fix.attempt.number(), patch) {
                let reason = reason_for_paths(&paths)
                    .unwrap_or("its fix of the assembly waits for approval".into());
                self.goal.pause_for_approval(fix.node, patch, reason);
                result = Err(Wait::Others);
            }
        }
        result
    }
}

/// Returns None for a wait that ends by itself, or that a node's status explains.
fn status_when_held_up(wait: Wait) -> Option<Status<GoalState>> {
    match wait {
        Wait::Error(error) => Some(Status::because(GoalState::Error, Cause::Environment, error)),
        Wait::Budget(reason) => Some(Status::because(GoalState::Paused, Cause::Budget, reason)),
        Wait::Refresh(reason) => Some(Status::because(GoalState::Stale, Cause::Changed, reason)),
        Wait::Job | Wait::Queue | Wait::Lock(_) | Wait::Others => None,
    }
}

/// A delegated plan changes no file, so it is left out of what a reviewer gets.
fn work_to_review<'a>(
    subject: Subject,
    attempt: u32,
    parts: impl IntoIterator<Item = &'a AssemblyPart>,
    view: View,
    verdict: &'a Verdict,
) -> WorkToReview<'a> {
    let attempts: Vec<&Attempt> = parts
        .into_iter()
        .map(|part| &*part.attempt)
        .filter(|attempt| attempt.plan.is_none())
        .collect();
    WorkToReview {
        subject,
        attempt,
        patch: Digest::of(attempts.iter().map(|attempt| attempt.patch)),
        changes: attempts.iter().map(|attempt| attempt.change()).collect(),
        view,
        verdict,
    }
}
