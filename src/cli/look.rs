//! `status`, `report`, `diff`, `output`, `logs` and `why`.

use std::io::IsTerminal;

use serde_json::json;

use super::{CliExit, Client, CommandResult, Out};
use crate::client::{Losses, goal_route, parse};
use gatework_core::record::NodeState;
use gatework_core::text::{clean, clean_line, counted};
use gatework_daemon::api::{Goals, Outputs};
use gatework_daemon::daemon::Explanation;
use gatework_daemon::report::text::{self, Mark, bold, paint, symbol};
use gatework_daemon::report::{Format, Report, Summary, cost, next_steps};

/// How many landed, rejected and cancelled goals `status` lists.
const CLOSED: u32 = 20;

pub async fn status(out: &Out, client: &Client, goal: Option<&str>, every: bool) -> CommandResult {
    if let Some(goal) = goal {
        let abridged = [("abridged", (!out.json).then_some("true"))];
        let json = client.bytes(&goal_route(goal, "", &abridged)).await?;
        if out.forward(&json, |_| true)? {
            return Ok(CliExit::Done);
        }
        let goal: Summary = parse(&json)?;
        out.warnings(&goal.warnings);
        return out.result(&goal, || goal_text(out, &goal, None));
    }
    let closed = if every || out.json { u32::MAX } else { CLOSED };
    let all: Goals = client.get(&format!("/v1/goals?closed={closed}")).await?;
    all.goals
        .iter()
        .for_each(|goal| out.warnings(&goal.warnings));
    out.result(&all, || {
        let rows = all.goals.iter().map(|goal| {
            let mark = Mark::of_goal(goal.state);
            let accepted = goal
                .nodes
                .values()
                .filter(|node| node.state == NodeState::Accepted)
                .count();
            vec![
                format!("{} {}", symbol(mark, out.colour), goal.id),
                paint(mark, goal.state.name(), out.colour),
                format!("{accepted} of {} accepted", goal.nodes.len()),
                cost(&goal.usage).unwrap_or_default(),
                clean_line(goal.reason.as_deref().unwrap_or_default()),
            ]
        });
        match all.total.saturating_sub(all.goals.len()) as u64 {
            _ if all.goals.is_empty() => "No goals yet. Start one: gatework run FILE\n".into(),
            0 => text::table(rows.collect()),
            more => {
                let (table, more) = (text::table(rows.collect()), counted(more, "older goal"));
                format!("{table}\nAnd {more}: gatework status --all\n")
            }
        }
    })
}

/// A goal's summary, and what to do next.
pub fn goal_text(out: &Out, goal: &Summary, note: Option<String>) -> String {
    let id = &goal.id;
    let next = next_steps(goal);
    let unread = (goal.unread > 0).then(|| {
        format!(
            "{} for you: gatework board inbox --goal {id}",
            counted(goal.unread as u64, "message")
        )
    });
    let closing = String::from_iter(
        note.into_iter()
            .chain(unread)
            .chain(next)
            .map(|lines| lines + "\n"),
    );
    format!(
        "{}{}{closing}",
        text::summary(goal, out.colour),
        if closing.is_empty() { "" } else { "\n" }
    )
}

pub async fn report(
    out: &Out,
    client: &Client,
    goal: &str,
    node: Option<&str>,
    format: Format,
) -> CommandResult {
    let report: Report = client
        .get(&goal_route(goal, "/report", &[("node", node)]))
        .await?;
    out.write(report.render(format, out.colour)?)
        .map(|_| CliExit::Done)
}

/// Into a pipe or a file the diff goes byte for byte, so that `git apply` takes it.
pub async fn diff(out: &Out, client: &Client, goal: &str, node: Option<&str>) -> CommandResult {
    let patch = client
        .bytes(&goal_route(goal, "/diff", &[("node", node)]))
        .await?;
    if !out.json && !std::io::stdout().is_terminal() {
        return out.write(patch).map(|_| CliExit::Done);
    }
    let patch = String::from_utf8_lossy(&patch);
    out.result(&json!({"goal": goal, "node": node, "diff": patch}), || {
        text::diff(&patch, out.colour)
    })
}

/// A single file goes into a pipe byte for byte.
pub async fn output(out: &Out, client: &Client, goal: &str, node: &str) -> CommandResult {
    let summary: Summary = client.get(&goal_route(goal, "", &[])).await?;
    let stale = summary
        .nodes
        .get(node)
        .filter(|node| node.state == NodeState::Stale);
    out.warnings(&Vec::from_iter(stale.map(|stale| {
        format!(
            "{node} is stale: {}",
            stale.reason.as_deref().unwrap_or_default()
        )
    })));
    let outputs: Outputs = client
        .get(&goal_route(goal, "/output", &[("node", Some(node))]))
        .await?;
    if out.json {
        return out.result(&outputs, String::new);
    }
    let are_several = outputs.files.len() > 1;
    for file in outputs.files {
        let (title, bytes) = (format!("==> {} <==\n", file.path), file.into_bytes());
        match (are_several, std::io::stdout().is_terminal()) {
            (false, false) => out.write(bytes)?,
            (false, true) => out.write(clean(&String::from_utf8_lossy(&bytes)))?,
            (true, _) => out.write(clean(&format!(
                "{title}{}\n\n",
                String::from_utf8_lossy(&bytes).trim_end()
            )))?,
        };
    }
    Ok(CliExit::Done)
}

/// With `--json` and `--follow`, each piece is an object on a line of its own.
pub async fn logs(
    out: &Out,
    client: &Client,
    goal: &str,
    node: Option<&str>,
    follow: bool,
) -> CommandResult {
    let route = goal_route(
        goal,
        "/logs",
        &[("node", node), ("follow", follow.then_some("true"))],
    );
    let as_json = |log: &str| json!({"goal": goal, "node": node, "log": log});
    if out.json && !follow {
        return out.result(
            &as_json(&String::from_utf8_lossy(&client.bytes(&route).await?)),
            String::new,
        );
    }
    let mut printed = 0;
    let mut losses = Losses::new();
    loop {
        let mut log = client.lines(&route).await?.skipping(printed);
        while let Some(lines) = log.next().await {
            let text = if out.json {
                format!("{}\n", as_json(&lines))
            } else {
                clean(&lines)
            };
            if !out.write(text)? {
                return Ok(CliExit::Done);
            }
        }
        printed = printed.max(log.received());
        if !log.is_cut_off() || client.was_stopped() {
            break;
        }
        // A longer log is no progress, since each daemon adds to it as it takes up the work.
        losses.bear(client).await?;
        out.aside("the daemon went away; starting it again");
    }
    if printed == 0 {
        out.aside(if node.is_some() {
            "There is no log of this node."
        } else {
            "The assembly has no log; name a node to see its own."
        });
    }
    Ok(CliExit::Done)
}

pub async fn why(out: &Out, client: &Client, goal: &str, node: &str) -> CommandResult {
    let explanation: Explanation = client
        .get(&goal_route(goal, "/why", &[("node", Some(node))]))
        .await?;
    out.result(&explanation, || {
        let links = explanation.chain.iter().map(|link| {
            let state = paint(Mark::of_node(link.state), link.state.name(), out.colour);
            let mut text = format!("{} is {state}", bold(&clean_line(&link.node), out.colour));
            text += &match (&link.reason, link.attempt.zip(link.evidence.as_ref())) {
                _ if !link.changes.is_empty() => ":\n".into(),
                (Some(reason), _) => format!(": {}\n", clean_line(reason)),
                (None, Some((attempt, evidence))) if link.state == NodeState::Accepted => {
                    format!(": attempt {attempt} passed its gate (evidence {evidence}), and nothing that it rests on has changed\n")
                }
                (None, _) => "\n".into(),
            };
            for change in &link.changes {
                text += &format!("  - {}\n", clean_line(&change.summary));
                let values = [("was", &change.old), ("now", &change.new)];
                let values = values.iter().filter_map(|(when, value)| Some(format!("{when}: {}\n", value.as_ref()?)));
                text += &text::quoted(&change.diff.clone().unwrap_or_else(|| values.collect()), "    ");
            }
            text.extend(link.failed_check.iter().map(|check| text::quoted(&text::failure_text(check), "  ")));
            text
        });
        Vec::from_iter(links).join("\n")
    })
}
