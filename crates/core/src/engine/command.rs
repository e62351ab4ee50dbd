//! What people and the daemon tell a goal to do, and how a run ends.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::assembly::AssemblyOutcome;
use super::goal::{Actor, JobKey, Queues};
use super::turn::GoalStep;
use super::{Effect, Event, NoopRun, Question, Refusal, Replanned, RunInputs, StalenessUpdate};
use crate::plan::{Plan, Subject};
use crate::record::{
    Cause, Digest, GoalState, NodeName, NodeState, Origin, Status, Tally, Verdict,
};

pub struct Run {
    pub origin: Origin,
    pub inputs: RunInputs,
    pub fresh: FreshAttempts,
    /// The nodes whose landed work the base has lost altogether, and that are to do it again.
    pub reverted: Vec<NodeName>,
    /// Verify again, but call no agent.
    pub refresh: bool,
    /// How long each node's agents took in an earlier goal of the same pipeline, in milliseconds.
    pub durations: HashMap<NodeName, u64>,
}

/// Which rejected and cancelled nodes get fresh attempts.
#[derive(Clone, Debug, PartialEq)]
pub enum FreshAttempts {
    All,
    Only(NodeName),
    None,
}

impl GoalStep<'_> {
    pub fn apply(&mut self, event: Event) -> Result<(), Refusal> {
        match event {
            Event::Run(run) => self.run(*run)?,
            Event::NoopRun(_) => return Err(NoopRun::refusal()),
            Event::Resume => self.resume(),
            Event::Park(status) => self.park(status),
            Event::Cancel => self.cancel()?,
            Event::Approve { node, patch } => self.approve(&node, patch)?,
            Event::Reject { node, reason } => self.send_back(&node, reason)?,
            Event::StalenessUpdated(marks) => self.mark(*marks),
            Event::Landed => self.land()?,
            Event::PartlyLanded(nodes) => self.land_part(&nodes),
            Event::Ruled(ruling) => self.rule(ruling),
            Event::Charged(charge) => self.charge(*charge),
            Event::Reviewed(key, opinion) => self.reviewed(key, opinion),
            Event::Notified(notice) => self.goal.record.notified = notice,
            Event::Done { job, outcome } => self.done(job, outcome),
        }
        Ok(())
    }

    fn run(&mut self, run: Run) -> Result<(), Refusal> {
        if let FreshAttempts::Only(name) = &run.fresh {
            let state = self.goal.nodes[self.find(name)?].record.status.state;
            if matches!(state, NodeState::Accepted | NodeState::Paused) {
                let advice = "to send it back to its owner, use `gatework reject`";
                return Err(Refusal(format!("{name} is {}; {advice}", state.name())));
            }
        }
        let record = &self.goal.record;
        let state = record.status.state;
        let same = run.inputs.match_last_run(record) && record.refresh == run.refresh;
        if state != GoalState::Running || !same || record.run == 0 {
            let record = &mut self.goal.record;
            (record.run, record.started) = (record.run + 1, self.now);
        }
        self.release_all();
        if !same {
            self.replace_plan(run.inputs.plan, false);
        }
        run.reverted.iter().for_each(|name| self.take_back(name));
        for index in 0..self.goal.nodes.len() {
            let name = &self.goal.plan.nodes[index].name;
            let is_named =
                run.fresh == FreshAttempts::All || run.fresh == FreshAttempts::Only(name.clone());
            let record = self.goal.edit(index);
            match record.status.state {
                NodeState::Rejected | NodeState::Cancelled if is_named => {
                    record.granted = record.attempts;
                    self.show(index, Status::plain(NodeState::Waiting));
                }
                NodeState::Accepted | NodeState::Stale if !state.is_mid_run() => {
                    record.granted = record.attempts;
                }
                _ => {}
            }
        }
        let record = &mut self.goal.record;
        (record.origin, record.base, record.refresh) = (run.origin, run.inputs.base, run.refresh);
        (record.definition, record.seen, record.broken) =
            (run.inputs.definition, run.inputs.definition, None);
        record.toolchains = run.inputs.toolchains;
        self.goal.durations = run.durations;
        self.restart();
        if let Some(status) = run.inputs.hold {
            self.effects
                .extend(self.goal.jobs.keys().copied().map(Effect::Stop));
            (self.goal.record.status, self.goal.active) = (status, false);
        }
        Ok(())
    }

    /// Takes up the plan that a delegation has made, within the run.
    pub fn go_on_with(&mut self, Replanned { definition, plan }: Replanned) {
        self.release_all();
        self.replace_plan(plan, true);
        (self.goal.record.definition, self.goal.record.seen) = (definition, definition);
        self.restart();
    }

    /// Agents whose task is still the same go on, since their work can be merged, and so do
    /// reviewers, who are paid for. All else stops.
    fn replace_plan(&mut self, plan: Arc<Plan>, keeps_gates: bool) {
        self.goal.adopt(plan.clone());
        self.goal.answers.clear();
        let nodes = &self.goal.nodes;
        self.goal.pending.retain(|key, (job, _)| {
            let JobKey::Call(name) = key else {
                let goes_on = matches!(key, JobKey::Review(_))
                    || keeps_gates && matches!(key, JobKey::Gate(_));
                self.effects
                    .extend((!goes_on).then_some(Effect::Stop(*job)));
                return goes_on;
            };
            let is_wanted = plan.find(name).is_some_and(|index| {
                let task = plan.spec_hashes(Subject::Node(index)).task;
                nodes[index]
                    .record
                    .call
                    .as_ref()
                    .is_some_and(|call| call.spec_hashes.task == task)
            });
            self.effects
                .extend((!is_wanted).then_some(Effect::Stop(*job)));
            true
        });
        for name in self.goal.shelved_names() {
            if !self.goal.pending.contains_key(&JobKey::Call(name.clone())) {
                self.drop_call(&name);
            }
        }
    }

    /// Works everything out again from the records. Whatever is in flight goes on.
    pub fn restart(&mut self) {
        self.release_all();
        let goal = &mut *self.goal;
        goal.answers.retain(|key, answer| {
            answer.is_ok() && matches!(key, JobKey::Question(Question::Tree(_)))
        });
        goal.pending
            .values_mut()
            .for_each(|(_, waiters)| waiters.clear());
        // The proof is saved when a publication starts, so an earlier one can't stand in.
        goal.pending
            .retain(|key, _| !matches!(key, JobKey::Question(Question::Publish(_))));
        goal.queues = Queues {
            now: (0..goal.nodes.len()).map(Actor::Node).collect(),
            ..Queues::default()
        };
        (goal.active, goal.accepted) = (true, 0);
        goal.rank();
        for index in 0..goal.nodes.len() {
            let node = &mut goal.nodes[index];
            (node.settled, node.input) = (None, None);
            if matches!(
                node.record.status.state,
                NodeState::Error | NodeState::Cancelled
            ) {
                goal.edit(index).status = Status::plain(NodeState::Waiting);
            }
        }
        let record = &mut goal.record;
        record.status = Status::plain(GoalState::Running);
        (record.cancelling, record.fault, record.ended) = (false, None, None);
        (record.revision, record.is_overruled) = (record.revision + 1, false);
        record.tally = Tally::default();
        self.forget_assembly();
    }

    fn release_all(&mut self) {
        (0..self.goal.nodes.len()).for_each(|index| self.release(index));
    }

    fn resume(&mut self) {
        let Status { state, cause, .. } = self.goal.record.status;
        let in_trouble = self.goal.answers.values().any(Result::is_err);
        if self.goal.record.cancelling {
            self.goal.active = true;
        } else if cause != Some(Cause::After)
            && (matches!(state, GoalState::Running | GoalState::Error)
                || cause == Some(Cause::Client))
            && (!self.goal.active || in_trouble)
        {
            self.restart();
        }
    }

    fn park(&mut self, status: Status<GoalState>) {
        if self.goal.active || self.goal.record.status.state != GoalState::Running {
            return;
        }
        self.goal.record.status = status;
        for index in 0..self.goal.nodes.len() {
            if matches!(
                self.goal.nodes[index].record.status.state,
                NodeState::Running | NodeState::Verifying
            ) {
                self.goal.edit(index).status = Status::plain(NodeState::Waiting);
            }
        }
    }

    fn cancel(&mut self) -> Result<(), Refusal> {
        let record = &mut self.goal.record;
        let was_watched = std::mem::take(&mut record.origin.watch);
        match record.status.state {
            GoalState::Cancelled => {}
            GoalState::Accepted | GoalState::Landed if was_watched => {}
            state @ (GoalState::Accepted | GoalState::Landed) => {
                return Err(Refusal(format!(
                    "{} is {}, so there is nothing to cancel",
                    record.id,
                    state.name()
                )));
            }
            _ => {
                record.status = Status::because(GoalState::Running, Cause::Cancelled, "cancelling");
                (record.cancelling, self.goal.active) = (true, true);
                record.revision += 1;
                self.goal.queues = Queues::default();
                self.release_all();
                self.effects
                    .extend(self.goal.jobs.keys().copied().map(Effect::Stop));
            }
        }
        Ok(())
    }

    fn approve(&mut self, name: &NodeName, patch: Option<Digest>) -> Result<(), Refusal> {
        let index = self.decidable(name)?;
        let record = self.goal.edit(index);

        let Some(pending) = record.pending else {
            let state = record.status.state.name();
            return Err(Refusal(format!(
                "{name} is {state}, not waiting for approval"
            )));
        };
        if patch.is_some_and(|patch| patch != pending) {
            return Err(Refusal(format!(
                "{name} now waits with another change than the one you approved"
            )));
        }
        record.approved.push(pending);
        self.restart();
        Ok(())
    }

    fn send_back(&mut self, name: &NodeName, reason: String) -> Result<(), Refusal> {
        let index = self.decidable(name)?;
        let record = &self.goal.nodes[index].record;
        let state = record.status.state;

        let has_plan = self.goal.plan.nodes[index].delegated.is_some();
        if !has_plan
            && !matches!(
                state,
                NodeState::Paused | NodeState::Accepted | NodeState::Stale
            )
        {
            let rule = "only work that passed its gate can be rejected";
            return Err(Refusal(format!("{name} is {}; {rule}", state.name())));
        }
        let is_fix = state == NodeState::Paused && record.delivered;
        let (pending, node) = (record.pending, &self.goal.nodes[index]);
        self.goal.record.fixes.retain(|fix| {
            &fix.node != name || is_fix && node.attempt(fix.attempt).map(|fix| fix.patch) != pending
        });
        let record = self.goal.edit(index);
        (record.objection, record.granted) = (Some(reason), record.attempts);
        if !is_fix {
            if record.landed.take() == record.head {
                record.head = None;
            }
            (record.retired, record.delivered) = (record.attempts, false);
            record.refused = record
                .acceptance
                .as_ref()
                .map(|acceptance| acceptance.patch);
            record.approved.clear();
            let rejected = record
                .acceptance
                .as_ref()
                .map(|acceptance| acceptance.attempt);
            record.passed.retain(|attempt| Some(*attempt) != rejected);
        }
        let record = &mut self.goal.record;
        if !record.status.state.is_mid_run() {
            (record.run, record.started) = (record.run + 1, self.now);
        }
        record.refresh = false;
        self.restart();
        self.show(index, Status::plain(NodeState::Waiting));
        Ok(())
    }

    fn decidable(&self, name: &NodeName) -> Result<usize, Refusal> {
        let record = &self.goal.record;
        match (record.status.state, record.status.cause) {
            (GoalState::Landed, _) => Err(Refusal(format!("{} has landed", record.id))),
            (_, Some(Cause::After)) => {
                Err(Refusal(format!("{} waits for another goal", record.id)))
            }
            _ if record.cancelling => Err(Refusal(format!("{} is being cancelled", record.id))),
            _ => self.find(name),
        }
        .and_then(|index| match self.goal.nodes[index].record.status.cause {
            Some(Cause::Question) => Err(Refusal(format!(
                "{name} waits for an answer; `gatework status {}` says how to give it",
                record.id
            ))),
            _ => Ok(index),
        })
    }

    fn find(&self, name: &NodeName) -> Result<usize, Refusal> {
        let missing = || Refusal(format!("{} has no node {name}", self.goal.record.id));
        self.goal.plan.find(name).ok_or_else(missing)
    }

    fn mark(&mut self, marks: StalenessUpdate) {
        if self.goal.active {
            return;
        }
        for (name, status) in marks.apply(&mut self.goal.record) {
            self.goal.edit_named(&name).record.status = status;
        }
    }

    /// Nothing more can move: says how the run ended.
    pub fn conclude(&mut self) {
        let status = match self.goal.record.cancelling {
            true => self.finish_cancelling(),
            false => self.verdict_on_run(),
        };
        let (goal, run) = (&*self.goal, self.goal.record.run);
        let called = |index: &usize| {
            goal.nodes[*index]
                .attempts
                .iter()
                .filter(|a| a.call.run == run)
                .count()
        };
        let accepted =
            || (0..goal.nodes.len()).filter_map(|index| Some((index, self.delivered(index)?)));
        let own_gates = self.count_reused(accepted().map(|(_, acceptance)| &acceptance.verdict));
        let tally = Tally {
            calls: goal
                .charges
                .values()
                .filter(|charge| charge.run == run)
                .count() as u32,
            gates: goal
                .verdicts
                .values()
                .filter(|verdict| verdict.run == run)
                .count() as u32,
            reused_calls: accepted().filter(|(index, _)| called(index) == 0).count() as u32,
            reused_gates: own_gates.max(goal.record.tally.reused_gates),
        };
        let record = &mut self.goal.record;
        (record.status, record.tally, record.ended) = (status, tally, Some(self.now));
        (record.cancelling, self.goal.active) = (false, false);
    }

    pub fn count_reused<'v>(&self, verdicts: impl Iterator<Item = &'v Verdict>) -> u32 {
        count_gates(verdicts.filter(|verdict| verdict.run < self.goal.record.run))
    }

    fn finish_cancelling(&mut self) -> Status<GoalState> {
        use NodeState::{Accepted, Blocked, Cancelled, Rejected, Stale};
        const REASON: &str = "cancelled by a person";
        for index in 0..self.goal.nodes.len() {
            let record = self.goal.edit(index);
            if !matches!(record.status.state, Accepted | Stale | Rejected | Blocked) {
                record.status = Status::because(Cancelled, Cause::Cancelled, REASON);
                record.pending = None;
            }
        }
        Status::because(GoalState::Cancelled, Cause::Cancelled, REASON)
    }

    fn verdict_on_run(&mut self) -> Status<GoalState> {
        let gave_up = if self.goal.record.refresh {
            GoalState::Stale
        } else {
            GoalState::Rejected
        };
        // What a person can do something about comes first.
        for (node_state, cause, goal_state) in [
            (NodeState::Error, None, GoalState::Error),
            (NodeState::Paused, None, GoalState::Paused),
            (NodeState::Waiting, Some(Cause::Budget), GoalState::Paused),
            (NodeState::Rejected, None, gave_up),
            (NodeState::Stale, None, GoalState::Stale),
        ] {
            let standings = self.goal.nodes.iter().map(|node| &node.record.status);
            let mut named = self.goal.plan.nodes.iter().zip(standings);
            if let Some((node, status)) = named.find(|(_, status)| {
                status.state == node_state && cause.is_none_or(|cause| status.cause == Some(cause))
            }) {
                let reason = status
                    .reason
                    .as_ref()
                    .map(|reason| format!("{}: {reason}", node.name));
                return Status {
                    state: goal_state,
                    cause: status.cause,
                    reason,
                };
            }
        }
        match &self.goal.ending {
            Some(AssemblyOutcome::Published) => Status::plain(GoalState::Accepted),
            Some(AssemblyOutcome::Failed(fault)) => {
                self.goal.record.fault = Some(fault.clone());
                Status::for_fault(gave_up, fault)
            }
            Some(AssemblyOutcome::Held(status)) => status.clone(),
            None => Status::because(GoalState::Error, Cause::Environment, STUCK),
        }
    }
}

pub fn count_gates<'v>(verdicts: impl Iterator<Item = &'v Verdict>) -> u32 {
    HashSet::<&Digest>::from_iter(verdicts.map(|verdict| &verdict.key)).len() as u32
}

/// No run should end so. The simulation asserts that none does.
pub const STUCK: &str = "nothing can move, and gatework can't tell why; please report this";
