//! The hidden commands, with which gatework starts processes of its own.

use std::path::PathBuf;

use clap::Subcommand;
use gatework_git::LandingProcess;
use gatework_sandbox::agent::{self, CallFolder};
use gatework_sandbox::{Forwarder, proxy};

use super::{CliExit, CommandResult, single_threaded_runtime};
use crate::client::Reaper;

#[derive(Subcommand)]
pub enum InternalCommand {
    #[command(name = agent::SUBCOMMAND, hide = true)]
    Supervise { folder: PathBuf },
    #[command(name = Reaper::SUBCOMMAND, hide = true)]
    Reap { variable: String },
    #[command(name = LandingProcess::SUBCOMMAND, hide = true)]
    Land { root: PathBuf, git_dir: PathBuf },
    #[command(name = Forwarder::SUBCOMMAND, hide = true)]
    Forward {
        settings: String,
        #[arg(last = true)]
        argv: Vec<String>,
    },
    #[command(name = proxy::RELAY_SUBCOMMAND, hide = true)]
    Relay {
        socket: PathBuf,
        version: Option<String>,
    },
    #[command(name = proxy::REMOTE_SUBCOMMAND, hide = true)]
    RunInPod {
        target: String,
        #[arg(last = true)]
        argv: Vec<String>,
    },
    #[command(name = proxy::LOCAL_SUBCOMMAND, hide = true)]
    RunInContainer {
        target: String,
        #[arg(last = true)]
        argv: Vec<String>,
    },
}

pub fn run(command: InternalCommand) -> CommandResult {
    match command {
        InternalCommand::Supervise { folder } => agent::supervise(&CallFolder(folder))?,
        InternalCommand::Reap { variable } => Reaper::serve(&variable),
        InternalCommand::Land { root, git_dir } => LandingProcess::serve(root, git_dir),
        InternalCommand::Forward { settings, argv } => {
            run_and_exit(Forwarder::run(&settings, &argv))
        }
        InternalCommand::Relay { socket, version } => {
            run_and_exit(proxy::run_relay(&socket, version.as_deref()))
        }
        InternalCommand::RunInPod { target, argv } => {
            run_and_exit(proxy::run_remote(&target, &argv))
        }
        InternalCommand::RunInContainer { target, argv } => {
            run_and_exit(proxy::run_local(&target, &argv))
        }
    }
    Ok(CliExit::Done)
}

/// Exits with the code that `work` returns.
fn run_and_exit(work: impl Future<Output = anyhow::Result<i32>>) -> ! {
    let result = single_threaded_runtime().and_then(|runtime| {
        // Dropping the runtime would wait for any thread that is still reading standard input.
        std::mem::ManuallyDrop::new(runtime).block_on(work)
    });
    match result {
        Ok(code) => std::process::exit(code),
        Err(error) => {
            let line = format!("{error:#}").replace('\n', " ");
            eprintln!("{}{line}", proxy::FAILURE_PREFIX);
            std::process::exit(CliExit::Trouble as i32)
        }
    }
}
