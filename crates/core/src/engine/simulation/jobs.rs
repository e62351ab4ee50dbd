//! Does the jobs that the engine has started, in any order and with any outcome that the daemon allows.

use super::agents::is_ugly;
use super::coverage::Milestone;
use super::daemon::{SimulatedDaemon, WorkspaceKey};
use crate::engine::fakes::opinion;
use crate::engine::{
    Answer, CallOrder, Event, GateOrder, Job, JobOutcome, Question, ReviewOrder, Work,
};
use crate::record::{Charge, Evidence, GoalState, Opinion, Usage};

/// A goal that needs more moves than this is taken to be in a loop.
const MAX_MOVES: usize = 20_000;

impl SimulatedDaemon {
    pub fn finish_all_jobs(&mut self) {
        let mut moves = 0;
        while !self.jobs.is_empty() {
            self.advance_one_job();
            moves += 1;
            assert!(moves < MAX_MOVES, "a goal never ends");
        }
        for goal in self.repository.goals.keys() {
            assert_ne!(self.state(goal), GoalState::Running, "a goal is stuck");
        }
    }

    /// An agent exits in one move and is collected in another, so that a crash can come between them.
    pub fn advance_one_job(&mut self) {
        let Some(id) = self.rng.choice(self.jobs.keys()).copied() else {
            return;
        };
        let job = self.jobs.remove(&id).unwrap();
        let goal = job.goal.clone();
        let outcome = if let Some(outcome) = self.collect_or_cut_short(&job) {
            outcome
        } else {
            match &job.work {
                Work::Call(order) => {
                    let charge = self.let_agent_exit(&job, order);
                    self.jobs.insert(id, job);
                    self.send(&goal, Event::Charged(charge.into()));
                    return;
                }
                Work::Collect { .. } => JobOutcome::Interrupted,
                Work::Gate(order) => JobOutcome::Evidence(self.evidence(&job, order).into()),
                Work::Review(order) => JobOutcome::Opinion(self.review(order)),
                Work::Ask(question) => JobOutcome::Answer(self.answer(&job, question)),
                Work::Seal(order) => {
                    JobOutcome::Answer(Answer::Sealed(self.repository.seal(order)))
                }
            }
        };
        self.send(&goal, Event::Done { job: id, outcome });
    }

    /// Returns the outcome of a job whose agent has exited, or of one that is stopped or meets an error.
    fn collect_or_cut_short(&mut self, job: &Job) -> Option<JobOutcome> {
        // A job that is asked to stop may finish all the same.
        let is_stopped = self.stopping.contains(&job.id) && self.one_in(2);
        let has_error = self.goes_wrong(40);
        if let Some(attempt) = workspace_key(job).and_then(|key| self.workspaces.get(&key)) {
            if has_error {
                return Some(JobOutcome::Uncollected("a full disk".into()));
            }
            return Some(JobOutcome::Attempt(attempt.clone().into()));
        }
        if !is_stopped && !has_error {
            return None;
        }
        if let Work::Call(order) = &job.work
            && self.one_in(2)
        {
            self.count(Milestone::UnfinishedCall);
            return Some(JobOutcome::Unfinished {
                work: self.run_agent(job, order).into(),
                trouble: (!is_stopped).then(|| "a refused key".into()),
            });
        }
        if is_stopped || matches!(job.work, Work::Collect { .. }) {
            return Some(JobOutcome::Interrupted);
        }
        Some(JobOutcome::Trouble("no engine".into()))
    }

    /// Leaves the agent's work in its workspace, and returns what the call cost.
    fn let_agent_exit(&mut self, job: &Job, order: &CallOrder) -> Charge {
        let attempt = self.run_agent(job, order);
        let key = workspace_key(job).unwrap();
        let paid = (key.goal.clone(), key.node.clone(), attempt.number());
        assert!(
            self.paid_attempts.insert(paid),
            "a finished call was made again"
        );
        self.workspaces.insert(key, attempt);
        Charge {
            usage: Usage {
                usd: Some(1.0),
                calls: 1,
                ..Usage::default()
            },
            ..order.call_budget.charge.clone()
        }
    }

    fn evidence(&mut self, job: &Job, order: &GateOrder) -> Evidence {
        if let Some(evidence) = self.repository.shared_evidence(&job.plan, order) {
            self.count(Milestone::SharedVerdict);
            self.check_shared_evidence(job, order, &evidence);
            return evidence;
        }
        if let Some(refused) = self.repository.evidence.get(&order.key) {
            let milestone = match refused.verdict.fault {
                Some(_) => Milestone::SharedFailureRefused,
                None => Milestone::SharedPassRefusedForTools,
            };
            self.check_refused_evidence(order, refused);
            self.count(milestone);
        }
        self.repository.run_gate(&job.plan, order)
    }

    fn review(&mut self, order: &ReviewOrder) -> Opinion {
        let trees = &self.repository.trees;
        let passed = !order.changes.iter().any(|change| is_ugly(trees, *change));
        if passed {
            self.count(Milestone::PassedReview);
        } else {
            self.count(Milestone::FailedReview);
        }
        opinion(passed)
    }

    fn answer(&mut self, job: &Job, question: &Question) -> Answer {
        let answer = self.repository.answer(job, question);
        match answer {
            Answer::Replanned(Ok(_)) => self.count(Milestone::Replan),
            Answer::Replanned(Err(_)) => self.count(Milestone::RefusedPlan),
            _ => {}
        }
        answer
    }
}

fn workspace_key(job: &Job) -> Option<WorkspaceKey> {
    let (node, call) = match &job.work {
        Work::Call(order) => (order.node, &order.call),
        Work::Collect { node, call } => (*node, &**call),
        _ => return None,
    };
    Some(WorkspaceKey {
        goal: job.goal.clone(),
        node: job.plan.nodes[node].name.clone(),
        serial: call.serial,
    })
}
