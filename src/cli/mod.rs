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

use args::{Cli, Command, DaemonCommand, GoalArgs, PipelineArgs, PlaceArgs};
use out::Out;

use crate::agent::{CallFolder, supervise};
use crate::api::Failure;
use crate::client::{Client, repository};
use crate::daemon::Submission;
use crate::report::Format;
use crate::sandbox::{Cell, Visit, inheritance, relay};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    Done = 0,
    Refused = 1,
    Invalid = 2,
    Trouble = 3,
    NeedsPerson = 4,
    Interrupted = 130,
}

type Outcome = Result<Exit, Failure>;

pub fn main() -> ExitCode {
    inheritance::stop_ignoring_children();
    let Cli { json, command } = Cli::read();
    let out = Out::new(json);
    let outcome = match command {
        Command::Supervise { folder } => {
            supervise(&CallFolder(folder)).map(|()| Exit::Done).map_err(Failure::from)
        }
        Command::Warden { variable } => {
            crate::client::Warden::serve(&variable);
            Ok(Exit::Done)
        }
        Command::Lander { root, git_dir } => {
            crate::workspace::Lander::serve(root, git_dir);
            Ok(Exit::Done)
        }
        Command::Contain { cell, argv } => {
            stand_in(async { serde_json::from_str::<Cell>(&cell)?.run(argv).await })
        }
        Command::Visit { visit, argv } => {
            stand_in(async { serde_json::from_str::<Visit>(&visit)?.run(argv).await })
        }
        Command::Relay { socket } => {
            stand_in(async { Ok(relay::serve(&socket).await.map(|()| 0)?) })
        }
        Command::Daemon { command: None, detached } => daemon::run(detached),
        Command::Demo { dir } => demo::run(&out, dir),
        command => match tokio::runtime::Builder::new_current_thread().enable_all().build() {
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

async fn dispatch(out: &Out, command: Command) -> Outcome {
    let client = Client::here;
    match command {
        Command::Run(args) => run::run(out, client()?, args, true).await,
        Command::Submit(args) => run::run(out, client()?, args, false).await,
        Command::Do(args) => run::sentence(out, client()?, args).await,
        Command::Output { goal, node } => look::output(out, &client()?, &goal, &node).await,
        Command::Wait { goal } => run::wait(out, &client()?, &goal).await,
        Command::Validate(args) => plan::validate(out, &args),
        Command::Plan(args) => plan::plan(out, &args).await,
        Command::Gate { pipeline, node, shell } => {
            gate::gate(out, &client()?, pipeline, node, shell).await
        }
        Command::Ui { port } => setup::ui(out, client()?, port).await,
        Command::Init { language, image } => setup::init(out, language, image).await,
        Command::Doctor => setup::doctor(out).await,
        Command::Schema { of } => setup::schema(out, of),
        Command::Completions { shell } => setup::completions(out, shell),
        Command::Status { goal, all } => look::status(out, &client()?, goal.as_deref(), all).await,
        Command::Report { goal, node, format } => {
            look::report(
                out,
                &client()?,
                &goal,
                node.as_deref(),
                if out.json { Format::Json } else { format },
            )
            .await
        }
        Command::Diff { goal, node } => look::diff(out, &client()?, &goal, node.as_deref()).await,
        Command::Logs { goal, node, follow } => {
            look::logs(out, &client()?, &goal, node.as_deref(), follow).await
        }
        Command::Why { goal, node } => look::why(out, &client()?, &goal, &node).await,
        Command::Board(args) => board::run(out, args).await,
        Command::TryGate => board::run(out, board::BoardArgs::TRY_GATE).await,
        Command::Mcp => crate::mcp::serve().await.map(|()| Exit::Done),
        Command::Memory(command) => memory::run(out, command).await,
        Command::Stats => stats::stats(out, &client()?).await,
        Command::Approve { goal, node } => decide::approve(out, &client()?, &goal, node).await,
        Command::Reject { goal, node, reason } => {
            decide::reject(out, &client()?, &goal, node, reason).await
        }
        Command::Retry { goal, node } => decide::retry(out, &client()?, &goal, node).await,
        Command::Cancel { goal } => decide::cancel(out, &client()?, &goal).await,
        Command::Land { goal, refresh } => decide::land(out, &client()?, &goal, refresh).await,
        Command::Reproduce { goal } => upkeep::reproduce(out, &client()?, &goal).await,
        Command::Gc { dry_run, forget, older_than } => {
            upkeep::gc(out, &client()?, crate::daemon::GcRequest { dry_run, forget, older_than })
                .await
        }
        Command::Daemon { command: Some(DaemonCommand::Status), .. } => {
            daemon::status(out, &client()?).await
        }
        Command::Daemon { command: Some(DaemonCommand::Stop), .. } => {
            daemon::stop(out, &client()?).await
        }
        Command::Supervise { .. }
        | Command::Warden { .. }
        | Command::Lander { .. }
        | Command::Contain { .. }
        | Command::Visit { .. }
        | Command::Relay { .. }
        | Command::Daemon { .. }
        | Command::Demo { .. } => {
            unreachable!("these need no client")
        }
    }
}

/// Exits at once, since a thread may still be waiting to read the input.
fn stand_in(work: impl Future<Output = anyhow::Result<i32>>) -> ! {
    let run = || {
        let runtime = Box::leak(Box::new(
            tokio::runtime::Builder::new_current_thread().enable_all().build()?,
        ));
        runtime.block_on(work)
    };
    std::process::exit(run().unwrap_or_else(|error| {
        eprintln!("{}{}", Cell::COMPLAINT, format!("{error:#}").replace('\n', " "));
        Exit::Trouble as i32
    }))
}

impl PipelineArgs {
    /// Absolute. A path that leads nowhere from here is tried from the root.
    fn path(&self, root: &Path) -> PathBuf {
        let here = std::path::absolute(&self.file).unwrap_or(self.file.clone());
        if here.exists() || !root.join(&self.file).exists() { here } else { root.join(&self.file) }
    }

    fn submission(&self, root: &Path) -> Result<Submission, Failure> {
        Ok(Submission {
            pipeline: crate::daemon::locate_pipeline(root, &self.path(root))?,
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
