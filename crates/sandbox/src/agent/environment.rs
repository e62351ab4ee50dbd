//! What an agent gets of the submitter's environment, and which of that is secret.

use anyhow::{Context, Result};

use gatework_core::environment::{CERTIFICATES, Environment, PROXIES};
use gatework_core::pipeline::{Adapter, Agent};
use gatework_core::plan::Plan;
use gatework_core::secrets::Secrets;

/// Every agent gets these.
const ORDINARY: &[&str] = &["PATH", "HOME", "USER", "LANG", "TERM", "TMPDIR"];
/// Where a program finds its login.
const LOGIN: &[&str] = &["XDG_CONFIG_HOME", "XDG_DATA_HOME"];
/// A name that ends with `_` stands for all that start so. Not every `CLAUDE_` one is here, since
/// Claude Code sets some of those for its own children, and gatework may be one.
const CLAUDE: &[&str] = &[
    "ANTHROPIC_",
    "CLAUDE_CONFIG_DIR",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_",
    "CLAUDE_CODE_SKIP_",
    "CLAUDE_CODE_DISABLE_",
    "CLAUDE_CODE_MAX_",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
];
const CODEX: &[&str] = &[
    "CODEX_HOME",
    "CODEX_API_KEY",
    "CODEX_CA_CERTIFICATE",
    "OPENAI_",
];

/// The variables of one call, less gatework's own.
pub fn environment(agent: &Agent, submitter: &Environment) -> Result<Environment> {
    let mut variables = super::adapter::variables(agent.adapter);
    variables.extend(passed(agent, submitter).map(|(name, value)| (name.clone(), value.clone())));
    for name in &agent.pass_env {
        submitter.get(name).with_context(|| {
            format!(
                "{name} is not set, and agent `{}` has it in `pass_env`",
                agent.name
            )
        })?;
    }
    variables.extend(agent.env.clone());
    Ok(variables)
}

fn passed<'a>(
    agent: &'a Agent,
    submitter: &'a Environment,
) -> impl Iterator<Item = (&'a String, &'a String)> {
    submitter.iter().filter(|(name, _)| is_passed(agent, name))
}

/// Whether the agent gets a variable of this name from outside its pipeline.
pub fn is_passed(agent: &Agent, name: &String) -> bool {
    is_needed(agent.adapter, name) || agent.pass_env.contains(name)
}

fn is_needed(adapter: Adapter, name: &str) -> bool {
    let lists: &[&[&str]] = match adapter {
        Adapter::Script => &[ORDINARY],
        Adapter::Acp => &[ORDINARY, LOGIN, PROXIES, CERTIFICATES],
        Adapter::Claude => &[ORDINARY, LOGIN, PROXIES, CERTIFICATES, CLAUDE],
        Adapter::Codex => &[ORDINARY, LOGIN, PROXIES, CERTIFICATES, CODEX],
    };
    let mut known = lists.iter().copied().flatten();
    known.any(|known| name == *known || known.ends_with('_') && name.starts_with(known))
}

fn is_credential(name: &str, value: &str) -> bool {
    ["_KEY", "_TOKEN", "_SECRET", "_HEADERS"]
        .iter()
        .any(|end| name.ends_with(end))
        || value.contains("://") && value.contains('@')
}

fn is_secret(agent: &Agent, name: &String, value: &str) -> bool {
    agent.pass_env.contains(name) || is_needed(agent.adapter, name) && is_credential(name, value)
}

/// Among the variables of one call.
pub fn secret_names(agent: &Agent, variables: &Environment) -> Vec<String> {
    let secret = variables
        .iter()
        .filter(|(name, value)| is_secret(agent, name, value));
    secret.map(|(name, _)| name.clone()).collect()
}

/// Those of all the goal's agents, and `more`.
pub fn secrets(plan: &Plan, submitter: &Environment, more: &Environment) -> Secrets {
    Secrets::new(more.iter().chain(plan.agents.iter().flat_map(|agent| {
        let all = passed(agent, submitter).chain(&agent.env);
        all.filter(|(name, value)| is_secret(agent, name, value))
    })))
}

/// What any agent may get without `pass_env`. Of a credential it tells only that it is set.
pub fn settings(environment: &Environment) -> impl Iterator<Item = (&str, &str)> {
    let needed = environment
        .iter()
        .filter(|(name, _)| is_needed(Adapter::Claude, name) || is_needed(Adapter::Codex, name));
    needed.map(|(name, value)| {
        (
            name.as_str(),
            if is_credential(name, value) {
                ""
            } else {
                value.as_str()
            },
        )
    })
}
