//! Decides what an agent gets of the submitter's environment, and which of that is secret.

use anyhow::{Result, bail};
use gatework_core::environment::{CERTIFICATES, Environment, PROXIES};
use gatework_core::pipeline::{Adapter, Agent};
use gatework_core::plan::Plan;
use gatework_core::secrets::Secrets;

use crate::confinement::login_tokens;
use crate::network::is_open_index;

// In these lists, a name that ends with `_` stands for all the names that start with it.

/// Every agent gets these.
const ORDINARY: &[&str] = &["PATH", "HOME", "USER", "LANG", "TERM", "TMPDIR"];
/// The programs on the PATH find their own files through these.
const TOOLS: &[&str] = &[
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "JAVA_HOME",
    "GOROOT",
    "VOLTA_HOME",
    "ASDF_DATA_DIR",
    "MISE_DATA_DIR",
];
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
        if is_passed(agent, name) || is_open_index(name, value) {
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

/// The secret variables of all the plan's agents. A variable may come more than once.
pub fn secret_variables<'a>(
    plan: &'a Plan,
    submitter: &'a Environment,
) -> impl Iterator<Item = (&'a String, &'a String)> {
    plan.agents.iter().flat_map(move |agent| {
        let variables = submitter.iter().chain(&agent.env);
        variables.filter(|(name, value)| is_secret(agent, name, value))
    })
}

/// The secrets of all the plan's agents and of their logins, together with `others`. The password in
/// a variable that `ordinary_passwords` names is no secret by itself.
pub fn secrets(
    plan: &Plan,
    submitter: &Environment,
    others: &Environment,
    ordinary_passwords: &[String],
) -> Secrets {
    let mut logins = Vec::new();
    for agent in plan
        .agents
        .iter()
        .filter(|agent| agent.adapter != Adapter::Script)
    {
        let mut variables = submitter.clone();
        variables.extend(agent.env.clone());
        logins.extend(login_tokens(agent.adapter, &variables));
    }
    let tokens = logins.iter().map(|(name, token)| (name, token));
    let all = others
        .iter()
        .chain(secret_variables(plan, submitter))
        .chain(tokens);
    Secrets::with_ordinary_passwords(all, ordinary_passwords)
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
    let is_for_all = [ORDINARY, TOOLS, PROXIES, CERTIFICATES]
        .iter()
        .any(|list| is_listed(list, name));
    is_for_all || is_for_program(adapter, name)
}

/// Whether the variable tells this kind of program about its login or its model.
pub fn is_for_program(adapter: Adapter, name: &str) -> bool {
    match adapter {
        Adapter::Script => false,
        Adapter::Acp => is_listed(LOGIN, name),
        Adapter::Claude => is_listed(LOGIN, name) || is_listed(CLAUDE, name),
        Adapter::Codex => is_listed(LOGIN, name) || is_listed(CODEX, name),
    }
}

fn is_listed(list: &[&str], name: &str) -> bool {
    list.iter()
        .any(|entry| name == *entry || (entry.ends_with('_') && name.starts_with(entry)))
}

fn is_secret(agent: &Agent, name: &String, value: &str) -> bool {
    agent.pass_env.contains(name) || (is_credential(name, value) && is_needed(agent.adapter, name))
}

fn is_credential(name: &str, value: &str) -> bool {
    const SUFFIXES: [&str; 4] = ["_KEY", "_TOKEN", "_SECRET", "_HEADERS"];
    let is_url_with_login = value.contains("://") && value.contains('@');
    is_url_with_login || SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
