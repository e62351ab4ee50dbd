//! Holds the working state of one goal: its records, and what is known or under way in this run.
//! It also finds the records that have changed, so that they are saved.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::assembly::{Assembled, AssemblyOutcome};
use super::board::DecisionRestarts;
use super::job_requests::{AwaitedJob, JobKey, RunningJob};
use super::queues::Queues;
use super::{Answer, Effect, HeldLocks, JobId, Replanned, Run};
use crate::plan::{Plan, Subject};
use crate::record::{
    Acceptance, Attempt, Charge, Digest, GoalId, GoalRecord, GoalState, History, Millis, NodeName,
    NodeRecord, Oid, Opinion, Row, Verdict,
};

pub(super) struct LiveGoal {
    pub record: GoalRecord,
    pub plan: Arc<Plan>,
    /// The nodes are in the plan's order.
    pub nodes: Vec<LiveNode>,
    /// The plan no longer has these nodes. Their artifacts are kept in case they come back.
    pub removed_nodes: BTreeMap<NodeName, LiveNode>,
    /// Each gate key has its latest verdict here.
    pub verdicts: HashMap<Digest, Verdict>,
    pub opinions: HashMap<Digest, Opinion>,
    pub charges: BTreeMap<u32, Charge>,
    /// Each node's agents took this many milliseconds in an earlier goal of the same pipeline.
    pub earlier_durations: HashMap<NodeName, u64>,
    /// Each of these agents can take no call until this time.
    pub usage_limits: HashMap<String, Millis>,
    /// The user's daily limit is reached, for this reason, so no agent is called until a restart.
    pub daily_limit: Option<String>,

    /// The goal is being worked on.
    pub is_active: bool,
    /// The run goes on with this plan once the present move has ended.
    pub next_plan: Option<Replanned>,
    /// Everything is to be worked out again once the present move has ended.
    pub must_restart: bool,
    pub queues: Queues,
    pub jobs: BTreeMap<JobId, RunningJob>,
    pub awaited: HashMap<JobKey, AwaitedJob>,
    /// An error says what kept the job from giving an answer.
    pub answers: HashMap<JobKey, Result<Answer, String>>,
    /// The gates with these keys are running in a cluster.
    pub gates_on_cluster: Vec<Digest>,
    /// This many nodes have the outcome `Accepted`.
    pub accepted_nodes: usize,
    pub assembled: Option<Arc<Assembled>>,
    /// The first gates on `assembled` have passed with these verdicts, and aren't looked up again.
    pub assembly_passes: Vec<Verdict>,
    pub assembly_outcome: Option<AssemblyOutcome>,

    saved_record: Option<GoalRecord>,
    /// Only the records of these nodes may have changed since the last save.
    edited_nodes: BTreeSet<NodeName>,
}

#[derive(Default)]
pub(super) struct LiveNode {
    pub record: NodeRecord,
    /// The oldest attempt comes first.
    pub attempts: Vec<Arc<Attempt>>,
    /// It is None until the node has ended in this run.
    pub outcome: Option<NodeOutcome>,
    /// The node starts from this tree in this run.
    pub input: Option<Oid>,
    /// The node has had to wait for something upstream in this run, and so have all nodes downstream.
    pub was_reopened: bool,
    /// The node keeps its locks from one job to the next.
    pub kept_locks: Option<HeldLocks>,
    pub decision_restarts: DecisionRestarts,
    /// The longest path from the node's start to the goal's end is expected to take this long.
    pub remaining_millis: u64,
    saved_record: Option<NodeRecord>,
}

/// Says how a node ended in this run, for the nodes that wait for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NodeOutcome {
    Accepted,
    Failed,
}

impl LiveGoal {
    pub fn new(id: GoalId, run: &Run) -> Self {
        let record = GoalRecord {
            id,
            origin: run.origin.clone(),
            definition: run.inputs.definition,
            last_valid_definition: run.inputs.definition,
            base: run.inputs.base,
            toolchains: run.inputs.toolchains.clone(),
            run: 0,
            refresh: false,
            cancelling: false,
            status: Default::default(),
            fault: None,
            pipeline_error: None,
            fixes: Vec::new(),
            verified: None,
            branch_tip: None,
            is_branch_behind: false,
            adopted: None,
            accepted: None,
            queued: None,
            left_out: None,
            pull_request: None,
            approving_review: None,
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
            saved_record: None,
            ..Self::load(History::new(record), run.inputs.plan.clone())
        }
    }

    pub fn load(history: History, plan: Arc<Plan>) -> Self {
        let mut nodes = BTreeMap::new();
        for (name, record) in history.nodes {
            let node = LiveNode {
                saved_record: Some(record.clone()),
                record,
                ..LiveNode::default()
            };
            nodes.insert(name, node);
        }
        for (name, attempt) in history.attempts {
            nodes.entry(name).or_default().attempts.push(attempt);
        }
        let verdicts = history.verdicts.into_iter();
        let charges = history.charges.into_iter();
        let mut goal = Self {
            saved_record: Some(history.goal.clone()),
            record: history.goal,
            plan: plan.clone(),
            nodes: Vec::new(),
            // `set_plan` takes the plan's nodes out of these.
            removed_nodes: nodes,
            verdicts: verdicts.map(|verdict| (verdict.key, verdict)).collect(),
            opinions: history.opinions.into_iter().collect(),
            charges: charges.map(|charge| (charge.id, charge)).collect(),
            earlier_durations: HashMap::new(),
            usage_limits: HashMap::new(),
            daily_limit: None,
            is_active: false,
            next_plan: None,
            must_restart: false,
            queues: Queues::default(),
            jobs: BTreeMap::new(),
            awaited: HashMap::new(),
            answers: HashMap::new(),
            gates_on_cluster: Vec::new(),
            accepted_nodes: 0,
            assembled: None,
            assembly_passes: Vec::new(),
            assembly_outcome: None,
            edited_nodes: BTreeSet::new(),
        };
        goal.set_plan(plan);
        goal
    }

    /// Puts the nodes into the order of a plan, and sets aside those that it doesn't have.
    pub fn set_plan(&mut self, plan: Arc<Plan>) {
        for (spec, node) in self.plan.nodes.iter().zip(self.nodes.drain(..)) {
            self.removed_nodes.insert(spec.name.clone(), node);
        }
        for (position, spec) in plan.nodes.iter().enumerate() {
            let mut node = self.removed_nodes.remove(&spec.name).unwrap_or_default();
            let record = &mut node.record;
            record.position = Some(position);
            record.parent = spec.parent.map(|parent| plan.nodes[parent].name.clone());
            if !spec.agents.iter().any(|agent| agent.name == record.agent) {
                record.agent = spec.agents[0].name.clone();
            }
            if !spec.delegate {
                record.plan = None;
            }
            self.edited_nodes.insert(spec.name.clone());
            self.nodes.push(node);
        }
        for (name, node) in &mut self.removed_nodes {
            node.record.position = None;
            self.edited_nodes.insert(name.clone());
        }
        self.plan = plan;
    }

    /// Returns the acceptance that the nodes downstream build on in this run.
    pub fn delivered(&self, index: usize) -> Option<&Acceptance> {
        let node = &self.nodes[index];
        if node.outcome != Some(NodeOutcome::Accepted) {
            return None;
        }
        node.record.acceptance.as_ref()
    }

    pub fn task_hash(&self, index: usize) -> Digest {
        self.plan.spec_hashes(Subject::Node(index)).task
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// Lists the nodes whose agents are running.
    pub fn running_calls(&self) -> impl Iterator<Item = &NodeName> {
        self.jobs.values().filter_map(|job| match &job.key {
            JobKey::Call(name) => Some(name),
            _ => None,
        })
    }

    /// A node's record must be changed through this or `edit_named`, so that the change is saved.
    pub fn edit(&mut self, index: usize) -> &mut NodeRecord {
        self.edited_nodes
            .insert(self.plan.nodes[index].name.clone());
        &mut self.nodes[index].record
    }

    /// Unlike `edit`, this also reaches a node that the plan doesn't have.
    pub fn edit_named(&mut self, name: &NodeName) -> &mut LiveNode {
        self.edited_nodes.insert(name.clone());
        match self.plan.find(name) {
            Some(index) => &mut self.nodes[index],
            None => self.removed_nodes.entry(name.clone()).or_default(),
        }
    }

    /// Adds a row for each record that changed. The nodes come first, so that the goal's news is last.
    pub fn save_changes(&mut self, effects: &mut Vec<Effect>) {
        self.save_changed_nodes(effects);
        if self.plan.notify.is_some() && self.has_just_paused_or_ended() {
            self.record.notices += 1;
        }
        if self.saved_record.as_ref() == Some(&self.record) {
            return;
        }
        let old = self.saved_record.replace(self.record.clone());
        effects.push(Effect::Save {
            goal: self.record.id.clone(),
            row: Row::Goal(self.record.clone().into()),
            news: old.is_none_or(|old| is_goal_news(&old, &self.record)),
        });
    }

    fn save_changed_nodes(&mut self, effects: &mut Vec<Effect>) {
        let mut saves = Vec::new();
        for name in std::mem::take(&mut self.edited_nodes) {
            let node = match self.plan.find(&name) {
                Some(index) => self.nodes.get_mut(index),
                None => self.removed_nodes.get_mut(&name),
            };
            let Some(node) = node else { continue };
            if node.saved_record.as_ref() == Some(&node.record) {
                continue;
            }
            let old = node.saved_record.replace(node.record.clone());
            let save = Effect::Save {
                goal: self.record.id.clone(),
                row: Row::Node(name, node.record.clone().into()),
                news: is_node_news(old.as_ref(), &node.record),
            };
            saves.push((node.record.position, save));
        }
        saves.sort_by_key(|(position, _)| *position);
        effects.extend(saves.into_iter().map(|(_, save)| save));
    }

    /// Whether a run has paused or ended since the last save. Going stale and landing don't count.
    fn has_just_paused_or_ended(&self) -> bool {
        let state = self.record.status.state;
        if matches!(
            state,
            GoalState::Running | GoalState::Stale | GoalState::Landed
        ) {
            return false;
        }
        let Some(old) = &self.saved_record else {
            return true;
        };
        let has_left_a_run = old.status.state.is_mid_run() && old.status.state != state;
        old.run != self.record.run || has_left_a_run
    }
}

impl LiveNode {
    pub fn attempt(&self, number: u32) -> Option<&Arc<Attempt>> {
        let mut newest_first = self.attempts.iter().rev();
        newest_first.find(|attempt| attempt.number() == number)
    }

    /// Returns the attempt that the next one starts from.
    pub fn head(&self) -> Option<&Arc<Attempt>> {
        self.attempt(self.record.head?)
    }
}

pub(super) fn is_goal_news(old: &GoalRecord, new: &GoalRecord) -> bool {
    old.status != new.status
        || old.pipeline_error != new.pipeline_error
        || old.run != new.run
        || old.queued.is_some() != new.queued.is_some()
}

fn is_node_news(old: Option<&NodeRecord>, new: &NodeRecord) -> bool {
    new.position.is_some()
        && old.is_none_or(|old| old.status != new.status || old.calls != new.calls)
}
