//! The `pr` command, and the end of `do --pr` and `run --pr`.

use gatework_core::record::GoalState;
use gatework_core::text::clean_line;
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{Failure, Submission};
use serde::Serialize;

use super::{CliExit, CommandResult, Printer, single_threaded_runtime, status, wait};
use crate::client::Client;
use crate::pull_requests::{ForgeSession, retrying};

#[derive(Serialize)]
struct PullRequestResult<'a> {
    number: Option<u64>,
    url: Option<&'a str>,
    draft: bool,
    #[serde(flatten)]
    goal: &'a Summary,
}

pub async fn run(printer: &Printer, client: &Client, goal: &str, draft: bool) -> CommandResult {
    let say = printer.line_writer();
    let session = open_session(client, &say).await?;
    let goal = session.send_out(goal, draft).await?;
    let result = PullRequestResult::of(&goal);
    printer.result(&result, || {
        let remark = match goal.state {
            GoalState::Landed => ", which is merged",
            GoalState::Paused => ", a draft until a review approves it",
            _ if result.draft => ", a draft",
            _ => "",
        };
        format!(
            "Pull request: {}{remark}\n",
            clean_line(result.url.unwrap_or_default())
        )
    })
}

pub async fn submit_and_send_out(
    printer: &Printer,
    client: &Client,
    submission: Submission,
) -> CommandResult {
    let say = printer.line_writer();
    let session = open_session(client, &say).await?;
    let goal = client.submit(submission).await?;
    let id = goal.id.clone();
    let Some(goal) = wait::until_ended(printer, client, goal, false).await? else {
        printer.message(&format!("  Open its pull request: gatework pr {id}"));
        return Ok(CliExit::Interrupted);
    };
    if goal.state != GoalState::Accepted && !goal.waits_for_approval() {
        return wait::print_verdict(printer, &goal);
    }
    exit_on_ctrl_c();
    let mut sent = session.send_out(&id, false).await.inspect_err(|_| {
        printer.message(&format!(
            "The work of {id} is kept. To go on from here: gatework pr {id}"
        ));
    })?;
    sent.warnings = goal.warnings;
    printer.result(&PullRequestResult::of(&sent), || {
        status::goal_text(&sent, None, printer.colour)
    })?;
    Ok(CliExit::of_goal(sent.state))
}

/// Fails unless the forge answers, and takes the token.
pub async fn open_session<'a>(
    client: &'a Client,
    say: &'a dyn Fn(&str),
) -> Result<ForgeSession<'a>, Failure> {
    let opening = retrying(async || {
        let session = ForgeSession::open(client, say)?;
        session.check_token()?;
        Ok(session)
    });
    Ok(opening.await?)
}

/// Following a goal has caught Ctrl-C for good, and a request to a forge blocks this thread.
pub fn exit_on_ctrl_c() {
    std::thread::spawn(|| {
        if let Ok(runtime) = single_threaded_runtime()
            && runtime.block_on(tokio::signal::ctrl_c()).is_ok()
        {
            std::process::exit(CliExit::Interrupted as i32);
        }
    });
}

impl<'a> PullRequestResult<'a> {
    fn of(goal: &'a Summary) -> Self {
        let link = goal.pull_request.as_ref();
        Self {
            number: link.and_then(|link| link.number),
            url: link.and_then(|link| link.url.as_deref()),
            draft: link.is_some_and(|link| link.draft.is_some()),
            goal,
        }
    }
}
