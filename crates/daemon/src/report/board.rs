//! Writes the board's replies as text for a person or a model.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use gatework_core::record::{CheckEnd, PERSON};
use gatework_core::text::{clean_line, counted};

use super::duration;
use super::text::{failure_text, quoted, table};
use crate::wire::{BoardAction, BoardReply, Contribution, Logged, Overview, Task, Trial};

/// Returns the main text of a reply. A decision and a draft are given exactly as they were written,
/// and everything else is made safe for a terminal.
pub fn text(reply: &BoardReply) -> String {
    match reply {
        BoardReply::Board(overview) => overview_text(overview),
        BoardReply::Log { contributions, .. } => contributions.iter().map(log_line).collect(),
        BoardReply::Decision { value, .. } => match value {
            Some(value) => format!("{value}\n"),
            None => String::new(),
        },
        BoardReply::Draft { text, .. } => text.clone(),
        BoardReply::Inbox { messages } => messages.iter().map(message_text).collect(),
        BoardReply::Done { note, .. } => clean_line(note) + "\n",
        BoardReply::Trial(trial) => trial_text(trial),
    }
}

/// Returns a remark to show apart from the main text, if the reply needs one.
pub fn aside(reply: &BoardReply) -> Option<String> {
    match reply {
        BoardReply::Decision {
            key, value: None, ..
        } => Some(format!("`{}` is not decided.", clean_line(key))),
        BoardReply::Draft {
            version,
            latest,
            owner,
            is_final,
            comments,
            ..
        } => {
            let state = if *is_final { ", final" } else { "" };
            let owner = clean_line(owner);
            let mut text = format!("Version {version} of {latest}{state}, owned by {owner}.\n");
            text.extend(comments.iter().map(message_text));
            Some(text.trim_end().into())
        }
        BoardReply::Inbox { messages } if messages.is_empty() => Some("No new messages.".into()),
        _ => None,
    }
}

fn message_text(message: &Contribution) -> String {
    let verb = match &message.action {
        BoardAction::Comment { version, .. } => format!("comments on version {version}"),
        BoardAction::Answer { .. } => "answers".into(),
        BoardAction::Question { .. } => "asks".into(),
        _ => "writes".into(),
    };
    let author = clean_line(message.author_name());
    format!("{author} {verb}:\n{}", quoted(message.action.text(), "  "))
}

/// Makes one line of at most about 200 characters.
fn shortened(text: &str) -> String {
    let line = clean_line(text.trim());
    if line.chars().count() > 200 {
        format!("{line:.200} …")
    } else {
        line
    }
}

fn log_line(logged: &Logged) -> String {
    let Contribution {
        id,
        time,
        by,
        action,
    } = &logged.contribution;
    let when = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(*time));
    let who = match by {
        Some(by) => format!("{} (attempt {})", by.node, by.attempt),
        None => PERSON.into(),
    };
    let sentence = clean_line(&format!("{who} {}", describe(action)));
    let mut line = format!("#{id} {when} {sentence}");
    let text = shortened(action.text());
    if !text.is_empty() {
        line += &format!(": {text}");
    }
    if !logged.basis.is_empty() {
        line += &clean_line(&format!(" (on {})", logged.basis.join(", ")));
    }
    line + "\n"
}

/// Says what an action does, in words that follow its author's name.
fn describe(action: &BoardAction) -> String {
    match action {
        BoardAction::Decide { key, .. } => format!("decides {key}"),
        BoardAction::Draft { name, version, .. } => format!("writes {name} v{version}"),
        BoardAction::Comment { name, version, .. } => format!("comments on {name} v{version}"),
        BoardAction::Promote { name, version } => format!("makes {name} v{version} final"),
        BoardAction::Message { to, .. } => format!("to {}", to.as_deref().unwrap_or(PERSON)),
        BoardAction::Question { .. } => "asks".into(),
        BoardAction::Answer { node, .. } => format!("answers {node}"),
        BoardAction::Fetch { key, value, .. } => {
            format!("fetches {key}, {}", counted(value.bytes, "byte"))
        }
        BoardAction::Expire { key } => format!("expires {key}"),
        BoardAction::Begin { key, .. } => format!("begins {key}"),
        BoardAction::End { key, code, .. } => format!("ends {key} with {code}"),
        BoardAction::Resolve { key, happened } if *happened => format!("says that {key} is done"),
        BoardAction::Resolve { key, .. } => format!("says that {key} may run again"),
        BoardAction::Lock { name, .. } => format!("locks {name}"),
        BoardAction::Read { reads } => format!("reads {}", reads.versions().join(", ")),
    }
}

fn overview_text(board: &Overview) -> String {
    let mut text = board.goal.clone();
    if let Some(objective) = &board.objective {
        text += &format!(": {}", shortened(objective));
    }
    text += "\n\nTasks\n";
    text.extend(board.tasks.iter().map(task_text));
    text += &titled_table("Decisions", decision_rows(board));
    text += &titled_table("Drafts", draft_rows(board));
    text += &titled_table("Fetched", entry_rows(board));
    text += &titled_table("Once", pair_rows(&board.once));
    text += &titled_table("Locks", pair_rows(&board.locks));
    for question in &board.questions {
        text += &format!("\n{}", message_text(question));
    }
    if board.unread > 0 {
        let unread = counted(board.unread as u64, "unread message");
        text += &format!("\n{unread} in your inbox.\n");
    }
    text
}

fn task_text(task: &Task) -> String {
    let mut status = format!("{}, {}", task.state.name(), task.agent);
    if let Some(millis) = task.millis_left {
        status += &format!(", {} left", duration(millis));
    }
    let title = clean_line(&format!("{} ({status})", task.node));
    let mut details = Vec::new();
    for (label, items) in [
        ("owns", task.owns.as_slice()),
        ("needs", &task.needs),
        ("inputs", task.inputs.as_deref().unwrap_or_default()),
        ("decides", &task.decides),
        ("must pass", &task.checks),
    ] {
        if !items.is_empty() {
            details.push(format!("{label} {}", shortened(&items.join(", "))));
        }
    }
    format!(
        "   {title}: {}\n      {}\n",
        shortened(&task.task),
        details.join("; ")
    )
}

fn decision_rows(board: &Overview) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for (key, decision) in &board.decisions {
        let by = decision.by.as_deref().unwrap_or(PERSON);
        let mut origin = format!("v{} by {by}", decision.version);
        if let Some(why) = &decision.why {
            origin += &format!(": {}", shortened(why));
        }
        rows.push(vec![key.clone(), shortened(&decision.value), origin]);
    }
    rows
}

fn draft_rows(board: &Overview) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for (name, draft) in &board.drafts {
        let state = if draft.is_final { ", final" } else { "" };
        rows.push(vec![
            name.clone(),
            format!("v{}{state}", draft.version),
            draft.owner.clone(),
            counted(draft.comments as u64, "comment"),
        ]);
    }
    rows
}

fn entry_rows(board: &Overview) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for (key, entry) in &board.entries {
        let command = shortened(entry.action.text());
        rows.push(vec![key.clone(), entry.author_name().into(), command]);
    }
    rows
}

fn pair_rows(pairs: &BTreeMap<String, String>) -> Vec<Vec<String>> {
    pairs
        .iter()
        .map(|(key, value)| vec![key.clone(), value.clone()])
        .collect()
}

/// Returns an indented table under its title, or nothing if there are no rows.
fn titled_table(title: &str, rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let indented = rows.iter().map(|row| {
        let mut cells = vec![String::from(" ")];
        cells.extend(row.iter().map(|cell| clean_line(cell)));
        cells
    });
    format!("\n{title}\n{}", table(indented.collect()))
}

fn trial_text(trial: &Trial) -> String {
    let mut text = String::new();
    if let Some(problem) = &trial.problem {
        text += &format!("✗ {}\n", clean_line(problem));
    }
    for check in &trial.checks {
        let has_passed = check.end == CheckEnd::Passed;
        let mark = if has_passed { '✓' } else { '✗' };
        let outcome = clean_line(check.problem.as_deref().unwrap_or("passed"));
        text += &format!("{mark} {}: {outcome}\n", shortened(&check.name));
        if check.problem.is_some() {
            text += &quoted(&failure_text(check), "  ");
        }
    }
    if trial.passed {
        text + "The visible checks pass. Nothing is accepted until you have exited.\n"
    } else {
        text + "These files would not be accepted.\n"
    }
}
