//! The environment variables that each goal was submitted with.
//!
//! They may hold secrets, so they live in memory only. After a restart a goal has none until a
//! client comes, unless the daemon's own are known to be as good.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bstr::ByteSlice;
use gatework_core::environment::{CONFIG_VARIABLE, Environment, MEMORY_VARIABLE};
use gatework_core::plan::Plan;
use gatework_core::record::{Digest, GoalId, GoalRecord, Oid};
use gatework_core::secrets::{Secrets, password_in};
use gatework_core::sync::lock;
use gatework_git::{Mode, Objects, UserGit};
use gatework_sandbox::{ENGINE_VARIABLES, agent};

use crate::Project;
use crate::scheduler::JobContext;

pub struct Environments {
    own: Arc<Environment>,
    submitted: Mutex<HashMap<GoalId, Arc<Environment>>>,
    /// The secrets that a sandbox engine has given to each goal's agents. They must be masked too.
    engine_secrets: Mutex<HashMap<GoalId, Environment>>,
    ordinary_passwords: Mutex<HashMap<GoalId, OrdinaryPasswords>>,
}

/// A password such as `postgres` is a word that honest work will have too.
struct OrdinaryPasswords {
    /// The hash of the base and the passwords that this was found for.
    searched: Digest,
    /// The names of the variables whose passwords the base has.
    variables: Vec<String>,
}

impl Environments {
    /// `own` is the daemon's environment.
    pub fn new(own: Environment) -> Self {
        Self {
            own: Arc::new(own),
            submitted: Mutex::default(),
            engine_secrets: Mutex::default(),
            ordinary_passwords: Mutex::default(),
        }
    }

    pub fn own(&self) -> Arc<Environment> {
        self.own.clone()
    }

    /// Returns what a client has sent, or the daemon's own environment if it sent none.
    pub fn or_own(&self, sent: Option<Environment>) -> Arc<Environment> {
        sent.map_or_else(|| self.own(), Arc::new)
    }

    /// Returns the goal's environment, or the daemon's own if the goal has none.
    pub fn of(&self, goal: &GoalId) -> Arc<Environment> {
        lock(&self.submitted).get(goal).unwrap_or(&self.own).clone()
    }

    pub fn set(&self, goal: &GoalId, sent: Option<Environment>) {
        lock(&self.submitted).insert(goal.clone(), self.or_own(sent));
    }

    /// A client that only waits or decides doesn't replace what the submitter gave.
    pub fn set_if_missing(&self, goal: &GoalId, sent: Option<Environment>) {
        lock(&self.submitted)
            .entry(goal.clone())
            .or_insert_with(|| self.or_own(sent));
    }

    pub fn has(&self, goal: &GoalId) -> bool {
        lock(&self.submitted).contains_key(goal)
    }

    /// Gives the goal the daemon's own environment if that is as good as its submitter's was.
    /// Returns whether it did.
    pub fn adopt_own(&self, goal: &GoalRecord, plan: &Plan) -> bool {
        let is_as_good = match goal.origin.environment {
            None => true,
            Some(submitted) => !names_more_variables(plan) && submitted == settings_hash(&self.own),
        };
        if is_as_good {
            self.set(&goal.id, None);
        }
        is_as_good
    }

    pub fn forget(&self, goal: &GoalId) {
        lock(&self.submitted).remove(goal);
        lock(&self.engine_secrets).remove(goal);
        lock(&self.ordinary_passwords).remove(goal);
    }

    pub fn add_engine_secrets(&self, goal: &GoalId, secrets: Environment) {
        lock(&self.engine_secrets)
            .entry(goal.clone())
            .or_default()
            .extend(secrets);
    }

    /// Returns the values that must be masked in all that the goal stores or shows.
    pub fn secrets(&self, goal: &GoalId, plan: &Plan) -> Secrets {
        let from_engine = lock(&self.engine_secrets)
            .get(goal)
            .cloned()
            .unwrap_or_default();
        agent::secrets(
            plan,
            &self.of(goal),
            &from_engine,
            &self.ordinary_passwords(goal),
        )
    }

    /// The names of the variables whose passwords are no secrets by themselves.
    pub fn ordinary_passwords(&self, goal: &GoalId) -> Vec<String> {
        let known = lock(&self.ordinary_passwords);
        known
            .get(goal)
            .map(|found| found.variables.clone())
            .unwrap_or_default()
    }

    /// Searches the tree `base` for the passwords in the goal's secret addresses, unless that is done.
    pub async fn find_ordinary_passwords(
        &self,
        project: &Project,
        job: JobContext<'_>,
        base: Oid,
    ) -> Result<()> {
        let environment = self.of(job.goal);
        let passwords: BTreeSet<(String, String)> = agent::secret_variables(job.plan, &environment)
            .filter_map(|(name, value)| Some((name.clone(), password_in(value)?.decoded)))
            .collect();
        let searched = Digest::of([format!("{base} {passwords:?}")]);
        let last_searched = lock(&self.ordinary_passwords)
            .get(job.goal)
            .map(|found| found.searched);
        if last_searched == Some(searched) {
            return Ok(());
        }
        let mut variables = Vec::new();
        if !passwords.is_empty() {
            let search = move |objects: &Objects| names_of_words_in(objects, base, passwords);
            variables = project.with_objects(search).await?;
        }
        let found = OrdinaryPasswords {
            searched,
            variables,
        };
        lock(&self.ordinary_passwords).insert(job.goal.clone(), found);
        Ok(())
    }
}

/// Takes names with their words, and returns each name all of whose words some file of the tree has.
fn names_of_words_in(
    objects: &Objects,
    tree: Oid,
    words: BTreeSet<(String, String)>,
) -> Result<Vec<String>> {
    let mut missing = words.clone();
    objects.walk(tree, &mut |_, entry| {
        if entry.mode != Mode::Tree && !missing.is_empty() {
            let content = objects.read(entry.id)?;
            missing.retain(|(_, word)| !content.contains_str(word));
        }
        Ok(())
    })?;
    let names = words.into_iter().map(|(name, _)| name);
    Ok(names
        .filter(|name| missing.iter().all(|(other, _)| other != name))
        .collect())
}

/// Hashes the settings that a goal may use without naming them. No secret goes into the hash.
pub fn settings_hash(environment: &Environment) -> Digest {
    let engine_settings = ENGINE_VARIABLES
        .iter()
        .chain(&[CONFIG_VARIABLE, MEMORY_VARIABLE])
        .filter_map(|name| Some((*name, environment.get(*name)?.as_str())));
    let settings = agent::settings(environment)
        .chain(engine_settings)
        .chain(UserGit::variables(environment));
    Digest::of(settings.flat_map(|(name, value)| [name, value]))
}

/// Whether the plan has a `pass_env`, whose variables are not part of `settings_hash`.
fn names_more_variables(plan: &Plan) -> bool {
    let agents_do = plan.agents.iter().any(|agent| !agent.pass_env.is_empty());
    agents_do
        || plan.subjects().any(|subject| {
            let sandbox = &plan.contract(subject).sandbox;
            let mut recipes = sandbox.prepare.iter().chain(&sandbox.warm);
            recipes.any(|recipe| !recipe.pass_env.is_empty())
        })
}
