//! The assembly: all artifacts on the base, verified again, with a failure traced to its culprit.

use std::sync::Arc;

use super::command::count_gates;
use super::goal::{Actor, JobKey};
use super::review::WorkToReview;
use super::staleness::assembly_key;
use super::turn::{GoalStep, Wait};
use super::{Question, TreeQuestion, Work};
use crate::plan::Subject;
use crate::record::{
    Attempt, Base, Cause, Change, Digest, Extent, Fault, GoalState, NodeState, Oid, Opinion, Proof,
    Repair, Row, Status, Step, Verdict, Verified, View,
};

pub struct Assembled {
    tree: Oid,
    /// Each node's artifact in the plan's order, then the fixes.
    parts: Vec<Part>,
    views: Arc<[View]>,
}

struct Part {
    node: usize,
    attempt: Arc<Attempt>,
    change: Change,
}

pub enum AssemblyOutcome {
    Published,
    /// A failure that is no node's to mend.
    Failed(Fault),
    /// By trouble, a budget or a refresh.
    Held(Status<GoalState>),
}

impl GoalStep<'_> {
    pub fn move_assembly(&mut self) {
        let is_repairing = self.goal.calls().next().is_some();
        if self.goal.accepted < self.goal.nodes.len() || is_repairing || self.goal.ending.is_some()
        {
            return;
        }
        let held = |state, cause, reason| {
            Some(AssemblyOutcome::Held(Status::because(state, cause, reason)))
        };
        self.goal.ending = match self.assemble() {
            Ok(ending) => Some(ending),
            Err(Wait::Trouble(trouble)) => held(GoalState::Error, Cause::Environment, trouble),
            Err(Wait::Budget(reason)) => held(GoalState::Paused, Cause::Budget, reason),
            Err(Wait::Refresh(reason)) => held(GoalState::Stale, Cause::Changed, reason),
            Err(_) => None,
        };
    }

    pub fn forget_assembly(&mut self) {
        (self.goal.assembled, self.goal.ending) = (None, None);
        self.goal.answers.remove(&JobKey::Seal);
        if let Some((job, _)) = self.goal.pending.remove(&JobKey::Seal) {
            self.effects.push(super::Effect::Stop(job));
        }
        self.goal.queues.now.insert(Actor::Assembly);
    }

    fn assemble(&mut self) -> Result<AssemblyOutcome, Wait> {
        let assembled = match self.goal.assembled.clone() {
            Some(assembled) => assembled,
            None => match self.compose()? {
                Ok(assembled) => self.goal.assembled.insert(assembled.into()).clone(),
                Err(fault) => return Ok(AssemblyOutcome::Failed(fault)),
            },
        };
        let verdicts = match self.verify(&assembled)? {
            Ok(verdicts) => verdicts,
            Err((subject, fault)) => return self.mend(&assembled, subject, fault),
        };
        let opinions = match self.review_assembly(&assembled, &verdicts)? {
            Ok(opinions) => opinions,
            Err((subject, fault)) => return self.mend(&assembled, subject, fault),
        };
        self.goal.record.fault = None;
        self.await_approvals(&assembled)?;
        self.publish(&assembled, &verdicts, opinions)
    }

    /// Each fix is reviewed as its node's own work was, and then the whole change.
    fn review_assembly(
        &mut self,
        assembled: &Assembled,
        verdicts: &[Verdict],
    ) -> Result<Result<Vec<Opinion>, (Subject, Fault)>, Wait> {
        let (count, parts) = (self.goal.nodes.len(), &assembled.parts);
        let fixes = parts[count..].iter().rev().map(|fix| {
            (
                Subject::Node(fix.node),
                fix.attempt.number(),
                std::slice::from_ref(fix),
            )
        });
        let whole = self
            .goal
            .plan
            .assembly
            .is_some()
            .then_some((Subject::Assembly, 0, &parts[..]));
        let mut opinions = Vec::new();
        for (later, (subject, attempt, parts)) in fixes.chain(whole).enumerate() {
            let (at, made) = (
                subject.node().unwrap_or(count),
                parts.iter().filter(|part| part.attempt.plan.is_none()),
            );
            let work = WorkToReview {
                subject,
                attempt,
                patch: Digest::of(made.clone().map(|part| part.attempt.patch)),
                changes: made.map(|part| part.attempt.change()).collect(),
                view: assembled.views[at],
                verdict: &verdicts[at],
            };
            match self.review(&work)? {
                Ok(given) if subject == Subject::Assembly => opinions = given,
                Ok(_) => {}
                // Only the last fix can be carried on, so this one becomes that.
                Err(_) if subject != Subject::Assembly && later > 0 => {
                    let fixes = &mut self.goal.record.fixes;
                    let at = fixes.len() - 1 - later;
                    fixes[at..].rotate_left(1);
                    self.forget_assembly();
                    return Err(Wait::Others);
                }
                Err(fault) => return Ok(Err((subject, fault))),
            }
        }
        Ok(Ok(opinions))
    }

    /// A fix goes when its node was redone, or when it no longer merges. If it is still needed,
    /// the failure that it cured comes back, and goes to its owner.
    fn compose(&mut self) -> Result<Result<Assembled, Fault>, Wait> {
        let mut parts = Vec::from_iter((0..self.goal.nodes.len()).filter_map(|node| {
            let acceptance = self.delivered(node)?;
            let attempt = self.goal.nodes[node].attempt(acceptance.attempt)?.clone();
            Some(Part {
                node,
                attempt,
                change: acceptance.change,
            })
        }));
        let mut tree = match self.put_together(self.goal.record.base.tree, &parts)? {
            Ok(tree) => tree,
            Err(fault) => return Ok(Err(fault)),
        };
        let mut kept = Vec::new();
        for fix in self.goal.record.fixes.clone() {
            let Some(node) = self.goal.plan.find(&fix.node) else {
                continue;
            };
            let attempt = self.goal.nodes[node].attempt(fix.attempt);
            let Some(attempt) = attempt
                .filter(|attempt| self.is_fix_of(node, attempt))
                .cloned()
            else {
                continue;
            };
            let fit = TreeQuestion::Fit {
                node,
                input: tree,
                artifact: attempt.change(),
                repair: true,
                landed: false,
            };
            if let Ok(fitted) = self.tree(fit)?.fitted() {
                parts.push(Part {
                    node,
                    attempt,
                    change: Change {
                        from: tree,
                        to: fitted.output,
                    },
                });
                tree = fitted.output;
                kept.push(fix);
            }
        }
        self.goal.record.fixes = kept;
        let views = self.tree(TreeQuestion::Views { tree })?.views();
        Ok(Ok(Assembled { tree, parts, views }))
    }

    fn put_together<'p>(
        &mut self,
        onto: Oid,
        parts: impl IntoIterator<Item = &'p Part>,
    ) -> Result<Result<Oid, Fault>, Wait> {
        let changes = parts
            .into_iter()
            .map(|part| part.change)
            .filter(|change| !change.is_empty());
        Ok(self
            .tree(TreeQuestion::Compose {
                onto,
                changes: changes.collect(),
            })?
            .composed())
    }

    /// Whether an attempt mends the artifact that the node has now.
    fn is_fix_of(&self, node: usize, attempt: &Attempt) -> bool {
        let over = self.delivered(node).map(|acceptance| acceptance.attempt);
        attempt
            .call
            .repair
            .is_some_and(|repair| Some(repair.over) == over)
            && attempt.number() > self.goal.nodes[node].record.retired
            && self.is_upheld(attempt)
    }

    /// The nodes' gates run side by side, but the failure that counts is the first in order.
    fn verify(
        &mut self,
        assembled: &Assembled,
    ) -> Result<Result<Vec<Verdict>, (Subject, Fault)>, Wait> {
        let (mut verdicts, mut waiting) = (Vec::new(), None);
        for (subject, view) in self
            .goal
            .plan
            .assembled()
            .into_iter()
            .zip(assembled.views.iter())
        {
            if subject == Subject::Assembly && waiting.is_some() {
                break;
            }
            match self.gate(subject, *view, Extent::Whole) {
                Ok(Verdict {
                    fault: Some(fault), ..
                }) if waiting.is_none() => {
                    return Ok(Err((subject, fault)));
                }
                Ok(Verdict { fault: Some(_), .. }) => break,
                Ok(verdict) => verdicts.push(verdict),
                Err(wait @ (Wait::Queue | Wait::Trouble(_))) => {
                    waiting.get_or_insert(wait);
                    break;
                }
                Err(wait) => drop(waiting.get_or_insert(wait)),
            }
        }
        let Some(wait) = waiting else {
            return Ok(Ok(verdicts));
        };
        self.tell("verifying the assembled tree".into());
        Err(wait)
    }

    fn tell(&mut self, reason: String) {
        self.goal.record.status = Status::because(GoalState::Running, Cause::Assembly, reason);
    }

    fn mend(
        &mut self,
        assembled: &Assembled,
        subject: Subject,
        fault: Fault,
    ) -> Result<AssemblyOutcome, Wait> {
        let plan = self.plan();
        let contract = plan.contract(subject);
        let (check, blamed) = match &fault {
            Fault::Check { index, .. } => (Some(*index), contract.checks[*index].blame.as_ref()),
            _ => {
                let mut failed = contract
                    .reviews
                    .iter()
                    .zip(fault.opinions())
                    .filter(|(_, opinion)| !opinion.pass);
                (None, failed.find_map(|(review, _)| review.blame.as_ref()))
            }
        };
        let node = plan.name_of(subject).map(ToString::to_string);
        let fault = Fault::Assembly {
            node,
            fault: fault.into(),
        };
        self.goal.record.fault = Some(fault.clone());
        self.tell(fault.to_string());
        let culprit = match (blamed.and_then(|name| plan.find(name)), check) {
            (Some(node), _) => Some(node),
            (None, Some(check)) => self.bisect(assembled, subject, check)?,
            // A review isn't bisected, which would pay a reviewer for each step.
            (None, None) => subject.node(),
        };
        let Some(culprit) = culprit else {
            return Ok(AssemblyOutcome::Failed(fault));
        };
        if let Some(check) = check.filter(|_| plan.remembers && subject.node() != Some(culprit)) {
            self.ask(Question::Remember {
                culprit,
                subject,
                check,
            })?;
        }
        let Err(wait) = self.repair(assembled, culprit, fault);
        self.show_wait(culprit, &wait);
        Err(wait)
    }

    /// The node whose artifact turns the check from passing to failing, if it ever passed.
    fn bisect(
        &mut self,
        assembled: &Assembled,
        subject: Subject,
        check: usize,
    ) -> Result<Option<usize>, Wait> {
        let plan = self.plan();
        let is_last = check + 1 == plan.contract(subject).checks.len();
        let extent = if is_last {
            Extent::Whole
        } else {
            Extent::UpTo(check)
        };
        let (start, suspects) = match subject {
            Subject::Assembly => (self.goal.record.base.tree, Vec::from_iter(&assembled.parts)),
            Subject::Node(own) | Subject::Green(own) => {
                let parts = assembled.parts.iter().enumerate();
                let others =
                    parts.filter(|(at, _)| *at != own && !plan.graph.upstream[own].contains(*at));
                (
                    assembled.parts[own].change.to,
                    others.map(|(_, part)| part).collect(),
                )
            }
        };
        let suspects = Vec::from_iter(suspects.into_iter().filter(|part| !part.change.is_empty()));
        let mut passes_with = |count: usize| {
            let Ok(tree) = self.put_together(start, suspects[..count].iter().copied())? else {
                return Ok(false);
            };
            let view = self.view(subject, tree)?;
            Ok(self.gate(subject, view, extent)?.fault.is_none())
        };
        let has_passed = matches!(subject, Subject::Node(_));
        if suspects.is_empty() || !has_passed && !passes_with(0)? {
            return Ok(None);
        }
        let (mut passing, mut failing) = (0, suspects.len());
        while failing - passing > 1 {
            let middle = passing.midpoint(failing);
            *(if passes_with(middle)? {
                &mut passing
            } else {
                &mut failing
            }) = middle;
        }
        Ok(Some(suspects[failing - 1].node))
    }

    fn repair(
        &mut self,
        assembled: &Assembled,
        index: usize,
        fault: Fault,
    ) -> Result<std::convert::Infallible, Wait> {
        let fixes = &assembled.parts[self.goal.nodes.len()..];
        // A fix that didn't cure is carried on, so that the branch gets one good commit for it.
        let replaced = fixes.last().filter(|fix| fix.node == index);
        let input = replaced.map_or(assembled.tree, |fix| fix.change.from);
        let earlier = &fixes[..fixes.len() - usize::from(replaced.is_some())];
        let latest = self.goal.nodes[index].attempts.last().filter(|attempt| {
            self.is_fix_of(index, attempt)
                && !earlier.iter().any(|fix| Arc::ptr_eq(&fix.attempt, attempt))
        });
        let start = latest.or(replaced.map(|fix| &fix.attempt)).cloned();
        let faults = Vec::from_iter(
            start
                .iter()
                .filter_map(|start| start.fault.clone())
                .chain([fault]),
        );
        if self.goal.record.refresh || self.attempts_left(index) == 0 {
            let state = if self.goal.record.refresh {
                NodeState::Stale
            } else {
                NodeState::Rejected
            };
            self.needs_agent(index, state, faults.first());
            return Err(Wait::Others);
        }
        let view = self.view(Subject::Node(index), input)?;
        let over = assembled.parts[index].attempt.number();
        let repair = Repair {
            over,
            replaces: replaced.map(|fix| fix.attempt.number()),
        };
        self.call_agent(index, (input, view), Some(repair), start, faults)
    }

    /// A person is asked about a fix only once it is known to cure.
    fn await_approvals(&mut self, assembled: &Assembled) -> Result<(), Wait> {
        let mut result = Ok(());
        for fix in assembled.parts[self.goal.nodes.len()..].iter().rev() {
            let wants_approval = self.goal.plan.nodes[fix.node].approval;
            let record = self.goal.edit(fix.node);
            record.objection = None;
            if wants_approval && !record.approved.contains(&fix.attempt.patch) {
                self.pause(
                    fix.node,
                    fix.attempt.patch,
                    "its fix of the assembly waits for approval",
                );
                result = Err(Wait::Others);
            }
        }
        result
    }

    fn publish(
        &mut self,
        assembled: &Assembled,
        verdicts: &[Verdict],
        opinions: Vec<Opinion>,
    ) -> Result<AssemblyOutcome, Wait> {
        let (plan, base) = (self.plan(), self.goal.record.base);
        let steps = Vec::from_iter(assembled.parts.iter().enumerate().map(|(at, part)| {
            let fix = at >= plan.nodes.len();
            let own = self
                .delivered(part.node)
                .filter(|_| !fix)
                .map(|acceptance| &acceptance.verdict);
            Step {
                node: plan.nodes[part.node].name.clone(),
                attempt: part.attempt.number(),
                fix,
                landed: self.goal.nodes[part.node].record.landed == Some(part.attempt.number()),
                change: part.change,
                evidence: own.unwrap_or(&verdicts[part.node]).id.clone(),
            }
        }));
        let attempts = assembled.parts.iter().map(|part| part.attempt.clone());
        let seal = || Work::Seal {
            base,
            steps: steps.iter().cloned().zip(attempts).collect(),
        };
        let Base { commit, tree } = self.answer(JobKey::Seal, seal)?.sealed();
        let own = assembled.parts[..plan.nodes.len()]
            .iter()
            .map(|part| part.attempt.number());
        let delivered =
            (0..plan.nodes.len()).filter_map(|node| Some(&self.delivered(node)?.verdict));
        let all = verdicts.iter().chain(delivered);
        let (gates, reused) = (count_gates(all.clone()), self.count_reused(all));
        let verified = Some(Verified {
            commit,
            tree,
            base,
            definition: self.goal.record.definition,
            key: assembly_key(&plan, base, own, &self.goal.record.fixes),
            verdict: verdicts.get(plan.nodes.len()).cloned(),
            opinions,
            gates,
        });
        let evidence = Vec::from_iter(verdicts.iter().map(|verdict| verdict.id.clone()));
        let publish = Question::Publish(commit);
        if self.known(&JobKey::Question(publish.clone()))?.is_none() {
            self.goal.record.verified = verified;
            self.save(Row::Proof(Proof { steps, evidence }));
            self.ask(publish)?;
        }
        self.goal.record.tally.reused_gates = reused;
        Ok(AssemblyOutcome::Published)
    }
}
