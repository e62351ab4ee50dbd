//! The `board` and `try-gate` commands, which people and agents share.

mod args;
mod claim;

use std::io::{IsTerminal, Read};

use anyhow::Context;
use gatework_core::board::ClaimKind;
use gatework_core::environment::own_environment;
use gatework_core::text::{clean, decode};
use gatework_daemon::report;
use gatework_daemon::wire::{BoardReply, BoardRequest, ErrorKind, Failure};

use super::{CliExit, CommandResult, Printer};
use crate::client::{BoardConnection, ClaimedCommand};
pub use args::BoardArgs;
use args::{BoardCommand, DraftCommand, Resolution};

/// This is a little more than a draft may have, so that the daemon refuses a longer one and names
/// the limit.
const MAX_INPUT_BYTES: usize = (1 << 20) + 4;

pub async fn run(printer: &Printer, args: BoardArgs) -> CommandResult {
    if matches!(args.command, BoardCommand::TryGate) && BoardConnection::of_agent().is_none() {
        return Err(Failure::new(
            ErrorKind::Invalid,
            "only an agent at work has a gate to try",
        ));
    }
    let board = BoardConnection::find(args.goal).await?;
    let request = match args.command {
        BoardCommand::Fetch {
            key,
            readers,
            select,
            command,
        } => {
            let claimed = ClaimedCommand {
                readers,
                select,
                ..claim::of_argv(ClaimKind::Fetch, key, command)
            };
            return claim::run(printer, &board, claimed).await;
        }
        BoardCommand::Once { key, command } => {
            let claimed = claim::of_argv(ClaimKind::Once, key, command);
            return claim::run(printer, &board, claimed).await;
        }
        BoardCommand::Lock { name, command } => {
            let claimed = claim::of_argv(ClaimKind::Lock, name, command);
            return claim::run(printer, &board, claimed).await;
        }
        BoardCommand::Log => return print_reply(printer, &read_whole_log(&board).await?),
        BoardCommand::Show => BoardRequest::Show {},
        BoardCommand::Decide { key, value, why } => BoardRequest::Decide { key, value, why },
        BoardCommand::Decision { key } => BoardRequest::Decision { key },
        BoardCommand::Draft(command) => draft_request(command)?,
        BoardCommand::Send { node, text } => BoardRequest::Send { to: node, text },
        BoardCommand::Inbox { all } => BoardRequest::Inbox { all: Some(all) },
        BoardCommand::Ask { text } => BoardRequest::Ask { text },
        BoardCommand::Answer { node, text } => BoardRequest::Answer {
            node,
            text,
            environment: Some(own_environment()),
        },
        BoardCommand::Expire { key } => BoardRequest::Expire { key },
        BoardCommand::Resolve { key, outcome } => BoardRequest::Resolve {
            key,
            happened: outcome == Resolution::Done,
            environment: Some(own_environment()),
        },
        BoardCommand::TryGate => BoardRequest::TryGate {},
    };
    print_reply(printer, &board.ask(&request).await?)
}

fn draft_request(command: DraftCommand) -> Result<BoardRequest, Failure> {
    Ok(match command {
        DraftCommand::Put { name, if_version } => BoardRequest::DraftPut {
            name,
            text: read_draft_from_stdin()?,
            if_version,
        },
        DraftCommand::Get { name, version } => BoardRequest::DraftGet { name, version },
        DraftCommand::Comment { name, text } => BoardRequest::DraftComment { name, text },
        DraftCommand::Promote { name, if_version } => {
            BoardRequest::DraftPromote { name, if_version }
        }
    })
}

fn read_draft_from_stdin() -> Result<String, Failure> {
    let mut bytes = Vec::new();
    std::io::stdin()
        .take(MAX_INPUT_BYTES as u64)
        .read_to_end(&mut bytes)
        .context("can't read standard input")?;
    let decoded = decode(&bytes);
    // Input that is too long may have been cut inside a character. Its length is the real problem.
    let is_too_long = bytes.len() >= MAX_INPUT_BYTES;
    let is_binary = decoded.is_malformed || decoded.text.contains('\0');
    if is_binary && !is_too_long {
        return Err(Failure::new(
            ErrorKind::Invalid,
            "a draft is text, and this is not UTF-8; `fetch` keeps any bytes",
        ));
    }
    Ok(decoded.text.into_owned())
}

/// Asks for the log page by page, and joins the pages into one reply.
async fn read_whole_log(board: &BoardConnection) -> Result<BoardReply, Failure> {
    let mut log = board.ask(&BoardRequest::Log { after: None }).await?;
    while let BoardReply::Log {
        contributions,
        more,
    } = &mut log
        && *more
    {
        let after = contributions.last().map(|logged| logged.contribution.id);
        let BoardReply::Log {
            contributions: page,
            more: has_next_page,
        } = board.ask(&BoardRequest::Log { after }).await?
        else {
            break;
        };
        contributions.extend(page);
        *more = has_next_page;
    }
    Ok(log)
}

fn print_reply(printer: &Printer, reply: &BoardReply) -> CommandResult {
    printer.result(reply, || {
        let text = report::board::text(reply);
        if std::io::stdout().is_terminal() {
            clean(&text)
        } else {
            text
        }
    })?;
    if !printer.json
        && let Some(remark) = report::board::aside(reply)
    {
        printer.message(&remark);
    }
    Ok(match reply {
        BoardReply::Decision { value: None, .. } => CliExit::Refused,
        BoardReply::Trial(trial) => CliExit::of_verdict(trial.passed),
        _ => CliExit::Done,
    })
}
