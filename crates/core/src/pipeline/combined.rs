//! Makes one contract of a list of them. Its checks share one sandbox, which has what each of them needs.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexSet;

use super::glob::PathSet;
use super::{Command, Contract, EngineChoice, Recipe, SandboxSpec};
use crate::plan::{Overlap, overlap};
use crate::record::SkippedContracts;
use crate::text::shell_word;

/// The error says why the contracts can't share a sandbox.
pub(super) fn combine(parts: &[Arc<Contract>]) -> Result<Contract, String> {
    let sandboxes: Vec<&SandboxSpec> = parts.iter().map(|part| &*part.sandbox).collect();
    let sandbox = shared_sandbox(&sandboxes)?;
    let intents: IndexSet<&str> = parts
        .iter()
        .filter_map(|part| part.intent.as_deref())
        .collect();
    let mut combined = Contract {
        file: None,
        item: parts[0].item.clone(),
        intent: (!intents.is_empty()).then(|| Vec::from_iter(intents).join(" ")),
        protect: union(parts.iter().map(|part| &part.protect)),
        hidden: union(parts.iter().map(|part| &part.hidden)),
        approval: union(parts.iter().map(|part| &part.approval)),
        sandbox: Arc::new(sandbox),
        covers: Vec::new(),
        needs_handoff: parts.iter().any(|part| part.needs_handoff),
        checks: Vec::new(),
        reviews: Vec::new(),
        expanded_bytes: parts.iter().map(|part| part.expanded_bytes).sum(),
    };
    for place in 0..parts.len() {
        add_checks(&mut combined, parts, place);
    }
    combined.checks.sort_by_key(|check| check.hidden);
    let limit = SkippedContracts::CAPACITY;
    if combined.covers.len() > limit {
        return Err(format!(
            "at most {limit} contracts of a list can have `covers`"
        ));
    }
    Ok(combined)
}

fn add_checks(combined: &mut Contract, parts: &[Arc<Contract>], place: usize) {
    let part = &parts[place];
    let stem = part
        .file
        .as_ref()
        .and_then(|file| Path::new(file).file_stem());
    let label = stem.map_or((place + 1).to_string(), |stem| {
        stem.to_string_lossy().into()
    });
    let distinct_name = |name: &str| {
        let is_taken = |other: &Contract| {
            other.checks.iter().any(|check| check.name == name)
                || other.reviews.iter().any(|review| review.name == name)
        };
        if parts.iter().filter(|other| is_taken(other)).count() > 1 {
            format!("{label}: {name}")
        } else {
            name.into()
        }
    };
    for mut check in part.checks.iter().cloned() {
        let is_unnamed = check.name == check.run.to_string();
        check.run = with_own_variables(&check.run, &part.sandbox, &combined.sandbox.env);
        // A hidden check is known to have no name by its name being its command.
        check.name = if is_unnamed && check.hidden {
            check.run.to_string()
        } else {
            distinct_name(&check.name)
        };
        check.covers = check.covers.map(|own| own + combined.covers.len());
        combined.checks.push(check);
    }
    for mut review in part.reviews.iter().cloned() {
        review.name = distinct_name(&review.name);
        combined.reviews.push(review);
    }
    combined.covers.extend(part.covers.iter().cloned());
}

fn shared_sandbox(parts: &[&SandboxSpec]) -> Result<SandboxSpec, String> {
    let conflict =
        |key: &str| format!("these contracts share one sandbox, but differ in its {key}");
    let mut shared = parts[0].clone();
    for part in &parts[1..] {
        if shared.engine == EngineChoice::Auto {
            shared.engine = part.engine;
        }
        if part.engine != EngineChoice::Auto && part.engine != shared.engine {
            return Err(conflict("`engine`"));
        }
        if part.image != shared.image {
            return Err(conflict("`image` or `build`"));
        }
        if part.kubernetes != shared.kubernetes {
            return Err(conflict("`kubernetes`"));
        }
        for (name, service) in &part.services {
            if shared
                .services
                .entry(name.clone())
                .or_insert(service.clone())
                != service
            {
                return Err(conflict(&format!("service `{name}`")));
            }
        }
        add_variables(&mut shared.env, &part.env);
        shared.mounts = distinct(&shared.mounts, &part.mounts);
        shared.tools = distinct(&shared.tools, &part.tools);
        shared.network |= part.network;
        shared.memory = shared.memory.max(part.memory);
        shared.disk = shared.disk.max(part.disk);
        shared.pids = shared.pids.max(part.pids);
        shared.cpus = shared.cpus.zip(part.cpus).map(|(a, b)| a.max(b));
    }
    shared.prepare = shared_recipe(parts, &shared.env, |part| part.prepare.as_ref());
    shared.warm = shared_recipe(parts, &shared.env, |part| part.warm.as_ref());
    match shared.beyond(shared.engine) {
        Some((problem, _hint)) => Err(problem.into()),
        None => Ok(shared),
    }
}

/// The first value of a variable stays, except that the PATH gets the folders of all.
fn add_variables(shared: &mut BTreeMap<String, String>, own: &BTreeMap<String, String>) {
    for (name, value) in own {
        let first = shared.entry(name.clone()).or_insert(value.clone());
        if name == "PATH" {
            let folders: IndexSet<&str> = first.split(':').chain(value.split(':')).collect();
            let (system, special): (Vec<_>, Vec<_>) = folders
                .into_iter()
                .partition(|folder| is_system_folder(folder));
            *first = [special, system].concat().join(":");
        }
    }
}

/// Has a command set those variables of its own contract that have another value in the shared sandbox.
fn with_own_variables(
    command: &Command,
    own: &SandboxSpec,
    shared: &BTreeMap<String, String>,
) -> Command {
    let mut lines = String::new();
    for (name, value) in &own.env {
        if name == "PATH" {
            // The rest of the PATH is left as it is, since it gets the folders of the `tools`.
            let special: Vec<_> = value
                .split(':')
                .filter(|it| !is_system_folder(it))
                .collect();
            let special = special.join(":");
            if !special.is_empty() && !shared[name].starts_with(&format!("{special}:")) {
                lines += &format!("export PATH={}:\"$PATH\"\n", shell_word(&special));
            }
        } else if shared[name] != *value {
            lines += &format!("export {name}={}\n", shell_word(value));
        }
    }
    if lines.is_empty() {
        return command.clone();
    }
    Command::Shell(format!("{lines}{command}"))
}

/// Each script runs in a shell of its own, and all of them run even if one fails.
fn shared_recipe(
    parts: &[&SandboxSpec],
    variables: &BTreeMap<String, String>,
    recipe_of: fn(&SandboxSpec) -> Option<&Recipe>,
) -> Option<Recipe> {
    let mut recipes: Vec<Recipe> = Vec::new();
    for part in parts {
        if let Some(recipe) = recipe_of(part) {
            let run = with_own_variables(&recipe.run, part, variables);
            let recipe = Recipe {
                run,
                ..recipe.clone()
            };
            if !recipes.contains(&recipe) {
                recipes.push(recipe);
            }
        }
    }
    if recipes.len() < 2 {
        return recipes.pop();
    }
    let mut shared = recipes[0].clone();
    shared.inputs = union(recipes.iter().map(|recipe| &recipe.inputs));
    for recipe in &recipes[1..] {
        shared.pass_env = distinct(&shared.pass_env, &recipe.pass_env);
        shared.access = shared.access.with(&recipe.access);
        shared.timeout = shared.timeout.saturating_add(recipe.timeout);
    }
    let mut script = String::from("failed=0\n");
    for recipe in &recipes {
        // Within `( … ) || …`, the shell would ignore the script's own `set -e`.
        let own = recipe.run.to_string();
        script += &format!("(\n{}\n)\n[ $? = 0 ] || failed=1\n", own.trim_end());
    }
    shared.run = Command::Shell(script + "exit $failed");
    Some(shared)
}

/// Joins sets of paths. An exclusion is dropped where it would take a path out of another set.
fn union<'a>(sets: impl Iterator<Item = &'a PathSet> + Clone) -> PathSet {
    let mut joined = sets
        .clone()
        .fold(PathSet::default(), |all, set| all.with(set));
    let harmless = joined.exclude.iter().filter(|glob| {
        let excluded = PathSet {
            include: [(*glob).clone()].into(),
            exclude: Arc::default(),
        };
        sets.clone()
            .all(|set| set.exclude.contains(glob) || overlap(set, &excluded) == Overlap::Disjoint)
    });
    joined.exclude = harmless.cloned().collect();
    joined
}

fn distinct(first: &[String], second: &[String]) -> Vec<String> {
    let all: IndexSet<&String> = first.iter().chain(second).collect();
    all.into_iter().cloned().collect()
}

fn is_system_folder(folder: &str) -> bool {
    SandboxSpec::SYSTEM_PATH
        .split(':')
        .any(|usual| usual == folder)
}
