//! Provides the fixture of the example tests. It does every job at once and in order, except for agents
//! and reviewers, whose part each test plays itself.

mod agents;
mod event_loop;
mod labels;

use std::collections::{BTreeMap, HashMap};

use crate::engine::fakes::{FakeRepository, definition};
use crate::engine::{
    CallOrder, Engine, Event, FreshAttempts, Job, JobId, PersonAction, Run, RunInputs, Staleness,
    StalenessReport, StalenessUpdate,
};
use crate::record::{
    Attempt, Base, Decision, GoalId, GoalRecord, GoalState, History, NodeRecord, NodeState, Origin,
    Status,
};

/// Every pipeline of a story begins with this.
const PREAMBLE: &str = "\
agents: {coder: {run: x}, senior: {run: x}, judge: {run: x}, critic: {run: x}}
defaults: {agent: coder, task: work}
";

/// This many gates may run at once on the story's machine.
pub const LOCAL_GATES: usize = 2;

pub struct Story {
    pub engine: Engine,
    pub repository: FakeRepository,
    pub base: Base,
    pub origin: Origin,
    /// The story's methods are about this goal.
    pub goal: GoalId,
    /// While this is on, a gate runs until the test finishes it.
    pub holds_gates: bool,
    pipelines: HashMap<GoalId, String>,
    jobs: BTreeMap<JobId, Job>,
    log: Vec<String>,
}

/// These methods set the scene, and act as a person would.
impl Story {
    /// The goal is named `goal`, and its base has one file, `readme`.
    pub fn new(pipeline: &str) -> Self {
        let mut repository = FakeRepository::default();
        let goal = GoalId::from_name("goal", None);
        Self {
            engine: Engine::new(LOCAL_GATES),
            base: repository.trees.commit([("readme".into(), 1)].into(), 0),
            repository,
            origin: Origin::default(),
            pipelines: [(goal.clone(), unindent(pipeline))].into(),
            goal,
            holds_gates: false,
            jobs: BTreeMap::new(),
            log: Vec::new(),
        }
    }

    /// Begins a story at the start of its first run.
    pub fn started(pipeline: &str) -> Self {
        let mut story = Self::new(pipeline);
        story.run();
        story
    }

    /// Begins a story after each node's agent has succeeded once, with no effects left to look at.
    pub fn after_first_attempts(pipeline: &str) -> Self {
        let mut story = Self::started(pipeline);
        for node in &story.repository.plan_of(&story.goal).nodes {
            story.succeeds(node.name.as_str());
        }
        story.effects();
        story
    }

    pub fn accepted(pipeline: &str) -> Self {
        let story = Self::after_first_attempts(pipeline);
        assert_eq!(story.state(), GoalState::Accepted);
        story
    }

    /// Adds a goal named `other`, and makes it the one that the story is about.
    pub fn add_other_goal(&mut self, pipeline: &str) {
        self.add_goal("other", pipeline);
    }

    /// Makes the new goal the one that the story is about.
    pub fn add_goal(&mut self, name: &str, pipeline: &str) {
        self.switch_to(name);
        self.pipelines.insert(self.goal.clone(), unindent(pipeline));
    }

    pub fn switch_to(&mut self, goal: &str) {
        self.goal = GoalId::from_name(goal, None);
    }

    pub fn edit(&mut self, old: &str, new: &str) {
        let pipeline = self.pipelines.get_mut(&self.goal).unwrap();
        assert_eq!(pipeline.matches(old).count(), 1, "{old} in {pipeline}");
        *pipeline = pipeline.replace(old, new);
    }

    /// Moves the base by a commit that writes one file.
    pub fn commit(&mut self, file: &str, number: u32) {
        let mut files = self.repository.trees.get(self.base.tree).clone();
        files.insert(file.into(), number);
        self.base = self.repository.trees.commit(files, 0);
    }

    pub fn upgrade_tools(&mut self) {
        self.repository.tools += 1;
    }

    pub fn inputs(&mut self) -> RunInputs {
        let text = format!("{PREAMBLE}{}", self.pipelines[&self.goal]);
        self.repository
            .inputs(&self.goal, definition(text), self.base)
    }

    pub fn next_run(&mut self) -> Run {
        Run {
            origin: self.origin.clone(),
            inputs: self.inputs(),
            fresh: FreshAttempts::All,
            reverted: Vec::new(),
            refresh: false,
            durations: HashMap::new(),
        }
    }

    pub fn run(&mut self) {
        self.run_with(|_| {});
    }

    pub fn run_with(&mut self, adjust: impl FnOnce(&mut Run)) {
        let mut run = self.next_run();
        adjust(&mut run);
        self.send(Event::Run(run.into()));
    }

    pub fn refresh(&mut self) {
        self.run_with(|run| {
            run.refresh = true;
            run.fresh = FreshAttempts::None;
        });
    }

    pub fn approve(&mut self, node: &str) {
        self.send(approval(node));
    }

    pub fn reject(&mut self, node: &str) {
        self.send(rejection(node));
    }

    pub fn decide(&mut self, key: &str, value: &str) {
        let action = PersonAction::Decide(key.into(), decision(value, None));
        self.send(Event::Ruled(action));
    }

    /// Moves the base to the verified commit.
    pub fn land(&mut self) {
        let verified = self.record().verified.clone().unwrap();
        self.base = Base {
            commit: verified.commit,
            tree: verified.tree,
        };
        self.send(Event::Landed(None));
    }

    /// Loses the engine and its jobs. What was stored stays.
    pub fn crash(&mut self) {
        self.engine = Engine::new(LOCAL_GATES);
        self.jobs.clear();
        self.log.clear();
    }

    pub fn staleness(&mut self) -> Staleness {
        let inputs = self.inputs();
        self.repository.staleness(&self.goal, &inputs, None)
    }

    pub fn with_report<T>(&mut self, read: impl FnOnce(&StalenessReport) -> T) -> T {
        read(&StalenessReport {
            inputs: &self.inputs(),
            staleness: &self.staleness(),
            goal: self.record(),
            nodes: &self.history().nodes,
        })
    }

    /// The reason of each stale node is "it changed".
    pub fn staleness_update(&mut self) -> StalenessUpdate {
        self.with_report(|report| {
            let stale = report.nodes_to_explain().into_iter();
            let reasons = stale.map(|(index, _)| (index, "it changed".into()));
            report.update(reasons.collect(), None)
        })
    }

    pub fn update_staleness(&mut self) {
        let update = self.staleness_update();
        self.send(Event::StalenessUpdated(update.into()));
    }
}

/// These methods tell what has happened.
impl Story {
    /// Lists the jobs that were started or stopped since this was last called, such as "call a",
    /// "gate a" or "stop call a". Work on trees and plans is left out.
    pub fn effects(&mut self) -> Vec<String> {
        std::mem::take(&mut self.log)
    }

    pub fn history(&self) -> &History {
        &self.repository.goals[&self.goal]
    }

    pub fn record(&self) -> &GoalRecord {
        &self.history().goal
    }

    pub fn state(&self) -> GoalState {
        self.record().status.state
    }

    /// Returns the goal's state and reason, as in "rejected: a: the agent exited with 1".
    pub fn status(&self) -> String {
        describe(self.state().name(), &self.record().status)
    }

    pub fn node(&self, name: &str) -> &NodeRecord {
        &self.history().nodes[&name.into()]
    }

    pub fn node_state(&self, name: &str) -> NodeState {
        self.node(name).status.state
    }

    pub fn node_status(&self, name: &str) -> String {
        describe(self.node_state(name).name(), &self.node(name).status)
    }

    /// Lists the files that the node's running agent starts from.
    pub fn input_files(&self, node: &str) -> Vec<String> {
        let files = self.repository.trees.get(self.call(node).call.input);
        files.keys().cloned().collect()
    }

    /// Lists the files of the commit that the goal's branch is at.
    pub fn published_files(&self) -> Vec<String> {
        let tree = self.repository.commits[&self.repository.branches[&self.goal]];
        self.repository.trees.get(tree).keys().cloned().collect()
    }
}

pub fn approval(node: &str) -> Event {
    Event::Approve {
        node: node.into(),
        patch: None,
    }
}

pub fn rejection(node: &str) -> Event {
    Event::Reject {
        node: node.into(),
        reason: "not like that".into(),
    }
}

/// `by` names a node, and None stands for a person.
pub fn decision(value: &str, by: Option<&str>) -> Decision {
    Decision {
        value: value.into(),
        why: None,
        by: by.map(String::from),
        version: 0,
    }
}

/// Notes in an attempt that its agent read this value, or found none.
pub fn note_read(attempt: &mut Attempt, key: &str, value: Option<&str>) {
    let read = value.map(|value| decision(value, None));
    let reads = &mut attempt.call_activity.reads;
    reads.decisions.insert(key.into(), read);
}

/// Returns the number of the attempt that a call goes on from.
pub fn start_of(order: &CallOrder) -> Option<u32> {
    order.start.as_ref().map(|start| start.number())
}

fn describe<S>(state: &str, status: &Status<S>) -> String {
    match &status.reason {
        Some(reason) => format!("{state}: {reason}"),
        None => state.into(),
    }
}

/// Takes the indentation of the first line off every line.
fn unindent(text: &str) -> String {
    let text = text.trim_start_matches('\n');
    let indent = text.len() - text.trim_start().len();
    let lines: Vec<&str> = text.lines().map(|line| &line[indent..]).collect();
    lines.join("\n")
}
