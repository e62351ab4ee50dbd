//! The state of one goal: its records, and what is known or in flight in this run.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::assembly::{Assembled, AssemblyOutcome};
use super::pool::HeldLocks;
use super::staleness::changed_tools;
use super::{Answer, Effect, JobId, Question, Replanned, Run};
use crate::plan::{Plan, Subject};
use crate::record::{
    Attempt, CallBudget, Charge, Digest, Fault, GoalId, GoalRecord, GoalState, History, NodeName,
    NodeRecord, NodeState, Oid, Opinion, Row, Verdict,
};

pub struct LiveGoal {
    pub record: GoalRecord,
    pub plan: Arc<Plan>,
    /// In the plan's order.
    pub nodes: Vec<LiveNode>,
    /// The latest for each gate key.
    pub verdicts: HashMap<Digest, Verdict>,
    pub opinions: HashMap<Digest, Opinion>,
    pub charges: BTreeMap<u32, Charge>,
    /// The plan to go on with after the present move.
    pub replanned: Option<Replanned>,
    /// All is to be worked out again after the present move.
    pub must_restart: bool,
    /// Whether the goal is being worked on.
    pub active: bool,
    pub answers: HashMap<JobKey, Result<Answer, String>>,
    pub jobs: BTreeMap<JobId, RunningJob>,
    /// The job that each key waits for, and who waits.
    pub pending: HashMap<JobKey, (JobId, BTreeSet<Actor>)>,
    pub queues: Queues,
    /// The keys of the gates that are under way in a cluster.
    pub gates_on_cluster: Vec<Digest>,
    pub assembled: Option<Arc<Assembled>>,
    pub ending: Option<AssemblyOutcome>,
    /// Nodes with `Settled::Accepted`.
    pub accepted: usize,
    pub durations: HashMap<NodeName, u64>,
    /// Nodes that the pipeline no longer has.
    shelved: BTreeMap<NodeName, LiveNode>,
    saved: Option<GoalRecord>,
    touched: BTreeSet<NodeName>,
}

#[derive(Default)]
pub struct LiveNode {
    pub record: NodeRecord,
    pub attempts: Vec<Arc<Attempt>>,
    pub settled: Option<NodeOutcome>,
    pub input: Option<Oid>,
    /// Its locks, kept from one job to the next.
    pub hold: Option<HeldLocks>,
    /// A run, and how often its decisions have sent others back to work in that.
    pub upsets: (u32, u32),
    /// The time that the longest path from its start to the goal's end is expected to take.
    pub remaining: u64,
    saved: Option<NodeRecord>,
}

/// How a node ended in this run, for those that wait on it.
#[derive(Clone, Copy, PartialEq)]
pub enum NodeOutcome {
    Accepted,
    Failed,
}

/// A part of the goal that makes its own moves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Actor {
    Node(usize),
    Assembly,
}

/// What a job finds out.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum JobKey {
    Question(Question),
    Gate(Digest),
    Call(NodeName),
    Review(Digest),
    Seal,
}

pub struct RunningJob {
    pub key: JobKey,
    pub hold: HeldLocks,
    /// That of an agent or a reviewer.
    pub call_budget: Option<CallBudget>,
    pub is_over_budget: bool,
}

/// Who must look again: now, or once there is a slot for an agent, room for a gate, or a change
/// in who holds locks.
#[derive(Default)]
pub struct Queues {
    pub now: BTreeSet<Actor>,
    /// The longest remaining path first, and else in the plan's order.
    pub slot: BTreeSet<(Reverse<u64>, Actor)>,
    pub local_gate: BTreeSet<Actor>,
    pub cluster_gate: BTreeSet<Actor>,
    pub turn: BTreeSet<Actor>,
    pub epoch: u64,
}

impl LiveNode {
    pub fn attempt(&self, number: u32) -> Option<&Arc<Attempt>> {
        self.attempts
            .iter()
            .rev()
            .find(|attempt| attempt.number() == number)
    }
}

impl LiveGoal {
    pub fn new(id: GoalId, run: &Run) -> Self {
        let goal = GoalRecord {
            id,
            origin: run.origin.clone(),
            definition: run.inputs.definition,
            seen: run.inputs.definition,
            base: run.inputs.base,
            toolchains: run.inputs.toolchains.clone(),
            run: 0,
            refresh: false,
            cancelling: false,
            status: Default::default(),
            fault: None,
            broken: None,
            fixes: Vec::new(),
            verified: None,
            revision: 0,
            landings: 0,
            charges: 0,
            binding_decisions: Default::default(),
            is_overruled: false,
            tally: Default::default(),
            notices: 0,
            notified: 0,
            started: 0,
            ended: None,
        };
        Self {
            saved: None,
            ..Self::load(History::new(goal), run.inputs.plan.clone())
        }
    }

    pub fn load(history: History, plan: Arc<Plan>) -> Self {
        let mut shelved = BTreeMap::from_iter(history.nodes.into_iter().map(|(name, record)| {
            (
                name,
                LiveNode {
                    saved: Some(record.clone()),
                    record,
                    ..LiveNode::default()
                },
            )
        }));
        for (name, attempt) in history.attempts {
            shelved.entry(name).or_default().attempts.push(attempt);
        }
        let mut goal = Self {
            saved: Some(history.goal.clone()),
            record: history.goal,
            plan: plan.clone(),
            nodes: Vec::new(),
            verdicts: history
                .verdicts
                .into_iter()
                .map(|verdict| (verdict.key, verdict))
                .collect(),
            opinions: history.opinions.into_iter().collect(),
            charges: history
                .charges
                .into_iter()
                .map(|charge| (charge.id, charge))
                .collect(),
            replanned: None,
            must_restart: false,
            active: false,
            answers: HashMap::new(),
            jobs: BTreeMap::new(),
            pending: HashMap::new(),
            queues: Queues::default(),
            gates_on_cluster: Vec::new(),
            assembled: None,
            ending: None,
            accepted: 0,
            durations: HashMap::new(),
            shelved,
            touched: BTreeSet::new(),
        };
        goal.adopt(plan);
        goal
    }

    /// Lines the nodes up with a plan.
    pub fn adopt(&mut self, plan: Arc<Plan>) {
        let names = self.plan.nodes.iter().map(|node| node.name.clone());
        self.shelved.extend(names.zip(self.nodes.drain(..)));
        for (position, spec) in plan.nodes.iter().enumerate() {
            let mut node = self.shelved.remove(&spec.name).unwrap_or_default();
            node.record.position = Some(position);
            node.record.parent = spec.parent.map(|parent| plan.nodes[parent].name.clone());
            if spec
                .agents
                .iter()
                .all(|agent| agent.name != node.record.agent)
            {
                node.record.agent = spec.agents[0].name.clone();
            }
            if !spec.delegate {
                node.record.plan = None;
            }
            self.touched.insert(spec.name.clone());
            self.nodes.push(node);
        }
        for (name, node) in &mut self.shelved {
            node.record.position = None;
            self.touched.insert(name.clone());
        }
        self.plan = plan;
    }

    /// Works out each node's `remaining`, from the time that its agents last took. One that has
    /// never run counts as the mean of the others.
    pub fn rank(&mut self) {
        let known = self.plan.nodes.iter().zip(&self.nodes).map(|(spec, node)| {
            let run = node.attempts.last().map(|last| last.call.run);
            let own = node
                .attempts
                .iter()
                .filter(|attempt| Some(attempt.call.run) == run);
            run.map(|_| {
                own.map(|attempt| attempt.ended.saturating_sub(attempt.started))
                    .sum()
            })
            .or(self.durations.get(&spec.name).copied())
        });
        let known = Vec::from_iter(known);
        let mean =
            known.iter().flatten().sum::<u64>() / known.iter().flatten().count().max(1) as u64;
        for index in (0..self.nodes.len()).rev() {
            let later = self.plan.graph.after[index]
                .iter()
                .map(|later| self.nodes[*later].remaining)
                .max();
            self.nodes[index].remaining = known[index].unwrap_or(mean) + later.unwrap_or(0);
        }
    }

    pub fn place_in_line(&self, who: Actor) -> (Reverse<u64>, Actor) {
        (
            Reverse(if let Actor::Node(index) = who {
                self.nodes[index].remaining
            } else {
                0
            }),
            who,
        )
    }

    /// The way to change a record, so that the change is saved.
    pub fn edit(&mut self, index: usize) -> &mut NodeRecord {
        self.touched.insert(self.plan.nodes[index].name.clone());
        &mut self.nodes[index].record
    }

    pub fn edit_named(&mut self, name: &NodeName) -> &mut LiveNode {
        self.touched.insert(name.clone());
        match self.plan.find(name) {
            Some(index) => &mut self.nodes[index],
            None => self.shelved.entry(name.clone()).or_default(),
        }
    }

    /// The children of a plan that was withdrawn, as far as they had been rejected.
    pub fn failed_children(&self, parent: &NodeName) -> Vec<(NodeName, Fault)> {
        let children = self.shelved.iter().filter(|(name, node)| {
            name.is_below(parent) && node.record.status.state == NodeState::Rejected
        });
        children
            .filter_map(|(name, node)| Some((name.clone(), node.record.fault.clone()?)))
            .take(5)
            .collect()
    }

    pub fn shelved_names(&self) -> Vec<NodeName> {
        self.shelved.keys().cloned().collect()
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// The nodes whose agents are running.
    pub fn calls(&self) -> impl Iterator<Item = &NodeName> {
        self.jobs.values().filter_map(|flight| match &flight.key {
            JobKey::Call(name) => Some(name),
            _ => None,
        })
    }

    /// A pass stands for as long as its key and toolchain do. A failure stands for one run only: what
    /// isn't hashed, such as the network, may have been mended, and a gate costs less than an agent.
    pub fn verdict(&self, subject: Subject, key: &Digest) -> Option<&Verdict> {
        self.verdicts.get(key).filter(|verdict| {
            verdict.run == self.record.run
                || verdict.fault.is_none()
                    && changed_tools(&self.plan, &self.record.toolchains, subject, verdict)
                        .is_empty()
        })
    }

    /// Whether a run has paused or ended since the last save. Going stale and landing are neither.
    fn has_come_to_rest(&self) -> bool {
        let (state, run) = (self.record.status.state, self.record.run);
        !matches!(
            state,
            GoalState::Running | GoalState::Stale | GoalState::Landed
        ) && self.saved.as_ref().is_none_or(|old| {
            old.run != run || old.status.state.is_mid_run() && old.status.state != state
        })
    }

    /// Adds a row for each record that changed: the nodes' first, so that the goal's news is last.
    pub fn save(&mut self, effects: &mut Vec<Effect>) {
        let mut changed = Vec::new();
        for name in std::mem::take(&mut self.touched) {
            let node = match self.plan.find(&name) {
                Some(index) => self.nodes.get_mut(index),
                None => self.shelved.get_mut(&name),
            };
            let Some(LiveNode { record, saved, .. }) = node else {
                continue;
            };
            if saved.as_ref() != Some(record) {
                let old = saved.replace(record.clone());
                let news = record.position.is_some()
                    && old.is_none_or(|old| {
                        (&old.status, old.calls) != (&record.status, record.calls)
                    });
                changed.push((
                    record.position,
                    Row::Node(name, record.clone().into()),
                    news,
                ));
            }
        }
        changed.sort_by_key(|(position, ..)| *position);
        self.record.notices += u32::from(self.plan.notify.is_some() && self.has_come_to_rest());
        if self.saved.as_ref() != Some(&self.record) {
            let old = self.saved.replace(self.record.clone());
            let news = old.is_none_or(|old| is_news(&old, &self.record));
            changed.push((None, Row::Goal(self.record.clone().into()), news));
        }
        let goal = &self.record.id;
        effects.extend(changed.into_iter().map(|(_, row, news)| Effect::Save {
            goal: goal.clone(),
            row,
            news,
        }));
    }
}

pub fn is_news(old: &GoalRecord, new: &GoalRecord) -> bool {
    (&old.status, &old.broken, old.run) != (&new.status, &new.broken, new.run)
}
