//! What people and agents have written on a goal's board, and read from it.

use std::collections::{BTreeMap, BTreeSet};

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
    pub act: BoardAction,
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

/// The part of the board that work can go stale by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BindingDecisions {
    pub decisions: BTreeMap<String, Decision>,
    /// The ids of the entries that a person has expired.
    pub expired: BTreeSet<u32>,
}

/// Something that was read, and no longer holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Outdated {
    Decision {
        key: String,
        old: Option<String>,
        new: Option<String>,
    },
    Entry {
        key: String,
    },
}

/// What a call did on the board, and with its tools.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallActivity {
    pub reads: Reads,
    /// These bind once the attempt is accepted.
    pub decisions: BTreeMap<String, Decision>,
    /// The id of its last question, and the text of all that are open.
    pub question: Option<(u32, String)>,
    pub tools: Vec<ToolUse>,
}

/// A tool call that may have reached outside the workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolUse {
    pub kind: ToolKind,
    pub text: String,
    pub started: u64,
    pub millis: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Command,
    Url,
    Query,
}

impl Reads {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// A later reading replaces an earlier one.
    pub fn extend(&mut self, later: Self) {
        self.decisions.extend(later.decisions);
        self.entries.extend(later.entries);
        self.drafts.extend(later.drafts);
        self.messages.extend(later.messages);
    }
}

impl BindingDecisions {
    /// By value, so that a decision which is changed back makes its old readers fresh again.
    pub fn outdated(&self, reads: &Reads) -> impl Iterator<Item = Outdated> {
        let decisions = reads.decisions.iter().filter_map(|(key, read)| {
            let [old, new] = [read.as_ref(), self.decisions.get(key)]
                .map(|decision| decision.map(|decision| &decision.value));
            (old != new).then(|| Outdated::Decision {
                key: key.clone(),
                old: old.cloned(),
                new: new.cloned(),
            })
        });
        let entries = reads
            .entries
            .iter()
            .filter(|(_, id)| self.expired.contains(id));
        decisions.chain(entries.map(|(key, _)| Outdated::Entry { key: key.clone() }))
    }

    pub fn uphold(&self, reads: &Reads) -> bool {
        self.outdated(reads).next().is_none()
    }

    /// Returns whether the value is new. No node's decision replaces a person's.
    pub fn bind(&mut self, key: &str, decision: &Decision) -> bool {
        let old = self.decisions.get(key);
        if decision.by.is_some() && old.is_some_and(|old| old.by.is_none()) {
            return false;
        }
        let is_new = old.is_none_or(|old| old.value != decision.value);
        let version = old.map_or(0, |old| old.version) + u32::from(is_new);
        self.decisions.insert(
            key.into(),
            Decision {
                version,
                ..decision.clone()
            },
        );
        is_new
    }
}

impl std::fmt::Display for Outdated {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Decision { key, .. } => write!(f, "the decision `{key}` changed"),
            Self::Entry { key } => write!(f, "the fetched `{key}` was expired"),
        }
    }
}
