//! Writes the memory's replies as text for a person or a model.

use std::time::{Duration, UNIX_EPOCH};

use gatework_core::text::clean_line;
use gatework_memory::{Hit, MemoryAction, MemoryAuthor, MemoryReply, ShownEvent};

use super::text::quoted;

/// A search shows this many lines of each problem and solution.
const LINES_PER_HIT: usize = 12;
/// An imported entry may have any time, and one that is far later than this can't be formatted.
const LATEST_MILLIS: u64 = 1 << 46;

pub fn text(reply: &MemoryReply) -> String {
    match reply {
        MemoryReply::Hits { hits, .. } if hits.is_empty() => "Nothing like it is known.\n".into(),
        MemoryReply::Hits { hits, .. } => {
            let hits: Vec<_> = hits.iter().map(hit_text).collect();
            hits.join("\n")
        }
        MemoryReply::Entry {
            entry,
            status,
            merged,
        } => {
            let remark = if *merged {
                "  (it was known already)"
            } else {
                ""
            };
            let mut text = format!("{}  {}{remark}\n", clean_line(&entry.id), status.name());
            text += &entry_text(&entry.problem, entry.solution.as_deref(), usize::MAX);
            text.extend(entry.history.iter().map(event_text));
            text
        }
    }
}

fn hit_text(hit: &Hit) -> String {
    let status = hit.status.name();
    let weak = if hit.good { "" } else { " (weak)" };
    let mut title = format!(
        "{}  {status}  {:.2}{weak}  from {}",
        hit.id, hit.score, hit.origin
    );
    if hit.shown > 0 {
        title += &format!(", helped {} of {} times", hit.helped, hit.shown);
    }
    let body = entry_text(&hit.problem, hit.solution.as_deref(), LINES_PER_HIT);
    format!("{}\n{body}", clean_line(&title))
}

fn event_text(event: &ShownEvent) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(event.time.min(LATEST_MILLIS));
    let when = humantime::format_rfc3339_seconds(time);
    let action = serde_json::json!(event.action);
    let action = action.as_str().unwrap_or_default();
    let author = MemoryAuthor::from(event.by.clone());
    let mut line = clean_line(&format!("{action} by {author}"));
    let rewrites = matches!(event.action, MemoryAction::Asked | MemoryAction::Answered);
    if rewrites && event.text.is_some() {
        line += ", in place of:";
    }
    let quote = quoted(event.text.as_deref().unwrap_or_default(), "    ");
    format!("  {when} {line}\n{quote}")
}

fn entry_text(problem: &str, solution: Option<&str>, max_lines: usize) -> String {
    let mut text = quote_start(problem, max_lines);
    if let Some(solution) = solution {
        text += &format!("  Solution:\n{}", quote_start(solution, max_lines));
    }
    text
}

fn quote_start(text: &str, max_lines: usize) -> String {
    let mut lines: Vec<_> = text.lines().collect();
    if lines.len() > max_lines {
        lines.truncate(max_lines);
        lines.push("… (`memory show` has the rest)");
    }
    quoted(&lines.join("\n"), "  ")
}
