//! Starts each kind of agent program, and makes sense of what it prints.

pub(super) mod acp;
mod claude;
mod codex;
mod script;

use std::path::{Path, PathBuf};

use gatework_core::clock::now;
use gatework_core::environment::{Environment, user_folder};
use gatework_core::pipeline::{Adapter, Agent, Isolation};
use gatework_core::record::{Millis, ToolKind};
use gatework_core::text::last_words;
use serde_json::Value;

pub use self::claude::LOGIN_HINT as CLAUDE_LOGIN_HINT;
use super::monitor::Monitor;
use super::{CallFolder, ProcessEnding, ProcessOrder};

/// One start of an agent's program.
pub struct Invocation<'a> {
    pub agent: &'a Agent,
    pub folder: &'a CallFolder,
    /// The id of the conversation to continue.
    pub session: Option<&'a str>,
    /// The most that this start may spend, in dollars.
    pub allowance: Option<f64>,
    pub isolation: Isolation,
    /// The program that serves the board to the agent.
    pub mcp: Option<&'a Path>,
    pub environment: &'a Environment,
    /// The program's confinement needs these, after the agent's own.
    pub more_arguments: &'a [String],
}

impl Invocation<'_> {
    pub fn argv(&self) -> Vec<String> {
        let arguments = match self.agent.adapter {
            Adapter::Claude => claude::arguments(self),
            Adapter::Codex => codex::arguments(self),
            Adapter::Acp | Adapter::Script => self.agent.args.clone(),
        };
        self.agent.run.argv_with(arguments)
    }
}

/// Follows a program while it runs, and tells the monitor what it does.
pub(super) trait Listener: Send {
    /// Handles one line of JSON from the program's standard output.
    fn on_event(&mut self, _event: &Value, _monitor: &mut Monitor) {}

    /// Reads what the program keeps in files. This is called now and then, and after its end.
    fn poll_files(&mut self, _monitor: &mut Monitor) {}
}

/// Returns None for ACP, where gatework holds a conversation instead of listening.
pub(super) fn listener(
    order: &ProcessOrder,
    folder: &CallFolder,
    environment: &Environment,
) -> Option<Box<dyn Listener>> {
    match order.adapter {
        Adapter::Script => Some(Box::new(script::ScriptListener::new(folder))),
        Adapter::Claude => Some(Box::new(claude::ClaudeListener::default())),
        Adapter::Codex => {
            let sessions = match &order.confined {
                Some(confined) => confined.conversations.clone(),
                None => {
                    program_folder(Adapter::Codex, environment).map(|home| home.join("sessions"))
                }
            };
            Some(Box::new(codex::CodexListener::new(sessions)))
        }
        Adapter::Acp => None,
    }
}

/// Returns the variables that a program gets, unless the submitter or the pipeline sets them.
pub(super) fn default_variables(adapter: Adapter) -> Environment {
    let variables = match adapter {
        Adapter::Claude => claude::VARIABLES,
        Adapter::Codex => codex::VARIABLES,
        Adapter::Acp | Adapter::Script => &[],
    };
    let owned = variables
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_string()));
    owned.collect()
}

/// Returns the folder in which a program keeps its settings, its login and its conversations.
pub fn program_folder(adapter: Adapter, environment: &Environment) -> Option<PathBuf> {
    let (variable, name_in_home) = match adapter {
        Adapter::Claude => ("CLAUDE_CONFIG_DIR", ".claude"),
        Adapter::Codex => ("CODEX_HOME", ".codex"),
        Adapter::Acp | Adapter::Script => return None,
    };
    user_folder(environment, variable, name_in_home)
}

/// Decides how a call ended, from how its process did and from what the program said.
///
/// An exit code alone never tells what happened. These programs give 0 for some failures, and 1 for
/// a refused key, a rate limit and a crash alike.
pub(super) fn judge(
    adapter: Adapter,
    observed: ProcessEnding,
    monitor: &Monitor,
    output: &str,
) -> ProcessEnding {
    if adapter == Adapter::Script || !observed.has_run() {
        return observed;
    }
    let was_interrupted = matches!(
        observed,
        ProcessEnding::Stopped
            | ProcessEnding::Timeout
            | ProcessEnding::Silent
            | ProcessEnding::OutOfDisk(_)
    );
    match &monitor.account {
        // A turn that was finished counts, even if the program had to be ended afterwards.
        Some(ProcessEnding::Code(0)) => ProcessEnding::Code(0),
        _ if was_interrupted => observed,
        Some(reported) => reported.clone(),
        None => judge_unexplained(observed, monitor, output),
    }
}

/// Judges a program that ended without saying how its turn went.
fn judge_unexplained(observed: ProcessEnding, monitor: &Monitor, output: &str) -> ProcessEnding {
    let has_begun = monitor.session.is_some();
    match observed {
        ProcessEnding::Code(_) if !has_begun && monitor.earlier.is_some() => {
            ProcessEnding::NoSession
        }
        ProcessEnding::Code(code) if !has_begun => {
            let lines = output.lines().filter(|line| !line.trim().is_empty());
            let first_lines: Vec<_> = lines.take(3).collect();
            let printed = last_words(&first_lines.join("\n"));
            ProcessEnding::Refused(format!(
                "its program exited with {code} before it began ({printed})"
            ))
        }
        ProcessEnding::Code(0) => ProcessEnding::Failed("exited in the middle of its turn".into()),
        other => other,
    }
}

/// Says what an HTTP status from a model's API means for the call.
fn ending_for_status(
    status: u64,
    message: &str,
    login_hint: &str,
    monitor: &Monitor,
) -> ProcessEnding {
    match status {
        401 | 403 => ProcessEnding::Refused(format!(
            "its API key or login was refused ({message}); {login_hint}"
        )),
        408 | 409 | 429 | 500.. => ProcessEnding::Throttled(message.into()),
        // The conversation may have grown too long, or be another model's.
        400 | 413 if monitor.earlier.is_some() => ProcessEnding::NoSession,
        _ => ProcessEnding::Refused(format!("its model's API refused the request ({message})")),
    }
}

/// Returns the ending for a subscription's limit that resets at this time. A time that has passed, or
/// is further away than any subscription's period, can't be right.
fn usage_limit_until(until: Millis) -> Option<ProcessEnding> {
    const LONGEST_PERIOD: Millis = 32 * 24 * 60 * 60 * 1000;
    let is_plausible = (now()..now() + LONGEST_PERIOD).contains(&until);
    is_plausible.then_some(ProcessEnding::UsageLimit { until })
}

/// Says what an error means for a call whose conversation has not begun.
fn ending_before_session(message: &str, monitor: &Monitor) -> ProcessEnding {
    if monitor.earlier.is_some() {
        ProcessEnding::NoSession
    } else {
        ProcessEnding::Refused(format!("its program didn't begin ({message})"))
    }
}

/// Says what a call of a named tool asks of the world outside, if anything.
fn tool_request(tool: &str, input: &Value) -> Option<(ToolKind, String)> {
    if tool.starts_with("mcp__gatework") || tool == "ToolSearch" {
        return None;
    }
    match request_in(input) {
        None if tool.starts_with("mcp__") => Some((ToolKind::Query, format!("{tool} {input}"))),
        request => request,
    }
}

/// Finds a request in a tool's input, by the keys that every program uses for one.
fn request_in(input: &Value) -> Option<(ToolKind, String)> {
    let keys = [
        ("command", ToolKind::Command),
        ("url", ToolKind::Url),
        ("query", ToolKind::Query),
    ];
    keys.into_iter()
        .find_map(|(key, kind)| Some((kind, input[key].as_str()?.into())))
}

/// Shortens a path in the agent's workspace to a relative one.
fn workspace_relative(path: &str) -> &str {
    path.split_once("/workspace/")
        .map_or(path, |(_, relative)| relative)
}

/// Returns a JSON string. Any other value, or a missing one, is empty.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the items of a JSON array. Any other value, or a missing one, has none.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Collects the arguments of a program.
#[derive(Default)]
struct ArgumentList(Vec<String>);

impl ArgumentList {
    /// Adds fixed arguments, which are separated by single spaces.
    fn add_words(&mut self, words: &str) {
        self.0.extend(words.split(' ').map(String::from));
    }

    fn add_option(&mut self, name: &str, value: impl ToString) {
        self.0.extend([name.into(), value.to_string()]);
    }

    fn add_all(&mut self, arguments: &[String]) {
        self.0.extend_from_slice(arguments);
    }

    fn into_vec(self) -> Vec<String> {
        self.0
    }
}
