//! One goal's turn: who moves next, how they ask for jobs, and how outcomes come back.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::goal::{Actor, JobKey, LiveGoal, RunningJob};
use super::pool::{HeldLocks, SharedResources};
use super::{Answer, Effect, GateOrder, Job, JobId, JobOutcome, Question, TreeQuestion, Work};
use crate::pipeline::{Adapter, Agent, EngineChoice};
use crate::plan::{Plan, Subject};
use crate::record::{
    Attempt, CallBudget, Cause, Digest, Extent, Fix, Millis, NodeName, NodeState, Opinion, Role,
    Row, Status, Verdict, View,
};

pub struct GoalStep<'a> {
    pub goal: &'a mut LiveGoal,
    pub pool: &'a mut SharedResources,
    pub effects: &'a mut Vec<Effect>,
    pub now: Millis,
    /// Who is moving, and so is woken by the jobs asked for.
    pub who: Actor,
    /// It was the first in line for a slot that is free.
    is_called_up: bool,
}

/// Why a move can't be finished yet. Whoever gets this is woken when that may have changed.
pub enum Wait {
    Job,
    /// For a slot or for room.
    Queue,
    Lock(String),
    /// For another node, or for a person.
    Others,
    Trouble(String),
    Budget(String),
    /// For a run that may call agents.
    Refresh(String),
}

/// Where a gate runs. Each site has its own limit on gates at once.
#[derive(Clone, Copy)]
enum Site {
    Local,
    Cluster,
}

impl<'a> GoalStep<'a> {
    pub fn new(
        goal: &'a mut LiveGoal,
        pool: &'a mut SharedResources,
        effects: &'a mut Vec<Effect>,
        now: Millis,
    ) -> Self {
        Self {
            goal,
            pool,
            effects,
            now,
            who: Actor::Assembly,
            is_called_up: false,
        }
    }

    pub fn plan(&self) -> Arc<Plan> {
        self.goal.plan.clone()
    }

    /// Makes every move that can be made, and ends the run if nothing is left to wait for.
    pub fn advance(&mut self) {
        if !self.goal.active || self.pool.halted {
            return;
        }
        while let Some(who) = self.next() {
            let (place, queues) = (self.goal.place_in_line(who), &mut self.goal.queues);
            queues.slot.remove(&place);
            for queue in [
                &mut queues.local_gate,
                &mut queues.cluster_gate,
                &mut queues.turn,
            ] {
                queue.remove(&who);
            }
            self.who = who;
            match who {
                Actor::Node(index) => self.move_node(index),
                Actor::Assembly => self.move_assembly(),
            }
            if let Some(replanned) = self.goal.replanned.take() {
                self.go_on_with(replanned);
            }
            if std::mem::take(&mut self.goal.must_restart) {
                self.restart();
            }
        }
        let queues = &self.goal.queues;
        let is_anyone_waiting = [&queues.local_gate, &queues.cluster_gate, &queues.turn]
            .iter()
            .any(|queue| !queue.is_empty());
        if !self.goal.has_jobs() && !is_anyone_waiting {
            self.conclude();
        }
    }

    fn next(&mut self) -> Option<Actor> {
        if self.goal.record.cancelling {
            return None;
        }
        self.is_called_up = false;
        let queues = &mut self.goal.queues;
        if std::mem::replace(&mut queues.epoch, self.pool.epoch()) != self.pool.epoch() {
            queues.now.append(&mut queues.turn);
        }
        if let Some(who) = queues.now.pop_first() {
            return Some(who);
        }
        for site in [Site::Local, Site::Cluster] {
            if self.has_room_for_gate(site)
                && let Some(who) = self.gate_queue(site).pop_first()
            {
                return Some(who);
            }
        }
        self.is_called_up = !self.goal.queues.slot.is_empty() && self.has_slot();
        self.is_called_up
            .then(|| self.goal.queues.slot.pop_first())
            .flatten()
            .map(|(_, who)| who)
    }

    /// Even a free slot goes by the line, which all who can move now are let join first.
    pub fn await_slot(&mut self) -> Result<(), Wait> {
        if !self.is_called_up || !self.has_slot() {
            self.goal
                .queues
                .slot
                .insert(self.goal.place_in_line(self.who));
            return Err(Wait::Queue);
        }
        Ok(())
    }

    /// Has the mover look again once a lock is freed or an agent has ended.
    pub fn await_turn(&mut self) {
        self.goal.queues.turn.insert(self.who);
    }

    pub fn tree(&mut self, question: TreeQuestion) -> Result<Answer, Wait> {
        match question {
            TreeQuestion::Compose { onto, changes } if changes.is_empty() => {
                Ok(Answer::Composed(Ok(onto)))
            }
            question => self.ask(Question::Tree(question)),
        }
    }

    pub fn ask(&mut self, question: Question) -> Result<Answer, Wait> {
        self.answer(JobKey::Question(question.clone()), || Work::Ask(question))
    }

    pub fn answer(&mut self, key: JobKey, work: impl FnOnce() -> Work) -> Result<Answer, Wait> {
        self.known(&key)?
            .ok_or_else(|| self.start(key, work(), HeldLocks::default()))
    }

    /// None if a job has to be started for this key.
    pub fn known(&mut self, key: &JobKey) -> Result<Option<Answer>, Wait> {
        if let Some((_, waiters)) = self.goal.pending.get_mut(key) {
            waiters.insert(self.who);
            return Err(Wait::Job);
        }
        self.goal
            .answers
            .get(key)
            .cloned()
            .transpose()
            .map_err(Wait::Trouble)
    }

    pub fn start(&mut self, key: JobKey, work: Work, hold: HeldLocks) -> Wait {
        let id = self.pool.job_id();
        self.goal
            .pending
            .insert(key.clone(), (id, BTreeSet::from([self.who])));
        let call_budget = match &work {
            Work::Call(order) => Some(order.call_budget.clone()),
            Work::Review(order) => Some(order.call_budget.clone()),
            _ => None,
        };
        self.goal.jobs.insert(
            id,
            RunningJob {
                key,
                hold,
                call_budget,
                is_over_budget: false,
            },
        );
        let goal = self.goal.record.id.clone();
        let base = self.goal.record.base.tree;
        self.effects.push(Effect::Start(Job {
            id,
            goal,
            plan: self.plan(),
            base,
            work,
        }));
        Wait::Job
    }

    pub fn gate(&mut self, subject: Subject, view: View, extent: Extent) -> Result<Verdict, Wait> {
        self.gate_for(subject, view, extent, None)
    }

    pub fn gate_for(
        &mut self,
        subject: Subject,
        view: View,
        extent: Extent,
        attempt: Option<u32>,
    ) -> Result<Verdict, Wait> {
        let key = self.goal.plan.gate_key(subject, view, extent);
        if let Some(verdict) = self.goal.verdict(subject, &key) {
            return Ok(verdict.clone());
        }
        if let Actor::Node(index) = self.who {
            self.show(index, Status::plain(NodeState::Verifying));
        }
        self.known(&JobKey::Gate(key))?;
        let site = self.site_of(subject);
        if !self.has_room_for_gate(site) {
            let who = self.who;
            self.gate_queue(site).insert(who);
            return Err(Wait::Queue);
        }
        let hold = subject
            .node()
            .map_or(Ok(HeldLocks::default()), |node| self.take_locks(node))?;
        match site {
            Site::Cluster => self.goal.gates_on_cluster.push(key),
            Site::Local => self.pool.free_gates -= 1,
        }
        let (run, assembled) = (self.goal.record.run, self.who == Actor::Assembly);
        let sandbox = self.goal.plan.spec_hashes(subject).sandbox;
        let toolchain = self
            .goal
            .record
            .toolchains
            .get(&sandbox)
            .cloned()
            .unwrap_or_default();
        let order = GateOrder {
            subject,
            view,
            extent,
            key,
            run,
            attempt,
            assembled,
            toolchain,
        };
        Err(self.start(JobKey::Gate(key), Work::Gate(order), hold))
    }

    /// It goes by the contract that is checked. In the assembly, each may have its own engine.
    fn site_of(&self, subject: Subject) -> Site {
        match self.goal.plan.contract(subject).sandbox.engine {
            EngineChoice::Kubernetes => Site::Cluster,
            EngineChoice::Auto if self.pool.on_cluster.contains(&self.goal.record.id) => {
                Site::Cluster
            }
            _ => Site::Local,
        }
    }

    /// A gate in a cluster needs none of this machine's cores, so the goal's `concurrency` limits those.
    fn has_room_for_gate(&self, site: Site) -> bool {
        match site {
            Site::Cluster => self.goal.gates_on_cluster.len() < self.goal.plan.concurrency.max(4),
            Site::Local => self.pool.free_gates > 0,
        }
    }

    fn gate_queue(&mut self, site: Site) -> &mut BTreeSet<Actor> {
        match site {
            Site::Cluster => &mut self.goal.queues.cluster_gate,
            Site::Local => &mut self.goal.queues.local_gate,
        }
    }

    /// Lets a node's agent start once its sandbox is known to, and it has a slot, its turn and a budget.
    pub fn admit(
        &mut self,
        index: usize,
        agent: &Agent,
        role: Role,
        attempt: u32,
    ) -> Result<(CallBudget, HeldLocks), Wait> {
        let (plan, subject) = (self.plan(), Subject::Node(index));
        self.known(&JobKey::Call(plan.nodes[index].name.clone()))?;
        self.ask(Question::Probe(plan.first_with_sandbox_of(subject)))?;
        self.await_slot()?;
        if self.has_rival(index, role == Role::Fix) {
            self.await_turn();
            return Err(Wait::Others);
        }
        let hold = self.take_locks(index)?;
        match self.open_tab(subject, agent, role, attempt) {
            Ok(call_budget) => Ok((call_budget, hold)),
            Err(wait) => {
                self.pool.give_back(hold);
                Err(wait)
            }
        }
    }

    /// The graph keeps owners of one path apart while a run goes forward. But a rejection, a retry
    /// or a new plan can send a node back to work while an agent further down is still running.
    fn has_rival(&self, index: usize, repair: bool) -> bool {
        let plan = &self.goal.plan;
        self.goal.calls().any(|name| {
            let Some(other) = plan.find(name) else {
                return true;
            };
            let is_odd = self.goal.nodes[other]
                .record
                .call
                .as_ref()
                .is_some_and(|call| {
                    call.repair.is_some()
                        || call.spec_hashes.task != plan.spec_hashes(Subject::Node(other)).task
                });
            repair || is_odd || plan.graph.are_ordered(index, other)
        })
    }

    pub fn upstream_attempts(&self, index: usize, repair: bool) -> Vec<(NodeName, Arc<Attempt>)> {
        let plan = &self.goal.plan;
        let others = (0..plan.nodes.len()).filter(|other| *other != index);
        let upstream = others.filter(|other| repair || plan.graph.upstream[index].contains(*other));
        let accepted = upstream.filter_map(|other| {
            let attempt = self.goal.nodes[other].attempt(self.delivered(other)?.attempt)?;
            Some((plan.nodes[other].name.clone(), attempt.clone()))
        });
        accepted.collect()
    }

    /// Returns a hold for a job. A node that moves for itself gets one more, which lasts from its
    /// agent through its gate, so that nobody comes between them.
    fn take_locks(&mut self, index: usize) -> Result<HeldLocks, Wait> {
        let node = &self.goal.plan.nodes[index];
        let owner = (self.goal.record.id.clone(), node.name.clone());
        let hold = self.pool.take(&owner, &node.locks).map_err(|name| {
            self.goal.queues.turn.insert(self.who);
            Wait::Lock(name.into())
        })?;
        if self.who == Actor::Node(index) && self.goal.nodes[index].hold.is_none() {
            self.goal.nodes[index].hold = self.pool.take(&owner, &node.locks).ok();
        }
        Ok(hold)
    }

    pub fn release(&mut self, index: usize) {
        if let Some(hold) = self.goal.nodes[index].hold.take() {
            self.pool.give_back(hold);
        }
    }

    /// Shows on a node what it waits for.
    pub fn show_wait(&mut self, index: usize, wait: &Wait) {
        let status = match wait {
            Wait::Job | Wait::Queue | Wait::Others => return,
            Wait::Lock(name) => Status::because(
                NodeState::Waiting,
                Cause::Lock,
                format!("waits for the lock `{name}`"),
            ),
            Wait::Budget(reason) => Status::because(NodeState::Waiting, Cause::Budget, reason),
            Wait::Refresh(reason) => Status::because(NodeState::Stale, Cause::Changed, reason),
            Wait::Trouble(trouble) => {
                Status::because(NodeState::Error, Cause::Environment, trouble)
            }
        };
        self.show(index, status);
    }

    pub fn done(&mut self, job: JobId, outcome: JobOutcome) {
        let Some(RunningJob {
            key,
            hold,
            is_over_budget,
            ..
        }) = self.goal.jobs.remove(&job)
        else {
            return;
        };
        self.pool.give_back(hold);
        // A job of an earlier plan is no longer pending, and its answer would mislead.
        let is_wanted = self
            .goal
            .pending
            .get(&key)
            .is_some_and(|(pending, _)| *pending == job);
        if is_wanted && let Some((_, mut waiters)) = self.goal.pending.remove(&key) {
            self.goal.queues.now.append(&mut waiters);
        }
        match &key {
            JobKey::Gate(key) => {
                match self
                    .goal
                    .gates_on_cluster
                    .iter()
                    .position(|other| other == key)
                {
                    Some(index) => drop(self.goal.gates_on_cluster.swap_remove(index)),
                    None => self.pool.free_gates += 1,
                }
            }
            JobKey::Call(name) => self.call_ended(name, &outcome, is_over_budget),
            JobKey::Review(_) => self.pool.stir(),
            _ => {}
        }
        let answer = match outcome {
            JobOutcome::Answer(answer) => Ok(answer),
            JobOutcome::Trouble(trouble)
            | JobOutcome::Uncollected(trouble)
            | JobOutcome::Unfinished {
                trouble: Some(trouble),
                ..
            } => Err(trouble),
            JobOutcome::Opinion(opinion) => {
                let JobKey::Review(key) = key else {
                    unreachable!("only a review gives an opinion")
                };
                return self.reviewed(key, opinion);
            }
            JobOutcome::Evidence(evidence) => {
                self.goal
                    .verdicts
                    .insert(evidence.verdict.key, evidence.verdict.clone());
                return self.save(Row::Evidence(evidence));
            }
            JobOutcome::Attempt(_) | JobOutcome::Unfinished { .. } | JobOutcome::Interrupted => {
                return;
            }
        };
        if is_wanted {
            self.goal.answers.insert(key, answer);
        }
    }

    pub fn reviewed(&mut self, key: Digest, opinion: Opinion) {
        self.goal.opinions.insert(key, opinion.clone());
        self.save(Row::Opinion(key, opinion));
    }

    fn call_ended(&mut self, name: &NodeName, outcome: &JobOutcome, is_over_budget: bool) {
        self.pool.stir();
        self.goal
            .queues
            .now
            .extend(self.goal.plan.find(name).map(Actor::Node));
        if !matches!(outcome, JobOutcome::Uncollected(_)) {
            self.drop_call(name);
        } else if let Some(call) = &mut self.goal.edit_named(name).record.call {
            call.is_over_budget |= is_over_budget;
        }
        // A script that was interrupted starts afresh: it can't be told how far it had got.
        if let JobOutcome::Unfinished { work, .. } = outcome
            && (is_over_budget
                || work.call.is_over_budget
                || work.call_activity.question.is_some()
                || self.converses(name, &work.call.agent))
        {
            self.goal.edit_named(name).record.unfinished = Some(Attempt::clone(work).into());
        }
        let JobOutcome::Attempt(attempt) = outcome else {
            return;
        };
        let (attempt, node) = (
            Arc::new(Attempt::clone(attempt)),
            self.goal.edit_named(name),
        );
        node.attempts.push(attempt.clone());
        (node.record.attempts, node.record.unfinished) = (attempt.number(), None);
        match attempt.call.repair {
            None => node.record.head = Some(attempt.number()),
            Some(repair) if attempt.fault.is_none() => {
                let fixes = &mut self.goal.record.fixes;
                fixes.retain(|fix| (&fix.node, Some(fix.attempt)) != (name, repair.replaces));
                fixes.push(Fix {
                    node: name.clone(),
                    attempt: attempt.number(),
                    reads: attempt.call_activity.reads.clone(),
                });
                self.forget_assembly();
            }
            Some(_) => {}
        }
        self.save(Row::Attempt(name.clone(), attempt));
    }

    fn converses(&self, node: &NodeName, agent: &str) -> bool {
        let plan = &self.goal.plan;
        let mut owners = plan
            .find(node)
            .into_iter()
            .flat_map(|index| &plan.nodes[index].agents);
        owners.any(|owner| owner.name == agent && owner.adapter != Adapter::Script)
    }

    pub fn drop_call(&mut self, name: &NodeName) {
        if let Some(call) = self.goal.edit_named(name).record.call.take() {
            let goal = self.goal.record.id.clone();
            self.effects.push(Effect::Sweep {
                goal,
                node: name.clone(),
                serial: call.serial,
            });
        }
    }

    pub fn save(&mut self, row: Row) {
        self.effects.push(Effect::Save {
            goal: self.goal.record.id.clone(),
            row,
            news: false,
        });
    }
}
