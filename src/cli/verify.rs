//! The `verify` command, which judges a branch or the work tree by the contract of its base.

use gatework_core::record::WorkKind;
use gatework_daemon::report::{Summary, next_steps};
use gatework_daemon::wire::{Failure, Proof, VerifyRequest};
use serde::Serialize;

use super::args::VerifyArgs;
use super::{CliExit, CommandResult, Printer, pull_request, wait};
use crate::client::Client;
use crate::pull_requests::retrying;
use crate::verification;

#[derive(Serialize)]
struct VerifyResult<'a> {
    #[serde(flatten)]
    goal: &'a Summary,
    proof: Option<&'a Proof>,
}

pub async fn run(printer: &Printer, client: &Client, args: VerifyArgs) -> CommandResult {
    let verdict = match args.pr {
        Some(number) => of_pull_request(printer, client, number, args.kind).await?,
        None => {
            let request = VerifyRequest {
                revision: args.revision,
                base: args.base,
                kind: args.kind,
                ..VerifyRequest::default()
            };
            with_progress(printer, client, request).await?
        }
    };
    let Some(goal) = verdict else {
        return Ok(CliExit::Interrupted);
    };
    if printer.json {
        let proof = goal.nodes.values().find_map(|node| node.proof.as_deref());
        printer.result(&VerifyResult { goal: &goal, proof }, String::new)?;
    } else if let Some(format) = args.format {
        printer.write(
            verification::report(client, &goal)
                .await?
                .render(format, printer.colour)?,
        )?;
    } else {
        printer.write(verdict_text(client, &goal, printer.colour).await?)?;
    }
    Ok(CliExit::of_goal(goal.state))
}

async fn of_pull_request(
    printer: &Printer,
    client: &Client,
    number: u64,
    kind: Option<WorkKind>,
) -> Result<Option<Summary>, Failure> {
    let say = printer.line_writer();
    let session = pull_request::open_session(client, &say).await?;
    let (pull, mut request) = retrying(async || session.fetch_for_verification(number)).await?;
    request.kind = kind.or(request.kind);
    let started = match verification::start(client, request).await {
        Ok(started) => started,
        Err(failure) => {
            retrying(async || session.report_no_verdict(&pull)).await?;
            return Err(failure);
        }
    };
    if wait::until_verdict(printer, client, started.clone())
        .await?
        .is_none()
    {
        return Ok(None);
    }
    pull_request::exit_on_ctrl_c();
    Ok(Some(
        retrying(async || session.report_verdict(&pull, &started).await).await?,
    ))
}

/// Returns None after Ctrl-C.
pub async fn with_progress(
    printer: &Printer,
    client: &Client,
    request: VerifyRequest,
) -> Result<Option<Summary>, Failure> {
    let started = verification::start(client, request).await?;
    let ended = wait::until_verdict(printer, client, started.clone()).await?;
    if let Some(ended) = &ended {
        verification::check_same_work(&started, ended)?;
    }
    Ok(ended)
}

pub async fn verdict_text(
    client: &Client,
    goal: &Summary,
    colour: bool,
) -> Result<String, Failure> {
    let verdict = verification::verdict_text(client, goal, colour).await?;
    Ok(format!(
        "{verdict}\n{}\n",
        next_steps(goal).unwrap_or_default()
    ))
}
