//! Lets a test play the part of agents, reviewers and held gates.

use super::Story;
use super::labels::label;
use crate::engine::fakes::opinion;
use crate::engine::{CallOrder, Event, Job, JobId, JobOutcome, Work};
use crate::record::{Attempt, Fault};

impl Story {
    /// The node's agent writes 1 into the file that has the last part of the node's name.
    pub fn succeeds(&mut self, node: &str) {
        self.succeeds_with(node, |_| {});
    }

    pub fn succeeds_with(&mut self, node: &str, adjust: impl FnOnce(&mut Attempt)) {
        let file = node.rsplit('/').next().unwrap();
        let mut attempt = self.attempt(node, file, 1);
        adjust(&mut attempt);
        self.end_call(node, JobOutcome::Attempt(attempt.into()));
    }

    pub fn writes(&mut self, node: &str, file: &str, number: u32) {
        let attempt = self.attempt(node, file, number);
        self.end_call(node, JobOutcome::Attempt(attempt.into()));
    }

    pub fn fails(&mut self, node: &str) {
        self.succeeds_with(node, |attempt| {
            attempt.fault = Some(Fault::Exit {
                how: "exited with 1".into(),
                output: String::new(),
            });
        });
    }

    pub fn delegates(&mut self, node: &str, plan: &str) {
        let call = self.call(node).call.clone();
        let attempt = self.repository.attempt_with_plan(&call, plan);
        self.end_call(node, JobOutcome::Attempt(attempt.into()));
    }

    /// Makes the attempt of a running agent that has written one file, without handing it in.
    pub fn attempt(&mut self, node: &str, file: &str, number: u32) -> Attempt {
        let call = self.call(node).call.clone();
        let mut files = self.repository.trees.get(call.input).clone();
        files.insert(file.into(), number);
        self.repository.attempt(&call, files)
    }

    /// Returns what the node's running agent was told.
    pub fn call(&self, node: &str) -> &CallOrder {
        match &self.call_job(node).work {
            Work::Call(order) => order,
            _ => unreachable!(),
        }
    }

    pub fn end_call(&mut self, node: &str, outcome: JobOutcome) {
        self.end_job_by_id(self.call_job(node).id, outcome);
    }

    fn call_job(&self, node: &str) -> &Job {
        self.find_job(&format!("fix {node}"))
            .unwrap_or_else(|| self.job(&format!("call {node}")))
    }

    pub fn passes_review(&mut self, label: &str) {
        self.end_job(label, JobOutcome::Opinion(opinion(true)));
    }

    pub fn fails_review(&mut self, label: &str) {
        self.end_job(label, JobOutcome::Opinion(opinion(false)));
    }

    pub fn finish_gate(&mut self, label: &str) {
        let id = self.job(label).id;
        let job = self.jobs.remove(&id).unwrap();
        self.do_job(job);
        self.do_automatic_jobs();
    }

    pub fn end_job(&mut self, label: &str, outcome: JobOutcome) {
        self.end_job_by_id(self.job(label).id, outcome);
    }

    fn end_job_by_id(&mut self, job: JobId, outcome: JobOutcome) {
        self.jobs.remove(&job);
        self.send(Event::Done { job, outcome });
    }

    /// Returns the goal's running job with this label, as `effects` gives it.
    pub fn job(&self, label: &str) -> &Job {
        self.find_job(label)
            .unwrap_or_else(|| panic!("no `{label}` is running, after {:?}", self.log))
    }

    fn find_job(&self, wanted: &str) -> Option<&Job> {
        let mut jobs = self.jobs.values();
        jobs.find(|job| job.goal == self.goal && label(job).as_deref() == Some(wanted))
    }
}
