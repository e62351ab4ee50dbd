//! Reviews: they follow a contract's commands, run side by side, and are never asked twice.

use super::goal::{Actor, JobKey};
use super::pool::HeldLocks;
use super::turn::{GoalStep, Wait};
use super::{ReviewOrder, Work};
use crate::pipeline::Review;
use crate::plan::Subject;
use crate::record::{
    Change, Charge, Digest, Fault, NodeState, Opinion, Role, Status, Verdict, View,
};

/// Work whose commands have passed.
pub struct WorkToReview<'a> {
    pub subject: Subject,
    pub attempt: u32,
    /// Identifies the changes, whatever tree they were made on.
    pub patch: Digest,
    pub changes: Vec<Change>,
    pub view: View,
    pub verdict: &'a Verdict,
}

impl GoalStep<'_> {
    /// Waits for all of them, so that the owner hears every finding at once.
    pub fn review(&mut self, work: &WorkToReview) -> Result<Result<Vec<Opinion>, Fault>, Wait> {
        let count = self.goal.plan.contract(work.subject).reviews.len();
        let asked = Vec::from_iter((0..count).map(|review| self.opinion(work, review)));
        let (mut opinions, mut waiting) = (Vec::new(), None);
        for answer in asked {
            match answer {
                Ok(opinion) => opinions.push(opinion),
                Err(wait @ (Wait::Job | Wait::Queue)) => waiting = Some(wait),
                Err(wait) => drop(waiting.get_or_insert(wait)),
            }
        }
        match waiting {
            Some(wait) => Err(wait),
            None if opinions.iter().all(|opinion| opinion.pass) => Ok(Ok(opinions)),
            None => Ok(Err(Fault::Review {
                evidence: work.verdict.id.clone(),
                opinions,
            })),
        }
    }

    fn opinion(&mut self, work: &WorkToReview, index: usize) -> Result<Opinion, Wait> {
        let plan = self.plan();
        let review = &plan.contract(work.subject).reviews[index];
        let key = plan.review_key(work.subject, review, work.patch);
        let given = self.goal.opinions.get(&key);
        if let Some(opinion) = given.or_else(|| self.opinion_keyed_without_task(work, review)) {
            return Ok(Opinion {
                name: review.name.clone(),
                ..opinion.clone()
            });
        }
        if self.goal.record.refresh {
            return Err(Wait::Refresh(format!(
                "it needs the reviewer `{}`",
                review.agent.name
            )));
        }
        if let Actor::Node(node) = self.who {
            self.show(node, Status::plain(NodeState::Verifying));
        }
        self.known(&JobKey::Review(key))?;
        self.await_slot()?;
        let call_budget = self.open_tab(work.subject, &review.agent, Role::Review, work.attempt)?;
        let order = ReviewOrder {
            subject: work.subject,
            review: index,
            key,
            changes: work.changes.clone(),
            view: work.view.open,
            call_budget,
        };
        Err(self.start(
            JobKey::Review(key),
            Work::Review(order.into()),
            HeldLocks::default(),
        ))
    }

    /// Format version 1 keyed an opinion by the diff, rubric and reviewer alone. Such a one counts
    /// only where the charge of its call shows that it was given for the present task.
    fn opinion_keyed_without_task(&self, work: &WorkToReview, review: &Review) -> Option<&Opinion> {
        let key = Digest::of([
            work.patch.as_ref(),
            review.rubric.as_bytes(),
            review.agent.name.as_bytes(),
        ]);
        let opinion = self.goal.opinions.get(&key)?;
        let plan = &self.goal.plan;
        let its_charge = self.goal.charges.values().find(|charge| {
            charge.role == Role::Review
                && charge.node.as_ref() == plan.name_of(work.subject)
                && charge.agent == opinion.reviewer
                && charge.usage.millis == opinion.millis
        })?;
        let has_present_task = |charge: &Charge| {
            let node = charge.node.as_ref().and_then(|name| plan.find(name));
            node.is_none_or(|index| plan.spec_hashes(Subject::Node(index)).task == charge.task)
        };
        let is_same_question = match work.subject {
            // The assembly has no task, but the objective is part of every node's.
            Subject::Assembly => self
                .goal
                .charges
                .range(..its_charge.id)
                .all(|(_, charge)| has_present_task(charge)),
            _ => has_present_task(its_charge),
        };
        is_same_question.then_some(opinion)
    }
}
