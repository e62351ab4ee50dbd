//! The `serve` command, which works through a forge's labelled issues and gatework's pull requests.

use std::time::{Duration, Instant};

use gatework_core::text::clean_line;
use gatework_daemon::report::Summary;
use gatework_daemon::report::text::{self, Mark, paint, symbol};
use serde_json::json;

use super::pull_request::open_session;
use super::{CliExit, CommandResult, Printer};
use crate::client::Client;
use crate::pull_requests::{ForgeSession, Server};

/// Work that is rejected is no failure of the round.
pub async fn one_round(printer: &Printer, client: &Client) -> CommandResult {
    let say = printer.line_writer();
    let mut server = Server::new(open_session(client, &say).await?);
    server.run_round().await;
    server.follow_work(None).await;
    let (goals, errors) = server.outcome().await?;
    printer.result(&json!({"goals": goals, "errors": errors}), || {
        if goals.is_empty() && errors.is_empty() {
            return "There was nothing to do.\n".into();
        }
        text::table(goals.iter().map(|goal| row(goal, printer.colour)).collect())
    })?;
    Ok(if errors.is_empty() {
        CliExit::Done
    } else {
        CliExit::Trouble
    })
}

/// Only a mistake in the setup ends this. An outage of the forge is waited out, even at the start.
pub async fn for_ever(printer: &Printer, client: &Client, interval: Duration) -> CommandResult {
    let say = printer.line_writer();
    let session = loop {
        let opened = ForgeSession::open(client, &say)
            .and_then(|session| session.check_token().map(|()| session));
        match opened {
            Ok(session) => break session,
            Err(error) if error.may_pass => say(&format!("error: {}", error.failure.reason)),
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(interval).await;
    };
    say(&format!(
        "Looking for labelled issues and for reviews every {}. After Ctrl-C, goals that have begun go on.",
        humantime::format_duration(interval)
    ));
    let mut server = Server::new(session);
    loop {
        server.run_round().await;
        server.follow_work(Some(Instant::now() + interval)).await;
    }
}

fn row(goal: &Summary, colour: bool) -> Vec<String> {
    let mark = Mark::of_goal(goal.state);
    let url = goal
        .pull_request
        .as_ref()
        .and_then(|link| link.url.as_deref());
    vec![
        format!("{} {}", symbol(mark, colour), goal.id),
        paint(mark, goal.state.name(), colour),
        clean_line(url.unwrap_or_default()),
        clean_line(goal.reason.as_deref().unwrap_or_default()),
    ]
}
