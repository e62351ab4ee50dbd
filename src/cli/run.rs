//! The commands that start a goal: `run`, `do` and `submit`.

use gatework_core::record::GoalState;
use gatework_daemon::report::Summary;
use gatework_daemon::wire::Submission;

use super::args::{DoArgs, RunArgs};
use super::{CliExit, CommandResult, Printer, pull_request, wait};
use crate::client::{Client, parse_reply};
use crate::pull_requests::{ForgeSession, retrying};

pub async fn run(printer: &Printer, client: &Client, args: RunArgs, pr: bool) -> CommandResult {
    let submission = args.submission(&client.repo.root)?;
    if pr {
        return pull_request::submit_and_send_out(printer, client, submission).await;
    }
    submit_and_wait(printer, client, submission).await
}

pub async fn ad_hoc_goal(printer: &Printer, client: &Client, args: DoArgs) -> CommandResult {
    let DoArgs { issue, pr, .. } = args;
    let mut submission = args.into_submission(&client.repo.root);
    if let Some(number) = issue {
        let say = printer.line_writer();
        let task = retrying(async || ForgeSession::open(client, &say)?.task_of_issue(number));
        submission = task.await?.apply_to(submission);
    }
    if pr {
        return pull_request::submit_and_send_out(printer, client, submission).await;
    }
    submit_and_wait(printer, client, submission).await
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
