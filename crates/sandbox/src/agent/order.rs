//! The records that the daemon and a supervisor write for each other. None of them holds a secret.

use std::path::PathBuf;
use std::time::Duration;

use gatework_core::pipeline::{Adapter, Isolation, Price};
use gatework_core::record::{Charge, Digest, GoalId, MemoryUse, Millis, Oid};
use serde::{Deserialize, Serialize};

use super::SpendingLedger;
use super::review::ReviewerVerdict;
use crate::confinement::ConfinedOrder;

/// What a supervisor is to run, and what any daemon needs to collect the result.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProcessOrder {
    pub goal: GoalId,
    pub purpose: Purpose,
    pub argv: Vec<String>,
    pub adapter: Adapter,
    pub isolation: Isolation,
    /// Whether the agent runs on another machine, so that `argv` is only its proxy.
    pub is_remote: bool,
    pub model: Option<String>,
    /// The program that serves the board to the agent.
    pub mcp: Option<PathBuf>,
    pub price: Option<Price>,
    /// This limit includes the time that `charge` already counts.
    pub timeout: Duration,
    /// The longest that the agent may print nothing.
    pub silence: Option<Duration>,
    pub log: PathBuf,
    /// The names of the variables whose values are masked.
    pub secrets: Vec<String>,
    /// The passwords in the variables with these names are no secrets by themselves.
    #[serde(default)]
    pub ordinary_passwords: Vec<String>,
    /// This is None unless the agent is confined on this machine.
    #[serde(default)]
    pub confined: Option<ConfinedOrder>,
    /// The most bytes that the agent may write below the call's folder.
    #[serde(default)]
    pub disk: Option<u64>,
    /// The supervisor enters here what the agent spends.
    #[serde(default)]
    pub ledger: Option<SpendingLedger>,
    /// What the call has cost before this start, and the conversation to continue.
    pub charge: Charge,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Purpose {
    /// The process is the node's `setup`, and the agent is still to come.
    Setup,
    Work {
        /// The files that the workspace holds at the start.
        given: Oid,
        /// The input tree with the earlier work that the agent starts from.
        start: Oid,
        recall: MemoryUse,
        /// The paths in the workspace that were copied from the gate's layer.
        #[serde(default)]
        from_layer: Vec<String>,
    },
    Review {
        key: Digest,
        name: String,
    },
}

/// The state of a call that is under way.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CallProgress {
    pub charge: Charge,
    /// What the agent last did, in one line.
    pub activity: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ProcessExit {
    pub ending: ProcessEnding,
    /// The last lines of the output.
    pub output: String,
    pub charge: Charge,
    /// For a review, the reviewer's verdict or the reason that there is none.
    pub verdict: Option<Result<ReviewerVerdict, String>>,
    pub started: Millis,
    pub ended: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProcessEnding {
    Code(i32),
    Signal(i32),
    Timeout,
    /// The agent printed nothing for longer than its `silence`.
    Silent,
    /// The agent wrote more than this many bytes.
    OutOfDisk(u64),
    /// The program reported that it failed. The text completes "the agent …".
    Failed(String),
    /// The daemon asked for the agent to be stopped.
    Stopped,
    /// The program stopped by itself at its allowance.
    Overspent,
    /// The model's API had a rate limit or an outage, which may pass.
    Throttled(String),
    /// The agent's subscription allows no call until this time.
    UsageLimit {
        until: Millis,
    },
    /// A person must fix the cause, such as a key that was refused.
    Refused(String),
    /// The agent's remote container went away under it.
    Lost(String),
    /// The conversation can't be continued.
    NoSession,
    /// The program didn't start.
    NotStarted(String),
    /// The agent's isolation didn't start.
    NotConfined(String),
}

impl ProcessEnding {
    /// Whether the agent had its chance, so that this ending uses an attempt.
    pub fn is_own(&self) -> bool {
        matches!(
            self,
            Self::Code(_)
                | Self::Signal(_)
                | Self::Timeout
                | Self::Silent
                | Self::OutOfDisk(_)
                | Self::Failed(_)
        )
    }

    pub fn has_run(&self) -> bool {
        !matches!(self, Self::NotStarted(_) | Self::NotConfined(_))
    }
}
