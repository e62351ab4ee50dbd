//! Every scheduling decision: `(state, event) -> (state, effects)`. No I/O, no clock, no async.
//!
//! A node's next move is worked out from the top each time, as plain code over recorded facts.
//! Where that code needs something unknown, it asks for a job and stops; the answer wakes it.
//! So nothing in flight has to be stored, and recovery after a crash is the same code as running.

mod assembly;
mod board;
mod budget;
mod command;
mod delegation;
mod forecast;
mod goal;
mod idle_events;
mod inputs;
mod job;
mod landing;
mod landing_rules;
mod node;
mod noop_run;
mod pool;
mod review;
mod shared_verdict;
#[cfg(test)]
mod simulation;
mod staleness;
mod staleness_update;
mod turn;
mod watch;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use board::PersonAction;
pub use command::{FreshAttempts, Run};
pub use forecast::{Lookups, WouldRun, forecast};
use goal::LiveGoal;
pub use inputs::{Predecessor, RunInputs};
pub use job::{
    Answer, Fitted, GateOrder, Job, JobId, JobOutcome, Question, Replanned, ReviewOrder,
    TreeQuestion, Work,
};
pub use landing_rules::{LandingAttempt, LandingStep, landing_waits_for};
pub use noop_run::NoopRun;
pub use pool::HeldLocks;
use pool::SharedResources;
pub use staleness::{Difference, NodeFreshness, Staleness};
pub use staleness_update::{StalenessReport, StalenessUpdate};
use turn::GoalStep;
pub use watch::{needs_watching, watch_reruns};

use crate::plan::Plan;
use crate::record::{
    Charge, Digest, GoalId, GoalState, History, Millis, NodeName, Opinion, Row, Status,
};

pub struct Engine {
    goals: BTreeMap<GoalId, LiveGoal>,
    pool: SharedResources,
}

pub enum Event {
    /// Begins a run, and the goal if it is new.
    Run(Box<Run>),
    /// Stands in for a run that would find nothing to do.
    NoopRun(Box<NoopRun>),
    /// Carries on with the present run, and tries again what was in trouble.
    Resume,
    /// Leaves a goal that has just been loaded idle until it is resumed.
    Park(Status<GoalState>),
    Cancel,
    /// With a patch, only if that is still the one that waits.
    Approve {
        node: NodeName,
        patch: Option<Digest>,
    },
    Reject {
        node: NodeName,
        reason: String,
    },
    StalenessUpdated(Box<StalenessUpdate>),
    Landed,
    /// A person has taken the work of these nodes into the base, as by a cherry-pick.
    PartlyLanded(Vec<NodeName>),
    Ruled(PersonAction),
    /// What a call has cost so far. It may come at any time, and more than once.
    Charged(Box<Charge>),
    /// A reviewer finished after its daemon had died.
    Reviewed(Digest, Opinion),
    /// `notify` has run for the notice with this number.
    Notified(u32),
    Done {
        job: JobId,
        outcome: JobOutcome,
    },
}

/// All the rows of a step are stored together before any other effect of it happens.
#[derive(Debug)]
pub enum Effect {
    /// `news` says that people watching should hear of it.
    Save {
        goal: GoalId,
        row: Row,
        news: bool,
    },
    Start(Job),
    /// Asks a job to end early. It still reports an outcome.
    Stop(JobId),
    /// The workspace of this call is no longer needed.
    Sweep {
        goal: GoalId,
        node: NodeName,
        serial: u32,
    },
}

/// An event that the goal's state doesn't allow. Nothing changed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

impl Engine {
    /// `gates` is how many may run at once on this machine, over all goals.
    pub fn new(gates: usize) -> Self {
        Self {
            goals: BTreeMap::new(),
            pool: SharedResources::new(gates),
        }
    }

    /// Says whether `engine: auto` means Kubernetes for a goal.
    pub fn place(&mut self, id: &GoalId, on_cluster: bool) {
        match on_cluster {
            true => self.pool.on_cluster.insert(id.clone()),
            false => self.pool.on_cluster.remove(id),
        };
    }

    pub fn has(&self, id: &GoalId) -> bool {
        self.goals.contains_key(id)
    }

    /// Lists the goals that the engine has. After `unload_idle`, these are the ones at work.
    pub fn goal_ids(&self) -> impl Iterator<Item = &GoalId> {
        self.goals.keys()
    }

    /// Takes in a stored goal, which does nothing until an event starts it.
    pub fn load(&mut self, history: History, plan: Arc<Plan>) {
        self.goals
            .insert(history.goal.id.clone(), LiveGoal::load(history, plan));
    }

    /// Forgets the goals that have nothing under way. All that matters of them is stored.
    pub fn unload_idle(&mut self) {
        self.goals.retain(|_, goal| goal.active || goal.has_jobs());
    }

    pub fn is_idle(&self) -> bool {
        self.goals.values().all(|goal| !goal.has_jobs())
    }

    pub fn step(&mut self, id: &GoalId, event: Event, now: Millis) -> Result<Vec<Effect>, Refusal> {
        if let Event::Run(run) = &event {
            self.goals
                .entry(id.clone())
                .or_insert_with(|| LiveGoal::new(id.clone(), run));
        }
        let goal = self
            .goals
            .get_mut(id)
            .ok_or_else(|| Refusal(format!("there is no goal {id}")))?;
        let mut effects = Vec::new();
        GoalStep::new(goal, &mut self.pool, &mut effects, now).apply(event)?;
        Ok(self.advance(effects, now))
    }

    /// Takes locks for work outside any run. None while a node has one of them.
    pub fn borrow(&mut self, goal: &GoalId, locks: &[String]) -> Option<HeldLocks> {
        // No node has a name with a line break, so this owner is nobody else.
        let owner = NodeName::from(format!("\n{}", self.pool.job_id().0).as_str());
        self.pool.take(&(goal.clone(), owner), locks).ok()
    }

    pub fn give_back(&mut self, hold: HeldLocks, now: Millis) -> Vec<Effect> {
        self.pool.give_back(hold);
        self.advance(Vec::new(), now)
    }

    fn advance(&mut self, mut effects: Vec<Effect>, now: Millis) -> Vec<Effect> {
        // One goal may free a lock that another, already passed, is waiting for.
        loop {
            let epoch = self.pool.epoch();
            for goal in self.goals.values_mut() {
                GoalStep::new(goal, &mut self.pool, &mut effects, now).advance();
            }
            if self.pool.epoch() == epoch {
                break;
            }
        }
        self.goals
            .values_mut()
            .for_each(|goal| goal.save(&mut effects));
        effects
    }

    /// Stops every job and starts no other. Their outcomes are still recorded.
    pub fn halt(&mut self) -> Vec<Effect> {
        self.pool.halted = true;
        self.goals
            .values()
            .flat_map(|goal| goal.jobs.keys().copied().map(Effect::Stop))
            .collect()
    }
}
