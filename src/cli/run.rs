//! The commands that start a goal: `run`, `do` and `submit`.

use gatework_core::record::GoalState;
use gatework_daemon::report::Summary;
use gatework_daemon::wire::Submission;

use super::args::{DoArgs, RunArgs};
use super::{CliExit, CommandResult, Printer, wait};
use crate::client::{Client, parse_reply};

pub async fn run(printer: &Printer, client: &Client, args: RunArgs) -> CommandResult {
    let submission = args.submission(&client.repo.root)?;
    submit_and_wait(printer, client, submission).await
}

pub async fn ad_hoc_goal(printer: &Printer, client: &Client, args: DoArgs) -> CommandResult {
    submit_and_wait(printer, client, args.into_submission(&client.repo.root)).await
}

pub async fn submit(printer: &Printer, client: &Client, args: RunArgs) -> CommandResult {
    let submission = args.submission(&client.repo.root)?;
    let json = client.submit_for_json(submission, !printer.json).await?;
    if printer.forward_summary(&json, |_| true)? {
        return Ok(CliExit::Done);
    }
    let goal: Summary = parse_reply(&json)?;
    printer.warnings(&goal.warnings);
    printer.result(&goal, || format!("{}\n", goal.id))
}

async fn submit_and_wait(
    printer: &Printer,
    client: &Client,
    submission: Submission,
) -> CommandResult {
    let json = client.submit_for_json(submission, !printer.json).await?;
    if printer.forward_summary(&json, |state| state == GoalState::Accepted)? {
        return Ok(CliExit::Done);
    }
    wait::follow(printer, client, parse_reply(&json)?).await
}
