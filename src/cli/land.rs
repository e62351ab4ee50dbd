//! The `land` command, which moves a goal's base branch to its verified work.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use gatework_core::environment::own_environment;
use gatework_core::text::{decode, short};
use gatework_daemon::report::Summary;
use gatework_daemon::wire::LandRequest;
use gatework_git::Repo;

use super::args::LandArgs;
use super::{CliExit, CommandResult, Printer};
use crate::client::{Client, goal_route};

pub async fn run(printer: &Printer, client: &Client, args: LandArgs) -> CommandResult {
    let before: Summary = client.get(&goal_route(&args.goal, "", &[])).await?;
    printer.warnings(&before.warnings);
    let id = &before.id;

    let mut message = args.message;
    // A goal with no commit is refused, and nobody should write a message for that.
    if args.edit
        && let Some(commit) = &before.commit
    {
        let draft = match message {
            Some(message) => message,
            None => client.repo.messages_between(&before.base_commit, commit)?,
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
