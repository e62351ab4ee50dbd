//! Entries as JSON Lines, and as skill files.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::actions::{replaced, text_problem};
use super::store::get;
use super::{Memory, MemoryAuthor, MemoryEntry};
use gatework_core::record::Digest;
use gatework_core::text::fenced;

/// The error names the first bad line.
pub fn read_records(text: &str) -> Result<Vec<MemoryEntry>, String> {
    let (mut entries, mut lines) = (Vec::new(), HashMap::new());
    for (line, number) in text
        .split('\n')
        .zip(1..)
        .filter(|(line, _)| !line.trim().is_empty())
    {
        let entry = record(line.trim_start_matches('\u{feff}'))
            .map_err(|problem| format!("line {number}: {problem}"))?;
        match lines.get(&entry.id) {
            Some((_, at)) if entries[*at] == entry => {}
            Some((first, _)) => {
                return Err(format!(
                    "line {number}: the id `{}` is also on line {first}",
                    entry.id
                ));
            }
            None => {
                lines.insert(entry.id.clone(), (number, entries.len()));
                entries.push(entry);
            }
        }
    }
    Ok(entries)
}

fn record(line: &str) -> Result<MemoryEntry, String> {
    let json: Value = serde_json::from_str(line)
        .map_err(|error| format!("it is not JSON, from column {}", error.column()))?;
    let text = |key: &str| match &json[key] {
        Value::String(text) if !text.trim().is_empty() => text_problem(text)
            .map_or(Ok(Some(text.clone())), |problem| {
                Err(format!("`{key}` {problem}"))
            }),
        Value::Number(number) if key == "id" => Ok(Some(number.to_string())),
        Value::Null | Value::String(_) => Ok(None),
        _ => Err(format!("`{key}` is not text")),
    };
    let (problem, solution) = (
        text("problem")?.ok_or("it has no `problem`")?,
        text("solution")?,
    );
    let id =
        text("id")?.unwrap_or_else(|| Digest::of([&problem].into_iter().chain(&solution)).short());
    if id.len() > 200 || id.contains(char::is_control) {
        return Err("an `id` has up to 200 bytes on one line".into());
    }
    let history = serde_json::from_value::<Option<_>>(json["history"].clone())
        .map_err(|error| format!("bad `history`: {error}"))?;
    Ok(MemoryEntry {
        id,
        problem,
        solution,
        history: history.unwrap_or_default(),
    })
}

impl Memory {
    /// Stores all or none, and returns how many were new or different. An entry that is replaced
    /// keeps its old text in its history.
    pub async fn import(&self, entries: Vec<MemoryEntry>) -> Result<usize> {
        let (mut change, mut count) = (self.change().await?, 0);
        for entry in entries {
            let entry = match get(&mut change.transaction, &entry.id)
                .await?
                .map(|(_, old)| old)
            {
                None => entry,
                Some(old)
                    if entry.history.len() > old.history.len()
                        && entry.history.starts_with(&old.history)
                        && !old.history.is_empty() =>
                {
                    entry
                }
                Some(old) => {
                    let problem = Some(entry.problem).filter(|problem| *problem != old.problem);
                    let solution = entry
                        .solution
                        .filter(|solution| Some(solution) != old.solution.as_ref());
                    if problem.is_none() && solution.is_none() {
                        continue;
                    }
                    replaced(old, &MemoryAuthor::default(), problem, solution)
                }
            };
            change.put(&entry).await?;
            count += 1;
        }
        change.commit().await?;
        Ok(count)
    }
}

impl MemoryEntry {
    /// One line, without the keys that have nothing to say.
    pub fn exported(&self) -> String {
        let mut record = json!({"id": self.id, "problem": self.problem});
        self.solution
            .iter()
            .for_each(|solution| record["solution"] = json!(solution));
        if !self.history.is_empty() {
            (record["status"], record["history"]) = (json!(self.status()), json!(self.history));
        }
        format!("{record}\n")
    }
}

/// The name of its folder, and its `SKILL.md`.
pub fn skill(entry: &MemoryEntry) -> (String, String) {
    let title = format!(
        "{:.300}",
        gatework_core::text::clean_line(entry.problem.lines().next().unwrap_or_default())
    );
    let words = title
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let slug = format!(
        "{:.50}",
        Vec::from_iter(["fix"].into_iter().chain(words))
            .join("-")
            .to_lowercase()
    );
    let name = format!(
        "{}-{:.8}",
        slug.trim_end_matches('-'),
        Digest::of([&entry.id]).short()
    );
    let description = json!(format!(
        "A cure that a gate verified. Use it when a check fails with: {}",
        title.replace(['<', '>'], "")
    ));
    let (problem, solution) = (
        fenced(&entry.problem),
        fenced(entry.solution.as_deref().unwrap_or_default()),
    );
    let text = format!(
        "---\nname: {name}\ndescription: {description}\n---\n\n## The failure\n\n{problem}\n## What cured it\n\nThis is from {}. Check that it fits before you use it.\n\n{solution}",
        gatework_core::text::clean_line(&entry.origin())
    );
    (name, text)
}
