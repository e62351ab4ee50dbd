//! The command line's grammar. The doc comments on its commands and arguments are the help.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueHint};
use gatework_core::pipeline::{DEFAULTS_FILE, SchemaOf};
use gatework_core::record::WorkKind;
use gatework_daemon::report::Format;

use super::board::BoardArgs;
use super::help;
use super::hook::HookCommand;
use super::internal::InternalCommand;
use super::memory::MemoryCommand;
use crate::setup::Language;

/// Runs coding agents on a work graph, and accepts only what passes a gate that they can't touch
#[derive(Parser)]
#[command(version, max_term_width = 100)]
pub struct Cli {
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: CliCommand,
}

impl Cli {
    pub fn grammar() -> clap::Command {
        help::add_to(Self::command())
    }

    /// Parses this process's arguments. It exits on a mistake, or after printing help.
    pub fn read() -> Self {
        // The further help is needed only if there is something to print.
        Self::try_parse().unwrap_or_else(|_| {
            let matches = Self::grammar().get_matches();
            Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
        })
    }
}

#[derive(Subcommand)]
pub enum CliCommand {
    /// Judge a branch, or your present files, by the contract of its base, with no agent
    Verify(VerifyArgs),
    /// Have your own Claude Code or Codex, or each push, answer to `verify`
    #[command(subcommand)]
    Hook(HookCommand),
    /// Submit a pipeline, show its progress and wait for the verdict
    Run {
        #[command(flatten)]
        goal: RunArgs,
        /// End as `gatework pr` does
        #[arg(long)]
        pr: bool,
    },
    /// Submit a pipeline and print the goal's id, without waiting
    Submit(RunArgs),
    /// Run a goal of one node, with the agents, sandbox and defaults of gatework.yaml
    Do(DoArgs),
    /// Attach to a goal and wait for its verdict
    Wait { goal: String },
    /// List every mistake in a pipeline and its contracts
    Validate(PipelineArgs),
    /// Show a pipeline's order, which nodes take turns, and what would run
    Plan(GoalArgs),
    /// Run a contract on your present files, with no agent
    #[command(mut_arg("file", |file| file.required(false).default_value(DEFAULTS_FILE).index(1)))]
    Gate {
        #[command(flatten)]
        pipeline: PipelineArgs,
        /// Whose contract; the default is the assembly's, or else the only one
        #[arg(index = 2)]
        node: Option<String>,
        /// Open a shell in its sandbox, and run no check
        #[arg(long)]
        shell: bool,
        /// Write the tests that fail now to contracts/known-failures.txt, so that they may fail
        #[arg(long, conflicts_with = "shell")]
        known_failures: bool,
    },
    /// Show one goal, or the open ones and the last to have closed
    Status {
        goal: Option<String>,
        /// List every goal, as --json does
        #[arg(long, conflicts_with = "goal")]
        all: bool,
    },
    /// Show what the gates measured
    Report {
        goal: String,
        node: Option<String>,
        /// Markdown fits a pull request, HTML is one file, JUnit is for CI, and in-toto is for signing
        #[arg(long, value_enum, default_value = "text")]
        format: Format,
    },
    /// Show the change of a goal, or of one node
    Diff {
        goal: String,
        node: Option<String>,
        /// Only count the changed lines of each file
        #[arg(long)]
        stat: bool,
    },
    /// Show the output of a node's agent and checks; with no node, of the assembly's checks
    Logs {
        goal: String,
        node: Option<String>,
        /// Keep printing until the node has ended
        #[arg(short, long)]
        follow: bool,
    },
    /// Print the outputs of a node
    Output { goal: String, node: Option<String> },
    /// Say what changed or failed for a node
    Why { goal: String, node: Option<String> },
    /// Show what accepted work has cost, by agent and by pipeline
    Stats,
    /// Serve a live page of the goals, with an inbox to decide in, on this machine only
    Ui {
        /// The default is any that is free
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
    },
    /// Approve the change or the plan that a paused node waits with
    Approve { goal: String, node: Option<String> },
    /// Send a paused or accepted node back to its owner
    Reject {
        goal: String,
        node: Option<String>,
        /// What the agent is told
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        reason: String,
    },
    /// Run a goal again with fresh attempts, for all its rejected nodes or for one
    Retry { goal: String, node: Option<String> },
    /// Stop a goal's agents and gates
    Cancel { goal: String },
    /// Open a work tree on a goal's branch, to commit on it yourself, and print its path
    Edit {
        goal: String,
        /// A new or empty folder; the default is one below ~/.local/share/gatework/edit
        dir: Option<PathBuf>,
    },
    /// Move the base branch to a goal's verified commit, or verify several goals together and land them
    Land(LandArgs),
    /// Push a goal's verified commit, and open or update its pull request
    Pr {
        goal: String,
        /// Make it a draft, even if the work is proven
        #[arg(long)]
        draft: bool,
    },
    /// Turn each issue with the label `gatework` into a pull request, and answer its reviews and CI
    Serve {
        /// Do one round, wait for that work, and exit
        #[arg(long)]
        once: bool,
        /// The time between two rounds
        #[arg(long, value_name = "TIME", default_value = "1m", value_parser = parse_interval, conflicts_with = "once")]
        interval: Duration,
    },
    /// Build a goal's commit again from the records, and rerun every gate with no cache
    Reproduce { goal: String },
    /// Read and write what a goal's people and agents share
    Board(BoardArgs),
    /// Search and tend the problems and solutions that agents have learned
    #[command(subcommand)]
    Memory(MemoryCommand),
    /// For an agent: run your visible checks on your present files, accepting nothing
    #[command(alias = "try_gate")]
    TryGate,
    /// Serve MCP on standard input and output: the board to an agent, goals to a person's assistant
    Mcp,
    /// Free disk that no open goal and no `reproduce` needs, and delete merged result branches
    Gc {
        /// Only say what would be freed
        #[arg(short = 'n', long)]
        dry_run: bool,
        /// Forget this goal altogether; its branch stays, unless it is merged
        #[arg(long, value_name = "GOAL")]
        forget: Vec<String>,
        /// Forget landed, rejected and cancelled goals that ended longer ago than this, as in 30d
        #[arg(long, value_name = "TIME")]
        older_than: Option<String>,
    },
    /// Run this repository's daemon in the foreground; other commands start it when they need it
    Daemon {
        #[command(subcommand)]
        command: Option<DaemonCommand>,
        /// How a client starts it
        #[arg(long, hide = true)]
        detached: bool,
    },
    /// Make a small repository and run a pipeline on it with scripted agents, offline
    Demo {
        /// A new or empty folder; the default is a temporary one
        dir: Option<PathBuf>,
    },
    /// Write a contract for each project, a pipeline and gatework.yaml; nothing is overwritten
    Init {
        /// The language or build tool. The default is told from the files
        #[arg(long, value_enum)]
        language: Option<Language>,
        /// Run checks in the language's official image, not with the tools on the PATH
        #[arg(long)]
        image: bool,
    },
    /// Check git, the engines, isolation, agents, the forge and the embedding model, and say how to mend each
    Doctor,
    /// Print a JSON Schema, for completion in an editor
    Schema {
        /// Which kind of file
        #[arg(value_enum, default_value = "pipeline")]
        of: SchemaOf,
    },
    /// Print a completion script for a shell
    Completions {
        /// Which shell
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    #[command(flatten)]
    Internal(InternalCommand),
}

#[derive(Subcommand)]
pub enum DaemonCommand {
    /// Say whether it runs, and where its socket is
    Status,
    /// Stop it; running agents are ended, and their goals go on with the next daemon
    Stop,
}

#[derive(Args)]
pub struct PipelineArgs {
    /// The pipeline, from the present folder or the repository's root
    #[arg(value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
    /// Replace the pipeline's objective
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub objective: Option<String>,
    /// Replace one of the pipeline's params
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    pub set: Vec<(String, String)>,
}

#[derive(Args)]
pub struct GoalArgs {
    #[command(flatten)]
    pub pipeline: PipelineArgs,
    #[command(flatten)]
    pub options: GoalOptions,
}

#[derive(Args)]
pub struct DoArgs {
    /// The task
    #[arg(required_unless_present = "issue")]
    pub text: Option<String>,
    /// Take the task from this issue, and the settings from the base
    #[arg(long, value_name = "N", conflicts_with = "text", value_parser = parse_number)]
    pub issue: Option<u64>,
    /// End as `gatework pr` does
    #[arg(long)]
    pub pr: bool,
    /// A command that must pass, in place of the default contract's checks
    #[arg(long, value_name = "CMD", allow_hyphen_values = true)]
    pub check: Vec<String>,
    /// What the agent may change; the default is everything
    #[arg(long, value_name = "GLOB")]
    pub owns: Vec<String>,
    /// `claude`, `codex`, or one that gatework.yaml declares
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// What kind of work it is, which decides what its tests must prove; the default is `change`
    #[arg(long)]
    pub kind: Option<WorkKind>,
    #[command(flatten)]
    pub options: GoalOptions,
}

#[derive(Args)]
pub struct VerifyArgs {
    /// A branch or commit; the default is your present files, committed or not
    #[arg(value_name = "REF")]
    pub revision: Option<String>,
    /// Whose contract counts; the default is the remote's default branch, or else main or master
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// What kind of work it is, which decides what its tests must prove; the default is `change`
    #[arg(long)]
    pub kind: Option<WorkKind>,
    /// Judge this pull request, and set its status and one comment
    #[arg(long, value_name = "N", conflicts_with_all = ["revision", "base"], value_parser = parse_number)]
    pub pr: Option<u64>,
    /// Print the whole report in this format
    #[arg(long, value_enum)]
    pub format: Option<Format>,
}

#[derive(Args)]
pub struct LandArgs {
    /// Each goal's id, or the start of it; several land through the queue, in this order
    #[arg(value_name = "GOAL", required_unless_present_any = ["all", "wait"])]
    pub goals: Vec<String>,
    /// Queue every accepted or stale goal, in the order in which they were accepted
    #[arg(long, conflicts_with = "goals")]
    pub all: bool,
    /// Send a goal that conflicts or fails back to its agent, and queue it again
    #[arg(long)]
    pub repair: bool,
    /// Queue nothing, and wait for the goals that are queued
    #[arg(long, conflicts_with_all = ["goals", "all", "repair"])]
    pub wait: bool,
    /// Take the goals out of the queue, and land nothing
    #[arg(long, conflicts_with_all = ["repair", "wait"])]
    pub withdraw: bool,
    /// First verify a stale goal again, calling no agent, or wait for one that is running
    #[arg(long)]
    pub refresh: bool,
    /// Land one goal as one commit with this message
    #[arg(short, long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with_all = QUEUE_FLAGS)]
    pub message: Option<String>,
    /// The same, with a message that you edit first
    #[arg(short, long, conflicts_with_all = QUEUE_FLAGS)]
    pub edit: bool,
}

const QUEUE_FLAGS: [&str; 4] = ["all", "repair", "wait", "withdraw"];

#[derive(Args)]
pub struct GoalOptions {
    /// The branch or commit to build on; the default is what is checked out
    #[arg(long, value_name = "REF")]
    pub base: Option<String>,
    /// The goal's id; the default is the pipeline's name
    #[arg(long)]
    pub id: Option<String>,
    /// Wait for this goal and build on its verified commit
    #[arg(long, value_name = "GOAL")]
    pub after: Option<String>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub goal: GoalArgs,
    /// Have the daemon run the goal again whenever it goes stale, until it is landed or cancelled
    #[arg(long)]
    pub watch: bool,
}

fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

/// People write an issue's number with a `#` too.
fn parse_number(text: &str) -> Result<u64, &'static str> {
    let number = text.strip_prefix('#').unwrap_or(text).parse().ok();
    number
        .filter(|number| *number > 0)
        .ok_or("expected a number, such as 12")
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    const ALLOWED: std::ops::RangeInclusive<u64> = 1..=24 * 60 * 60;
    let interval = humantime::parse_duration(text).ok();
    let allowed = interval.filter(|interval| ALLOWED.contains(&interval.as_secs()));
    allowed.ok_or("expected a time from 1s to 24h, such as 30s")
}
