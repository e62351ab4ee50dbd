//! The command line. Each command parses its arguments, calls the API and prints the reply. Results
//! go to standard output, and everything else goes to standard error.

mod args;
mod board;
mod completion;
mod daemon;
mod daemon_log;
mod decide;
mod demo;
mod doctor;
mod edit;
mod gate;
mod gc;
mod generate;
mod help;
mod hook;
mod init;
mod inspect;
mod internal;
mod land;
mod logs;
mod memory;
mod only_node;
mod plan;
mod printer;
mod progress;
mod pull_request;
mod queue;
mod reproduce;
mod run;
mod serve;
mod stats;
mod status;
mod submission;
mod terminal;
mod ui;
mod verify;
mod wait;
mod why;

use std::process::ExitCode;

use gatework_core::record::GoalState;
use gatework_daemon::wire::{Failure, GcRequest};
use gatework_platform::inheritance;
use tokio::runtime::Runtime;

use crate::client::Client;

use args::{Cli, CliCommand, DaemonCommand};
use only_node::named_or_only_node;
use printer::Printer;

/// The exit codes that the help lists.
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
    completion::answer_if_asked();
    let cli = Cli::read();
    let printer = Printer::new(cli.json);
    let result = match cli.command {
        CliCommand::Internal(command) => internal::run(command),
        CliCommand::Daemon {
            command: None,
            detached,
        } => daemon::run(detached),
        CliCommand::Demo { dir } => demo::run(&printer, dir),
        command => run_on_runtime(&printer, command),
    };
    let exit = result.unwrap_or_else(|failure| printer.failure(&failure));
    ExitCode::from(exit as u8)
}

fn run_on_runtime(printer: &Printer, command: CliCommand) -> CommandResult {
    let runtime = single_threaded_runtime()?;
    let result = runtime.block_on(dispatch(printer, command));
    // An ordinary shutdown would wait for any thread that is still reading standard input.
    runtime.shutdown_background();
    result
}

fn single_threaded_runtime() -> anyhow::Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    Ok(builder.enable_all().build()?)
}

async fn dispatch(printer: &Printer, command: CliCommand) -> CommandResult {
    let client = Client::for_current_folder;
    match command {
        CliCommand::Run { goal, pr } => run::run(printer, &client()?, goal, pr).await,
        CliCommand::Submit(args) => run::submit(printer, &client()?, args).await,
        CliCommand::Do(args) => run::ad_hoc_goal(printer, &client()?, args).await,
        CliCommand::Verify(args) => verify::run(printer, &client()?, args).await,
        CliCommand::Hook(command) => hook::run(printer, command).await,
        CliCommand::Wait { goal } => wait::run(printer, &client()?, &goal).await,
        CliCommand::Validate(args) => plan::validate(printer, &args),
        CliCommand::Plan(args) => plan::plan(printer, &args).await,
        CliCommand::Gate {
            pipeline,
            node,
            shell,
            known_failures,
        } => gate::run(printer, &client()?, pipeline, node, shell, known_failures).await,
        CliCommand::Status { goal, all } => match goal {
            Some(goal) => status::show_goal(printer, &client()?, &goal).await,
            None => status::list_goals(printer, &client()?, all).await,
        },
        CliCommand::Report { goal, node, format } => {
            inspect::report(printer, &client()?, &goal, node.as_deref(), format).await
        }
        CliCommand::Diff {
            goal,
            node,
            stat: true,
        } => inspect::diff_stat(printer, &client()?, &goal, node.as_deref()).await,
        CliCommand::Diff { goal, node, .. } => {
            inspect::diff(printer, &client()?, &goal, node.as_deref()).await
        }
        CliCommand::Logs { goal, node, follow } => {
            logs::run(printer, &client()?, &goal, node.as_deref(), follow).await
        }
        CliCommand::Output { goal, node } => {
            let client = client()?;
            let node = named_or_only_node(&client, &goal, node).await?;
            inspect::output(printer, &client, &goal, &node).await
        }
        CliCommand::Why { goal, node } => {
            let client = client()?;
            let node = named_or_only_node(&client, &goal, node).await?;
            why::run(printer, &client, &goal, &node).await
        }
        CliCommand::Stats => stats::run(printer, &client()?).await,
        CliCommand::Ui { port } => ui::run(printer, client()?, port).await,
        CliCommand::Approve { goal, node } => {
            let client = client()?;
            let node = named_or_only_node(&client, &goal, node).await?;
            decide::approve(printer, &client, &goal, node).await
        }
        CliCommand::Reject { goal, node, reason } => {
            let client = client()?;
            let node = named_or_only_node(&client, &goal, node).await?;
            decide::reject(printer, &client, &goal, node, reason).await
        }
        CliCommand::Retry { goal, node } => decide::retry(printer, &client()?, &goal, node).await,
        CliCommand::Cancel { goal } => decide::cancel(printer, &client()?, &goal).await,
        CliCommand::Edit { goal, dir } => edit::run(printer, &client()?, &goal, dir).await,
        CliCommand::Land(args) => land::run(printer, &client()?, args).await,
        CliCommand::Pr { goal, draft } => {
            pull_request::run(printer, &client()?, &goal, draft).await
        }
        CliCommand::Serve { once: true, .. } => serve::one_round(printer, &client()?).await,
        CliCommand::Serve { interval, .. } => serve::for_ever(printer, &client()?, interval).await,
        CliCommand::Reproduce { goal } => reproduce::run(printer, &client()?, &goal).await,
        CliCommand::Board(args) => board::run(printer, args).await,
        CliCommand::Memory(command) => memory::run(printer, command).await,
        CliCommand::TryGate => board::run(printer, board::BoardArgs::TRY_GATE).await,
        CliCommand::Mcp => crate::mcp::serve().await.map(|()| CliExit::Done),
        CliCommand::Gc {
            dry_run,
            forget,
            older_than,
        } => {
            let request = GcRequest {
                dry_run,
                forget,
                older_than,
            };
            gc::run(printer, &client()?, request).await
        }
        CliCommand::Daemon {
            command: Some(command),
            ..
        } => match command {
            DaemonCommand::Status => daemon::status(printer, &client()?).await,
            DaemonCommand::Stop => daemon::stop(printer, &client()?).await,
        },
        CliCommand::Init { language, image } => init::run(printer, language, image).await,
        CliCommand::Doctor => doctor::run(printer).await,
        CliCommand::Schema { of } => generate::schema(printer, of),
        CliCommand::Completions { shell } => generate::completions(printer, shell),
        CliCommand::ManPages { folder } => generate::man_pages(&folder),
        CliCommand::Internal(_) | CliCommand::Daemon { .. } | CliCommand::Demo { .. } => {
            unreachable!("`main` runs these itself")
        }
    }
}

impl CliExit {
    /// Returns the exit of a command that has waited for a goal.
    fn of_goal(state: GoalState) -> Self {
        match state {
            GoalState::Accepted | GoalState::Landed => Self::Done,
            GoalState::Rejected | GoalState::Stale | GoalState::Cancelled => Self::Refused,
            GoalState::Error => Self::Trouble,
            GoalState::Paused | GoalState::Running => Self::NeedsPerson,
        }
    }

    /// Returns the exit of a command that checks something.
    fn of_verdict(has_passed: bool) -> Self {
        if has_passed {
            Self::Done
        } else {
            Self::Refused
        }
    }
}
