//! Stands in for the daemon's event loop: stores rows, starts jobs, and crashes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use fastrand::Rng;

use super::coverage::{Coverage, Milestone};
use super::pipelines::one_in;
use crate::engine::fakes::FakeRepository;
use crate::engine::{Effect, Engine, Event, Job, JobId, Question, Work};
use crate::record::{Attempt, GoalEvent, GoalId, GoalRecord, GoalState, NodeName};

/// This many gates may run at once on the simulated machine.
pub const LOCAL_GATES: usize = 2;

pub struct SimulatedDaemon {
    pub rng: Rng,
    /// While this is on, agents make mistakes, jobs meet errors, and the daemon crashes.
    pub is_unreliable: bool,
    pub coverage: Coverage,
    pub crashes: usize,
    /// This counts the agents, reviewers, gates and new plans that the engine has asked for.
    pub work_started: usize,

    pub repository: FakeRepository,
    /// The work of an agent that has exited stays here until its workspace is removed.
    pub workspaces: BTreeMap<WorkspaceKey, Attempt>,
    /// An agent has run to its end for each of these attempts.
    pub paid_attempts: BTreeSet<(GoalId, NodeName, u32)>,
    pub agent_mistakes: HashMap<(GoalId, NodeName), u32>,

    // A crash loses the rest.
    engine: Engine,
    pub jobs: BTreeMap<JobId, Job>,
    pub stopping: BTreeSet<JobId>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkspaceKey {
    pub goal: GoalId,
    pub node: NodeName,
    pub serial: u32,
}

impl SimulatedDaemon {
    pub fn new(seed: u64, repository: FakeRepository) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            is_unreliable: false,
            coverage: Coverage::default(),
            crashes: 0,
            work_started: 0,
            repository,
            workspaces: BTreeMap::new(),
            paid_attempts: BTreeSet::new(),
            agent_mistakes: HashMap::new(),
            engine: Engine::new(LOCAL_GATES),
            jobs: BTreeMap::new(),
            stopping: BTreeSet::new(),
        }
    }

    /// The daemon may die before the step is stored, or after that and before it acts.
    pub fn send(&mut self, goal: &GoalId, event: Event) {
        let Ok(effects) = self.repository.step(&mut self.engine, goal, event) else {
            return;
        };
        if self.goes_wrong(60) {
            self.crash();
            return;
        }
        print_rows(&effects);
        for goal in self.repository.save(&effects) {
            self.check_stored(&goal);
        }
        if self.goes_wrong(60) {
            self.crash();
            return;
        }
        for effect in effects {
            self.carry_out(effect);
        }
        if self.one_in(2) {
            self.unload_idle_goals();
        }
    }

    pub fn unload_idle_goals(&mut self) {
        self.engine.unload_idle();
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Save { .. } => {}
            Effect::Start(job) => {
                self.check_start(&job);
                if matches!(
                    job.work,
                    Work::Call(_)
                        | Work::Review(_)
                        | Work::Gate(_)
                        | Work::Ask(Question::Replan { .. })
                ) {
                    self.work_started += 1;
                }
                self.jobs.insert(job.id, job);
            }
            Effect::Stop(job) => {
                self.stopping.insert(job);
            }
            Effect::Sweep { goal, node, serial } => {
                self.remove_workspace(WorkspaceKey { goal, node, serial });
            }
        }
    }

    fn remove_workspace(&mut self, key: WorkspaceKey) {
        let Some(attempt) = self.workspaces.remove(&key) else {
            return;
        };
        let record = &self.repository.goals[&key.goal].nodes[&key.node];
        if record.attempts < attempt.number() {
            // Only the work of a node that the pipeline has dropped may go uncollected.
            assert!(record.position.is_none(), "finished work was thrown away");
            self.paid_attempts
                .remove(&(key.goal, key.node, attempt.number()));
        }
    }

    /// Loses all that isn't stored, and then recovers as a new daemon does.
    pub fn crash(&mut self) {
        self.count(Milestone::Crash);
        self.crashes += 1;
        self.engine = Engine::new(LOCAL_GATES);
        self.jobs.clear();
        self.stopping.clear();

        let workspaces: Vec<WorkspaceKey> = self.workspaces.keys().cloned().collect();
        for key in workspaces {
            let call = &self.repository.goals[&key.goal].nodes[&key.node].call;
            if call.as_ref().is_none_or(|call| call.serial != key.serial) {
                self.remove_workspace(key);
            }
        }
        let goals: Vec<GoalId> = self.repository.goals.keys().cloned().collect();
        for goal in goals {
            if self.state(&goal) == GoalState::Running && !self.engine.has(&goal) {
                self.send(&goal, Event::Resume);
            }
        }
    }

    pub fn record(&self, goal: &GoalId) -> &GoalRecord {
        &self.repository.goals[goal].goal
    }

    pub fn state(&self, goal: &GoalId) -> GoalState {
        self.record(goal).status.state
    }

    pub fn count(&mut self, milestone: Milestone) {
        self.coverage.count(milestone);
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        one_in(&mut self.rng, odds)
    }

    pub fn goes_wrong(&mut self, odds: u32) -> bool {
        self.is_unreliable && self.one_in(odds)
    }
}

/// Prints each new status, if one seed is run alone.
fn print_rows(effects: &[Effect]) {
    static IS_ON: LazyLock<bool> = LazyLock::new(|| std::env::var_os("GATEWORK_SEED").is_some());
    if !*IS_ON {
        return;
    }
    for effect in effects {
        if let Effect::Save { goal, row, .. } = effect
            && let Some(event) = GoalEvent::of(goal, row, 0)
        {
            let node = event.node.unwrap_or_default();
            let state = event.state.unwrap_or_default();
            let attempt = event.attempt.unwrap_or(0);
            let reason = event.reason.unwrap_or_default();
            println!("{goal} {node} {state} {attempt} {reason}");
        }
    }
}
