//! The `hook` commands, which install, remove and run the hooks that call `verify`.

use std::io::stdin;

use anyhow::Context;
use clap::Subcommand;
use gatework_core::record::GoalState;
use gatework_core::text::clean_line;
use gatework_daemon::wire::{Failure, VerifyRequest};
use indexmap::IndexSet;

use super::{CliExit, CommandResult, Printer, verify};
use crate::client::Client;
use crate::hooks::turn::{self, HookReply};
use crate::hooks::{Hook, HookChange};

#[derive(Subcommand)]
pub enum HookCommand {
    /// Add gatework's hook to this clone, beside your own hooks
    Install {
        /// What is to answer to `verify`
        hook: Hook,
    },
    /// Take gatework's hook out again
    Remove {
        /// Which hook
        hook: Hook,
    },
    /// What an installed hook calls
    #[command(hide = true)]
    Run {
        /// Which hook
        hook: Hook,
    },
}

pub async fn run(printer: &Printer, command: HookCommand) -> CommandResult {
    match command {
        HookCommand::Install { hook } => {
            let repo = Client::for_current_folder()?.repo;
            let change = hook.install(&repo)?;
            if let Some(file) = hook.settings_file()
                && repo.is_tracked(file)?
            {
                printer.warning(&format!(
                    "git tracks {file}, so a commit of it gives the hook to everyone"
                ));
            }
            printer.result(&change, || installed_text(&change))
        }
        HookCommand::Remove { hook } => {
            let change = hook.remove(&Client::for_current_folder()?.repo)?;
            let file = clean_line(&change.file.to_string_lossy());
            printer.result(&change, || {
                if change.changed {
                    format!("Took gatework's hook out of {file}.\n")
                } else {
                    format!("{file} has no hook of gatework's.\n")
                }
            })
        }
        HookCommand::Run {
            hook: Hook::PrePush,
        } => check_push(printer).await,
        HookCommand::Run { .. } => {
            // An exit code of 2 would send the agent back, so a failure is only shown to the user.
            let reply = answer_agent().await.unwrap_or_else(|failure| {
                HookReply::for_user(format!(
                    "gatework could not verify this work: {}",
                    failure.reason
                ))
            });
            printer.write(format!("{}\n", serde_json::json!(reply)))?;
            Ok(CliExit::Done)
        }
    }
}

fn installed_text(change: &HookChange) -> String {
    let file = clean_line(&change.file.to_string_lossy());
    let effect = match change.hook {
        Hook::Claude => {
            "From its next session on, Claude Code is sent back to work that `gatework verify` doesn't accept."
        }
        Hook::Codex => {
            "Once you have trusted it under /hooks, Codex is sent back to work that `gatework verify` doesn't accept."
        }
        Hook::PrePush => "A push is now verified first, and a failing check stops it.",
    };
    let name = change.hook.name();
    format!("gatework's hook is in {file}.\n{effect}\nTo undo that: gatework hook remove {name}\n")
}

async fn answer_agent() -> Result<HookReply, Failure> {
    let event = serde_json::from_reader(stdin().lock()).context("the hook's input is no event")?;
    // An agent that gatework started may find a committed hook, but it has a gate already.
    if std::env::var_os("GATEWORK_BRIEF").is_some() {
        return Ok(HookReply::default());
    }
    turn::answer(&Client::for_current_folder()?, &event).await
}

/// Only a failing check stops a push. Unproven work is shown, and goes on to its reviewers.
async fn check_push(printer: &Printer) -> CommandResult {
    let client = Client::for_current_folder()?;
    let lines = std::io::read_to_string(stdin()).context("can't read the refs that git pushes")?;
    let revisions: IndexSet<&str> = lines.lines().filter_map(pushed_revision).collect();
    for revision in revisions {
        let request = VerifyRequest {
            revision: Some(revision.into()),
            ..VerifyRequest::default()
        };
        let goal = match verify::with_progress(printer, &client, request).await {
            Ok(Some(goal)) => goal,
            Ok(None) => return Ok(CliExit::Refused),
            Err(failure) => {
                printer.warning(&format!(
                    "{revision} is pushed unverified: {}",
                    failure.reason
                ));
                continue;
            }
        };
        printer.message(&verify::verdict_text(&client, &goal, printer.stderr_colour).await?);
        if goal.state == GoalState::Rejected {
            printer.message("gatework stopped the push. To push anyway: git push --no-verify");
            return Ok(CliExit::Refused);
        }
    }
    Ok(CliExit::Done)
}

/// Takes one of git's lines. Returns None for a tag, and for a branch that is being deleted.
fn pushed_revision(line: &str) -> Option<&str> {
    let [local, commit, remote, _] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let is_deletion = commit.bytes().all(|digit| digit == b'0');
    (remote.starts_with("refs/heads/") && !is_deletion).then_some(local)
}
