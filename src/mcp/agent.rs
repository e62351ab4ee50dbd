//! Runs the tools of an agent that is at work: the board, its handoff and a trial of its gate.

mod tools;

use std::fs::File;
use std::io::{Read, Seek};

use anyhow::Context;
use gatework_core::board::ClaimKind;
use gatework_core::pipeline::Command;
use gatework_core::record::Handoff;
use gatework_daemon::report;
use gatework_daemon::wire::{BoardReply, ErrorKind, Failure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::tool::{MAX_REPLY_BYTES, ToolArguments, ToolReply, parse_arguments};
use crate::client::{BoardConnection, ClaimStreams, ClaimedCommand};
pub use tools::TOOLS;

const SKILL: &str = include_str!("../../skills/gatework/SKILL.md");

pub async fn call(
    board: &BoardConnection,
    tool: &str,
    arguments: ToolArguments,
) -> Result<ToolReply, Failure> {
    match tool {
        "fetch" => run_claim(board, ClaimKind::Fetch, arguments).await,
        "once" => run_claim(board, ClaimKind::Once, arguments).await,
        "lock" => run_claim(board, ClaimKind::Lock, arguments).await,
        "handoff" => write_handoff(arguments),
        _ => ask_board(board, tool, arguments).await,
    }
}

/// Returns the skill without its front matter.
pub fn instructions() -> &'static str {
    SKILL.splitn(3, "---\n").last().unwrap_or(SKILL).trim()
}

/// Runs a tool that has the name and the fields of a board request.
async fn ask_board(
    board: &BoardConnection,
    tool: &str,
    mut arguments: ToolArguments,
) -> Result<ToolReply, Failure> {
    arguments.insert("do".into(), tool.into());
    let reply = board.ask(&parse_arguments(arguments)?).await?;
    let mut text = report::board::text(&reply);
    if let Some(remark) = report::board::aside(&reply) {
        text = format!("{remark}\n\n{text}");
    }
    Ok(ToolReply {
        text: text.trim_end().into(),
        is_error: matches!(reply, BoardReply::Trial(trial) if !trial.passed),
    })
}

#[derive(Deserialize)]
struct ClaimArguments {
    /// The `lock` tool calls this `name`.
    #[serde(alias = "name")]
    key: String,
    command: Option<String>,
    #[serde(rename = "for")]
    readers: Option<Vec<String>>,
    select: Option<String>,
}

async fn run_claim(
    board: &BoardConnection,
    kind: ClaimKind,
    arguments: ToolArguments,
) -> Result<ToolReply, Failure> {
    let arguments: ClaimArguments = parse_arguments(arguments)?;
    let claimed = ClaimedCommand {
        kind,
        key: arguments.key,
        command: arguments.command.map(Command::Shell),
        readers: arguments.readers.unwrap_or_default(),
        select: arguments.select,
    };
    let streams = ClaimStreams {
        inherits_stdin: false,
        stdout: tempfile::tempfile().context("can't make a temporary file")?,
        stderr: tempfile::tempfile().context("can't make a temporary file")?,
    };
    let exit_code = claimed.run(board, &streams).await?;

    let mut output = read_output(&streams.stdout)?;
    let is_fetched_value = kind == ClaimKind::Fetch && exit_code == Some(0);
    if !is_fetched_value {
        output.extend(read_output(&streams.stderr)?);
    } else if output.contains(&0) {
        return Ok(ToolReply::success(
            "It is kept, but it isn't text. `gatework board fetch KEY > FILE` saves it.",
        ));
    }
    let output = String::from_utf8_lossy(&output);
    Ok(match exit_code {
        Some(0) => ToolReply::success(output),
        Some(code) => ToolReply::error(format!("It exited with {code}.\n{output}")),
        None => ToolReply::error(output),
    })
}

/// Reads one byte more than a reply may have, so that a longer output is marked as cut short.
fn read_output(mut file: &File) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind().context("can't read the output")?;
    file.take(MAX_REPLY_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .context("can't read the output")?;
    Ok(bytes)
}

fn write_handoff(mut arguments: ToolArguments) -> Result<ToolReply, Failure> {
    for list in ["interfaces", "checks", "risks", "evidence"] {
        arguments.entry(list).or_insert(Value::Array(Vec::new()));
    }
    let handoff: Handoff = parse_arguments(arguments)?;
    if handoff.summary.trim().is_empty() {
        return Err(Failure::new(ErrorKind::Invalid, "the summary is empty"));
    }
    let file = std::env::var_os("GATEWORK_HANDOFF").context("GATEWORK_HANDOFF is not set")?;
    std::fs::write(file, json!(handoff).to_string()).context("can't write the handoff")?;
    Ok(ToolReply::success("The handoff is written."))
}
