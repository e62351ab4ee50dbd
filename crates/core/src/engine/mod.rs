//! Makes every scheduling decision: `(state, event) -> (state, effects)`. The engine does no I/O,
//! reads no clock and has no async code.
//!
//! A node's next action is worked out from the top each time, as plain code over recorded facts.
//! Where that code needs something unknown, it asks for a job and stops, and the job's outcome wakes
//! it. So no running job has to be stored, and recovery after a crash is the same code as running.
//!
//! To read the engine, begin with `step`, which chooses who moves next, and go on to `node` and
//! `assembly`. A run and `staleness` apply the same rules, which are in `acceptance_rules`.

mod acceptance_rules;
mod agent_call;
mod artifacts;
mod assembly;
mod assembly_proof;
mod board;
mod budget;
mod commands;
mod conclusion;
mod culprit;
mod delegation;
mod event;
#[cfg(test)]
mod fakes;
mod forecast;
mod gates;
mod idle_events;
mod inputs;
mod job;
mod job_outcomes;
mod job_requests;
mod landing;
mod landing_queue;
mod landing_rules;
mod live_goal;
mod locks;
mod node;
mod noop_run;
mod outside_work;
mod proof;
mod publish;
mod pull_request;
mod queues;
mod rebase_run;
mod repair;
mod review;
mod run;
mod shared_resources;
mod shared_verdict;
#[cfg(test)]
mod simulation;
mod staleness;
mod staleness_update;
mod step;
#[cfg(test)]
mod tests;
mod transition;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::plan::Plan;
use crate::record::{GoalId, History, Millis, NodeName};
use live_goal::LiveGoal;
use shared_resources::{LockOwner, SharedResources};
use step::GoalStep;

pub use board::PersonAction;
pub use event::{Effect, Event, LandedCopy, Refusal};
pub use forecast::{Lookups, WouldRun, forecast};
pub use inputs::{Predecessor, RunInputs};
pub use job::{
    Answer, CallBudget, CallOrder, ChangeFacts, Fitted, GateOrder, Handover, Job, JobId,
    JobOutcome, Question, Replanned, ReviewOrder, SealOrder, TreeQuestion, Work,
};
pub use landing_queue::{
    LandingRound, LeftGoal, QueueCandidate, QueueEvent, QueueGate, QueueJoin, QueueMove,
    QueuedGoal, Remedy, RoundOutcome, RoundStep, RoundTrees, StackedGoal, next_queue_moves,
    queue_order, why_it_cannot_queue,
};
pub use landing_rules::{LandingAttempt, LandingStep, landing_waits_for};
pub use noop_run::NoopRun;
pub use outside_work::{Adoption, OutsideWork};
pub use pull_request::PullRequestEvent;
pub use rebase_run::{RebaseRun, RebaseStep};
pub use run::{FreshAttempts, Run};
pub use shared_resources::HeldLocks;
pub use staleness::{Difference, NodeFreshness, Staleness};
pub use staleness_update::{StalenessReport, StalenessUpdate};
pub use watch::{needs_watching, watch_reruns};

/// Schedules all the goals of one repository.
pub struct Engine {
    goals: BTreeMap<GoalId, LiveGoal>,
    shared: SharedResources,
}

impl Engine {
    /// `gates` is how many gates may run at once on this machine, over all goals.
    pub fn new(gates: usize) -> Self {
        Self {
            goals: BTreeMap::new(),
            shared: SharedResources::new(gates),
        }
    }

    /// Applies an event to one goal, and then lets every goal make the moves that it can.
    pub fn step(&mut self, id: &GoalId, event: Event, now: Millis) -> Result<Vec<Effect>, Refusal> {
        if let Event::Run(run) = &event
            && !self.has(id)
        {
            self.goals
                .insert(id.clone(), LiveGoal::new(id.clone(), run));
        }
        let Some(goal) = self.goals.get_mut(id) else {
            return Err(Refusal(format!("there is no goal {id}")));
        };
        let mut effects = Vec::new();
        GoalStep::new(goal, &mut self.shared, &mut effects, now).apply(event)?;
        self.advance_all(&mut effects, now);
        Ok(effects)
    }

    fn advance_all(&mut self, effects: &mut Vec<Effect>, now: Millis) {
        // A goal may free a lock that an earlier goal of this pass waits for, which takes another pass.
        loop {
            let wakeups = self.shared.wakeups();
            for goal in self.goals.values_mut() {
                GoalStep::new(goal, &mut self.shared, effects, now).advance();
            }
            if self.shared.wakeups() == wakeups {
                break;
            }
        }
        for goal in self.goals.values_mut() {
            goal.save_changes(effects);
        }
    }

    /// Takes in a stored goal, which does nothing until an event starts it.
    pub fn load(&mut self, history: History, plan: Arc<Plan>) {
        let id = history.goal.id.clone();
        self.goals.insert(id, LiveGoal::load(history, plan));
    }

    /// Forgets the goals that have nothing under way. All that matters of them is stored.
    pub fn unload_idle(&mut self) {
        self.goals
            .retain(|_, goal| goal.is_active || goal.has_jobs());
    }

    pub fn has(&self, id: &GoalId) -> bool {
        self.goals.contains_key(id)
    }

    /// Lists the goals that the engine has. After `unload_idle`, these are the ones at work.
    pub fn goal_ids(&self) -> impl Iterator<Item = &GoalId> {
        self.goals.keys()
    }

    pub fn is_idle(&self) -> bool {
        self.goals.values().all(|goal| !goal.has_jobs())
    }

    /// Says whether `engine: auto` means a cluster for a goal, so that its gates need no local core.
    pub fn set_auto_engine_remote(&mut self, id: &GoalId, is_remote: bool) {
        if is_remote {
            self.shared.goals_on_cluster.insert(id.clone());
        } else {
            self.shared.goals_on_cluster.remove(id);
        }
    }

    /// Takes locks for work outside any run. Returns None while someone else holds one of them.
    pub fn borrow(&mut self, goal: &GoalId, locks: &[String]) -> Option<HeldLocks> {
        // No node has a line break in its name, so this owner differs from every other.
        let unique_name = format!("\n{}", self.shared.next_job_id().0);
        let owner = LockOwner {
            goal: goal.clone(),
            node: NodeName::from(unique_name.as_str()),
        };
        self.shared.take_locks(&owner, locks).ok()
    }

    /// Does the same for a gate, which also takes its room on this machine if any is free.
    pub fn borrow_for_gate(&mut self, goal: &GoalId, locks: &[String]) -> Option<HeldLocks> {
        let mut held = self.borrow(goal, locks)?;
        self.shared.add_gate_if_free(&mut held);
        Some(held)
    }

    /// Counts the gates that could start on this machine now.
    pub fn spare_gates(&self) -> usize {
        self.shared.free_gates
    }

    /// Releases locks that were taken for work outside any run, and moves those who waited for them.
    pub fn give_back(&mut self, locks: HeldLocks, now: Millis) -> Vec<Effect> {
        self.shared.release_locks(locks);
        let mut effects = Vec::new();
        self.advance_all(&mut effects, now);
        effects
    }

    /// Stops every job and starts no other. The outcomes of the stopped jobs are still recorded.
    pub fn halt(&mut self) -> Vec<Effect> {
        self.shared.is_halted = true;
        let jobs = self.goals.values().flat_map(|goal| goal.jobs.keys());
        jobs.copied().map(Effect::Stop).collect()
    }
}
