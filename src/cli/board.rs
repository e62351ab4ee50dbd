//! `board` and `try-gate`.

use std::fs::File;
use std::io::{IsTerminal, Read, Seek};
use std::os::fd::AsFd;

use anyhow::Context;
use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;

use super::{CliExit, CommandResult, Out};
use crate::client::{BoardConnection, Claimed, Streams};
use gatework_core::board::{BoardReply, BoardRequest, ClaimKind};
use gatework_core::environment::own_environment;
use gatework_core::pipeline::Command;
use gatework_core::text::clean;
use gatework_daemon::api::{ErrorKind, Failure};
use gatework_daemon::daemon::OutputFile;
use gatework_daemon::report::board;

/// More than any text may have, so that the daemon names the limit.
const INPUT_BYTES: u64 = (1 << 20) + 4;

#[derive(Args)]
pub struct BoardArgs {
    /// For a person, where there is more than one; an agent has its own
    #[arg(long, global = true, value_name = "ID")]
    goal: Option<String>,
    #[command(subcommand)]
    command: BoardCommand,
}

#[derive(Subcommand)]
enum BoardCommand {
    /// Show the tasks, decisions, drafts, entries and questions
    Show,
    /// Show who wrote and read what, and when
    Log,
    /// Make a decision, as a person or as the node whose `decides` has the key
    Decide {
        key: String,
        /// What is decided
        #[arg(allow_hyphen_values = true)]
        value: String,
        /// The reason, which its readers get too
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        why: Option<String>,
    },
    /// Print a decision; an agent's work goes stale if it changes
    Decision { key: String },
    /// Versioned text
    #[command(subcommand)]
    Draft(DraftCommand),
    /// Leave a message for a node, or for `person`
    Send {
        node: String,
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Print your unread messages
    Inbox {
        /// Those that you have read too
        #[arg(long)]
        all: bool,
    },
    /// Ask a person; once you exit, the node waits for the answer and keeps its work
    Ask {
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Answer a node's question
    Answer {
        node: String,
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Print a command's output, running it only if nobody has under this key
    #[command(override_usage = "gatework board fetch <KEY> [OPTIONS] [-- <CMD>...]")]
    Fetch {
        key: String,
        /// The only other nodes that may read it
        #[arg(long = "for", value_name = "NODE", num_args = 1..)]
        readers: Vec<String>,
        /// Print only this part of JSON, as in /items/0/name
        #[arg(long, value_name = "POINTER")]
        select: Option<String>,
        #[arg(last = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Drop a fetched entry, which makes its readers stale
    Expire { key: String },
    /// Run a side effect that must never repeat
    Once {
        key: String,
        #[arg(last = true, required = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Say what became of a `once` that was cut off or failed
    Resolve {
        key: String,
        /// Whether it happened
        outcome: Resolution,
    },
    /// Run a command while nobody else holds this lock
    Lock {
        name: String,
        #[arg(last = true, required = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Run your visible checks on your present files
    #[command(alias = "try_gate")]
    TryGate,
}

#[derive(Subcommand)]
enum DraftCommand {
    /// Write the next version, from standard input
    Put {
        name: String,
        /// Only if this is the latest; 0 for a new draft
        #[arg(long, value_name = "N")]
        if_version: Option<u32>,
    },
    /// Print it; its version and comments go to standard error
    Get {
        name: String,
        /// The default is the latest
        #[arg(long, value_name = "N")]
        version: Option<u32>,
    },
    /// Comment on the latest version
    Comment {
        name: String,
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Make it final, as its owner or a person
    Promote {
        name: String,
        /// Only if this is the latest
        #[arg(long, value_name = "N")]
        if_version: Option<u32>,
    },
}

#[derive(Clone, PartialEq, ValueEnum)]
enum Resolution {
    /// It happened
    Done,
    /// It didn't, and may be run
    Again,
}

impl BoardArgs {
    pub const TRY_GATE: Self = Self {
        goal: None,
        command: BoardCommand::TryGate,
    };
}

pub async fn run(out: &Out, BoardArgs { goal, command }: BoardArgs) -> CommandResult {
    if matches!(command, BoardCommand::TryGate) && BoardConnection::of_agent(None).is_none() {
        return Err(Failure::new(
            ErrorKind::Invalid,
            "only an agent at work has a gate to try",
        ));
    }
    let (door, environment) = (BoardConnection::find(goal).await?, || {
        Some(own_environment())
    });
    let claim = |kind, key, command: Vec<String>| Claimed {
        kind,
        key,
        command: (!command.is_empty()).then_some(Command::Exec(command)),
        readers: Vec::new(),
        select: None,
    };
    let request = match command {
        BoardCommand::Fetch {
            key,
            readers,
            select,
            command,
        } => {
            return claimed(
                out,
                &door,
                Claimed {
                    readers,
                    select,
                    ..claim(ClaimKind::Fetch, key, command)
                },
            )
            .await;
        }
        BoardCommand::Once { key, command } => {
            return claimed(out, &door, claim(ClaimKind::Once, key, command)).await;
        }
        BoardCommand::Lock { name, command } => {
            return claimed(out, &door, claim(ClaimKind::Lock, name, command)).await;
        }
        BoardCommand::Show => BoardRequest::Show {},
        BoardCommand::Log => BoardRequest::Log { after: None },
        BoardCommand::Decide { key, value, why } => BoardRequest::Decide { key, value, why },
        BoardCommand::Decision { key } => BoardRequest::Decision { key },
        BoardCommand::Draft(DraftCommand::Put { name, if_version }) => BoardRequest::DraftPut {
            name,
            text: input()?,
            if_version,
        },
        BoardCommand::Draft(DraftCommand::Get { name, version }) => {
            BoardRequest::DraftGet { name, version }
        }
        BoardCommand::Draft(DraftCommand::Comment { name, text }) => {
            BoardRequest::DraftComment { name, text }
        }
        BoardCommand::Draft(DraftCommand::Promote { name, if_version }) => {
            BoardRequest::DraftPromote { name, if_version }
        }
        BoardCommand::Send { node, text } => BoardRequest::Send { to: node, text },
        BoardCommand::Inbox { all } => BoardRequest::Inbox { all: Some(all) },
        BoardCommand::Ask { text } => BoardRequest::Ask { text },
        BoardCommand::Answer { node, text } => BoardRequest::Answer {
            node,
            text,
            environment: environment(),
        },
        BoardCommand::Expire { key } => BoardRequest::Expire { key },
        BoardCommand::Resolve { key, outcome } => BoardRequest::Resolve {
            key,
            happened: outcome == Resolution::Done,
            environment: environment(),
        },
        BoardCommand::TryGate => BoardRequest::TryGate {},
    };
    let mut reply = door.ask(&request).await?;
    while let BoardReply::Log {
        contributions,
        more: more @ true,
    } = &mut reply
    {
        let after = contributions.last().map(|logged| logged.contribution.id);
        let BoardReply::Log {
            contributions: later,
            more: still,
        } = door.ask(&BoardRequest::Log { after }).await?
        else {
            break;
        };
        contributions.extend(later);
        *more = still;
    }
    let text = board::text(&reply);
    out.result(&reply, || {
        if std::io::stdout().is_terminal() {
            clean(&text)
        } else {
            text
        }
    })?;
    board::aside(&reply)
        .filter(|_| !out.json)
        .into_iter()
        .for_each(|aside| out.aside(&aside));
    let has_failed = matches!(&reply, BoardReply::Decision { value: None, .. })
        || matches!(&reply, BoardReply::Trial(trial) if !trial.passed);
    Ok(if has_failed {
        CliExit::Refused
    } else {
        CliExit::Done
    })
}

/// It stays as it is, but for a byte order mark and UTF-16.
fn input() -> Result<String, Failure> {
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(INPUT_BYTES)
        .read_to_end(&mut bytes)
        .context("can't read standard input")?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, is_malformed)
            if (is_malformed || text.contains('\0')) && bytes.len() < INPUT_BYTES as usize =>
        {
            Err(Failure::new(
                ErrorKind::Invalid,
                "a draft is text, and this is not UTF-8; `fetch` keeps any bytes",
            ))
        }
        (text, ..) => Ok(text.into()),
    }
}

/// With `--json`, and for a value on its way to a terminal, the output is gathered first.
async fn claimed(out: &Out, door: &BoardConnection, claimed: Claimed) -> CommandResult {
    let is_gathered =
        out.json || claimed.kind != ClaimKind::Lock && std::io::stdout().is_terminal();
    let own = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
    let stdout = if is_gathered {
        tempfile::tempfile()
    } else {
        own(&std::io::stdout())
    };
    let mut streams = Streams {
        has_input: true,
        out: stdout.context("can't open the output")?,
        err: own(&std::io::stderr()).context("can't open the output")?,
    };
    let code = claimed.run(door, &streams).await?;
    if is_gathered {
        let mut bytes = Vec::new();
        streams
            .out
            .rewind()
            .and_then(|()| streams.out.read_to_end(&mut bytes))
            .context("can't read the output")?;
        let (
            text,
            OutputFile {
                text: exact,
                base64,
                ..
            },
        ) = (
            clean(&String::from_utf8_lossy(&bytes)),
            OutputFile::new(&[], bytes),
        );
        out.result(
            &json!({"key": claimed.key, "exit_code": code, "text": exact, "base64": base64}),
            || text,
        )?;
    }
    match code {
        None => Ok(CliExit::NeedsPerson),
        Some(0) => Ok(CliExit::Done),
        Some(code) => std::process::exit(code),
    }
}
