//! Does for a story what the daemon's event loop does.

use super::Story;
use super::labels::label_with_goal;
use crate::engine::{Answer, Effect, Event, Job, JobOutcome, Work};
use crate::record::GoalId;

impl Story {
    pub fn send(&mut self, event: Event) {
        self.step(&self.goal.clone(), event);
        self.do_automatic_jobs();
    }

    /// Sends an event that must be refused, and returns why it was.
    pub fn refusal(&mut self, event: Event) -> String {
        let result = self.repository.step(&mut self.engine, &self.goal, event);
        result.expect_err("the event was not refused").0
    }

    /// Carries out effects that the engine gave for something other than an event.
    pub fn carry_out(&mut self, effects: Vec<Effect>) {
        self.store_and_start(effects);
        self.do_automatic_jobs();
    }

    fn step(&mut self, goal: &GoalId, event: Event) {
        let effects = self.repository.step(&mut self.engine, goal, event);
        self.store_and_start(effects.unwrap());
    }

    fn store_and_start(&mut self, effects: Vec<Effect>) {
        self.repository.save(&effects);
        for effect in effects {
            match effect {
                Effect::Start(job) => {
                    if let Some(label) = label_with_goal(&job) {
                        self.log.push(label);
                    }
                    self.jobs.insert(job.id, job);
                }
                Effect::Stop(id) => {
                    if let Some(label) = label_with_goal(&self.jobs[&id]) {
                        self.log.push(format!("stop {label}"));
                    }
                }
                Effect::Save { .. } | Effect::Sweep { .. } => {}
            }
        }
        self.engine.unload_idle();
    }

    pub(super) fn do_automatic_jobs(&mut self) {
        while let Some(job) = self.jobs.values().find(|job| self.is_automatic(job)) {
            let id = job.id;
            let job = self.jobs.remove(&id).unwrap();
            self.do_job(job);
        }
    }

    fn is_automatic(&self, job: &Job) -> bool {
        match job.work {
            Work::Ask(_) | Work::Seal { .. } => true,
            Work::Gate(_) => !self.holds_gates,
            Work::Call(_) | Work::Review(_) | Work::Collect { .. } => false,
        }
    }

    pub(super) fn do_job(&mut self, job: Job) {
        let repository = &mut self.repository;
        let outcome = match &job.work {
            Work::Ask(question) => JobOutcome::Answer(repository.answer(&job, question)),
            Work::Seal(order) => JobOutcome::Answer(Answer::Sealed(repository.seal(order))),
            Work::Gate(order) => {
                let shared = repository.shared_evidence(&job.plan, order);
                let evidence = shared.unwrap_or_else(|| repository.run_gate(&job.plan, order));
                JobOutcome::Evidence(evidence.into())
            }
            work => panic!("the test itself must do {work:?}"),
        };
        let event = Event::Done {
            job: job.id,
            outcome,
        };
        self.step(&job.goal, event);
    }
}
