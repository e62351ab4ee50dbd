//! The environments that goals were submitted with. They live in memory only.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::{Daemon, RequestError};
use gatework_core::environment::{Environment, MEMORY_VARIABLE, own_environment};
use gatework_core::record::{Digest, GoalId, GoalRecord};
use gatework_core::sync::lock;
use gatework_git::UserGit;
use gatework_sandbox::ENGINE_VARIABLES;
use gatework_sandbox::agent;

pub struct Environments {
    own: Arc<Environment>,
    goals: Mutex<HashMap<GoalId, Arc<Environment>>>,
    /// What the pods of each goal have had from Secrets.
    learnt: Mutex<HashMap<GoalId, Environment>>,
}

impl Environments {
    pub fn new() -> Self {
        Self {
            own: own_environment().into(),
            goals: Mutex::default(),
            learnt: Mutex::default(),
        }
    }

    pub fn own(&self) -> Arc<Environment> {
        self.own.clone()
    }

    pub fn of(&self, goal: &GoalId) -> Option<Arc<Environment>> {
        lock(&self.goals).get(goal).cloned()
    }

    /// With None, the goal gets the daemon's.
    pub fn set(&self, goal: &GoalId, environment: Option<Environment>) {
        lock(&self.goals).insert(goal.clone(), environment.map_or(self.own(), Arc::new));
    }

    /// A client that only waits or decides doesn't replace what the submitter gave.
    pub fn offer(&self, goal: &GoalId, environment: Option<Environment>) {
        if self.of(goal).is_none() {
            self.set(goal, environment);
        }
    }

    pub fn forget(&self, goal: &GoalId) {
        lock(&self.goals).remove(goal);
        lock(&self.learnt).remove(goal);
    }

    pub fn learn(&self, goal: &GoalId, secrets: Environment) {
        lock(&self.learnt)
            .entry(goal.clone())
            .or_default()
            .extend(secrets);
    }

    pub fn learnt(&self, goal: &GoalId) -> Environment {
        lock(&self.learnt).get(goal).cloned().unwrap_or_default()
    }
}

/// Hashes the settings that a goal may use without naming them. No secret goes into it.
pub fn fingerprint(environment: &Environment) -> Digest {
    let engine = ENGINE_VARIABLES
        .iter()
        .chain(&[MEMORY_VARIABLE])
        .filter_map(|name| Some((*name, environment.get(*name)?.as_str())));
    let settings = agent::settings(environment)
        .chain(engine)
        .chain(UserGit::variables(environment));
    Digest::of(settings.flat_map(|(name, value)| [name, value]))
}

impl Daemon {
    /// Whether the goal can go on with no client: it has its environment, or the daemon's own is
    /// as good.
    pub(super) async fn adopt_own_environment(
        &self,
        goal: &GoalRecord,
    ) -> Result<bool, RequestError> {
        if self.environments.of(&goal.id).is_some() {
            return Ok(true);
        }
        let plan = self
            .project
            .stored(&goal.id, goal.definition)
            .await?
            .plan
            .clone();
        let passes_more = plan.agents.iter().any(|agent| !agent.pass_env.is_empty())
            || plan.subjects().any(|subject| {
                let sandbox = &plan.contract(subject).sandbox;
                sandbox
                    .prepare
                    .iter()
                    .chain(&sandbox.warm)
                    .any(|recipe| !recipe.pass_env.is_empty())
            });
        let will_do = goal
            .origin
            .environment
            .is_none_or(|print| !passes_more && print == fingerprint(&self.environments.own));
        if will_do {
            self.environments.set(&goal.id, None);
        }
        Ok(will_do)
    }
}
