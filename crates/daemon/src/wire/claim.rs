//! Defines the request for a turn at a `fetch`, a `once` or a `lock`, and its replies.

use gatework_core::board::ClaimKind;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimRequest {
    pub kind: ClaimKind,
    pub key: String,
    /// What the caller will run, for the log. The daemon runs nothing. A fetch without one only reads.
    pub command: Option<String>,
    /// For a fetch: the only other nodes that may read it.
    #[serde(default)]
    pub readers: Vec<String>,
    /// The claims that the caller runs under, so that a deadlock can be told.
    #[serde(default)]
    pub within: Vec<u64>,
}

/// One line of the reply to a claim.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "turn", rename_all = "snake_case")]
#[schema(as = Turn)]
pub enum ClaimStatus {
    Waiting {
        holder: String,
    },
    /// Run the command. The claim lasts until it is ended, or this connection is.
    Yours {
        claim: u64,
    },
    /// It has been run. `value` is the id under which its output is kept.
    Kept {
        value: Option<u32>,
        #[serde(rename = "exit_code")]
        code: i32,
        by: String,
    },
    Refused {
        reason: String,
    },
    /// Nobody knows whether it happened, and a person must say.
    Unknown {
        reason: String,
    },
    Trouble {
        reason: String,
    },
}
