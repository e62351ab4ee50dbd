//! Defines the requests that a board takes, and its replies.
//!
//! An `environment` is the client's own. It is used by a goal that has had none since the daemon
//! restarted, and it is never stored.

use std::collections::BTreeMap;

use gatework_core::environment::Environment;
use gatework_core::record::NodeState;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CheckResult, Contribution, Decision};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
pub enum BoardRequest {
    Show {},
    /// Up to 1,000 contributions after the one with this id.
    Log {
        after: Option<u32>,
    },
    Decide {
        key: String,
        value: String,
        why: Option<String>,
    },
    Decision {
        key: String,
    },
    DraftPut {
        name: String,
        text: String,
        if_version: Option<u32>,
    },
    DraftGet {
        name: String,
        version: Option<u32>,
    },
    DraftComment {
        name: String,
        text: String,
    },
    DraftPromote {
        name: String,
        if_version: Option<u32>,
    },
    /// `to` is a node, or `person`.
    Send {
        to: String,
        text: String,
    },
    Inbox {
        all: Option<bool>,
    },
    Ask {
        text: String,
    },
    Answer {
        node: String,
        text: String,
        #[schema(value_type = Option<BTreeMap<String, String>>)]
        environment: Option<Environment>,
    },
    Expire {
        key: String,
    },
    Resolve {
        key: String,
        happened: bool,
        #[schema(value_type = Option<BTreeMap<String, String>>)]
        environment: Option<Environment>,
    },
    TryGate {},
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum BoardReply {
    Board(Box<Overview>),
    Log {
        contributions: Vec<Logged>,
        more: bool,
    },
    /// `value` is null while it isn't decided, and `version` is 0 while it doesn't bind.
    Decision {
        key: String,
        value: Option<String>,
        why: Option<String>,
        by: Option<String>,
        version: u32,
    },
    Draft {
        name: String,
        text: String,
        version: u32,
        latest: u32,
        owner: String,
        #[serde(rename = "final")]
        is_final: bool,
        comments: Vec<Contribution>,
    },
    Inbox {
        messages: Vec<Contribution>,
    },
    /// A write is stored. `version` is that of a draft.
    Done {
        id: u32,
        version: Option<u32>,
        note: String,
    },
    Trial(Trial),
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Logged {
    #[serde(flatten)]
    pub contribution: Contribution,
    /// What its author had read in that call, as in `decision style v2`.
    pub basis: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    pub goal: String,
    pub objective: Option<String>,
    /// In the plan's order.
    pub tasks: Vec<Task>,
    /// Those that bind.
    pub decisions: BTreeMap<String, Decision>,
    pub drafts: BTreeMap<String, DraftState>,
    /// The fetch behind each entry that the asker may read.
    pub entries: BTreeMap<String, Contribution>,
    /// `running`, `done`, `failed` or `unknown`.
    pub once: BTreeMap<String, String>,
    /// Who holds each lock.
    pub locks: BTreeMap<String, String>,
    /// Those that wait for an answer.
    pub questions: Vec<Contribution>,
    /// The asker's unread messages.
    pub unread: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Task {
    pub node: String,
    pub state: NodeState,
    pub agent: String,
    pub task: String,
    pub needs: Vec<String>,
    /// Null is the whole tree.
    pub inputs: Option<Vec<String>>,
    /// What it is to deliver: these paths, passing these checks. Hidden checks are left out.
    pub owns: Vec<String>,
    pub checks: Vec<String>,
    pub decides: Vec<String>,
    /// Until the time-out of an agent that is running.
    pub millis_left: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DraftState {
    pub version: u32,
    pub owner: String,
    #[serde(rename = "final")]
    pub is_final: bool,
    pub comments: usize,
}

/// The visible checks on an agent's present files. Nothing is accepted on it.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Trial {
    pub passed: bool,
    /// Why these files would fail before any check.
    pub problem: Option<String>,
    pub checks: Vec<CheckResult>,
}
