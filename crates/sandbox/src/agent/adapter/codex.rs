//! Runs Codex through `codex exec`, and follows its JSON events and its session file.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use gatework_core::pipeline::Isolation;
use gatework_core::record::{Millis, ToolKind, Usage};
use jiff::ZonedDateTime;
use jiff::civil::{Date, Time};
use regex::Regex;
use serde_json::{Value, json};

use super::{
    ArgumentList, Invocation, Listener, ending_for_status, items, request_in, text, tool_request,
    usage_limit_until, workspace_relative,
};
use crate::agent::ProcessEnding;
use crate::agent::monitor::Monitor;

/// Codex gives the time at which a limit resets in its own time zone, without naming that.
pub const VARIABLES: &[(&str, &str)] = &[("TZ", "UTC0")];
const LOGIN_HINT: &str = "run `codex login`, or set CODEX_API_KEY";
/// Session files lie this deep, in folders for the year, the month and the day.
const SESSION_FOLDER_DEPTH: usize = 3;
/// Waiting cures none of these.
const NO_MONEY_PHRASES: &[&str] = &[
    "quota",
    "out of credits",
    "spend cap",
    "to use codex with your chatgpt plan",
];
/// Each HTTP status, with the phrases by which an error message implies it.
const STATUS_PHRASES: &[(u64, &[&str])] = &[
    (
        401,
        &[
            "unauthorized",
            "sign in",
            "log in",
            "missing environment variable",
        ],
    ),
    (402, NO_MONEY_PHRASES),
    (429, &["rate limit", "usage limit"]),
    (
        503,
        &[
            "high demand",
            "at capacity",
            "overloaded",
            "connection",
            "stream disconnected",
            "error sending request",
            "timed out",
        ],
    ),
    (400, &["invalid_request", "context window"]),
];

pub fn arguments(invocation: &Invocation) -> Vec<String> {
    let mut arguments = ArgumentList::default();
    arguments.add_words("exec --json --skip-git-repo-check");
    arguments.add_option("-c", "features.unbounded_connection_retries=false");
    // Codex's own sandbox is read-only unless told otherwise, and doesn't work inside another.
    if invocation.isolation == Isolation::None {
        arguments.add_words("-s workspace-write -c sandbox_workspace_write.network_access=true");
        arguments.add_option("--add-dir", invocation.folder.exchange_folder().display());
    } else {
        arguments.add_words("--dangerously-bypass-approvals-and-sandbox");
    }
    if let Some(program) = invocation.mcp {
        arguments.add_option("-c", board_server_setting(invocation, program));
    }
    if let Some(model) = &invocation.agent.model {
        arguments.add_option("--model", model);
    }
    arguments.add_all(&invocation.agent.args);
    arguments.add_all(invocation.more_arguments);
    if let Some(session) = invocation.session {
        arguments.add_option("resume", session);
    }
    // The brief comes on standard input.
    arguments.add_words("-");
    arguments.into_vec()
}

/// Returns the TOML that makes the board one of Codex's MCP servers.
fn board_server_setting(invocation: &Invocation, program: &Path) -> String {
    // A server gets only the variables that are listed.
    let variables: Vec<_> = invocation.environment.keys().collect();
    // A container's image may be unable to run the server, and Codex must then go on without it.
    let is_required = invocation.isolation != Isolation::Container;
    let settings = [
        format!("command={}", json!(program)),
        r#"args=["mcp"]"#.into(),
        format!("env_vars={}", json!(variables)),
        format!("required={is_required}"),
        r#"default_tools_approval_mode="approve""#.into(),
        "tool_timeout_sec=86400".into(),
    ];
    format!("mcp_servers.gatework={{{}}}", settings.join(","))
}

/// Codex prints its tokens only at the end of a turn that went well. It keeps a running count in the
/// session's file, so that is followed too.
pub struct CodexListener {
    /// The folder of the session files.
    sessions: Option<PathBuf>,
    session_file: Option<BufReader<File>>,
    /// The start of a line whose end Codex hasn't written yet.
    partial_line: Vec<u8>,
}

impl CodexListener {
    pub fn new(sessions: Option<PathBuf>) -> Self {
        Self {
            sessions,
            session_file: None,
            partial_line: Vec::new(),
        }
    }

    fn open_session_file(&self, monitor: &Monitor) -> Option<BufReader<File>> {
        let sessions = self.sessions.as_ref()?;
        let suffix = format!("{}.jsonl", monitor.session.as_ref()?.id);
        let path = find_newest(sessions, &suffix, SESSION_FOLDER_DEPTH)?;
        File::open(path).ok().map(BufReader::new)
    }
}

impl Listener for CodexListener {
    fn on_event(&mut self, event: &Value, monitor: &mut Monitor) {
        match text(&event["type"]) {
            "thread.started" => monitor.begin(text(&event["thread_id"])),
            "turn.completed" => {
                record_usage(&event["usage"], monitor);
                monitor.account = Some(ProcessEnding::Code(0));
            }
            "turn.failed" => {
                let message = text(&event["error"]["message"]);
                monitor.account = Some(ending_for_failure(message, monitor));
            }
            // This may be a mere warning, so it doesn't end the call.
            "error" => monitor.say(text(&event["message"])),
            other => {
                if let Some(phase) = other.strip_prefix("item.") {
                    on_item(phase, &event["item"], monitor);
                }
            }
        }
    }

    fn poll_files(&mut self, monitor: &mut Monitor) {
        if self.session_file.is_none() {
            self.session_file = self.open_session_file(monitor);
        }
        let Some(file) = &mut self.session_file else {
            return;
        };
        let line = &mut self.partial_line;
        while file.read_until(b'\n', line).is_ok() && line.ends_with(b"\n") {
            let entry: Value = serde_json::from_slice(&std::mem::take(line)).unwrap_or_default();
            let payload = &entry["payload"];
            if payload["type"] == "token_count" {
                record_usage(&payload["info"]["total_token_usage"], monitor);
            }
        }
    }
}

/// An item is one thing that Codex does in a turn, such as running a command.
fn on_item(phase: &str, item: &Value, monitor: &mut Monitor) {
    let id = text(&item["id"]);
    monitor.tool_began(id, item_request(item));
    match phase {
        "started" => show_started_item(item, monitor),
        "completed" => {
            monitor.tool_ended(id);
            show_completed_item(item, monitor);
        }
        _ => {}
    }
}

fn item_request(item: &Value) -> Option<(ToolKind, String)> {
    match text(&item["type"]) {
        "command_execution" => {
            let command = without_shell(text(&item["command"]));
            Some((ToolKind::Command, command.into()))
        }
        "mcp_tool_call" => {
            let tool = format!("mcp__{}__{}", text(&item["server"]), text(&item["tool"]));
            tool_request(&tool, &item["arguments"])
        }
        _ => request_in(item),
    }
}

fn show_started_item(item: &Value, monitor: &mut Monitor) {
    let line = match text(&item["type"]) {
        "command_execution" => format!("$ {}", without_shell(text(&item["command"]))),
        "mcp_tool_call" => format!("{} {}", text(&item["server"]), text(&item["tool"])),
        _ => return,
    };
    monitor.say(&line);
}

fn show_completed_item(item: &Value, monitor: &mut Monitor) {
    match text(&item["type"]) {
        "command_execution" => monitor.quote(text(&item["aggregated_output"])),
        "agent_message" => monitor.say(text(&item["text"])),
        "file_change" => {
            for change in items(&item["changes"]) {
                let path = workspace_relative(text(&change["path"]));
                monitor.say(&format!("{} {path}", text(&change["kind"])));
            }
        }
        "web_search" => monitor.say(&format!("search {}", text(&item["query"]))),
        // This may be a mere warning, so it doesn't end the call.
        "error" => monitor.say(text(&item["message"])),
        _ => {}
    }
}

/// The figures are those of the whole conversation, so those of an earlier turn are skipped.
fn record_usage(usage: &Value, monitor: &mut Monitor) {
    let total = Usage {
        input_tokens: usage["input_tokens"].as_u64(),
        cached_input_tokens: usage["cached_input_tokens"].as_u64(),
        output_tokens: usage["output_tokens"].as_u64(),
        ..Usage::default()
    };
    if let Some(session) = &monitor.session
        && total.tokens() > session.total.tokens()
    {
        monitor.usage = monitor.total(total);
    }
}

/// Finds a file with this suffix, `depth` folders down. Folders are named by date, and the newest
/// are searched first.
fn find_newest(folder: &Path, suffix: &str, depth: usize) -> Option<PathBuf> {
    let entries = fs::read_dir(folder).ok()?.flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    let mut newest_first = paths.into_iter().rev();
    if depth == 0 {
        newest_first.find(|path| path.to_string_lossy().ends_with(suffix) && path.is_file())
    } else {
        newest_first.find_map(|path| find_newest(&path, suffix, depth - 1))
    }
}

/// Codex describes a failure only in words, with no code.
fn ending_for_failure(message: &str, monitor: &Monitor) -> ProcessEnding {
    let lower = message.to_lowercase();
    if let Some(ending) = reset_time(&lower, &ZonedDateTime::now()).and_then(usage_limit_until) {
        return ending;
    }
    // The API sends a lack of money with the status of a rate limit.
    let lacks_money = NO_MONEY_PHRASES.iter().any(|phrase| lower.contains(phrase));
    let stated = stated_status(&lower).filter(|_| !lacks_money);
    match stated.or_else(|| implied_status(&lower)) {
        Some(status) => ending_for_status(status, message, LOGIN_HINT, monitor),
        None => ProcessEnding::Failed(format!("gave up ({message})")),
    }
}

/// Reads "try again at 3:45 pm", which is today, or "try again at jan 2nd, 2027 3:45 pm". Codex cuts
/// off the seconds, so this returns the end of that minute.
fn reset_time(message: &str, now: &ZonedDateTime) -> Option<Millis> {
    static RESET: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"try again at (?:(\w{3} \d+)\w\w, (\d{4}) )?(\d+:\d\d [ap]m)";
        Regex::new(pattern).expect("the pattern is valid")
    });
    let found = RESET.captures(message)?;
    let date = match (found.get(1), found.get(2)) {
        (Some(day), Some(year)) => {
            Date::strptime("%b %d %Y", format!("{} {}", day.as_str(), year.as_str())).ok()?
        }
        _ => now.date(),
    };
    let time = Time::strptime("%I:%M %p", &found[3]).ok()?;
    let reset = date
        .to_datetime(time)
        .to_zoned_datetime(now.time_zone().clone())
        .ok()?;
    Millis::try_from(reset.timestamp().as_millisecond() + 60_000).ok()
}

/// Finds the three digits in a phrase such as `status: 429`.
fn stated_status(message: &str) -> Option<u64> {
    message.split("status").skip(1).find_map(|after| {
        let digits = after.trim_start_matches([':', ' ', '"']).get(..3)?;
        digits.parse().ok()
    })
}

fn implied_status(message: &str) -> Option<u64> {
    for &(status, phrases) in STATUS_PHRASES {
        if phrases.iter().any(|phrase| message.contains(phrase)) {
            return Some(status);
        }
    }
    None
}

/// `/bin/bash -lc 'ls -l'` reads better as `ls -l`.
fn without_shell(command: &str) -> &str {
    for flag in ["sh -lc ", "sh -c "] {
        if let Some((shell, script)) = command.split_once(flag)
            && !shell.contains(' ')
        {
            return unquoted(script);
        }
    }
    unquoted(command)
}

fn unquoted(script: &str) -> &str {
    for quote in ['\'', '"'] {
        if let Some(opened) = script.strip_prefix(quote)
            && let Some(inside) = opened.strip_suffix(quote)
            && !inside.contains(quote)
        {
            return inside;
        }
    }
    script
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use jiff::tz::{TimeZone, offset};

    use super::*;

    #[test]
    fn a_reset_time_is_read_in_the_zone_that_codex_has() {
        let now: Timestamp = "2026-12-31T08:00Z".parse().unwrap();
        let now = now.to_zoned_datetime(TimeZone::fixed(offset(2)));
        for (words, expected) in [
            ("Try again at 3:45 PM.", "2026-12-31T13:46Z"),
            (
                "upgrade or try again at Jan 2nd, 2027 12:05 AM.",
                "2027-01-01T22:06Z",
            ),
        ] {
            let expected: Timestamp = expected.parse().unwrap();
            let found = reset_time(&words.to_lowercase(), &now);
            assert_eq!(found, Some(expected.as_millisecond() as Millis), "{words}");
        }
        assert_eq!(reset_time("try again later.", &now), None);
    }
}
