//! The commands that show what a goal has produced: `report`, `diff` and `output`.

use std::io::IsTerminal;

use gatework_core::record::NodeState;
use gatework_core::text::clean;
use gatework_daemon::report::{Format, Report, Summary, text};
use gatework_daemon::wire::Outputs;
use serde_json::json;

use super::{CliExit, CommandResult, Printer};
use crate::client::{Client, goal_route};

pub async fn report(
    printer: &Printer,
    client: &Client,
    goal: &str,
    node: Option<&str>,
    format: Format,
) -> CommandResult {
    let format = if printer.json { Format::Json } else { format };
    let route = goal_route(goal, "/report", &[("node", node)]);
    let report: Report = client.get(&route).await?;
    printer.write(report.render(format, printer.colour)?)?;
    Ok(CliExit::Done)
}

/// A pipe or a file gets the diff byte for byte, so that `git apply` takes it.
pub async fn diff(
    printer: &Printer,
    client: &Client,
    goal: &str,
    node: Option<&str>,
) -> CommandResult {
    let route = goal_route(goal, "/diff", &[("node", node)]);
    let patch = client.get_bytes(&route).await?;
    if !printer.json && !std::io::stdout().is_terminal() {
        printer.write(patch)?;
        return Ok(CliExit::Done);
    }
    let patch = String::from_utf8_lossy(&patch);
    let result = json!({"goal": goal, "node": node, "diff": patch});
    printer.result(&result, || text::diff(&patch, printer.colour))
}

pub async fn diff_stat(
    printer: &Printer,
    client: &Client,
    goal: &str,
    node: Option<&str>,
) -> CommandResult {
    let route = goal_route(goal, "/diff", &[("node", node)]);
    let stat = client
        .repo
        .stat_of_patch(&client.get_bytes(&route).await?)?;
    let result = json!({"goal": goal, "node": node, "stat": stat});
    printer.result(&result, || clean(&stat))
}

/// A pipe or a file gets a single output byte for byte. Several outputs each get a title.
pub async fn output(printer: &Printer, client: &Client, goal: &str, node: &str) -> CommandResult {
    let summary: Summary = client.get(&goal_route(goal, "", &[])).await?;
    if let Some(found) = summary.nodes.get(node)
        && found.state == NodeState::Stale
    {
        let reason = found.reason.as_deref().unwrap_or_default();
        printer.warning(&format!("{node} is stale: {reason}"));
    }

    let route = goal_route(goal, "/output", &[("node", Some(node))]);
    let outputs: Outputs = client.get(&route).await?;
    if printer.json {
        return printer.result(&outputs, String::new);
    }
    let are_several = outputs.files.len() > 1;
    for file in outputs.files {
        let title = format!("==> {} <==", file.path);
        let bytes = file.into_bytes();
        if are_several {
            let text = String::from_utf8_lossy(&bytes);
            printer.write(clean(&format!("{title}\n{}\n\n", text.trim_end())))?;
        } else if std::io::stdout().is_terminal() {
            printer.write(clean(&String::from_utf8_lossy(&bytes)))?;
        } else {
            printer.write(bytes)?;
        }
    }
    Ok(CliExit::Done)
}
