//! Starts a run, and restarts, resumes or parks one that has begun.

use std::collections::HashMap;
use std::sync::Arc;

use super::job_requests::JobKey;
use super::queues::{Actor, Queues};
use super::step::GoalStep;
use super::transition::{Transition, transition};
use super::{Effect, Question, Refusal, Replanned, RunInputs};
use crate::plan::Plan;
use crate::record::{Cause, GoalState, NodeName, NodeState, Origin, Status, Tally};

/// A request to run a goal.
pub struct Run {
    pub origin: Origin,
    pub inputs: RunInputs,
    pub fresh: FreshAttempts,
    /// The base has lost all the landed work of these nodes, so they are to do it again.
    pub reverted: Vec<NodeName>,
    /// The run verifies again, but calls no agent.
    pub refresh: bool,
    /// Each node's agents took this many milliseconds in an earlier goal of the same pipeline.
    pub durations: HashMap<NodeName, u64>,
}

/// Says which rejected and cancelled nodes get fresh attempts.
#[derive(Clone, Debug, PartialEq)]
pub enum FreshAttempts {
    All,
    Only(NodeName),
    None,
}

impl FreshAttempts {
    fn include(&self, name: &NodeName) -> bool {
        match self {
            Self::All => true,
            Self::Only(only) => only == name,
            Self::None => false,
        }
    }
}

/// Says what becomes of the running gates when the plan is replaced.
#[derive(Clone, Copy, PartialEq)]
enum RunningGates {
    Keep,
    Stop,
}

impl GoalStep<'_> {
    pub fn start_run(&mut self, run: Run) -> Result<(), Refusal> {
        if let FreshAttempts::Only(name) = &run.fresh {
            self.check_can_retry(name)?;
        }
        let record = &self.goal.record;
        let is_same_request = run.inputs.match_last_run(record) && record.refresh == run.refresh;
        let has_begun = record.run > 0 && record.status.state == GoalState::Running;
        let joins_present_run = has_begun && is_same_request;
        if !joins_present_run {
            self.count_new_run();
        }
        self.release_all_kept_locks();
        if !is_same_request {
            self.replace_plan(run.inputs.plan, RunningGates::Stop);
        }
        for name in &run.reverted {
            self.forget_landed_work(name);
        }
        self.grant_fresh_attempts(&run.fresh);

        let record = &mut self.goal.record;
        record.origin = run.origin;
        record.base = run.inputs.base;
        record.refresh = run.refresh;
        record.definition = run.inputs.definition;
        record.last_valid_definition = run.inputs.definition;
        record.pipeline_error = None;
        record.toolchains = run.inputs.toolchains;
        self.goal.earlier_durations = run.durations;
        self.restart();

        if let Some(status) = run.inputs.hold {
            self.stop_all_jobs();
            self.goal.record.status = status;
            self.goal.is_active = false;
        }
        Ok(())
    }

    fn check_can_retry(&self, name: &NodeName) -> Result<(), Refusal> {
        let state = self.goal.nodes[self.find_node(name)?].record.status.state;
        if matches!(state, NodeState::Accepted | NodeState::Paused) {
            let advice = "to send it back to its owner, use `gatework reject`";
            return Err(Refusal(format!("{name} is {}; {advice}", state.name())));
        }
        Ok(())
    }

    pub fn count_new_run(&mut self) {
        self.goal.record.run += 1;
        self.goal.record.started = self.now;
    }

    /// A node that has passed gets fresh attempts too, in case it must be redone, but only if the last
    /// run has ended.
    fn grant_fresh_attempts(&mut self, fresh: &FreshAttempts) {
        let plan = self.plan();
        let has_last_run_ended = !self.goal.record.status.state.is_mid_run();
        for (index, spec) in plan.nodes.iter().enumerate() {
            let record = self.goal.edit(index);
            match record.status.state {
                NodeState::Rejected | NodeState::Cancelled if fresh.include(&spec.name) => {
                    record.attempts_at_reset = record.attempts;
                    self.goal
                        .set_status(index, Status::plain(NodeState::Waiting));
                }
                NodeState::Accepted | NodeState::Stale if has_last_run_ended => {
                    record.attempts_at_reset = record.attempts;
                }
                _ => {}
            }
        }
    }

    /// Goes on, within the same run, with the plan that a delegation has made.
    pub fn continue_with_plan(&mut self, replanned: Replanned) {
        self.release_all_kept_locks();
        self.replace_plan(replanned.plan, RunningGates::Keep);
        self.goal.record.definition = replanned.definition;
        self.goal.record.last_valid_definition = replanned.definition;
        self.restart();
    }

    fn replace_plan(&mut self, plan: Arc<Plan>, gates: RunningGates) {
        self.goal.set_plan(plan);
        self.goal.answers.clear();
        self.stop_outdated_jobs(gates);
        let removed: Vec<NodeName> = self.goal.removed_nodes.keys().cloned().collect();
        for name in removed {
            if !self.goal.awaited.contains_key(&JobKey::Call(name.clone())) {
                self.forget_call(&name);
            }
        }
    }

    /// An agent whose task is still the same goes on, since its work can be merged. So does a
    /// reviewer, who is paid for.
    fn stop_outdated_jobs(&mut self, gates: RunningGates) {
        for (key, job) in std::mem::take(&mut self.goal.awaited) {
            let goes_on = match &key {
                JobKey::Call(name) => self.is_call_for_present_task(name),
                JobKey::Review(_) => true,
                JobKey::Gate(_) => gates == RunningGates::Keep,
                JobKey::Question(_) | JobKey::Seal => false,
            };
            if !goes_on {
                self.effects.push(Effect::Stop(job.id));
            }
            // A node waits even for an agent that was stopped, so that it never has two at once.
            if goes_on || matches!(key, JobKey::Call(_)) {
                self.goal.awaited.insert(key, job);
            }
        }
    }

    fn is_call_for_present_task(&self, name: &NodeName) -> bool {
        let Some(index) = self.goal.plan.find(name) else {
            return false;
        };
        let call = self.goal.nodes[index].record.call.as_ref();
        call.is_some_and(|call| call.spec_hashes.task == self.goal.task_hash(index))
    }

    /// Has everything worked out again from the records. The running jobs go on.
    pub fn restart(&mut self) {
        self.release_all_kept_locks();
        self.forget_answers_that_may_change();
        self.restart_nodes();
        self.goal.daily_limit = None;
        self.goal.is_active = true;
        let record = &mut self.goal.record;
        record.status = Status::plain(GoalState::Running);
        record.cancelling = false;
        record.fault = None;
        record.ended = None;
        record.revision += 1;
        record.is_overruled = false;
        if let Some(branch) = &mut record.adopted {
            branch.has_run = true;
        }
        record.tally = Tally::default();
        self.forget_assembly();
    }

    fn forget_answers_that_may_change(&mut self) {
        self.goal.answers.retain(|key, answer| {
            answer.is_ok() && matches!(key, JobKey::Question(Question::Tree(_)))
        });
        // The provenance is saved when a publication starts, so an earlier publication can't stand in.
        self.goal
            .awaited
            .retain(|key, _| !matches!(key, JobKey::Question(Question::Publish(_))));
    }

    fn restart_nodes(&mut self) {
        let goal = &mut *self.goal;
        for job in goal.awaited.values_mut() {
            job.waiters.clear();
        }
        goal.queues = Queues {
            ready: (0..goal.nodes.len()).map(Actor::Node).collect(),
            ..Queues::default()
        };
        goal.accepted_nodes = 0;
        goal.estimate_remaining_times();
        for index in 0..goal.nodes.len() {
            let node = &mut goal.nodes[index];
            node.outcome = None;
            node.input = None;
            node.was_reopened = false;
            if matches!(
                node.record.status.state,
                NodeState::Error | NodeState::Cancelled
            ) {
                let waiting = Status::plain(NodeState::Waiting);
                transition(goal.edit(index), Transition::To(waiting));
            }
        }
    }

    pub fn resume(&mut self) {
        if self.goal.record.cancelling {
            self.goal.is_active = true;
            return;
        }
        let status = &self.goal.record.status;
        let can_resume = match status.cause {
            Some(Cause::After) => false,
            Some(Cause::Client) => true,
            _ => matches!(status.state, GoalState::Running | GoalState::Error),
        };
        let has_failed_job = self.goal.answers.values().any(Result::is_err);
        if can_resume && (!self.goal.is_active || has_failed_job) {
            self.restart();
        }
    }

    pub fn park(&mut self, status: Status<GoalState>) {
        if self.goal.is_active || self.goal.record.status.state != GoalState::Running {
            return;
        }
        self.goal.record.status = status;
        for index in 0..self.goal.nodes.len() {
            if matches!(
                self.goal.nodes[index].record.status.state,
                NodeState::Running | NodeState::Verifying
            ) {
                let waiting = Status::plain(NodeState::Waiting);
                transition(self.goal.edit(index), Transition::To(waiting));
            }
        }
    }
}
