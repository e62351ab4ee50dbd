//! Asks for jobs, and remembers their answers. Actors that ask the same thing share one job.

use std::collections::BTreeSet;

use super::queues::Actor;
use super::step::{GoalStep, Wait};
use super::{Answer, CallBudget, Effect, HeldLocks, Job, JobId, Question, TreeQuestion, Work};
use crate::plan::Subject;
use crate::record::{Digest, NodeName, Oid, View};

/// Identifies what a job finds out.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum JobKey {
    Question(Question),
    Gate(Digest),
    Call(NodeName),
    Review(Digest),
    Seal,
}

impl JobKey {
    pub fn takes_agent_slot(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Review(_))
    }
}

/// A job that has started and has not reported its outcome.
pub(super) struct RunningJob {
    pub key: JobKey,
    pub locks: HeldLocks,
    /// Only the job of an agent or a reviewer has a budget.
    pub call_budget: Option<CallBudget>,
    /// The job has been asked to stop because a budget is spent.
    pub is_over_budget: bool,
}

/// A running job whose outcome is still wanted.
pub(super) struct AwaitedJob {
    pub id: JobId,
    pub waiters: BTreeSet<Actor>,
}

impl GoalStep<'_> {
    pub fn ask(&mut self, question: Question) -> Result<Answer, Wait> {
        self.answer_or_start(JobKey::Question(question.clone()), || Work::Ask(question))
    }

    pub fn ask_tree(&mut self, question: TreeQuestion) -> Result<Answer, Wait> {
        match question {
            TreeQuestion::Compose { onto, changes } if changes.is_empty() => {
                Ok(Answer::Composed(Ok(onto)))
            }
            question => self.ask(Question::Tree(question)),
        }
    }

    pub fn view(&mut self, subject: Subject, tree: Oid) -> Result<View, Wait> {
        Ok(self
            .ask_tree(TreeQuestion::View { subject, tree })?
            .into_view())
    }

    pub fn answer_or_start(
        &mut self,
        key: JobKey,
        work: impl FnOnce() -> Work,
    ) -> Result<Answer, Wait> {
        if let Some(answer) = self.await_job(&key)? {
            return Ok(answer);
        }
        self.start_job(key, work(), HeldLocks::default());
        Err(Wait::Job)
    }

    /// Waits for the job with this key if one is running, and fails if the last one met an error.
    /// Returns the answer if there is one, and None if a job has to be started.
    pub fn await_job(&mut self, key: &JobKey) -> Result<Option<Answer>, Wait> {
        if let Some(job) = self.goal.awaited.get_mut(key) {
            job.waiters.insert(self.actor);
            return Err(Wait::Job);
        }
        match self.goal.answers.get(key) {
            Some(Ok(answer)) => Ok(Some(answer.clone())),
            Some(Err(error)) => Err(Wait::Error(error.clone())),
            None => Ok(None),
        }
    }

    /// Starts a job whose outcome will wake the actor and release `locks`.
    pub fn start_job(&mut self, key: JobKey, work: Work, locks: HeldLocks) {
        let id = self.shared.next_job_id();
        let waiters = BTreeSet::from([self.actor]);
        self.goal
            .awaited
            .insert(key.clone(), AwaitedJob { id, waiters });
        let call_budget = match &work {
            Work::Call(order) => Some(order.call_budget.clone()),
            Work::Review(order) => Some(order.call_budget.clone()),
            _ => None,
        };
        let running = RunningJob {
            key,
            locks,
            call_budget,
            is_over_budget: false,
        };
        self.goal.jobs.insert(id, running);
        self.effects.push(Effect::Start(Job {
            id,
            goal: self.goal.record.id.clone(),
            plan: self.plan(),
            base: self.goal.record.base.tree,
            work,
        }));
    }

    pub fn stop_all_jobs(&mut self) {
        for id in self.goal.jobs.keys() {
            self.effects.push(Effect::Stop(*id));
        }
    }
}
