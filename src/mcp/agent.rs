//! The tools of an agent that is at work: the board, its handoff and a trial of its gate.

use std::io::{Read, Seek};

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{RESULT_BYTES, Said, Spec, typed};
use crate::client::{BoardConnection, Claimed, Streams};
use gatework_core::board::{BoardReply, ClaimKind};
use gatework_core::pipeline::Command;
use gatework_core::record::Handoff;
use gatework_daemon::api::{ErrorKind, Failure};
use gatework_daemon::report::board;

const SKILL: &str = include_str!("../../skills/gatework/SKILL.md");
const KEY: (&str, &str, &str) = (
    "key",
    "string",
    "A short name that every agent would choose for this",
);
const NAME: (&str, &str, &str) = ("name", "string", "The draft's name");
const TEXT: (&str, &str, &str) = ("text", "string", "The text");
const COMMAND: (&str, &str, &str) = (
    "command",
    "string",
    "A shell command, run in your working folder",
);
const IF_VERSION: (&str, &str, &str) = (
    "if_version?",
    "integer",
    "Only if this is the latest version; 0 for a new draft",
);

pub const TOOLS: &[Spec] = &[
    Spec(
        "show",
        "The goal's tasks, decisions, drafts, fetched entries and open questions.",
        &[],
    ),
    Spec(
        "log",
        "Who wrote and read what, and when.",
        &[(
            "after?",
            "integer",
            "Start after the entry with this number",
        )],
    ),
    Spec(
        "decision",
        "Read a decision. Your work goes stale if it changes.",
        &[("key", "string", "The decision's key")],
    ),
    Spec(
        "decide",
        "Make a decision that is yours to make. It binds once your work is accepted.",
        &[
            ("key", "string", "The decision's key"),
            ("value", "string", "What is decided"),
            ("why?", "string", "The reason"),
        ],
    ),
    Spec(
        "draft_get",
        "Read a shared draft, with its version and comments.",
        &[NAME, ("version?", "integer", "The default is the latest")],
    ),
    Spec(
        "draft_put",
        "Write the next version of a draft. It is refused if there is one that you haven't read.",
        &[NAME, TEXT, IF_VERSION],
    ),
    Spec("draft_comment", "Comment on a draft.", &[NAME, TEXT]),
    Spec(
        "draft_promote",
        "Make a draft of yours final.",
        &[NAME, IF_VERSION],
    ),
    Spec(
        "send",
        "Leave a message. It changes nobody's state.",
        &[("to", "string", "A node's name, or `person`"), TEXT],
    ),
    Spec(
        "inbox",
        "Your unread messages.",
        &[("all?", "boolean", "Those that you have read too")],
    ),
    Spec(
        "ask",
        "Ask a person what you can't settle. Then end your turn: you are called again with the answer.",
        &[TEXT],
    ),
    Spec(
        "fetch",
        "The output of a slow or costly command, which is run only if no agent has run it under this key.",
        &[
            KEY,
            (
                "command?",
                "string",
                "A shell command; leave it out to read what is kept",
            ),
            ("for?", "array", "The only other nodes that may read it"),
            (
                "select?",
                "string",
                "A JSON Pointer, to get only that part of JSON",
            ),
        ],
    ),
    Spec(
        "once",
        "Run a side effect that must never repeat, such as sending a message to the outside.",
        &[KEY, COMMAND],
    ),
    Spec(
        "lock",
        "Run a command while nobody else uses a shared resource.",
        &[("name", "string", "The resource's name"), COMMAND],
    ),
    Spec(
        "try_gate",
        "Run your visible checks on your present files, in the real sandbox. It accepts nothing.",
        &[],
    ),
    Spec(
        "handoff",
        "Tell people and later nodes what you made. Call it last.",
        &[
            ("summary", "string", "The intended behaviour"),
            ("interfaces?", "array", "What others may rely on"),
            ("checks?", "array", "What you ran"),
            ("risks?", "array", "What may be wrong"),
            ("evidence?", "array", "What shows that it works"),
        ],
    ),
];

/// The skill, without its front matter.
pub fn instructions() -> &'static str {
    SKILL.splitn(3, "---\n").last().unwrap_or(SKILL).trim()
}

#[derive(Deserialize)]
struct Claim {
    #[serde(alias = "name")]
    key: String,
    command: Option<String>,
    r#for: Option<Vec<String>>,
    select: Option<String>,
}

pub async fn call(door: &BoardConnection, tool: &str, mut arguments: Map<String, Value>) -> Said {
    let kind = match tool {
        "fetch" => ClaimKind::Fetch,
        "once" => ClaimKind::Once,
        "lock" => ClaimKind::Lock,
        "handoff" => return handoff(arguments),
        _ => {
            arguments.insert("do".into(), tool.into());
            let reply = door.ask(&typed(arguments)?).await?;
            let parts = board::aside(&reply)
                .into_iter()
                .chain([board::text(&reply)]);
            return Ok((
                Vec::from_iter(parts).join("\n\n").trim_end().into(),
                matches!(reply, BoardReply::Trial(trial) if !trial.passed),
            ));
        }
    };
    let Claim {
        key,
        command,
        r#for,
        select,
    } = typed(arguments)?;
    let claimed = Claimed {
        kind,
        key,
        command: command.map(Command::Shell),
        readers: r#for.unwrap_or_default(),
        select,
    };
    let [out, err] = [(); 2].map(|()| tempfile::tempfile().context("can't make a temporary file"));
    let streams = Streams {
        has_input: false,
        out: out?,
        err: err?,
    };
    let code = claimed.run(door, &streams).await?;
    let mut bytes = Vec::new();
    let has_failed = code != Some(0);
    for mut file in [&streams.out]
        .into_iter()
        .chain((has_failed || kind != ClaimKind::Fetch).then_some(&streams.err))
    {
        file.rewind()
            .and_then(|()| file.take(RESULT_BYTES as u64 + 1).read_to_end(&mut bytes))
            .context("can't read the output")?;
    }
    let ending = code
        .filter(|_| has_failed)
        .map(|code| format!("It exited with {code}.\n"))
        .unwrap_or_default();
    if kind == ClaimKind::Fetch && !has_failed && bytes.contains(&0) {
        let advice = "It is kept, but it isn't text. `gatework board fetch KEY > FILE` saves it.";
        return Ok((advice.into(), false));
    }
    Ok((ending + &String::from_utf8_lossy(&bytes), has_failed))
}

fn handoff(mut arguments: Map<String, Value>) -> Said {
    for list in ["interfaces", "checks", "risks", "evidence"] {
        arguments.entry(list).or_insert(Value::Array(Vec::new()));
    }
    let handoff: Handoff = typed(arguments)?;
    if handoff.summary.trim().is_empty() {
        return Err(Failure::new(ErrorKind::Invalid, "the summary is empty"));
    }
    let file = std::env::var_os("GATEWORK_HANDOFF").context("GATEWORK_HANDOFF is not set")?;
    std::fs::write(file, serde_json::json!(handoff).to_string())
        .context("can't write the handoff")?;
    Ok(("The handoff is written.".into(), false))
}
