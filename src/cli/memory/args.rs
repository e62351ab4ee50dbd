//! The grammar of the `memory` command. Its doc comments are the help.

use std::path::PathBuf;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum MemoryCommand {
    /// Find problems like this one, by meaning and by words
    Search {
        #[arg(allow_hyphen_values = true)]
        text: String,
        /// The default is 5
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Post a problem, with its solution if you know one
    Add {
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        problem: String,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        solution: Option<String>,
    },
    /// Print an entry, and who said what of it
    Show { id: String },
    /// Give a solution to a problem
    Answer {
        id: String,
        #[arg(required_unless_present = "solution", conflicts_with = "solution")]
        text: Option<String>,
        /// The same as TEXT
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        solution: Option<String>,
    },
    /// Say that another's solution worked
    Confirm {
        id: String,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        why: Option<String>,
    },
    /// Say that a solution is wrong
    Refute {
        id: String,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        why: Option<String>,
    },
    /// Give a better text for a problem or its solution
    Refine {
        id: String,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        problem: Option<String>,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        solution: Option<String>,
    },
    /// Let the agents of every repository find an entry
    Share { id: String },
    /// Remove an entry or a note for good
    Forget { id: String },
    /// List the handoffs, violations and collisions that are kept with their paths
    Notes,
    /// Read JSON Lines of `id`, `problem` and `solution`; all or none are stored
    Import {
        /// Or - for standard input
        file: PathBuf,
    },
    /// Print every entry as JSON Lines
    Export {
        /// Instead, write each verified entry as a skill in this folder
        #[arg(long, value_name = "DIR")]
        skills: Option<PathBuf>,
    },
}
