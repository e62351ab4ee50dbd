//! The `logs` command, which prints the output of a node's agent and checks.

use gatework_core::text::clean;
use gatework_daemon::report::Summary;
use gatework_daemon::wire::Failure;
use serde_json::json;

use super::{CliExit, CommandResult, Printer};
use crate::client::{Client, RestartBudget, goal_route};

/// With `--json` and `--follow`, each piece of the log is an object on a line of its own.
pub async fn run(
    printer: &Printer,
    client: &Client,
    goal: &str,
    node: Option<&str>,
    follow: bool,
) -> CommandResult {
    let only_node = match node {
        Some(_) => None,
        None => node_in_place_of_assembly(client, goal).await?,
    };
    let node = node.or(only_node.as_deref());
    let parameters = [("node", node), ("follow", follow.then_some("true"))];
    let route = goal_route(goal, "/logs", &parameters);
    let to_json = |log: &str| json!({"goal": goal, "node": node, "log": log});
    if printer.json && !follow {
        let log = client.get_bytes(&route).await?;
        return printer.result(&to_json(&String::from_utf8_lossy(&log)), String::new);
    }

    let mut printed_bytes = 0;
    // The budget isn't renewed when the log grows, since each daemon adds to it as it resumes.
    let mut restarts = RestartBudget::new();
    loop {
        let mut log = client.get_text(&route).await?.skip_bytes(printed_bytes);
        while let Some(piece) = log.next().await {
            let text = if printer.json {
                format!("{}\n", to_json(&piece))
            } else {
                clean(&piece)
            };
            let has_reader = printer.write(text)?;
            if !has_reader {
                return Ok(CliExit::Done);
            }
        }
        printed_bytes = printed_bytes.max(log.bytes_read());
        if !log.is_cut_off() || client.daemon_was_stopped() {
            break;
        }
        restarts.wait_before_restart(client).await?;
        printer.message("the daemon went away; starting it again");
    }

    if printed_bytes == 0 {
        printer.message(match node {
            Some(_) => "There is no log of this node.",
            None => "The assembly has no log; name a node to see its own.",
        });
    }
    Ok(CliExit::Done)
}

/// The assembly of a single node seldom has a log, since it rests on that node's own gate.
async fn node_in_place_of_assembly(client: &Client, goal: &str) -> Result<Option<String>, Failure> {
    let summary: Summary = client.get(&goal_route(goal, "", &[])).await?;
    if summary.nodes.len() > 1
        || !client
            .get_bytes(&goal_route(goal, "/logs", &[]))
            .await?
            .is_empty()
    {
        return Ok(None);
    }
    Ok(summary.nodes.into_keys().next())
}
