//! The forms of `land` that go through the landing queue.

use futures_util::StreamExt;
use gatework_core::environment::own_environment;
use gatework_core::record::GoalEventKind;
use gatework_core::text::{clean_line, counted};
use gatework_daemon::report::text::{self, Mark, paint, symbol};
use gatework_daemon::wire::{
    Failure, GoalList, QueueOutcome, QueueRequest, QueueWait, Queued, Withdrawal, Withdrawn,
};

use super::{CliExit, CommandResult, Printer};
use crate::client::{Client, parse_event};

const MAX_HINTS: usize = 5;

pub async fn land(printer: &Printer, client: &Client, request: QueueRequest) -> CommandResult {
    let queued = client.post("/v1/queue", &request).await?;
    follow(printer, client, queued).await
}

pub async fn wait_for_all(printer: &Printer, client: &Client) -> CommandResult {
    let mut goals = client.get::<GoalList>("/v1/goals?closed=0").await?.goals;
    goals.retain(|goal| goal.queue.is_some());
    goals.sort_by_key(|goal| goal.queue.as_ref().map(|queue| queue.place));
    let queued = Queued {
        last_event: goals.iter().map(|goal| goal.last_event).min().unwrap_or(0),
        queued: goals.into_iter().map(|goal| goal.id).collect(),
    };
    follow(printer, client, queued).await
}

/// With no goals, this empties the queue.
pub async fn withdraw(printer: &Printer, client: &Client, goals: Vec<String>) -> CommandResult {
    let reply: Withdrawn = client
        .post("/v1/queue/withdraw", &Withdrawal { goals })
        .await?;
    printer.result(&reply, || match &reply.withdrawn[..] {
        [] => "Nothing of that was in the queue.\n".into(),
        goals => format!("Took {} out of the queue.\n", goals.join(", ")),
    })
}

async fn follow(printer: &Printer, client: &Client, queued: Queued) -> CommandResult {
    let request = QueueWait {
        goals: queued.queued.clone(),
        environment: Some(own_environment()),
    };
    let outcome: QueueOutcome = tokio::select! {
        outcome = client.post("/v1/queue/wait", &request) => outcome?,
        // The notes are only a courtesy, so a failure to get them ends nothing.
        Ok(never) = show_notes(printer, client, &queued) => match never {},
        _ = tokio::signal::ctrl_c() => {
            printer.message(&format!(
                "\nDetached; the queue goes on, and lands what passes.\n  \
                 Come back: gatework land --wait\n  Stop it:   gatework land --withdraw {}",
                queued.queued.join(" ")
            ));
            return Ok(CliExit::Interrupted);
        }
    };
    printer.result(&outcome, || outcome_text(&outcome, printer.colour))?;
    Ok(CliExit::of_verdict(outcome.left.is_empty()))
}

async fn show_notes(
    printer: &Printer,
    client: &Client,
    queued: &Queued,
) -> Result<std::convert::Infallible, Failure> {
    let route = format!("/v1/events?after={}", queued.last_event);
    let mut lines = client.get_lines(&route).await?;
    while let Some(line) = lines.next().await {
        if let Some(event) = parse_event(&line)
            && event.kind == GoalEventKind::Note
            && queued.queued.contains(&event.goal)
            && !printer.json
        {
            printer.message(&clean_line(&event.reason.unwrap_or_default()));
        }
    }
    std::future::pending().await
}

fn outcome_text(outcome: &QueueOutcome, colour: bool) -> String {
    let row = |mark, goal: &str, state, reason: &str| {
        vec![
            format!("  {} {goal}", symbol(mark, colour)),
            paint(mark, state, colour),
            clean_line(reason),
        ]
    };
    let landed = outcome
        .landed
        .iter()
        .map(|goal| row(Mark::Good, goal, "landed", ""));
    let left = outcome
        .left
        .iter()
        .map(|left| row(Mark::Bad, &left.goal, "left out", &left.reason));
    let rows: Vec<_> = landed.chain(left).collect();
    if rows.is_empty() {
        return "There is nothing to land.\n".into();
    }
    let landed = counted(outcome.landed.len() as u64, "goal");
    let table = text::table(rows);
    if outcome.left.is_empty() {
        return format!("{table}\nLanded {landed}.\n");
    }
    let mut text = format!(
        "{table}\nLanded {landed}, and left out {}.\n",
        outcome.left.len()
    );
    for left in outcome.left.iter().take(MAX_HINTS) {
        text += &format!("What to do: gatework status {}\n", left.goal);
    }
    text
}
