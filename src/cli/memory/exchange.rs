//! Moves entries between the memory and files, for `memory import` and `memory export`.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use anyhow::Context;
use gatework_core::text::{counted, decode};
use gatework_daemon::wire::{ErrorKind, Failure};
use gatework_memory::{self as memory, EntryStatus, Memory, MemoryEntry};
use serde_json::json;

use crate::cli::{CliExit, CommandResult, Printer};
use crate::client::MemoryClient;

const MAX_IMPORT_BYTES: u64 = 1 << 30;

pub async fn import(printer: &Printer, client: &MemoryClient, file: &Path) -> CommandResult {
    let entries = read_entries(file).map_err(|problem| {
        let reason = format!("{}: {problem}. Nothing was imported", file.display());
        Failure::new(ErrorKind::Invalid, reason)
    })?;
    let read = entries.len();
    let imported = client.open().await?.import(entries).await?;
    // This embeds the new entries now, which the next search would otherwise wait for.
    client.open_with_model().await?;
    printer.result(&json!({"read": read, "imported": imported}), || {
        let records = counted(read as u64, "record");
        format!("Read {records}, of which {imported} new or changed.\n")
    })
}

/// Prints every entry as a line of JSON.
pub async fn export(printer: &Printer, client: &MemoryClient) -> CommandResult {
    let memory = client.open().await?;
    let mut pages = EntryPages::new(&memory);
    while let Some(entries) = pages.next().await? {
        let lines: String = entries.iter().map(MemoryEntry::exported).collect();
        let has_reader = printer.write(lines)?;
        if !has_reader {
            break;
        }
    }
    Ok(CliExit::Done)
}

/// Writes each verified entry as a skill below `folder`.
pub async fn export_skills(
    printer: &Printer,
    client: &MemoryClient,
    folder: &Path,
) -> CommandResult {
    let memory = client.open().await?;
    let mut pages = EntryPages::new(&memory);
    let mut written = Vec::new();
    while let Some(entries) = pages.next().await? {
        for entry in &entries {
            if entry.status() == EntryStatus::Verified {
                written.push(write_skill(folder, entry)?);
            }
        }
    }
    printer.result(&json!({"skills": written}), || {
        format!("Wrote {}.\n", counted(written.len() as u64, "skill"))
    })
}

/// Reads the entries of a file, or of standard input if the path is `-`.
fn read_entries(path: &Path) -> Result<Vec<MemoryEntry>, String> {
    let too_large = format!("it is past the limit of {} GiB", MAX_IMPORT_BYTES >> 30);
    let source: Box<dyn Read> = if path.as_os_str() == "-" {
        Box::new(std::io::stdin())
    } else {
        let length = path.metadata().map_or(0, |file| file.len());
        if length > MAX_IMPORT_BYTES {
            return Err(too_large);
        }
        Box::new(File::open(path).map_err(|error| error.to_string())?)
    };

    let mut bytes = Vec::new();
    source
        .take(MAX_IMPORT_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_IMPORT_BYTES {
        return Err(too_large);
    }
    memory::read_records(&decode(&bytes).strict()?)
}

/// Returns the path of the file that it wrote.
fn write_skill(folder: &Path, entry: &MemoryEntry) -> anyhow::Result<String> {
    let (name, text) = memory::skill(entry);
    let skill_folder = folder.join(name);
    let file = skill_folder.join("SKILL.md");
    fs::create_dir_all(skill_folder)
        .and_then(|()| fs::write(&file, text))
        .with_context(|| format!("can't write {}", file.display()))?;
    Ok(file.display().to_string())
}

/// Reads the memory's entries a page at a time, so that they are never all held at once.
struct EntryPages<'a> {
    memory: &'a Memory,
    last_row: i64,
}

impl<'a> EntryPages<'a> {
    fn new(memory: &'a Memory) -> Self {
        Self {
            memory,
            last_row: 0,
        }
    }

    async fn next(&mut self) -> anyhow::Result<Option<Vec<MemoryEntry>>> {
        let page = self.memory.page(self.last_row).await?;
        let Some((last_row, _)) = page.last() else {
            return Ok(None);
        };
        self.last_row = *last_row;
        Ok(Some(page.into_iter().map(|(_, entry)| entry).collect()))
    }
}
