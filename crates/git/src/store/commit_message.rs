//! Composes the messages of gatework's commits, and keeps anybody else's text from passing for its trailers.

use gatework_core::forge_text::without_closings;
use gatework_core::plan::Plan;
use gatework_core::record::{Attempt, Step};
use gatework_core::text::clean;

/// This starts the line of a commit message that names the commit's evidence.
pub(crate) const EVIDENCE_TRAILER: &str = "Gatework-Evidence: ";
/// Each of gatework's trailers starts with this, in any case.
const TRAILER_PREFIX: &str = "gatework-";
const MAX_TITLE_CHARS: usize = 64;
const MAX_BODY_BYTES: usize = 4000;

pub(super) fn message_of_step(step: &Step, attempt: &Attempt, plan: &Plan) -> String {
    let node = plan.find(&step.node);
    let node = node.map(|index| &plan.nodes[index]);
    let task = node.map_or("", |node| &node.task);
    let proposed = attempt
        .handoff
        .as_ref()
        .and_then(|handoff| handoff.commit_message.as_deref());
    let proposed = proposed.unwrap_or_default();
    let mut message =
        without_own_trailers(&proposed[..proposed.floor_char_boundary(MAX_BODY_BYTES)]);
    let is_persons_text = message.is_empty() && node.is_none_or(|node| node.issue.is_none());
    if message.is_empty() {
        message = message_from_task(step, task);
    }
    if !is_persons_text {
        message = without_closings(&message);
    }
    let mut trailers = format!(
        "Gatework-Node: {}\nGatework-Agent: {}\n",
        step.node, attempt.call.agent
    );
    // The step of a draft may have passed no gate.
    if !step.evidence.is_empty() {
        trailers += &format!("{EVIDENCE_TRAILER}{}\n", step.evidence);
    }
    with_trailers(message.trim_end(), &trailers)
}

fn message_from_task(step: &Step, task: &str) -> String {
    let title = if step.fix {
        "Mend the assembly".into()
    } else {
        title(task)
    };
    let mut message = format!("{}: {title}\n\n", step.node);
    if !step.fix && title != task {
        for line in task[..task.floor_char_boundary(MAX_BODY_BYTES)].lines() {
            // The indent keeps a line from passing for a trailer or for the end of the message.
            message.push_str(format!("  {line}").trim_end());
            message.push('\n');
        }
    }
    message
}

/// Git reads trailers only in the last paragraph, so gatework's join those that a message ends with.
pub(super) fn with_trailers(message: &str, trailers: &str) -> String {
    let is_trailer = |line: &str| {
        line.split_once(": ")
            .is_some_and(|(key, _)| !key.contains(' '))
    };
    let last_paragraph = message.rsplit_once("\n\n").map(|(_, last)| last);
    let has_trailers = last_paragraph.is_some_and(|last| last.lines().all(is_trailer));
    let gap = if has_trailers { "\n" } else { "\n\n" };
    format!("{message}{gap}{trailers}")
}

/// Drops control characters, and each line that could pass for one of gatework's trailers or for the
/// end of the message.
pub(crate) fn without_own_trailers(message: &str) -> String {
    let message = clean(message);
    let lines = message.lines().map(str::trim_end);
    let kept: Vec<&str> = lines
        .filter(|line| !is_own_trailer(line.trim_start()) && !line.starts_with("---"))
        .collect();
    kept.join("\n").trim().into()
}

pub(super) fn is_own_trailer(line: &str) -> bool {
    let key = line
        .split_once(':')
        .map_or("", |(key, _)| key)
        .to_lowercase();
    key.strip_prefix(TRAILER_PREFIX)
        .is_some_and(|name| ["node", "agent", "evidence"].contains(&name))
}

/// Returns the task's first line. A long one is cut at a space.
fn title(task: &str) -> String {
    let first_line = task.lines().next().unwrap_or_default();
    let Some((end, _)) = first_line.char_indices().nth(MAX_TITLE_CHARS) else {
        return first_line.into();
    };
    let start = &first_line[..end];
    let whole_words = start.rsplit_once(' ').map_or(start, |(words, _)| words);
    format!("{whole_words}…")
}
