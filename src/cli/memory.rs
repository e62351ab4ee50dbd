//! `memory`. It needs no repository and no daemon.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Subcommand;
use serde_json::json;

use super::{CliExit, CommandResult, Out};
use crate::client::MemoryClient;
use gatework_core::pipeline::decode;
use gatework_core::text::{clean_line, counted};
use gatework_daemon::api::{ErrorKind, Failure};
use gatework_daemon::report;
use gatework_daemon::report::text::quoted;
use gatework_memory::{
    self as memory, EntryStatus, Memory, MemoryEntry, MemoryReply, MemoryRequest,
};

const MAX_IMPORT_BYTES: u64 = 1 << 30;

#[derive(Subcommand)]
pub enum MemoryCommand {
    /// Find problems like this one, by meaning and by words
    Search {
        #[arg(allow_hyphen_values = true)]
        text: String,
        /// The default is 5
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Post a problem, with its solution if you know one
    Add {
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        problem: String,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        solution: Option<String>,
    },
    /// Print an entry, and who said what of it
    Show { id: String },
    /// Give a solution to a problem
    Answer {
        id: String,
        #[arg(required_unless_present = "solution", conflicts_with = "solution")]
        text: Option<String>,
        /// The same as TEXT
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        solution: Option<String>,
    },
    /// Say that another's solution worked
    Confirm {
        id: String,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        why: Option<String>,
    },
    /// Say that a solution is wrong
    Refute {
        id: String,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        why: Option<String>,
    },
    /// Give a better text for a problem or its solution
    Refine {
        id: String,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        problem: Option<String>,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        solution: Option<String>,
    },
    /// Remove an entry or a note for good
    Forget { id: String },
    /// List the handoffs, violations and collisions that are kept with their paths
    Notes,
    /// Read JSON Lines of `id`, `problem` and `solution`; all or none are stored
    Import {
        /// Or - for standard input
        file: PathBuf,
    },
    /// Print every entry as JSON Lines
    Export {
        /// Instead, write each verified entry as a skill in this folder
        #[arg(long, value_name = "DIR")]
        skills: Option<PathBuf>,
    },
}

pub async fn run(out: &Out, command: MemoryCommand) -> CommandResult {
    let recollection = MemoryClient::default();
    let outcome = dispatch(out, &recollection, command).await;
    recollection.close().await;
    outcome
}

async fn dispatch(out: &Out, recollection: &MemoryClient, command: MemoryCommand) -> CommandResult {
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
        MemoryCommand::Forget { id } => {
            return forget(out, &*recollection.memory().await?, &id).await;
        }
        MemoryCommand::Notes => return notes(out, &*recollection.memory().await?).await,
        MemoryCommand::Import { file } => return import(out, recollection, &file).await,
        MemoryCommand::Export { skills } => {
            return export(out, &*recollection.memory().await?, skills.as_deref()).await;
        }
    };
    let is_read = matches!(
        request,
        MemoryRequest::Search { .. } | MemoryRequest::Show { .. }
    );
    let reply = recollection.ask(request).await?;
    match &reply {
        MemoryReply::Hits { by, .. }
            if by == "words" && crate::client::BoardConnection::of_agent(None).is_some() =>
        {
            out.aside("Going by words alone: the model isn't there.")
        }
        MemoryReply::Entry {
            entry,
            status,
            merged,
        } if !is_read && !out.json => {
            out.aside(&format!(
                "It is {}{}.",
                status.name(),
                if *merged {
                    ", and was known already"
                } else {
                    ""
                }
            ));
            return out
                .write(clean_line(&entry.id) + "\n")
                .map(|_| CliExit::Done);
        }
        _ => {}
    }
    out.result(&reply, || report::memory::text(&reply))
}

async fn forget(out: &Out, memory: &Memory, id: &str) -> CommandResult {
    match memory.forget(id).await? {
        true => out.result(&json!({"forgotten": id}), || {
            format!("Forgot {}.\n", clean_line(id))
        }),
        false => Err(Failure::new(
            ErrorKind::NotFound,
            format!("there is no entry `{id}`"),
        )),
    }
}

async fn notes(out: &Out, memory: &Memory) -> CommandResult {
    let notes = memory.notes(None).await?;
    out.result(&json!({"notes": notes}), || {
        String::from_iter(notes.iter().map(|note| {
            let paths = [&note.paths[..], &note.other_paths].concat().join(", ");
            format!(
                "{}  {}\n{}",
                note.id,
                clean_line(&format!("{}  {paths:.200}", note.goal)),
                quoted(&note.text, "  ")
            )
        }))
    })
}

async fn import(out: &Out, recollection: &MemoryClient, file: &Path) -> CommandResult {
    let invalid = |problem: String| {
        Failure::new(
            ErrorKind::Invalid,
            format!("{}: {problem}. Nothing was imported", file.display()),
        )
    };
    let too_large = || {
        invalid(format!(
            "it is past the limit of {} GiB",
            MAX_IMPORT_BYTES >> 30
        ))
    };
    let source: Box<dyn Read> = match file.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ if file
            .metadata()
            .is_ok_and(|found| found.len() > MAX_IMPORT_BYTES) =>
        {
            return Err(too_large());
        }
        _ => Box::new(std::fs::File::open(file).map_err(|error| invalid(error.to_string()))?),
    };
    let mut bytes = Vec::new();
    if source
        .take(MAX_IMPORT_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| invalid(error.to_string()))? as u64
        > MAX_IMPORT_BYTES
    {
        return Err(too_large());
    }
    let entries = decode(&bytes)
        .and_then(|text| memory::read_records(&text))
        .map_err(invalid)?;
    drop(bytes);
    let (read, imported) = (
        entries.len(),
        recollection.memory().await?.import(entries).await?,
    );
    recollection.mind().await?;
    out.result(&json!({"read": read, "imported": imported}), || {
        format!(
            "Read {}, of which {imported} new or changed.\n",
            counted(read as u64, "record")
        )
    })
}

async fn export(out: &Out, memory: &Memory, skills: Option<&Path>) -> CommandResult {
    let (mut after, mut written) = (0, Vec::new());
    while let page @ [.., (last, _)] = &memory.page(after).await?[..] {
        after = *last;
        let entries = page.iter().map(|(_, entry)| entry);
        let Some(folder) = skills else {
            if out.write(String::from_iter(entries.map(MemoryEntry::exported)))? {
                continue;
            } else {
                break;
            }
        };
        for (name, text) in entries
            .filter(|entry| entry.status() == EntryStatus::Verified)
            .map(memory::skill)
        {
            let file = folder.join(&name).join("SKILL.md");
            std::fs::create_dir_all(folder.join(name))
                .and_then(|()| std::fs::write(&file, text))
                .with_context(|| format!("can't write {}", file.display()))?;
            written.push(file.display().to_string());
        }
    }
    match skills {
        Some(_) => out.result(&json!({"skills": written}), || {
            format!("Wrote {}.\n", counted(written.len() as u64, "skill"))
        }),
        None => Ok(CliExit::Done),
    }
}
