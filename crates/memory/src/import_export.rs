//! Reads and writes entries as JSON Lines.

use std::collections::HashMap;

use anyhow::Result;
use gatework_core::record::Digest;
use serde_json::{Value, json};

use crate::request::check_text;
use crate::{Memory, MemoryAuthor, MemoryEntry, ShownEntry, ShownEvent};

const MAX_ID_BYTES: usize = 200;

/// Where an id first appeared in an import.
struct FirstUse {
    line_number: usize,
    entry_index: usize,
}

/// Parses an import that has been decoded already. The error names the first bad line.
pub fn read_records(text: &str) -> Result<Vec<MemoryEntry>, String> {
    let mut entries = Vec::new();
    let mut first_uses: HashMap<String, FirstUse> = HashMap::new();
    for (line, line_number) in text.split('\n').zip(1..) {
        if line.trim().is_empty() {
            continue;
        }
        // Files that were joined with `cat` keep their byte order marks, at the start of later lines.
        let line = line.trim_start_matches('\u{feff}');
        let entry = parse_record(line).map_err(|flaw| format!("line {line_number}: {flaw}"))?;
        if let Some(first) = first_uses.get(&entry.id) {
            if entries[first.entry_index] == entry {
                continue;
            }
            return Err(format!(
                "line {line_number}: the id `{}` is also on line {}",
                entry.id, first.line_number
            ));
        }
        let first = FirstUse {
            line_number,
            entry_index: entries.len(),
        };
        first_uses.insert(entry.id.clone(), first);
        entries.push(entry);
    }
    Ok(entries)
}

fn parse_record(line: &str) -> Result<MemoryEntry, String> {
    let record: Value = serde_json::from_str(line)
        .map_err(|error| format!("it is not JSON, from column {}", error.column()))?;
    let problem = text_field(&record, "problem")?.ok_or("it has no `problem`")?;
    let solution = text_field(&record, "solution")?;
    let id = match &record["id"] {
        Value::Number(number) => number.to_string(),
        _ => {
            text_field(&record, "id")?.unwrap_or_else(|| content_id(&problem, solution.as_deref()))
        }
    };
    if id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Err(format!(
            "an `id` has up to {MAX_ID_BYTES} bytes on one line"
        ));
    }
    let history: Option<Vec<ShownEvent>> = serde_json::from_value(record["history"].clone())
        .map_err(|error| format!("bad `history`: {error}"))?;
    Ok(MemoryEntry {
        id,
        problem,
        solution,
        history: history.into_iter().flatten().map(Into::into).collect(),
        repository_marks: Vec::new(),
        is_shared: false,
    })
}

/// A blank text counts as absent.
fn text_field(record: &Value, key: &str) -> Result<Option<String>, String> {
    match &record[key] {
        Value::Null => Ok(None),
        Value::String(text) if text.trim().is_empty() => Ok(None),
        Value::String(text) => {
            check_text(text).map_err(|flaw| format!("`{key}` {flaw}"))?;
            Ok(Some(text.clone()))
        }
        _ => Err(format!("`{key}` is not text")),
    }
}

/// A record without an id gets one from its text, so that importing it twice makes one entry.
fn content_id(problem: &str, solution: Option<&str>) -> String {
    match solution {
        Some(solution) => Digest::of([problem, solution]).short(),
        None => Digest::of([problem]).short(),
    }
}

impl Memory {
    /// Stores all the entries or none, and returns how many were new or different. An entry that is
    /// replaced keeps its old text in its history.
    pub async fn import(&self, entries: Vec<MemoryEntry>) -> Result<usize> {
        let mut transaction = self.begin_write().await?;
        let mut count = 0;
        for imported in entries {
            let to_store = match transaction.entry(&imported.id).await? {
                Some(stored) => merge_import(stored, imported),
                None => Some(imported),
            };
            if let Some(mut entry) = to_store {
                entry.share();
                transaction.put(&entry).await?;
                count += 1;
            }
        }
        transaction.commit().await?;
        Ok(count)
    }
}

/// Returns `None` if the import has nothing new for the entry.
fn merge_import(mut stored: MemoryEntry, imported: MemoryEntry) -> Option<MemoryEntry> {
    let continues_history = !stored.history.is_empty()
        && imported.history.len() > stored.history.len()
        && imported.history.starts_with(&stored.history);
    if continues_history {
        return Some(imported);
    }
    let new_problem = if imported.problem == stored.problem {
        None
    } else {
        Some(imported.problem)
    };
    let new_solution = if imported.solution == stored.solution {
        None
    } else {
        imported.solution
    };
    if new_problem.is_none() && new_solution.is_none() {
        return None;
    }
    stored.replace_text(&MemoryAuthor::default(), new_problem, new_solution);
    Some(stored)
}

impl MemoryEntry {
    /// Returns the entry as one line of an export, without the keys that would be empty.
    pub fn exported(&self) -> String {
        let mut record = json!({"id": self.id, "problem": self.problem});
        if let Some(solution) = &self.solution {
            record["solution"] = json!(solution);
        }
        if !self.history.is_empty() {
            record["status"] = json!(self.status());
            record["history"] = json!(ShownEntry::from(self.clone()).history);
        }
        format!("{record}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_were_joined_may_each_have_a_byte_order_mark() {
        let joined = "\u{feff}{\"problem\": \"a\"}\r\n\u{feff}{\"problem\": \"b\"}\r\n";
        let decoded = gatework_core::text::decode(joined.as_bytes());
        assert_eq!(read_records(&decoded.text).unwrap().len(), 2);
    }

    #[test]
    fn a_repeated_record_is_read_once() {
        let text = "{\"problem\": \"a\"}\n".repeat(2);
        assert_eq!(read_records(&text).unwrap().len(), 1);
    }

    #[test]
    fn two_different_records_may_not_share_an_id() {
        let text = "{\"id\": 7, \"problem\": \"a\"}\n\n{\"id\": \"7\", \"problem\": \"b\"}";
        assert_eq!(
            read_records(text).unwrap_err(),
            "line 3: the id `7` is also on line 1"
        );
    }
}
