//! Codex, through `codex exec`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Invocation, Listener, by_status, option, reach, text, words};
use crate::agent::ProcessEnding;
use crate::agent::monitor::Monitor;
use gatework_core::pipeline::Isolation;
use gatework_core::record::Usage;

const LOGIN: &str = "run `codex login`, or set CODEX_API_KEY";

/// Its own sandbox is read-only unless told otherwise, and doesn't work inside another.
pub fn arguments(call: &Invocation) -> Vec<String> {
    let sandbox = match call.isolation != Isolation::None {
        true => words("--dangerously-bypass-approvals-and-sandbox"),
        false => [
            words("-s workspace-write -c sandbox_workspace_write.network_access=true"),
            option("--add-dir", Some(call.folder.papers().display())),
        ]
        .concat(),
    };
    [
        words("exec --json --skip-git-repo-check -c features.unbounded_connection_retries=false"),
        sandbox,
        option("-c", call.mcp.map(|program| board(call, program))),
        option("--model", call.agent.model.as_ref()),
        call.agent.args.clone(),
        option("resume", call.session),
        words("-"),
    ]
    .concat()
}

/// A server gets only the variables that are listed. An image may be unable to run this one.
fn board(call: &Invocation, program: &Path) -> String {
    let (command, names) = (
        json!(program),
        json!(Vec::from_iter(call.environment.keys())),
    );
    let required = call.isolation != Isolation::Container;
    format!(
        r#"mcp_servers.gatework={{command={command},args=["mcp"],env_vars={names},required={required},default_tools_approval_mode="approve",tool_timeout_sec=86400}}"#
    )
}

/// It prints its tokens only at the end of a turn that went well, but keeps a running count in the
/// conversation's file.
pub struct Codex {
    home: Option<PathBuf>,
    rollout: Option<BufReader<File>>,
    line: Vec<u8>,
}

impl Codex {
    pub fn new(home: Option<PathBuf>) -> Self {
        Self {
            home,
            rollout: None,
            line: Vec::new(),
        }
    }
}

impl Listener for Codex {
    fn hear(&mut self, event: &Value, monitor: &mut Monitor) {
        let item = &event["item"];
        if text(&event["type"]).starts_with("item.") {
            let reached = match text(&item["type"]) {
                "command_execution" => reach(
                    "",
                    &json!({"command": without_shell(text(&item["command"]))}),
                ),
                "mcp_tool_call" => reach(
                    &format!("mcp__{}__{}", text(&item["server"]), text(&item["tool"])),
                    &item["arguments"],
                ),
                _ => reach("", item),
            };
            monitor.tool_began(text(&item["id"]), reached);
            if event["type"] == "item.completed" {
                monitor.tool_ended(text(&item["id"]));
            }
        }
        match (text(&event["type"]), text(&item["type"])) {
            ("thread.started", _) => monitor.begin(text(&event["thread_id"])),
            ("item.started", "command_execution") => {
                monitor.say(&format!("$ {}", without_shell(text(&item["command"]))))
            }
            ("item.completed", "command_execution") => {
                monitor.quote(text(&item["aggregated_output"]))
            }
            ("item.completed", "agent_message") => monitor.say(text(&item["text"])),
            ("item.completed", "file_change") => {
                for change in item["changes"].as_array().into_iter().flatten() {
                    let path = text(&change["path"]);
                    monitor.say(&format!(
                        "{} {}",
                        text(&change["kind"]),
                        path.split_once("/workspace/").map_or(path, |(_, own)| own)
                    ));
                }
            }
            ("item.started", "mcp_tool_call") => monitor.say(&format!(
                "{} {}",
                text(&item["server"]),
                text(&item["tool"])
            )),
            ("item.completed", "web_search") => {
                monitor.say(&format!("search {}", text(&item["query"])))
            }
            // These may be mere warnings.
            ("item.completed", "error") => monitor.say(text(&item["message"])),
            ("error", _) => monitor.say(text(&event["message"])),
            ("turn.completed", _) => {
                count(&event["usage"], monitor);
                monitor.account = Some(ProcessEnding::Code(0));
            }
            ("turn.failed", _) => {
                monitor.account = Some(failure(text(&event["error"]["message"]), monitor))
            }
            _ => {}
        }
    }

    fn look(&mut self, monitor: &mut Monitor) {
        if self.rollout.is_none()
            && let Some((home, session)) = self.home.as_ref().zip(monitor.session.as_ref())
        {
            let file = find(&home.join("sessions"), &format!("{}.jsonl", session.id), 3);
            self.rollout = file
                .and_then(|file| File::open(file).ok())
                .map(BufReader::new);
        }
        let Some(rollout) = &mut self.rollout else {
            return;
        };
        while rollout.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            let entry: Value =
                serde_json::from_slice(&std::mem::take(&mut self.line)).unwrap_or_default();
            if entry["payload"]["type"] == "token_count" {
                count(&entry["payload"]["info"]["total_token_usage"], monitor);
            }
        }
    }
}

/// The figures are of the whole conversation, so those of an earlier turn are passed over.
fn count(usage: &Value, monitor: &mut Monitor) {
    let [input_tokens, cached_input_tokens, output_tokens] =
        ["input_tokens", "cached_input_tokens", "output_tokens"].map(|key| usage[key].as_u64());
    let total = Usage {
        input_tokens,
        cached_input_tokens,
        output_tokens,
        ..Usage::default()
    };
    if monitor
        .session
        .as_ref()
        .is_some_and(|session| total.tokens() > session.total.tokens())
    {
        monitor.usage = monitor.total(total);
    }
}

/// Folders are named by date, and the newest are looked at first.
fn find(folder: &Path, ending: &str, depth: usize) -> Option<PathBuf> {
    let mut paths = Vec::from_iter(
        fs::read_dir(folder)
            .ok()?
            .flatten()
            .map(|entry| entry.path()),
    );
    paths.sort();
    paths.into_iter().rev().find_map(|path| match depth {
        0 => (path.to_string_lossy().ends_with(ending) && path.is_file()).then_some(path),
        _ => find(&path, ending, depth - 1),
    })
}

/// It gives only words, with no code.
fn failure(message: &str, monitor: &Monitor) -> ProcessEnding {
    let lower = message.to_lowercase();
    let stated = lower.split("status").skip(1).find_map(|rest| {
        rest.trim_start_matches([':', ' ', '"'])
            .get(..3)?
            .parse()
            .ok()
    });
    let signs = [
        (
            401,
            &[
                "unauthorized",
                "sign in",
                "log in",
                "missing environment variable",
            ][..],
        ),
        (402, &["quota"]),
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
    let implied = signs
        .iter()
        .find(|(_, signs)| signs.iter().any(|sign| lower.contains(sign)))
        .map(|(status, _)| *status);
    match stated.or(implied) {
        Some(status) => by_status(status, message, LOGIN, monitor),
        None => ProcessEnding::Failed(format!("gave up ({message})")),
    }
}

/// `/bin/bash -lc 'ls -l'` reads better as `ls -l`.
fn without_shell(command: &str) -> &str {
    let script = ["sh -lc ", "sh -c "].iter().find_map(|flag| {
        command
            .split_once(flag)
            .filter(|(shell, _)| !shell.contains(' '))
    });
    let script = script.map_or(command, |(_, script)| script);
    ['\'', '"']
        .iter()
        .find_map(|quote| {
            script
                .strip_prefix(*quote)?
                .strip_suffix(*quote)
                .filter(|inner| !inner.contains(*quote))
        })
        .unwrap_or(script)
}
