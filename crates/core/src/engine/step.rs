//! Runs one step of one goal: applies an event, and then chooses who moves next until nobody can.

use std::sync::Arc;

use super::gates::GateSite;
use super::live_goal::LiveGoal;
use super::queues::Actor;
use super::shared_resources::SharedResources;
use super::{Effect, Event, NoopRun, Refusal};
use crate::plan::Plan;
use crate::record::{Millis, Row};

/// A goal, with all that it may change during one step. Most modules of the engine add methods to it.
pub(super) struct GoalStep<'a> {
    pub goal: &'a mut LiveGoal,
    pub shared: &'a mut SharedResources,
    pub effects: &'a mut Vec<Effect>,
    pub now: Millis,
    /// This actor is moving, so the jobs that are asked for will wake it.
    pub actor: Actor,
    /// The actor is moving because it was first in the queue for a free agent slot.
    is_first_for_slot: bool,
}

/// Says why a move can't be finished yet. The actor moves again when that may have changed.
pub(super) enum Wait {
    /// The actor waits for the outcome of a job.
    Job,
    /// The actor is queued for an agent slot, for room for a gate, or for a share of a budget.
    Queue,
    /// Another node holds the lock with this name.
    Lock(String),
    /// The actor waits for another node, or for a person.
    Others,
    /// Something went wrong that is not the fault of the work.
    Error(String),
    /// A budget is spent.
    Budget(String),
    /// This run is a refresh, and the actor needs a run that may call agents.
    Refresh(String),
}

impl<'a> GoalStep<'a> {
    pub fn new(
        goal: &'a mut LiveGoal,
        shared: &'a mut SharedResources,
        effects: &'a mut Vec<Effect>,
        now: Millis,
    ) -> Self {
        Self {
            goal,
            shared,
            effects,
            now,
            actor: Actor::Assembly,
            is_first_for_slot: false,
        }
    }

    pub fn apply(&mut self, event: Event) -> Result<(), Refusal> {
        match event {
            Event::Run(run) => self.start_run(*run)?,
            // A goal that the engine has is at work, so what was found of it while idle is out of date.
            Event::NoopRun(_) | Event::Rebase(_) => return Err(NoopRun::refusal()),
            Event::Resume => self.resume(),
            Event::Park(status) => self.park(status),
            Event::Cancel => self.cancel()?,
            Event::Approve { node, patch } => self.approve(&node, patch)?,
            Event::Reject { node, reason } => {
                self.send_back(&node, reason)?;
                self.goal.record.accepted = None;
                self.leave_queue("a person sent it back to its agent".into(), None);
            }
            Event::StalenessUpdated(update) => self.update_staleness(*update),
            Event::Landed(copy) => self.record_landing(copy)?,
            Event::Queue(event) => self.apply_queue_event(event)?,
            Event::PullRequest(event) => self.apply_pull_request_event(event)?,
            Event::PartlyLanded(nodes) => self.record_partial_landing(&nodes),
            Event::Adopt(adoption) => self.adopt_commits(*adoption)?,
            Event::DraftPublished(commit) => self.goal.record.set_branch_tip(commit),
            Event::Ruled(action) => self.apply_person_action(action),
            Event::Charged(charge) => self.record_charge(*charge),
            Event::UsageLimited { agent, until } => {
                self.goal.usage_limits.insert(agent, until);
            }
            Event::DailyLimitReached(reason) => self.stop_at_daily_limit(reason),
            Event::Reviewed(key, opinion) => self.record_opinion(key, opinion),
            Event::Notified(notice) => self.goal.record.notified = notice,
            Event::Done { job, outcome } => self.finish_job(job, outcome),
        }
        Ok(())
    }

    /// Makes every move that can be made, and ends the run if nothing is left to wait for.
    pub fn advance(&mut self) {
        if !self.goal.is_active || self.shared.is_halted {
            return;
        }
        while let Some(actor) = self.next_actor() {
            self.goal.leave_queues(actor);
            self.actor = actor;
            match actor {
                Actor::Node(index) => self.move_node(index),
                Actor::Assembly => self.move_assembly(),
            }
            if let Some(replanned) = self.goal.next_plan.take() {
                self.continue_with_plan(replanned);
            }
            if std::mem::take(&mut self.goal.must_restart) {
                self.restart();
            }
        }
        if !self.goal.has_jobs() && !self.goal.queues.has_outside_waiters() {
            self.conclude_run();
        }
    }

    /// Agent slots are given out last, so that everyone who wants one has joined the queue by then.
    fn next_actor(&mut self) -> Option<Actor> {
        if self.goal.record.cancelling {
            return None;
        }
        self.is_first_for_slot = false;
        let queues = &mut self.goal.queues;
        if queues.wakeups_seen != self.shared.wakeups() {
            queues.wakeups_seen = self.shared.wakeups();
            queues.ready.append(&mut queues.wakeup);
        }
        if let Some(actor) = queues.ready.pop_first() {
            return Some(actor);
        }
        for site in [GateSite::Local, GateSite::Cluster] {
            if self.has_room_for_gate(site)
                && let Some(actor) = self.gate_queue(site).pop_first()
            {
                return Some(actor);
            }
        }
        if self.goal.queues.agent_slot.is_empty() || !self.has_free_slot() {
            return None;
        }
        self.is_first_for_slot = true;
        Some(self.goal.queues.agent_slot.pop_first()?.actor)
    }

    /// An actor always queues for a slot, even a free one, so that the ready node with the highest
    /// priority gets it.
    pub fn await_agent_slot(&mut self) -> Result<(), Wait> {
        if self.is_first_for_slot && self.has_free_slot() {
            return Ok(());
        }
        let request = self.goal.slot_request(self.actor);
        self.goal.queues.agent_slot.insert(request);
        Err(Wait::Queue)
    }

    fn has_free_slot(&self) -> bool {
        let jobs = self.goal.jobs.values();
        let agents = jobs.filter(|job| job.key.takes_agent_slot()).count();
        agents < self.goal.plan.concurrency
    }

    /// Has the actor move again once a lock is freed or an agent has ended.
    pub fn queue_for_wakeup(&mut self) {
        self.goal.queues.wakeup.insert(self.actor);
    }

    /// Returns a handle on the plan that doesn't borrow the goal.
    pub fn plan(&self) -> Arc<Plan> {
        self.goal.plan.clone()
    }

    /// Stores a new fact. The records of the goal and its nodes are saved by `LiveGoal::save_changes`.
    pub fn save(&mut self, row: Row) {
        self.effects.push(Effect::Save {
            goal: self.goal.record.id.clone(),
            row,
            news: false,
        });
    }
}
