//! The `land` command, which moves a goal's base branch to its verified work.

use std::convert::Infallible;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use gatework_core::environment::own_environment;
use gatework_core::record::GoalState;
use gatework_core::text::{decode, short};
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{ErrorKind, Failure, LandRequest, QueueRequest};
use gatework_git::Repo;

use super::args::LandArgs;
use super::progress::ProgressDisplay;
use super::{CliExit, CommandResult, Printer, queue, wait};
use crate::client::{Client, events_route, goal_route, parse_event};

pub async fn run(printer: &Printer, client: &Client, args: LandArgs) -> CommandResult {
    if args.withdraw {
        return queue::withdraw(printer, client, args.goals).await;
    }
    if args.wait {
        return queue::wait_for_all(printer, client).await;
    }
    if let [goal] = &args.goals[..]
        && !args.repair
    {
        return land_one(printer, client, goal, &args).await;
    }
    if args.edit || args.message.is_some() {
        let reason = "a message is for one goal; land that goal by itself";
        return Err(Failure::new(ErrorKind::Invalid, reason));
    }
    let request = QueueRequest {
        goals: args.goals,
        all: args.all,
        repair: args.repair,
        environment: Some(own_environment()),
    };
    queue::land(printer, client, request).await
}

async fn land_one(
    printer: &Printer,
    client: &Client,
    goal: &str,
    args: &LandArgs,
) -> CommandResult {
    let mut before: Summary = client.get(&goal_route(goal, "", &[])).await?;
    printer.warnings(&before.warnings);
    // There is no message to edit until the goal's run has ended.
    if args.edit && args.refresh && before.state == GoalState::Running {
        let Some(ended) = wait::until_verdict(printer, client, before).await? else {
            return Ok(CliExit::Interrupted);
        };
        before = ended;
    }
    let id = &before.id;

    let mut message = args.message.clone();
    // A goal with no commit is refused, and nobody should write a message for that.
    if args.edit && before.state.has_commit() {
        let draft = match message {
            Some(message) => message,
            None => messages_of(&client.repo, &before)?,
        };
        message = Some(edited(&client.repo, &draft)?);
    }
    let request = LandRequest {
        refresh: args.refresh,
        message,
        environment: Some(own_environment()),
    };
    let route = goal_route(id, "/land", &[]);
    let landed = tokio::select! {
        landed = client.post::<Summary>(&route, &request) => landed,
        // Progress is only a courtesy, so a failure to get it ends nothing.
        Ok(never) = show_progress(printer, client, &before), if args.refresh => match never {},
        _ = tokio::signal::ctrl_c() => {
            printer.message(&format!(
                "\nDetached; {id} still lands once it is verified.\n  Look:    gatework status {id}\n  Stop it: gatework cancel {id}"
            ));
            return Ok(CliExit::Interrupted);
        }
    };
    if args.edit
        && landed.is_err()
        && let Some(message) = &request.message
        && !message.trim().is_empty()
    {
        printer.message(&format!("Your message was:\n\n{}\n", message.trim()));
    }
    let goal = landed?;
    printer.result(&goal, || {
        let base = goal.base.as_deref().unwrap_or("its base");
        let commit = goal.commit.as_deref().map(short).unwrap_or_default();
        format!("Landed {id}: {base} has {commit}.\n")
    })
}

/// A refresh runs gates, which can take minutes.
async fn show_progress(
    printer: &Printer,
    client: &Client,
    goal: &Summary,
) -> Result<Infallible, Failure> {
    let mut progress = ProgressDisplay::new(printer, goal);
    let route = events_route(&goal.id, goal.last_event);
    let mut lines = client.get_lines(&route).await?;
    while let Some(line) = lines.next().await {
        if let Some(event) = parse_event(&line) {
            progress.show_event(&event);
        }
    }
    std::future::pending().await
}

/// A person may have rebased the goal's branch since its last run.
fn messages_of(repo: &Repo, goal: &Summary) -> Result<String> {
    let mut bases = vec![goal.base_commit.as_str()];
    bases.extend(goal.base.as_deref());
    let verified = goal.commit.as_deref().filter(|_| goal.edited_by.is_none());
    repo.messages_between(&bases, verified.unwrap_or(&goal.branch))
}

fn edited(repo: &Repo, draft: &str) -> Result<String> {
    let folder = tempfile::tempdir()?;
    // Editors know a commit message by this name.
    let file = folder.path().join("COMMIT_EDITMSG");
    fs::write(&file, format!("{draft}\n"))?;
    let editor = repo.editor()?;
    let status = Command::new("sh")
        .args(["-c", &format!("{editor} \"$1\""), "sh"])
        .arg(&file)
        .status()
        .context("can't start your editor")?;
    ensure!(
        status.success(),
        "your editor `{editor}` failed, so nothing has landed"
    );
    Ok(decode(&fs::read(&file)?).text.into())
}
