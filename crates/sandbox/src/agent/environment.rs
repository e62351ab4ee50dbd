//! Decides what an agent gets of the submitter's environment, and which of that is secret.

use anyhow::{Result, bail};
use gatework_core::environment::{CERTIFICATES, Environment, PROXIES};
use gatework_core::pipeline::{Adapter, Agent};
use gatework_core::plan::Plan;
use gatework_core::secrets::Secrets;

// In these lists, a name that ends with `_` stands for all the names that start with it.

/// Every agent gets these.
const ORDINARY: &[&str] = &["PATH", "HOME", "USER", "LANG", "TERM", "TMPDIR"];
/// A program finds its login through these.
const LOGIN: &[&str] = &["XDG_CONFIG_HOME", "XDG_DATA_HOME"];
/// Not every `CLAUDE_` variable is here. Claude Code sets some of them for its own children, and
/// gatework may be one of those.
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

/// The variables of one call, without those that gatework sets itself.
pub fn environment(agent: &Agent, submitter: &Environment) -> Result<Environment> {
    for name in &agent.pass_env {
        if !submitter.contains_key(name) {
            bail!(
                "{name} is not set, and agent `{}` has it in `pass_env`",
                agent.name
            );
        }
    }
    let mut variables = super::adapter::default_variables(agent.adapter);
    for (name, value) in submitter {
        if is_passed(agent, name) {
            variables.insert(name.clone(), value.clone());
        }
    }
    variables.extend(agent.env.clone());
    Ok(variables)
}

/// Whether the agent gets a variable of this name from outside its pipeline.
pub fn is_passed(agent: &Agent, name: &String) -> bool {
    is_needed(agent.adapter, name) || agent.pass_env.contains(name)
}

/// The names of the secrets among the variables of one call.
pub fn secret_names(agent: &Agent, variables: &Environment) -> Vec<String> {
    variables
        .iter()
        .filter(|(name, value)| is_secret(agent, name, value))
        .map(|(name, _)| name.clone())
        .collect()
}

/// The secrets of all the plan's agents, together with `others`.
pub fn secrets(plan: &Plan, submitter: &Environment, others: &Environment) -> Secrets {
    let of_agents = plan.agents.iter().flat_map(|agent| {
        let variables = submitter.iter().chain(&agent.env);
        variables.filter(|(name, value)| is_secret(agent, name, value))
    });
    Secrets::new(others.iter().chain(of_agents))
}

/// The variables that some agent may get without `pass_env`. A credential is given with an empty
/// value, which shows only that it is set.
pub fn settings(environment: &Environment) -> impl Iterator<Item = (&str, &str)> {
    environment
        .iter()
        .filter(|(name, _)| is_needed(Adapter::Claude, name) || is_needed(Adapter::Codex, name))
        .map(|(name, value)| {
            let shown = if is_credential(name, value) {
                ""
            } else {
                value
            };
            (name.as_str(), shown)
        })
}

fn is_needed(adapter: Adapter, name: &str) -> bool {
    let lists: &[&[&str]] = match adapter {
        Adapter::Script => &[ORDINARY],
        Adapter::Acp => &[ORDINARY, LOGIN, PROXIES, CERTIFICATES],
        Adapter::Claude => &[ORDINARY, LOGIN, PROXIES, CERTIFICATES, CLAUDE],
        Adapter::Codex => &[ORDINARY, LOGIN, PROXIES, CERTIFICATES, CODEX],
    };
    let mut entries = lists.iter().copied().flatten();
    entries.any(|entry| name == *entry || (entry.ends_with('_') && name.starts_with(entry)))
}

fn is_secret(agent: &Agent, name: &String, value: &str) -> bool {
    agent.pass_env.contains(name) || (is_needed(agent.adapter, name) && is_credential(name, value))
}

fn is_credential(name: &str, value: &str) -> bool {
    const SUFFIXES: [&str; 4] = ["_KEY", "_TOKEN", "_SECRET", "_HEADERS"];
    let is_url_with_login = value.contains("://") && value.contains('@');
    is_url_with_login || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
