//! How each kind of agent program is started and understood.

pub(super) mod acp;
mod claude;
mod codex;
mod script;

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::monitor::Monitor;
use super::{CallFolder, ProcessEnding};
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Adapter, Agent, Isolation};
use gatework_core::record::ToolKind;
use gatework_core::text::last_words;

/// One start of an agent's program.
pub struct Invocation<'a> {
    pub agent: &'a Agent,
    pub folder: &'a CallFolder,
    /// The conversation to continue.
    pub session: Option<&'a str>,
    /// Dollars.
    pub allowance: Option<f64>,
    pub isolation: Isolation,
    /// The program that serves it the board.
    pub mcp: Option<&'a Path>,
    pub environment: &'a Environment,
}

/// Follows a program while it runs.
pub(super) trait Listener: Send {
    /// A line of JSON from its standard output.
    fn hear(&mut self, _event: &Value, _monitor: &mut Monitor) {}

    /// Reads what it keeps in files. This is called now and then, and after its end.
    fn look(&mut self, _monitor: &mut Monitor) {}
}

impl Invocation<'_> {
    pub fn argv(&self) -> Vec<String> {
        self.agent.run.argv_with(match self.agent.adapter {
            Adapter::Claude => claude::arguments(self),
            Adapter::Codex => codex::arguments(self),
            Adapter::Acp | Adapter::Script => self.agent.args.clone(),
        })
    }
}

/// The submitter and the pipeline can override them.
pub(super) fn variables(adapter: Adapter) -> Environment {
    let own = if adapter == Adapter::Claude {
        claude::VARIABLES
    } else {
        &[]
    };
    own.iter()
        .map(|(name, value)| (name.to_string(), value.to_string()))
        .collect()
}

/// Where the program keeps its login and conversations: the folder first.
pub fn own_files(adapter: Adapter, environment: &Environment) -> Vec<PathBuf> {
    let (variable, names): (_, &[_]) = match adapter {
        Adapter::Claude => ("CLAUDE_CONFIG_DIR", &[".claude", ".claude.json"]),
        Adapter::Codex => ("CODEX_HOME", &[".codex"]),
        Adapter::Acp | Adapter::Script => return Vec::new(),
    };
    match (environment.get(variable), environment.get("HOME")) {
        (Some(folder), _) => vec![folder.into()],
        (None, home) => home
            .iter()
            .flat_map(|home| names.iter().map(|name| Path::new(home).join(name)))
            .collect(),
    }
}

/// None for a program that is talked to.
pub(super) fn listener(
    adapter: Adapter,
    folder: &CallFolder,
    environment: &Environment,
) -> Option<Box<dyn Listener>> {
    match adapter {
        Adapter::Script => Some(Box::new(script::Script::new(folder))),
        Adapter::Claude => Some(Box::<claude::Claude>::default()),
        Adapter::Codex => Some(Box::new(codex::Codex::new(
            own_files(adapter, environment).pop(),
        ))),
        Adapter::Acp => None,
    }
}

/// An exit code alone never tells what happened: these programs give 0 for some failures, and
/// 1 for a refused key, a rate limit and a crash alike.
pub(super) fn judge(
    adapter: Adapter,
    seen: ProcessEnding,
    monitor: &Monitor,
    output: &str,
) -> ProcessEnding {
    let is_resumed = monitor.earlier.is_some();
    match (monitor.account.clone(), seen) {
        (_, seen) if adapter == Adapter::Script || !seen.has_run() => seen,
        (Some(ProcessEnding::Code(0)), _) => ProcessEnding::Code(0),
        (_, seen @ (ProcessEnding::Stopped | ProcessEnding::Timeout | ProcessEnding::Silent)) => {
            seen
        }
        (Some(account), _) => account,
        (None, ProcessEnding::Code(_)) if monitor.session.is_none() && is_resumed => {
            ProcessEnding::NoSession
        }
        (None, ProcessEnding::Code(code)) if monitor.session.is_none() => {
            ProcessEnding::Refused(format!(
                "its program exited with {code} before it began ({})",
                last_words(
                    &Vec::from_iter(
                        output
                            .lines()
                            .filter(|line| !line.trim().is_empty())
                            .take(3)
                    )
                    .join("\n")
                )
            ))
        }
        (None, ProcessEnding::Code(0)) => {
            ProcessEnding::Failed("exited in the middle of its turn".into())
        }
        (None, seen) => seen,
    }
}

/// What an HTTP status from a model's API means for the call. `login` tells how to mend a key.
fn by_status(status: u64, message: &str, login: &str, monitor: &Monitor) -> ProcessEnding {
    match status {
        401 | 403 => ProcessEnding::Refused(format!(
            "its API key or login was refused ({message}); {login}"
        )),
        408 | 409 | 429 | 500.. => ProcessEnding::Throttled(message.into()),
        // The conversation may have grown too long, or be another model's.
        400 | 413 if monitor.earlier.is_some() => ProcessEnding::NoSession,
        _ => ProcessEnding::Refused(format!("its model's API refused the request ({message})")),
    }
}

/// What a tool call asks of the world outside, by the names that its input has in every program.
fn reach(tool: &str, input: &Value) -> Option<(ToolKind, String)> {
    let named = [
        ("command", ToolKind::Command),
        ("url", ToolKind::Url),
        ("query", ToolKind::Query),
    ];
    match named
        .into_iter()
        .find_map(|(key, kind)| Some((kind, input[key].as_str()?.into())))
    {
        _ if tool.starts_with("mcp__gatework") || tool == "ToolSearch" => None,
        None if tool.starts_with("mcp__") => Some((ToolKind::Query, format!("{tool} {input}"))),
        found => found,
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(Into::into).collect()
}

fn option(name: &str, value: Option<impl ToString>) -> Vec<String> {
    value
        .map(|value| vec![name.into(), value.to_string()])
        .unwrap_or_default()
}
