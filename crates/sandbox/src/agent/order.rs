//! What the daemon and a supervisor tell each other. None of it holds a secret.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::review::ReviewerVerdict;
use gatework_core::pipeline::{Adapter, Isolation, Price};
use gatework_core::record::{Charge, Digest, GoalId, MemoryUse, Millis, Oid};

/// What to run, and what any daemon needs to collect the result.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProcessOrder {
    pub goal: GoalId,
    pub purpose: Purpose,
    pub argv: Vec<String>,
    pub adapter: Adapter,
    pub isolation: Isolation,
    /// It runs in a pod, so the program here only stands in for it.
    pub is_remote: bool,
    pub model: Option<String>,
    /// The program that serves it the board.
    pub mcp: Option<PathBuf>,
    pub price: Option<Price>,
    /// For all that the charge covers.
    pub timeout: Duration,
    pub silence: Option<Duration>,
    pub log: PathBuf,
    /// The names of the variables whose values are masked.
    pub secrets: Vec<String>,
    /// With what the call has cost before this start, and the conversation to continue.
    pub charge: Charge,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Purpose {
    /// The node's `setup`. The agent is still to come.
    Setup,
    Work {
        /// The files that the workspace holds at the start.
        given: Oid,
        /// The input tree with the earlier work that the agent starts from.
        start: Oid,
        recall: MemoryUse,
    },
    Review {
        key: Digest,
        name: String,
    },
}

/// How a call stands.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CallProgress {
    pub charge: Charge,
    /// What the agent last did, in one line.
    pub activity: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ProcessExit {
    pub ending: ProcessEnding,
    /// The end of it.
    pub output: String,
    pub charge: Charge,
    /// A reviewer's, or why there is none.
    pub verdict: Option<Result<ReviewerVerdict, String>>,
    pub started: Millis,
    pub ended: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProcessEnding {
    Code(i32),
    Signal(i32),
    Timeout,
    Silent,
    /// By the program's own account. The text completes "the agent …".
    Failed(String),
    Stopped,
    /// It stopped by itself at its allowance.
    Overspent,
    /// A rate limit or an outage, which may pass.
    Throttled(String),
    /// Trouble that a person must mend, such as a refused key.
    Refused(String),
    /// Its pod went, as by an eviction.
    Lost(String),
    /// The conversation can't be continued.
    NoSession,
    NotStarted(String),
    /// Its isolation didn't start.
    NotConfined(String),
}

impl ProcessEnding {
    /// Whether the agent had its chance, so that this uses an attempt.
    pub fn is_own(&self) -> bool {
        matches!(
            self,
            Self::Code(_) | Self::Signal(_) | Self::Timeout | Self::Silent | Self::Failed(_)
        )
    }

    pub fn has_run(&self) -> bool {
        !matches!(self, Self::NotStarted(_) | Self::NotConfined(_))
    }
}
