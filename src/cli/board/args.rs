//! The grammar of the `board` command. Its doc comments are the help.

use clap::{Args, Subcommand, ValueEnum};

#[derive(Args)]
pub struct BoardArgs {
    /// For a person, where there is more than one; an agent has its own
    #[arg(long, global = true, value_name = "ID")]
    pub goal: Option<String>,
    #[command(subcommand)]
    pub command: BoardCommand,
}

#[derive(Subcommand)]
pub enum BoardCommand {
    /// Show the tasks, decisions, drafts, entries and questions
    Show,
    /// Show who wrote and read what, and when
    Log,
    /// Make a decision, as a person or as the node whose `decides` has the key
    Decide {
        key: String,
        /// What is decided
        #[arg(allow_hyphen_values = true)]
        value: String,
        /// The reason, which its readers get too
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        why: Option<String>,
    },
    /// Print a decision; an agent's work goes stale if it changes
    Decision { key: String },
    /// Versioned text
    #[command(subcommand)]
    Draft(DraftCommand),
    /// Leave a message for a node, or for `person`
    Send {
        node: String,
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Print your unread messages
    Inbox {
        /// Those that you have read too
        #[arg(long)]
        all: bool,
    },
    /// Ask a person; once you exit, the node waits for the answer and keeps its work
    Ask {
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Answer a node's question
    Answer {
        node: String,
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Print a command's output, running it only if nobody has under this key
    #[command(override_usage = "gatework board fetch <KEY> [OPTIONS] [-- <CMD>...]")]
    Fetch {
        key: String,
        /// The only other nodes that may read it
        #[arg(long = "for", value_name = "NODE", num_args = 1..)]
        readers: Vec<String>,
        /// Print only this part of JSON, as in /items/0/name
        #[arg(long, value_name = "POINTER")]
        select: Option<String>,
        #[arg(last = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Drop a fetched entry, which makes its readers stale
    Expire { key: String },
    /// Run a side effect that must never repeat
    Once {
        key: String,
        #[arg(last = true, required = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Say what became of a `once` that was cut off or failed
    Resolve {
        key: String,
        /// Whether it happened
        outcome: Resolution,
    },
    /// Run a command while nobody else holds this lock
    Lock {
        name: String,
        #[arg(last = true, required = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Run your visible checks on your present files
    #[command(alias = "try_gate")]
    TryGate,
}

#[derive(Subcommand)]
pub enum DraftCommand {
    /// Write the next version, from standard input
    Put {
        name: String,
        /// Only if this is the latest; 0 for a new draft
        #[arg(long, value_name = "N")]
        if_version: Option<u32>,
    },
    /// Print it; its version and comments go to standard error
    Get {
        name: String,
        /// The default is the latest
        #[arg(long, value_name = "N")]
        version: Option<u32>,
    },
    /// Comment on the latest version
    Comment {
        name: String,
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Make it final, as its owner or a person
    Promote {
        name: String,
        /// Only if this is the latest
        #[arg(long, value_name = "N")]
        if_version: Option<u32>,
    },
}

#[derive(Clone, PartialEq, ValueEnum)]
pub enum Resolution {
    /// It happened
    Done,
    /// It didn't, and may be run
    Again,
}

impl BoardArgs {
    pub const TRY_GATE: Self = Self {
        goal: None,
        command: BoardCommand::TryGate,
    };
}
