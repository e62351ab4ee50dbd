//! What the board says, as text for a person or a model.

use super::duration;
use super::text::{failure_text, quoted, table};
use gatework_core::board::{BoardReply, Overview, Trial, name_of, versions, words};
use gatework_core::record::{BoardAction, CheckEnd, Contribution};
use gatework_core::text::{clean_line, counted};

/// A decision and a draft are given as they were written. All else is fit for a terminal.
pub fn text(reply: &BoardReply) -> String {
    match reply {
        BoardReply::Board(overview) => shown(overview),
        BoardReply::Log { contributions, .. } => {
            String::from_iter(contributions.iter().map(|logged| {
                let basis = if logged.basis.is_empty() {
                    String::new()
                } else {
                    format!(" (on {})", logged.basis.join(", "))
                };
                format!(
                    "{}{}\n",
                    logged_line(&logged.contribution),
                    clean_line(&basis)
                )
            }))
        }
        BoardReply::Decision { value, .. } => value
            .as_ref()
            .map(|value| format!("{value}\n"))
            .unwrap_or_default(),
        BoardReply::Draft { text, .. } => text.clone(),
        BoardReply::Inbox { messages } => messages.iter().map(letter).collect(),
        BoardReply::Done { note, .. } => clean_line(note) + "\n",
        BoardReply::Trial(trial) => tried(trial),
    }
}

/// What goes beside that text.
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
            let head = format!(
                "Version {version} of {latest}{state}, owned by {}.\n",
                clean_line(owner)
            );
            Some(
                (head + &String::from_iter(comments.iter().map(letter)))
                    .trim_end()
                    .into(),
            )
        }
        BoardReply::Inbox { messages } if messages.is_empty() => Some("No new messages.".into()),
        _ => None,
    }
}

fn letter(letter: &Contribution) -> String {
    let what = match &letter.act {
        BoardAction::Comment { version, .. } => format!("comments on version {version}"),
        BoardAction::Answer { .. } => "answers".into(),
        BoardAction::Question { .. } => "asks".into(),
        _ => "writes".into(),
    };
    format!(
        "{} {what}:\n{}",
        clean_line(name_of(&letter.by)),
        quoted(words(&letter.act), "  ")
    )
}

fn brief(text: &str) -> String {
    let line = clean_line(text.trim());
    if line.chars().count() > 200 {
        format!("{line:.200} …")
    } else {
        line
    }
}

fn logged_line(Contribution { id, time, by, act }: &Contribution) -> String {
    let what = match act {
        BoardAction::Decide { key, .. } => format!("decides {key}"),
        BoardAction::Draft { name, version, .. } => format!("writes {name} v{version}"),
        BoardAction::Comment { name, version, .. } => format!("comments on {name} v{version}"),
        BoardAction::Promote { name, version } => format!("makes {name} v{version} final"),
        BoardAction::Message { to, .. } => format!("to {}", to.as_deref().unwrap_or("person")),
        BoardAction::Question { .. } => "asks".into(),
        BoardAction::Answer { node, .. } => format!("answers {node}"),
        BoardAction::Fetch { key, value, .. } => {
            format!("fetches {key}, {}", counted(value.bytes, "byte"))
        }
        BoardAction::Expire { key } => format!("expires {key}"),
        BoardAction::Begin { key, .. } => format!("begins {key}"),
        BoardAction::End { key, code, .. } => format!("ends {key} with {code}"),
        BoardAction::Resolve { key, happened } => {
            format!(
                "says that {key} {}",
                if *happened {
                    "is done"
                } else {
                    "may run again"
                }
            )
        }
        BoardAction::Lock { name, .. } => format!("locks {name}"),
        BoardAction::Read { reads } => {
            format!("reads {}", Vec::from_iter(versions(reads)).join(", "))
        }
    };
    let when = humantime::format_rfc3339_seconds(
        std::time::UNIX_EPOCH + std::time::Duration::from_millis(*time),
    );
    let who = by.as_ref().map_or("person".into(), |by| {
        format!("{} (attempt {})", by.node, by.attempt)
    });
    let text = Some(brief(words(act)))
        .filter(|text| !text.is_empty())
        .map(|text| format!(": {text}"));
    format!(
        "#{id} {when} {}{}",
        clean_line(&format!("{who} {what}")),
        text.unwrap_or_default()
    )
}

fn shown(board: &Overview) -> String {
    let section = |title: &str, rows: Vec<Vec<String>>| {
        let rows = rows.into_iter().map(|row| {
            [String::from(" ")]
                .into_iter()
                .chain(row.iter().map(|cell| clean_line(cell)))
                .collect()
        });
        Some(table(rows.collect()))
            .filter(|rows| !rows.is_empty())
            .map(|rows| format!("\n{title}\n{rows}"))
            .unwrap_or_default()
    };
    let mut text = format!(
        "{}{}\n\nTasks\n",
        board.goal,
        board
            .objective
            .as_deref()
            .map(|text| format!(": {}", brief(text)))
            .unwrap_or_default()
    );
    for task in &board.tasks {
        let left = task
            .millis_left
            .map(|millis| format!(", {} left", duration(millis)))
            .unwrap_or_default();
        text += &format!(
            "   {}: {}\n",
            clean_line(&format!(
                "{} ({}, {}{left})",
                task.node,
                task.state.name(),
                task.agent
            )),
            brief(&task.task)
        );
        let lists = [
            ("owns", Some(&task.owns)),
            ("needs", Some(&task.needs)),
            ("inputs", task.inputs.as_ref()),
            ("decides", Some(&task.decides)),
            ("must pass", Some(&task.checks)),
        ];
        let lists = lists.into_iter().filter_map(|(title, list)| {
            Some(format!(
                "{title} {}",
                brief(&list.filter(|list| !list.is_empty())?.join(", "))
            ))
        });
        text += &format!("      {}\n", Vec::from_iter(lists).join("; "));
    }
    let decisions = board.decisions.iter().map(|(key, decision)| {
        let why = decision
            .why
            .as_deref()
            .map(|why| format!(": {}", brief(why)))
            .unwrap_or_default();
        vec![
            key.clone(),
            brief(&decision.value),
            format!(
                "v{} by {}{why}",
                decision.version,
                decision.by.as_deref().unwrap_or("person")
            ),
        ]
    });
    let drafts = board.drafts.iter().map(|(name, draft)| {
        let state = format!(
            "v{}{}",
            draft.version,
            if draft.is_final { ", final" } else { "" }
        );
        vec![
            name.clone(),
            state,
            draft.owner.clone(),
            counted(draft.comments as u64, "comment"),
        ]
    });
    let entries = board.entries.iter().map(|(key, entry)| {
        vec![
            key.clone(),
            name_of(&entry.by).into(),
            brief(words(&entry.act)),
        ]
    });
    let pairs = |map: &std::collections::BTreeMap<String, String>| {
        map.iter()
            .map(|(key, value)| vec![key.clone(), value.clone()])
            .collect()
    };
    text += &section("Decisions", decisions.collect());
    text += &section("Drafts", drafts.collect());
    text += &section("Fetched", entries.collect());
    text += &section("Once", pairs(&board.once));
    text += &section("Locks", pairs(&board.locks));
    text.extend(
        board
            .questions
            .iter()
            .map(|question| format!("\n{}", letter(question))),
    );
    text.extend((board.unread > 0).then(|| {
        format!(
            "\n{} in your inbox.\n",
            counted(board.unread as u64, "unread message")
        )
    }));
    text
}

fn tried(trial: &Trial) -> String {
    let mut text = String::from_iter(
        trial
            .problem
            .iter()
            .map(|problem| format!("✗ {}\n", clean_line(problem))),
    );
    for check in &trial.checks {
        let mark = if check.end == CheckEnd::Passed {
            '✓'
        } else {
            '✗'
        };
        text += &format!(
            "{mark} {}: {}\n",
            brief(&check.name),
            clean_line(check.problem.as_deref().unwrap_or("passed"))
        );
        text.extend(
            check
                .problem
                .as_ref()
                .map(|_| quoted(&failure_text(check), "  ")),
        );
    }
    text + if trial.passed {
        "The visible checks pass. Nothing is accepted until you have exited.\n"
    } else {
        "These files would not be accepted.\n"
    }
}
