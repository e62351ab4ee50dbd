//! Claude Code, in print mode.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Invocation, Listener, by_status, option, reach, text, words};
use crate::agent::ProcessEnding;
use crate::agent::monitor::Monitor;
use gatework_core::record::{Usage, rounded};

pub const VARIABLES: &[(&str, &str)] = &[
    // With the project's settings off, its CLAUDE.md is read only as that of an added folder.
    ("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1"),
    // It would try ten times, even with a refused key. gatework does the backing off.
    ("CLAUDE_CODE_MAX_RETRIES", "2"),
];
/// `--dangerously-skip-permissions` is refused for root.
const TOOLS: &str =
    "Bash,Edit,Write,Read,Glob,Grep,NotebookEdit,WebFetch,WebSearch,Agent,Skill,mcp__gatework";
const LOGIN: &str = "run `claude` and log in, or set ANTHROPIC_API_KEY";

/// The workspace's own settings and MCP servers are off: an earlier attempt may have written them.
pub fn arguments(call: &Invocation) -> Vec<String> {
    [
        words("-p --output-format stream-json --verbose --include-partial-messages"),
        words("--strict-mcp-config --setting-sources user --permission-mode dontAsk"),
        option("--allowedTools", Some(TOOLS)),
        option("--add-dir", Some(call.folder.workspace().display())),
        option("--add-dir", Some(call.folder.papers().display())),
        option("--mcp-config", call.mcp.map(|program| json!({"mcpServers": {"gatework": {"command": program, "args": ["mcp"], "alwaysLoad": true}}}))),
        option("--model", call.agent.model.as_ref()),
        option("--resume", call.session),
        option("--max-budget-usd", call.allowance.map(|usd| format!("{:.6}", usd.max(1e-6)))),
        call.agent.args.clone(),
    ]
    .concat()
}

#[derive(Default)]
pub struct Claude {
    /// By the id of each reply of the model.
    replies: HashMap<String, Usage>,
    streaming: String,
    /// The kind of the last API error.
    error: String,
}

impl Listener for Claude {
    fn hear(&mut self, event: &Value, monitor: &mut Monitor) {
        let (message, part) = (&event["message"], &event["event"]);
        match (text(&event["type"]), text(&event["subtype"])) {
            ("system", "init") => monitor.begin(text(&event["session_id"])),
            ("system", "api_retry") => monitor.say(&format!(
                "the API failed ({}); trying again",
                text(&event["error"])
            )),
            ("stream_event", _) if part["type"] == "message_start" => {
                self.streaming = text(&part["message"]["id"]).into();
                self.count(self.streaming.clone(), &part["message"]["usage"], monitor);
            }
            ("stream_event", _) if part["type"] == "message_delta" => {
                self.count(self.streaming.clone(), &part["usage"], monitor)
            }
            ("assistant", _) => {
                self.error = text(&event["error"]).into();
                if self.error.is_empty() {
                    self.count(text(&message["id"]).into(), &message["usage"], monitor);
                }
                for block in blocks(message) {
                    monitor.say(&described(block));
                    monitor.tool_began(
                        text(&block["id"]),
                        reach(text(&block["name"]), &block["input"]),
                    );
                }
            }
            ("user", _) => {
                for result in blocks(message).filter(|block| block["type"] == "tool_result") {
                    monitor.tool_ended(text(&result["tool_use_id"]));
                    let parts = blocks(result)
                        .map(|part| text(&part["text"]))
                        .chain(result["content"].as_str());
                    monitor.quote(&Vec::from_iter(parts).join("\n"));
                }
            }
            ("result", _) => {
                settle(event, monitor);
                monitor.account = Some(self.ending(event, monitor));
            }
            _ => {}
        }
    }
}

impl Claude {
    fn count(&mut self, id: String, usage: &Value, monitor: &mut Monitor) {
        let reply = self.replies.entry(id).or_default();
        *reply = larger(*reply, tokens(usage, SNAKE));
        monitor.usage = larger(
            monitor.usage,
            self.replies
                .values()
                .fold(Usage::default(), |sum, reply| sum.and(*reply)),
        );
    }

    /// An API error comes with the subtype `success`.
    fn ending(&self, result: &Value, monitor: &Monitor) -> ProcessEnding {
        let errors = result["errors"].as_array().into_iter().flatten().map(text);
        let said = Vec::from_iter(result["result"].as_str().into_iter().chain(errors)).join("; ");
        let (subtype, reason) = (text(&result["subtype"]), text(&result["terminal_reason"]));
        let status = result["api_error_status"].as_u64().or(match &*self.error {
            "authentication_failed" => Some(401),
            "billing_error" => Some(402),
            "invalid_request" => Some(400),
            "rate_limit" => Some(429),
            _ => (reason == "api_error").then_some(503),
        });
        match status {
            _ if subtype == "error_max_budget_usd" => ProcessEnding::Overspent,
            _ if result["is_error"] != true
                && !reason.starts_with("aborted")
                && !subtype.starts_with("error") =>
            {
                ProcessEnding::Code(0)
            }
            _ if result["startup_failure_reason"] == "resume_target_not_found" => {
                ProcessEnding::NoSession
            }
            Some(status) => by_status(status, &said, LOGIN, monitor),
            None if monitor.session.is_none() && monitor.earlier.is_some() => {
                ProcessEnding::NoSession
            }
            None if monitor.session.is_none() => {
                ProcessEnding::Refused(format!("its program didn't begin ({said})"))
            }
            None => ProcessEnding::Failed(format!(
                "gave up ({})",
                if said.is_empty() { subtype } else { &said }
            )),
        }
    }
}

const SNAKE: [&str; 4] = [
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
];
const CAMEL: [&str; 4] = [
    "inputTokens",
    "cacheCreationInputTokens",
    "cacheReadInputTokens",
    "outputTokens",
];

/// Its input leaves out what a cache gave or took.
fn tokens(usage: &Value, keys: [&str; 4]) -> Usage {
    let [fresh, written, cached, output] = keys.map(|key| usage[key].as_u64());
    let input_tokens = [fresh, written, cached]
        .into_iter()
        .flatten()
        .reduce(u64::saturating_add);
    Usage {
        input_tokens,
        cached_input_tokens: cached,
        output_tokens: output,
        ..Usage::default()
    }
}

fn larger(a: Usage, b: Usage) -> Usage {
    Usage {
        input_tokens: a.input_tokens.max(b.input_tokens),
        cached_input_tokens: a.cached_input_tokens.max(b.cached_input_tokens),
        output_tokens: a.output_tokens.max(b.output_tokens),
        usd: b.usd.or(a.usd),
        ..a
    }
}

/// The cost and `modelUsage` are of the whole conversation, with its subagents. `usage` is of this
/// start, without them.
fn settle(result: &Value, monitor: &mut Monitor) {
    if monitor.session.is_none() {
        return;
    }
    let models = result["modelUsage"]
        .as_object()
        .into_iter()
        .flat_map(|models| models.values());
    let total = models.fold(Usage::default(), |sum, model| sum.and(tokens(model, CAMEL)));
    let usd = result["total_cost_usd"]
        .as_f64()
        .filter(|usd| *usd >= 0.0)
        .map(rounded);
    let share = monitor.total(Usage { usd, ..total });
    monitor.usage = larger(
        larger(monitor.usage, tokens(&result["usage"], SNAKE)),
        share,
    );
}

fn blocks(message: &Value) -> impl Iterator<Item = &Value> {
    message["content"].as_array().into_iter().flatten()
}

fn described(block: &Value) -> String {
    let keys = [
        "command",
        "file_path",
        "notebook_path",
        "pattern",
        "url",
        "query",
        "description",
        "key",
        "name",
        "to",
    ];
    let subject = keys.iter().find_map(|key| block["input"][key].as_str());
    match (text(&block["name"]), subject) {
        ("", _) => text(&block["text"]).into(),
        ("Bash", Some(command)) => format!("$ {command}"),
        (tool, subject) if let Some(tool) = tool.strip_prefix("mcp__") => {
            format!(
                "{} {}",
                tool.replace("__", " "),
                subject.unwrap_or_default()
            )
        }
        (tool, subject) => format!(
            "{tool} {}",
            subject.map_or("", |path| path
                .split_once("/workspace/")
                .map_or(path, |(_, own)| own))
        ),
    }
}
