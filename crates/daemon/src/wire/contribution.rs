//! Defines how a reply shows the entries of a board's log, and the decisions that they make.

use std::collections::{BTreeMap, BTreeSet};

use gatework_core::record;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// One entry of the board's log. The board is what these add up to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Contribution {
    /// From 1, in each goal.
    pub id: u32,
    /// Milliseconds since the Unix epoch.
    pub time: u64,
    /// Null is a person.
    pub by: Option<Author>,
    #[serde(flatten)]
    pub action: BoardAction,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct Author {
    pub node: String,
    pub attempt: u32,
    /// Counts the starts of the node's agent, those that used no attempt too.
    pub call: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schema(as = Act)]
pub enum BoardAction {
    Decide {
        key: String,
        value: String,
        why: Option<String>,
    },
    Draft {
        name: String,
        version: u32,
        text: String,
    },
    Comment {
        name: String,
        version: u32,
        text: String,
    },
    Promote {
        name: String,
        version: u32,
    },
    /// `to` is null for the person.
    Message {
        to: Option<String>,
        text: String,
    },
    /// `once` is the key whose unknown outcome this is about.
    Question {
        text: String,
        once: Option<String>,
    },
    Answer {
        node: String,
        text: String,
    },
    /// With no `readers`, it is for all.
    Fetch {
        key: String,
        command: String,
        readers: Vec<String>,
        value: StoredOutput,
    },
    Expire {
        key: String,
    },
    /// A `once` is about to run.
    Begin {
        key: String,
        command: String,
    },
    End {
        key: String,
        #[serde(rename = "exit_code")]
        code: i32,
        value: StoredOutput,
    },
    Resolve {
        key: String,
        happened: bool,
    },
    Lock {
        name: String,
        command: String,
    },
    Read {
        reads: Reads,
    },
}

/// What a command printed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = Kept)]
pub struct StoredOutput {
    pub file: String,
    pub bytes: u64,
    /// How long the command took.
    pub millis: u64,
}

/// The version of each thing that was read. Only decisions and entries can make work stale.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Reads {
    /// Null where it wasn't decided yet.
    #[schema(value_type = Object)]
    pub decisions: BTreeMap<String, Option<Decision>>,
    /// The id of the contribution that fetched each.
    pub entries: BTreeMap<String, u32>,
    pub drafts: BTreeMap<String, u32>,
    pub messages: BTreeSet<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Decision {
    pub value: String,
    pub why: Option<String>,
    /// The node that made it. Null is a person.
    pub by: Option<String>,
    /// Goes up with each new value. It is 0 until the decision binds.
    pub version: u32,
}

impl Contribution {
    /// Returns the node that wrote it, or `person`.
    pub fn author_name(&self) -> &str {
        self.by.as_ref().map_or(record::PERSON, |by| &by.node)
    }
}

impl BoardAction {
    /// Returns the action's free text, which is empty if it has none.
    pub fn text(&self) -> &str {
        match self {
            Self::Draft { text, .. }
            | Self::Comment { text, .. }
            | Self::Message { text, .. }
            | Self::Question { text, .. }
            | Self::Answer { text, .. } => text,
            Self::Decide { value, .. } => value,
            Self::Fetch { command, .. }
            | Self::Begin { command, .. }
            | Self::Lock { command, .. } => command,
            Self::Expire { .. }
            | Self::Promote { .. }
            | Self::End { .. }
            | Self::Resolve { .. }
            | Self::Read { .. } => "",
        }
    }
}

impl Reads {
    /// Names each thing that was read, as in `decision style v2`.
    pub fn versions(&self) -> Vec<String> {
        record::Reads::from(self.clone()).versions().collect()
    }
}

impl Decision {
    pub(crate) fn by_key(decisions: &BTreeMap<String, record::Decision>) -> BTreeMap<String, Self> {
        decisions
            .iter()
            .map(|(key, decision)| (key.clone(), decision.clone().into()))
            .collect()
    }
}

impl From<record::Contribution> for Contribution {
    fn from(contribution: record::Contribution) -> Self {
        Self {
            id: contribution.id,
            time: contribution.time,
            by: contribution.by.map(Author::from),
            action: contribution.action.into(),
        }
    }
}

impl From<record::Author> for Author {
    fn from(author: record::Author) -> Self {
        Self {
            node: author.node,
            attempt: author.attempt,
            call: author.call,
        }
    }
}

impl From<record::BoardAction> for BoardAction {
    fn from(action: record::BoardAction) -> Self {
        match action {
            record::BoardAction::Decide { key, value, why } => Self::Decide { key, value, why },
            record::BoardAction::Draft {
                name,
                version,
                text,
            } => Self::Draft {
                name,
                version,
                text,
            },
            record::BoardAction::Comment {
                name,
                version,
                text,
            } => Self::Comment {
                name,
                version,
                text,
            },
            record::BoardAction::Promote { name, version } => Self::Promote { name, version },
            record::BoardAction::Message { to, text } => Self::Message { to, text },
            record::BoardAction::Question { text, once } => Self::Question { text, once },
            record::BoardAction::Answer { node, text } => Self::Answer { node, text },
            record::BoardAction::Fetch {
                key,
                command,
                readers,
                value,
            } => Self::Fetch {
                key,
                command,
                readers,
                value: value.into(),
            },
            record::BoardAction::Expire { key } => Self::Expire { key },
            record::BoardAction::Begin { key, command } => Self::Begin { key, command },
            record::BoardAction::End { key, code, value } => Self::End {
                key,
                code,
                value: value.into(),
            },
            record::BoardAction::Resolve { key, happened } => Self::Resolve { key, happened },
            record::BoardAction::Lock { name, command } => Self::Lock { name, command },
            record::BoardAction::Read { reads } => Self::Read {
                reads: reads.into(),
            },
        }
    }
}

impl From<record::StoredOutput> for StoredOutput {
    fn from(output: record::StoredOutput) -> Self {
        Self {
            file: output.file,
            bytes: output.bytes,
            millis: output.millis,
        }
    }
}

impl From<record::Reads> for Reads {
    fn from(reads: record::Reads) -> Self {
        Self {
            decisions: convert_decisions(reads.decisions),
            entries: reads.entries,
            drafts: reads.drafts,
            messages: reads.messages,
        }
    }
}

impl From<Reads> for record::Reads {
    fn from(reads: Reads) -> Self {
        Self {
            decisions: convert_decisions(reads.decisions),
            entries: reads.entries,
            drafts: reads.drafts,
            messages: reads.messages,
        }
    }
}

impl From<record::Decision> for Decision {
    fn from(decision: record::Decision) -> Self {
        Self {
            value: decision.value,
            why: decision.why,
            by: decision.by,
            version: decision.version,
        }
    }
}

impl From<Decision> for record::Decision {
    fn from(decision: Decision) -> Self {
        Self {
            value: decision.value,
            why: decision.why,
            by: decision.by,
            version: decision.version,
        }
    }
}

fn convert_decisions<A, B: From<A>>(
    decisions: BTreeMap<String, Option<A>>,
) -> BTreeMap<String, Option<B>> {
    decisions
        .into_iter()
        .map(|(key, decision)| (key, decision.map(B::from)))
        .collect()
}
