//! Writes an entry as a skill: a folder with a `SKILL.md` that an agent program can load.

use gatework_core::record::Digest;
use gatework_core::text::{clean_line, fenced};
use serde_json::json;

use crate::MemoryEntry;

const MAX_TITLE_CHARS: usize = 300;
const MAX_SLUG_CHARS: usize = 50;

/// Returns the name of the skill's folder, and the text of its `SKILL.md`.
pub fn skill(entry: &MemoryEntry) -> (String, String) {
    let first_line = clean_line(entry.problem.lines().next().unwrap_or_default());
    let title = format!("{first_line:.MAX_TITLE_CHARS$}");
    let name = format!("{}-{:.8}", slug(&title), Digest::of([&entry.id]).short());
    // A JSON string is valid YAML, whatever the title holds.
    let description = json!(format!(
        "A cure that a gate verified. Use it when a check fails with: {}",
        title.replace(['<', '>'], "")
    ));
    let problem = fenced(&entry.problem);
    let solution = fenced(entry.solution.as_deref().unwrap_or_default());
    let origin = clean_line(&entry.origin());
    let text = format!(
        "---\nname: {name}\ndescription: {description}\n---\n\n\
         ## The failure\n\n{problem}\n\
         ## What cured it\n\n\
         This is from {origin}. Check that it fits before you use it.\n\n{solution}"
    );
    (name, text)
}

fn slug(title: &str) -> String {
    let mut slug = String::from("fix");
    for word in title.split(|c: char| !c.is_ascii_alphanumeric()) {
        if !word.is_empty() {
            slug.push('-');
            slug += &word.to_lowercase();
        }
    }
    slug.truncate(MAX_SLUG_CHARS);
    slug.trim_end_matches('-').into()
}
