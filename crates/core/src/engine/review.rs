//! Asks a contract's reviewers about work whose commands have passed. The reviewers run side by side,
//! and none is asked the same question twice.

use super::job_requests::JobKey;
use super::step::{GoalStep, Wait};
use super::{HeldLocks, ReviewOrder, Work};
use crate::pipeline::Review;
use crate::plan::Subject;
use crate::record::{Change, Charge, Digest, Fault, Opinion, Role, Verdict, View};

pub(super) struct WorkToReview<'a> {
    pub subject: Subject,
    pub attempt: u32,
    /// This identifies the changes, whatever tree they were made on.
    pub patch: Digest,
    pub changes: Vec<Change>,
    pub view: View,
    /// This verdict shows that the contract's commands have passed.
    pub verdict: &'a Verdict,
}

impl GoalStep<'_> {
    /// Waits for all the reviewers, so that the owner hears every finding at once.
    pub fn review(&mut self, work: &WorkToReview) -> Result<Result<Vec<Opinion>, Fault>, Wait> {
        let mut opinions = Vec::new();
        let mut reported_wait = None;
        for review in 0..self.goal.plan.contract(work.subject).reviews.len() {
            match self.opinion(work, review) {
                Ok(opinion) => opinions.push(opinion),
                // While one review is under way, the actor is still at work, whatever holds up another.
                Err(wait @ (Wait::Job | Wait::Queue)) => reported_wait = Some(wait),
                Err(wait) => reported_wait = reported_wait.or(Some(wait)),
            }
        }
        if let Some(wait) = reported_wait {
            return Err(wait);
        }
        if opinions.iter().all(|opinion| opinion.passed) {
            return Ok(Ok(opinions));
        }
        Ok(Err(Fault::Review {
            evidence: work.verdict.id.clone(),
            opinions,
        }))
    }

    fn opinion(&mut self, work: &WorkToReview, review_index: usize) -> Result<Opinion, Wait> {
        let plan = self.plan();
        let review = &plan.contract(work.subject).reviews[review_index];
        let key = plan.review_key(work.subject, review, work.patch);
        let recorded = self.goal.opinions.get(&key);
        if let Some(opinion) = recorded.or_else(|| self.opinion_of_format_1(work, review)) {
            return Ok(Opinion {
                name: review.name.clone(),
                ..opinion.clone()
            });
        }
        if self.goal.record.refresh {
            let reason = format!("it needs the reviewer `{}`", review.agent.name);
            return Err(Wait::Refresh(reason));
        }
        self.mark_actor_as_verifying();
        let job_key = JobKey::Review(key);
        self.await_job(&job_key)?;
        self.await_agent_slot()?;
        let call_budget =
            self.reserve_budget(work.subject, &review.agent, Role::Review, work.attempt)?;
        let order = ReviewOrder {
            subject: work.subject,
            review: review_index,
            key,
            changes: work.changes.clone(),
            view: work.view.open,
            call_budget,
        };
        self.start_job(job_key, Work::Review(order.into()), HeldLocks::default());
        Err(Wait::Job)
    }

    /// Format version 1 keyed an opinion by the diff, the rubric and the reviewer alone. Such an
    /// opinion counts only where the charge of its call shows that it was given for the present task.
    fn opinion_of_format_1(&self, work: &WorkToReview, review: &Review) -> Option<&Opinion> {
        let key = Digest::of([
            work.patch.as_ref(),
            review.rubric.as_bytes(),
            review.agent.name.as_bytes(),
        ]);
        let opinion = self.goal.opinions.get(&key)?;
        let review_charge = self.goal.charges.values().find(|charge| {
            charge.role == Role::Review
                && charge.node.as_ref() == self.goal.plan.name_of(work.subject)
                && charge.agent == opinion.reviewer
                && charge.usage.millis == opinion.millis
        })?;
        let is_same_question = if work.subject == Subject::Assembly {
            // The assembly has no task, but the objective is part of every node's.
            let mut earlier = self.goal.charges.range(..review_charge.id);
            earlier.all(|(_, charge)| self.is_charge_for_present_task(charge))
        } else {
            self.is_charge_for_present_task(review_charge)
        };
        is_same_question.then_some(opinion)
    }

    fn is_charge_for_present_task(&self, charge: &Charge) -> bool {
        let name = charge.node.as_ref();
        let index = name.and_then(|name| self.goal.plan.find(name));
        index.is_none_or(|index| self.goal.task_hash(index) == charge.task)
    }
}
