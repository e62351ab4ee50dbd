//! What the memory says, as text for a person or a model.

use super::text::quoted;
use gatework_core::text::clean_line;
use gatework_memory::{MemoryAction, MemoryReply};

const SHOWN_LINES: usize = 12;

pub fn text(reply: &MemoryReply) -> String {
    match reply {
        MemoryReply::Hits { hits, .. } if hits.is_empty() => "Nothing like it is known.\n".into(),
        MemoryReply::Hits { hits, .. } => {
            let hits = hits.iter().map(|hit| {
                let uses = if hit.shown > 0 {
                    format!(", helped {} of {} times", hit.helped, hit.shown)
                } else {
                    String::new()
                };
                let head = format!(
                    "{}  {}  {:.2}{}  from {}{uses}",
                    hit.id,
                    hit.status.name(),
                    hit.score,
                    if hit.good { "" } else { " (weak)" },
                    hit.origin
                );
                format!(
                    "{}\n{}",
                    clean_line(&head),
                    body(&hit.problem, hit.solution.as_deref(), SHOWN_LINES)
                )
            });
            Vec::from_iter(hits).join("\n")
        }
        MemoryReply::Entry {
            entry,
            status,
            merged,
        } => {
            let history = entry.history.iter().map(|event| {
                let when = humantime::format_rfc3339_seconds(
                    std::time::UNIX_EPOCH
                        + std::time::Duration::from_millis(event.time.min(1 << 46)),
                );
                let line = clean_line(&format!(
                    "{} by {}",
                    serde_json::json!(event.deed).as_str().unwrap_or_default(),
                    event.by
                ));
                let is_old = event.text.is_some()
                    && matches!(event.deed, MemoryAction::Asked | MemoryAction::Answered);
                format!(
                    "  {when} {line}{}\n{}",
                    if is_old { ", in place of:" } else { "" },
                    quoted(event.text.as_deref().unwrap_or_default(), "    ")
                )
            });
            let head = format!(
                "{}  {}{}",
                clean_line(&entry.id),
                status.name(),
                if *merged {
                    "  (it was known already)"
                } else {
                    ""
                }
            );
            format!(
                "{head}\n{}{}",
                body(&entry.problem, entry.solution.as_deref(), usize::MAX),
                String::from_iter(history)
            )
        }
    }
}

fn body(problem: &str, solution: Option<&str>, lines: usize) -> String {
    let start = |text: &str| {
        let more = (text.lines().count() > lines).then_some("… (`memory show` has the rest)");
        quoted(
            &Vec::from_iter(text.lines().take(lines).chain(more)).join("\n"),
            "  ",
        )
    };
    start(problem)
        + &solution
            .map(|solution| format!("  Solution:\n{}", start(solution)))
            .unwrap_or_default()
}
