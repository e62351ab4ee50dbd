//! The command line: parse, call the API, print. Results go to standard output, all else to
//! standard error.

mod args;
mod board;
mod daemon;
mod decide;
mod demo;
mod gate;
mod help;
mod look;
mod memory;
mod out;
mod plan;
mod progress;
mod run;
mod setup;
mod stats;
mod terminal;
mod upkeep;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use args::{Cli, CliCommand, DaemonCommand, GoalArgs, PipelineArgs, PlaceArgs};
use out::Out;

use crate::client::{Client, repository};
use gatework_daemon::api::Failure;
use gatework_daemon::daemon::Submission;
use gatework_daemon::report::Format;
use gatework_sandbox::agent::{CallFolder, supervise};
use gatework_sandbox::{AgentContainer, PodExec, inheritance, relay};

#[derive(Clone, Copy, Debug, PartialEq)]
enum CliExit {
    Done = 0,
    Refused = 1,
    Invalid = 2,
    Trouble = 3,
    NeedsPerson = 4,
    Interrupted = 130,
}

type CommandResult = Result<CliExit, Failure>;

pub fn main() -> ExitCode {
    inheritance::stop_ignoring_children();
    let Cli { json, command } = Cli::read();
    let out = Out::new(json);
    let outcome = match command {
        CliCommand::Supervise { folder } => supervise(&CallFolder(folder))
            .map(|()| CliExit::Done)
            .map_err(Failure::from),
        CliCommand::Warden { variable } => {
            crate::client::Reaper::serve(&variable);
            Ok(CliExit::Done)
        }
        CliCommand::Lander { root, git_dir } => {
            gatework_git::LandingProcess::serve(root, git_dir);
            Ok(CliExit::Done)
        }
        CliCommand::Contain { cell, argv } => stand_in(async {
            serde_json::from_str::<AgentContainer>(&cell)?
                .run(argv)
                .await
        }),
        CliCommand::Visit { visit, argv } => {
            stand_in(async { serde_json::from_str::<PodExec>(&visit)?.run(argv).await })
        }
        CliCommand::Relay { socket } => {
            stand_in(async { Ok(relay::serve(&socket).await.map(|()| 0)?) })
        }
        CliCommand::Daemon {
            command: None,
            detached,
        } => daemon::run(detached),
        CliCommand::Demo { dir } => demo::run(&out, dir),
        command => match tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
        {
            Ok(runtime) => {
                let outcome = runtime.block_on(dispatch(&out, command));
                // A thread may still be waiting to read the input.
                runtime.shutdown_background();
                outcome
            }
            Err(error) => Err(anyhow::Error::from(error).into()),
        },
    };
    ExitCode::from(outcome.unwrap_or_else(|failure| out.failure(&failure)) as u8)
}

async fn dispatch(out: &Out, command: CliCommand) -> CommandResult {
    let client = Client::here;
    match command {
        CliCommand::Run(args) => run::run(out, client()?, args, true).await,
        CliCommand::Submit(args) => run::run(out, client()?, args, false).await,
        CliCommand::Do(args) => run::sentence(out, client()?, args).await,
        CliCommand::Output { goal, node } => look::output(out, &client()?, &goal, &node).await,
        CliCommand::Wait { goal } => run::wait(out, &client()?, &goal).await,
        CliCommand::Validate(args) => plan::validate(out, &args),
        CliCommand::Plan(args) => plan::plan(out, &args).await,
        CliCommand::Gate {
            pipeline,
            node,
            shell,
        } => gate::gate(out, &client()?, pipeline, node, shell).await,
        CliCommand::Ui { port } => setup::ui(out, client()?, port).await,
        CliCommand::Init { language, image } => setup::init(out, language, image).await,
        CliCommand::Doctor => setup::doctor(out).await,
        CliCommand::Schema { of } => setup::schema(out, of),
        CliCommand::Completions { shell } => setup::completions(out, shell),
        CliCommand::Status { goal, all } => {
            look::status(out, &client()?, goal.as_deref(), all).await
        }
        CliCommand::Report { goal, node, format } => {
            look::report(
                out,
                &client()?,
                &goal,
                node.as_deref(),
                if out.json { Format::Json } else { format },
            )
            .await
        }
        CliCommand::Diff { goal, node } => {
            look::diff(out, &client()?, &goal, node.as_deref()).await
        }
        CliCommand::Logs { goal, node, follow } => {
            look::logs(out, &client()?, &goal, node.as_deref(), follow).await
        }
        CliCommand::Why { goal, node } => look::why(out, &client()?, &goal, &node).await,
        CliCommand::Board(args) => board::run(out, args).await,
        CliCommand::TryGate => board::run(out, board::BoardArgs::TRY_GATE).await,
        CliCommand::Mcp => crate::mcp::serve().await.map(|()| CliExit::Done),
        CliCommand::Memory(command) => memory::run(out, command).await,
        CliCommand::Stats => stats::stats(out, &client()?).await,
        CliCommand::Approve { goal, node } => decide::approve(out, &client()?, &goal, node).await,
        CliCommand::Reject { goal, node, reason } => {
            decide::reject(out, &client()?, &goal, node, reason).await
        }
        CliCommand::Retry { goal, node } => decide::retry(out, &client()?, &goal, node).await,
        CliCommand::Cancel { goal } => decide::cancel(out, &client()?, &goal).await,
        CliCommand::Land { goal, refresh } => decide::land(out, &client()?, &goal, refresh).await,
        CliCommand::Reproduce { goal } => upkeep::reproduce(out, &client()?, &goal).await,
        CliCommand::Gc {
            dry_run,
            forget,
            older_than,
        } => {
            upkeep::gc(
                out,
                &client()?,
                gatework_daemon::daemon::GcRequest {
                    dry_run,
                    forget,
                    older_than,
                },
            )
            .await
        }
        CliCommand::Daemon {
            command: Some(DaemonCommand::Status),
            ..
        } => daemon::status(out, &client()?).await,
        CliCommand::Daemon {
            command: Some(DaemonCommand::Stop),
            ..
        } => daemon::stop(out, &client()?).await,
        CliCommand::Supervise { .. }
        | CliCommand::Warden { .. }
        | CliCommand::Lander { .. }
        | CliCommand::Contain { .. }
        | CliCommand::Visit { .. }
        | CliCommand::Relay { .. }
        | CliCommand::Daemon { .. }
        | CliCommand::Demo { .. } => {
            unreachable!("these need no client")
        }
    }
}

/// Exits at once, since a thread may still be waiting to read the input.
fn stand_in(work: impl Future<Output = anyhow::Result<i32>>) -> ! {
    let run = || {
        let runtime = Box::leak(Box::new(
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?,
        ));
        runtime.block_on(work)
    };
    std::process::exit(run().unwrap_or_else(|error| {
        eprintln!(
            "{}{}",
            AgentContainer::COMPLAINT,
            format!("{error:#}").replace('\n', " ")
        );
        CliExit::Trouble as i32
    }))
}

impl PipelineArgs {
    /// Absolute. A path that leads nowhere from here is tried from the root.
    fn path(&self, root: &Path) -> PathBuf {
        let here = std::path::absolute(&self.file).unwrap_or(self.file.clone());
        if here.exists() || !root.join(&self.file).exists() {
            here
        } else {
            root.join(&self.file)
        }
    }

    fn submission(&self, root: &Path) -> Result<Submission, Failure> {
        Ok(Submission {
            pipeline: gatework_daemon::daemon::locate_pipeline(root, &self.path(root))?,
            objective: self.objective.clone(),
            params: self.set.iter().cloned().collect(),
            ..Submission::default()
        })
    }
}

impl GoalArgs {
    fn submission(&self, root: &Path) -> Result<Submission, Failure> {
        Ok(self.place.around(self.pipeline.submission(root)?))
    }
}

impl PlaceArgs {
    fn around(&self, submission: Submission) -> Submission {
        Submission {
            base: self.base.clone(),
            id: self.id.clone(),
            after: self.after.clone(),
            ..submission
        }
    }
}
