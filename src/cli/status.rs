//! The `status` command, which shows one goal or lists them.

use gatework_core::record::NodeState;
use gatework_core::text::{clean_line, counted};
use gatework_daemon::report::text::{self, Mark, paint, symbol};
use gatework_daemon::report::{Summary, cost, next_steps};
use gatework_daemon::wire::GoalList;

use super::{CliExit, CommandResult, Printer};
use crate::client::{Client, goal_route, parse_reply};

/// Without `--all`, the list has at most this many landed, rejected and cancelled goals.
const LISTED_CLOSED_GOALS: u32 = 20;

pub async fn show_goal(printer: &Printer, client: &Client, goal: &str) -> CommandResult {
    let abridged = if printer.json { None } else { Some("true") };
    let route = goal_route(goal, "", &[("abridged", abridged)]);
    let json = client.get_bytes(&route).await?;
    if printer.forward_summary(&json, |_| true)? {
        return Ok(CliExit::Done);
    }
    let goal: Summary = parse_reply(&json)?;
    printer.warnings(&goal.warnings);
    printer.result(&goal, || goal_text(&goal, None, printer.colour))
}

pub async fn list_goals(printer: &Printer, client: &Client, all: bool) -> CommandResult {
    let closed = if all || printer.json {
        u32::MAX
    } else {
        LISTED_CLOSED_GOALS
    };
    let list: GoalList = client.get(&format!("/v1/goals?closed={closed}")).await?;
    for goal in &list.goals {
        printer.warnings(&goal.warnings);
    }
    printer.result(&list, || list_text(&list, printer.colour))
}

/// Returns a goal's summary, followed by the note and by what to do next.
pub fn goal_text(goal: &Summary, note: Option<String>, colour: bool) -> String {
    let mut footer = String::new();
    if let Some(note) = note {
        footer += &format!("{note}\n");
    }
    if goal.unread > 0 {
        let messages = counted(goal.unread as u64, "message");
        let id = &goal.id;
        footer += &format!("{messages} for you: gatework board inbox --goal {id}\n");
    }
    if let Some(steps) = next_steps(goal) {
        footer += &format!("{steps}\n");
    }

    let summary = text::summary(goal, colour);
    if footer.is_empty() {
        summary
    } else {
        format!("{summary}\n{footer}")
    }
}

fn list_text(list: &GoalList, colour: bool) -> String {
    if list.goals.is_empty() {
        return "No goals yet. Start one: gatework run FILE\n".into();
    }
    let rows = list.goals.iter().map(|goal| goal_row(goal, colour));
    let mut text = text::table(rows.collect());
    let unlisted = list.total.saturating_sub(list.goals.len());
    if unlisted > 0 {
        let goals = counted(unlisted as u64, "older goal");
        text += &format!("\nAnd {goals}: gatework status --all\n");
    }
    text
}

fn goal_row(goal: &Summary, colour: bool) -> Vec<String> {
    let mark = Mark::of_goal(goal.state);
    let nodes = goal.nodes.values();
    let accepted = nodes.filter(|node| node.state == NodeState::Accepted);
    vec![
        format!("{} {}", symbol(mark, colour), goal.id),
        paint(mark, goal.state.name(), colour),
        format!("{} of {} accepted", accepted.count(), goal.nodes.len()),
        cost(&goal.usage).unwrap_or_default(),
        text::queue_line(goal)
            .unwrap_or_else(|| clean_line(goal.reason.as_deref().unwrap_or_default())),
    ]
}
