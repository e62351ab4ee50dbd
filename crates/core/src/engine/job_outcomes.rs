//! Records the outcome of a job, frees what the job held, and wakes those who waited for it.

use std::sync::Arc;

use super::job_requests::JobKey;
use super::queues::Actor;
use super::step::GoalStep;
use super::{Effect, JobId, JobOutcome};
use crate::pipeline::Adapter;
use crate::record::{Attempt, Digest, Evidence, Fix, NodeName, Opinion, Row};

impl GoalStep<'_> {
    pub fn finish_job(&mut self, id: JobId, outcome: JobOutcome) {
        let Some(job) = self.goal.jobs.remove(&id) else {
            return;
        };
        self.shared.release_locks(job.locks);
        let was_awaited = self.wake_waiters_of_job(id, &job.key);
        match &job.key {
            JobKey::Gate(key) => self.free_room_of_gate(key),
            JobKey::Call(name) => self.finish_call(name, &outcome, job.is_over_budget),
            JobKey::Review(_) => self.shared.wake_waiters(),
            JobKey::Question(_) | JobKey::Seal => {}
        }
        let answer = match outcome {
            JobOutcome::Answer(answer) => Some(Ok(answer)),
            JobOutcome::Trouble(error) | JobOutcome::Uncollected(error) => Some(Err(error)),
            JobOutcome::Unfinished { trouble, .. } => trouble.map(Err),
            JobOutcome::Opinion(opinion) => {
                let JobKey::Review(key) = job.key else {
                    unreachable!("only a review gives an opinion")
                };
                self.record_opinion(key, opinion);
                None
            }
            JobOutcome::Evidence(evidence) => {
                self.record_evidence(evidence);
                None
            }
            JobOutcome::Attempt(_) | JobOutcome::Interrupted => None,
        };
        // A job of an earlier plan is no longer awaited, and its answer would mislead.
        if was_awaited && let Some(answer) = answer {
            self.goal.answers.insert(job.key, answer);
        }
    }

    /// Returns whether the job was still awaited.
    fn wake_waiters_of_job(&mut self, id: JobId, key: &JobKey) -> bool {
        let is_awaited = self.goal.awaited.get(key).is_some_and(|job| job.id == id);
        if is_awaited && let Some(mut job) = self.goal.awaited.remove(key) {
            self.goal.queues.ready.append(&mut job.waiters);
        }
        is_awaited
    }

    pub fn record_opinion(&mut self, key: Digest, opinion: Opinion) {
        self.goal.opinions.insert(key, opinion.clone());
        self.save(Row::Opinion(key, opinion));
    }

    fn record_evidence(&mut self, evidence: Box<Evidence>) {
        let verdict = evidence.verdict.clone();
        self.goal.verdicts.insert(verdict.key, verdict);
        self.save(Row::Evidence(evidence));
    }

    fn finish_call(&mut self, name: &NodeName, outcome: &JobOutcome, is_over_budget: bool) {
        self.shared.wake_waiters();
        // The assembly waits even for the agent of a node that has left the plan.
        let actor = self
            .goal
            .plan
            .find(name)
            .map_or(Actor::Assembly, Actor::Node);
        self.goal.queues.ready.insert(actor);
        if let JobOutcome::Uncollected(_) = outcome {
            // The call stays on record, so that its work is collected later.
            if let Some(call) = &mut self.goal.edit_named(name).record.call {
                call.is_over_budget |= is_over_budget;
            }
            return;
        }
        self.forget_call(name);
        match outcome {
            JobOutcome::Attempt(attempt) => {
                self.record_attempt(name, Arc::new(Attempt::clone(attempt)));
            }
            JobOutcome::Unfinished { work, .. }
                if is_over_budget || self.can_be_continued(name, work) =>
            {
                let work = Arc::new(Attempt::clone(work));
                self.goal.edit_named(name).record.unfinished = Some(work);
            }
            _ => {}
        }
    }

    /// A script that was interrupted starts afresh, since it can't be told how far it had got. Its
    /// work is kept only if a budget or its own question stopped it.
    fn can_be_continued(&self, name: &NodeName, work: &Attempt) -> bool {
        if work.call.is_over_budget || work.call_activity.question.is_some() {
            return true;
        }
        let Some(index) = self.goal.plan.find(name) else {
            return false;
        };
        let mut owners = self.goal.plan.nodes[index].agents.iter();
        owners.any(|owner| owner.name == work.call.agent && owner.adapter != Adapter::Script)
    }

    pub fn record_attempt(&mut self, name: &NodeName, attempt: Arc<Attempt>) {
        self.goal.record.is_branch_behind |= !attempt.call.is_outside_work;
        let node = self.goal.edit_named(name);
        node.attempts.push(attempt.clone());
        node.record.attempts = attempt.number();
        node.record.unfinished = None;
        match attempt.call.repair {
            None => node.record.head = Some(attempt.number()),
            Some(repair) if attempt.fault.is_none() => {
                self.add_fix(name, &attempt, repair.replaces);
            }
            Some(_) => {}
        }
        self.save(Row::Attempt(name.clone(), attempt));
    }

    fn add_fix(&mut self, name: &NodeName, attempt: &Attempt, replaces: Option<u32>) {
        let fixes = &mut self.goal.record.fixes;
        fixes.retain(|fix| fix.node != *name || Some(fix.attempt) != replaces);
        fixes.push(Fix {
            node: name.clone(),
            attempt: attempt.number(),
            reads: attempt.call_activity.reads.clone(),
        });
        self.forget_assembly();
    }

    /// Takes the node's call off its record, and has the call's workspace removed.
    pub fn forget_call(&mut self, name: &NodeName) {
        if let Some(call) = self.goal.edit_named(name).record.call.take() {
            self.effects.push(Effect::Sweep {
                goal: self.goal.record.id.clone(),
                node: name.clone(),
                serial: call.serial,
            });
        }
    }
}
