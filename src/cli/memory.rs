//! The `memory` command. A person needs neither a repository nor a daemon for it.

mod args;
mod exchange;

use gatework_core::text::clean_line;
use gatework_daemon::report;
use gatework_daemon::report::text::quoted;
use gatework_daemon::wire::{ErrorKind, Failure};
use gatework_memory::{MemoryNote, MemoryReply, MemoryRequest};
use serde_json::json;

use super::{CliExit, CommandResult, Printer};
use crate::client::{BoardConnection, MemoryClient};
pub use args::MemoryCommand;

pub async fn run(printer: &Printer, command: MemoryCommand) -> CommandResult {
    let client = MemoryClient::default();
    let result = dispatch(printer, &client, command).await;
    client.close().await;
    result
}

async fn dispatch(
    printer: &Printer,
    client: &MemoryClient,
    command: MemoryCommand,
) -> CommandResult {
    let request = match command {
        MemoryCommand::Search { text, limit } => MemoryRequest::Search { text, limit },
        MemoryCommand::Add { problem, solution } => MemoryRequest::Add { problem, solution },
        MemoryCommand::Show { id } => MemoryRequest::Show { id },
        MemoryCommand::Answer { id, text, solution } => MemoryRequest::Answer {
            id,
            solution: text.or(solution).unwrap_or_default(),
        },
        MemoryCommand::Confirm { id, why } => MemoryRequest::Confirm { id, why },
        MemoryCommand::Refute { id, why } => MemoryRequest::Refute { id, why },
        MemoryCommand::Refine {
            id,
            problem,
            solution,
        } => MemoryRequest::Refine {
            id,
            problem,
            solution,
        },
        MemoryCommand::Share { id } => return share(printer, client, &id).await,
        MemoryCommand::Forget { id } => return forget(printer, client, &id).await,
        MemoryCommand::Notes => return list_notes(printer, client).await,
        MemoryCommand::Import { file } => return exchange::import(printer, client, &file).await,
        MemoryCommand::Export { skills: None } => return exchange::export(printer, client).await,
        MemoryCommand::Export {
            skills: Some(folder),
        } => return exchange::export_skills(printer, client, &folder).await,
    };
    ask(printer, client, request).await
}

async fn ask(printer: &Printer, client: &MemoryClient, request: MemoryRequest) -> CommandResult {
    let is_write = !matches!(
        request,
        MemoryRequest::Search { .. } | MemoryRequest::Show { .. }
    );
    let reply = client.ask(request).await?;
    match &reply {
        // A person was already told so, with the reason, when the model failed to load.
        MemoryReply::Hits { by, .. } if by == "words" && BoardConnection::of_agent().is_some() => {
            printer.message("Going by words alone: the model isn't there.");
        }
        MemoryReply::Entry {
            entry,
            status,
            merged,
        } if is_write && !printer.json => {
            let remark = if *merged {
                ", and was known already"
            } else {
                ""
            };
            printer.message(&format!("It is {}{remark}.", status.name()));
            printer.write(clean_line(&entry.id) + "\n")?;
            return Ok(CliExit::Done);
        }
        _ => {}
    }
    printer.result(&reply, || report::memory::text(&reply))
}

async fn share(printer: &Printer, client: &MemoryClient, id: &str) -> CommandResult {
    let was_found = client.open().await?.share(id).await?;
    if !was_found {
        return Err(no_such_entry(id));
    }
    printer.result(&json!({"shared": id}), || {
        format!("Shared {} with every repository.\n", clean_line(id))
    })
}

fn no_such_entry(id: &str) -> Failure {
    Failure::new(ErrorKind::NotFound, format!("there is no entry `{id}`"))
}

async fn forget(printer: &Printer, client: &MemoryClient, id: &str) -> CommandResult {
    let was_found = client.open().await?.forget(id).await?;
    if !was_found {
        return Err(no_such_entry(id));
    }
    printer.result(&json!({"forgotten": id}), || {
        format!("Forgot {}.\n", clean_line(id))
    })
}

async fn list_notes(printer: &Printer, client: &MemoryClient) -> CommandResult {
    let notes = client.open().await?.notes(None).await?;
    printer.result(&json!({"notes": notes}), || {
        notes.iter().map(note_text).collect()
    })
}

fn note_text(note: &MemoryNote) -> String {
    let paths = [&note.paths[..], &note.other_paths].concat().join(", ");
    let subject = clean_line(&format!("{}  {paths:.200}", note.goal));
    format!("{}  {subject}\n{}", note.id, quoted(&note.text, "  "))
}
