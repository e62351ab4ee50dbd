//! Runs Claude Code in print mode, and follows its stream of JSON events.

use std::collections::HashMap;

use gatework_core::record::{Usage, round_usd};
use serde_json::{Value, json};

use super::{
    ArgumentList, Invocation, Listener, ending_before_session, ending_for_status, items, text,
    tool_request, usage_limit_until, workspace_relative,
};
use crate::agent::ProcessEnding;
use crate::agent::monitor::Monitor;

pub const VARIABLES: &[(&str, &str)] = &[
    // With the project's settings off, its CLAUDE.md is read only as that of an added folder.
    ("CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD", "1"),
    // Claude Code would try ten times, even with a refused key. gatework does the backing off.
    ("CLAUDE_CODE_MAX_RETRIES", "2"),
    // Without this, Claude Code refuses to bypass permissions for root.
    ("IS_SANDBOX", "1"),
];
/// The tools are listed too, in case an administrator's policy forbids bypassing permissions.
const ALLOWED_TOOLS: &str =
    "Bash,Edit,Write,Read,Glob,Grep,NotebookEdit,WebFetch,WebSearch,Agent,Skill,mcp__gatework";
pub const LOGIN_HINT: &str = if gatework_platform::HAS_KEYCHAIN {
    "a container can't reach the keychain, so set CLAUDE_CODE_OAUTH_TOKEN to what `claude setup-token` \
     prints, or set ANTHROPIC_API_KEY"
} else {
    "run `claude` and log in, or set ANTHROPIC_API_KEY"
};
/// The first of these keys that a tool's input has says best what the tool is used on.
const TOOL_SUBJECT_KEYS: &[&str] = &[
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

pub fn arguments(invocation: &Invocation) -> Vec<String> {
    let mut arguments = ArgumentList::default();
    arguments.add_words("-p --output-format stream-json --verbose --include-partial-messages");
    // The workspace's own settings and MCP servers are off: an earlier attempt may have written them.
    arguments.add_words("--strict-mcp-config --setting-sources user");
    // Every other mode denies writes to folders such as .vscode and .cargo, which a node may own.
    arguments.add_words("--permission-mode bypassPermissions");
    arguments.add_option("--allowedTools", ALLOWED_TOOLS);
    arguments.add_option("--add-dir", invocation.folder.workspace().display());
    arguments.add_option("--add-dir", invocation.folder.exchange_folder().display());
    if let Some(program) = invocation.mcp {
        let server = json!({"command": program, "args": ["mcp"], "alwaysLoad": true});
        arguments.add_option("--mcp-config", json!({"mcpServers": {"gatework": server}}));
    }
    if let Some(model) = &invocation.agent.model {
        arguments.add_option("--model", model);
    }
    if let Some(session) = invocation.session {
        arguments.add_option("--resume", session);
    }
    if let Some(usd) = invocation.allowance {
        arguments.add_option("--max-budget-usd", format!("{:.6}", usd.max(1e-6)));
    }
    arguments.add_all(&invocation.agent.args);
    arguments.add_all(invocation.more_arguments);
    arguments.into_vec()
}

#[derive(Default)]
pub struct ClaudeListener {
    /// The usage of each reply of the model, by the reply's id.
    replies: HashMap<String, Usage>,
    /// The id of the reply that is being streamed.
    streaming_id: String,
    /// The kind of API error that the last reply had. It is empty if there was none.
    api_error: String,
    /// When the subscription's limit resets, in seconds since 1970, while that limit refuses calls.
    limit_resets: Option<u64>,
}

impl Listener for ClaudeListener {
    fn on_event(&mut self, event: &Value, monitor: &mut Monitor) {
        match text(&event["type"]) {
            "system" => on_system_event(event, monitor),
            "stream_event" => self.on_stream_event(&event["event"], monitor),
            "assistant" => self.on_reply(event, monitor),
            "user" => on_tool_results(&event["message"], monitor),
            "rate_limit_event" => {
                let limit = &event["rate_limit_info"];
                self.limit_resets = limit["resetsAt"]
                    .as_u64()
                    .filter(|_| limit["status"] == "rejected");
            }
            "result" => {
                record_final_usage(event, monitor);
                monitor.account = Some(self.ending(event, monitor));
            }
            _ => {}
        }
    }
}

impl ClaudeListener {
    fn on_stream_event(&mut self, event: &Value, monitor: &mut Monitor) {
        let usage = match text(&event["type"]) {
            "message_start" => {
                self.streaming_id = text(&event["message"]["id"]).into();
                &event["message"]["usage"]
            }
            "message_delta" => &event["usage"],
            _ => return,
        };
        self.record_reply_usage(self.streaming_id.clone(), usage, monitor);
    }

    fn on_reply(&mut self, event: &Value, monitor: &mut Monitor) {
        let message = &event["message"];
        self.api_error = text(&event["error"]).into();
        if self.api_error.is_empty() {
            self.record_reply_usage(text(&message["id"]).into(), &message["usage"], monitor);
        }
        for block in items(&message["content"]) {
            monitor.say(&describe_block(block));
            let request = tool_request(text(&block["name"]), &block["input"]);
            monitor.tool_began(text(&block["id"]), request);
        }
    }

    /// A reply's usage is reported several times as it grows, so its largest figures count.
    fn record_reply_usage(&mut self, id: String, usage: &Value, monitor: &mut Monitor) {
        let reply = self.replies.entry(id).or_default();
        *reply = max_usage(*reply, parse_tokens(usage, API_TOKEN_KEYS));
        let total = self
            .replies
            .values()
            .copied()
            .fold(Usage::default(), Usage::plus_part);
        monitor.usage = max_usage(monitor.usage, total);
    }

    fn ending(&self, result: &Value, monitor: &Monitor) -> ProcessEnding {
        let subtype = text(&result["subtype"]);
        if subtype == "error_max_budget_usd" {
            return ProcessEnding::Overspent;
        }
        // The subtype isn't enough, since an API error comes with the subtype `success`.
        let has_failed = result["is_error"] == true
            || text(&result["terminal_reason"]).starts_with("aborted")
            || subtype.starts_with("error");
        if !has_failed {
            return ProcessEnding::Code(0);
        }
        if result["startup_failure_reason"] == "resume_target_not_found" {
            return ProcessEnding::NoSession;
        }
        let message = error_message(result);
        if self.api_error == "cloud_credential_error" {
            return ProcessEnding::Refused(format!(
                "it has no credentials for its cloud ({message}); give it their variables with \
                 `pass_env`, or their folder with `access`"
            ));
        }
        if let Some(status) = self.http_status(result) {
            let until = self
                .limit_resets
                .map(|seconds| seconds.saturating_mul(1000));
            if let Some(ending) = until.filter(|_| status == 429).and_then(usage_limit_until) {
                return ending;
            }
            return ending_for_status(status, &message, LOGIN_HINT, monitor);
        }
        if monitor.session.is_none() {
            return ending_before_session(&message, monitor);
        }
        let reason = if message.is_empty() {
            subtype
        } else {
            &message
        };
        ProcessEnding::Failed(format!("gave up ({reason})"))
    }

    /// Returns the status of an API error, or else the status that its kind stands for.
    fn http_status(&self, result: &Value) -> Option<u64> {
        if let Some(status) = result["api_error_status"].as_u64() {
            return Some(status);
        }
        match self.api_error.as_str() {
            "authentication_failed" => Some(401),
            "billing_error" => Some(402),
            "invalid_request" => Some(400),
            "rate_limit" => Some(429),
            _ if result["terminal_reason"] == "api_error" => Some(503),
            _ => None,
        }
    }
}

fn on_system_event(event: &Value, monitor: &mut Monitor) {
    match text(&event["subtype"]) {
        "init" => monitor.begin(text(&event["session_id"])),
        "api_retry" => {
            let error = text(&event["error"]);
            monitor.say(&format!("the API failed ({error}); trying again"));
        }
        _ => {}
    }
}

fn on_tool_results(message: &Value, monitor: &mut Monitor) {
    for block in items(&message["content"]) {
        if block["type"] != "tool_result" {
            continue;
        }
        monitor.tool_ended(text(&block["tool_use_id"]));
        let content = &block["content"];
        if let Some(output) = content.as_str() {
            monitor.quote(output);
        } else {
            let parts: Vec<_> = items(content)
                .iter()
                .map(|part| text(&part["text"]))
                .collect();
            monitor.quote(&parts.join("\n"));
        }
    }
}

fn error_message(result: &Value) -> String {
    let errors = items(&result["errors"]).iter().map(text);
    let parts: Vec<_> = result["result"]
        .as_str()
        .into_iter()
        .chain(errors)
        .collect();
    parts.join("; ")
}

/// Describes a block of a reply in one line: its text, or the tool that it calls.
fn describe_block(block: &Value) -> String {
    let tool = text(&block["name"]);
    if tool.is_empty() {
        return text(&block["text"]).into();
    }
    let subject = TOOL_SUBJECT_KEYS
        .iter()
        .find_map(|key| block["input"][key].as_str());
    if tool == "Bash"
        && let Some(command) = subject
    {
        return format!("$ {command}");
    }
    let subject = subject.unwrap_or_default();
    match tool.strip_prefix("mcp__") {
        Some(tool) => format!("{} {subject}", tool.replace("__", " ")),
        None => format!("{tool} {}", workspace_relative(subject)),
    }
}

/// In a result, the cost and `modelUsage` are those of the whole conversation, with its subagents.
/// `usage` is that of this start, without them.
fn record_final_usage(result: &Value, monitor: &mut Monitor) {
    if monitor.session.is_none() {
        return;
    }
    let mut conversation = Usage::default();
    if let Some(models) = result["modelUsage"].as_object() {
        for model in models.values() {
            conversation = conversation.plus_part(parse_tokens(model, MODEL_TOKEN_KEYS));
        }
    }
    let cost = result["total_cost_usd"].as_f64();
    conversation.usd = cost.filter(|usd| *usd >= 0.0).map(round_usd);
    let with_subagents = monitor.total(conversation);
    let without_subagents = parse_tokens(&result["usage"], API_TOKEN_KEYS);
    monitor.usage = max_usage(max_usage(monitor.usage, without_subagents), with_subagents);
}

/// The keys of the token counts, in the order that [`parse_tokens`] takes them.
const API_TOKEN_KEYS: [&str; 4] = [
    "input_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "output_tokens",
];
/// The same keys, as `modelUsage` spells them.
const MODEL_TOKEN_KEYS: [&str; 4] = [
    "inputTokens",
    "cacheCreationInputTokens",
    "cacheReadInputTokens",
    "outputTokens",
];

/// Claude's count of input leaves out what a cache took or gave, and gatework's includes it.
fn parse_tokens(usage: &Value, keys: [&str; 4]) -> Usage {
    let [uncached, cache_written, cache_read, output] = keys.map(|key| usage[key].as_u64());
    let inputs = [uncached, cache_written, cache_read].into_iter().flatten();
    Usage {
        input_tokens: inputs.reduce(u64::saturating_add),
        cached_input_tokens: cache_read,
        output_tokens: output,
        ..Usage::default()
    }
}

/// Takes the larger of each count of tokens, and the newer cost.
fn max_usage(old: Usage, new: Usage) -> Usage {
    Usage {
        input_tokens: old.input_tokens.max(new.input_tokens),
        cached_input_tokens: old.cached_input_tokens.max(new.cached_input_tokens),
        output_tokens: old.output_tokens.max(new.output_tokens),
        usd: new.usd.or(old.usd),
        ..old
    }
}
