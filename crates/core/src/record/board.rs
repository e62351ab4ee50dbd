//! Records what people and agents have written on a goal's board, and what they have read from it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A person goes by this name wherever a node's name could stand.
pub const PERSON: &str = "person";

/// One entry of the board's log. Replaying the log gives the board's present state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contribution {
    /// The ids of each goal start at 1.
    pub id: u32,
    /// The time is in milliseconds since the Unix epoch.
    pub time: u64,
    /// This is None for a person.
    pub by: Option<Author>,
    #[serde(flatten)]
    pub action: BoardAction,
}

/// One call of a node's agent.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Author {
    pub node: String,
    pub attempt: u32,
    /// This counts every start of the node's agent, including those that used no attempt.
    pub call: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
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
    /// `to` is None in a message for a person.
    Message {
        to: Option<String>,
        text: String,
    },
    /// `once` is set if the question asks whether the `once` with that key happened.
    Question {
        text: String,
        once: Option<String>,
    },
    Answer {
        node: String,
        text: String,
    },
    /// Every node may read the entry if `readers` is empty.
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredOutput {
    pub file: String,
    pub bytes: u64,
    /// This is how long the command took.
    pub millis: u64,
}

/// The version of each thing that was read. Only decisions and entries can make work stale.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reads {
    /// The value is None if the key wasn't decided yet.
    pub decisions: BTreeMap<String, Option<Decision>>,
    /// The value is the id of the contribution that fetched the entry.
    pub entries: BTreeMap<String, u32>,
    pub drafts: BTreeMap<String, u32>,
    pub messages: BTreeSet<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub value: String,
    pub why: Option<String>,
    /// This is the node that made the decision, or None for a person.
    pub by: Option<String>,
    /// The version goes up with each new value. It is 0 until the decision binds.
    pub version: u32,
}

/// The part of the board whose changes can make work stale.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BindingDecisions {
    pub decisions: BTreeMap<String, Decision>,
    /// These are the ids of the entries that a person has expired.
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
    /// These decisions bind once the attempt is accepted.
    pub decisions: BTreeMap<String, Decision>,
    /// This holds the id of the call's last question, and the text of all its open ones.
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

impl Contribution {
    /// Returns the node that wrote it, or None if a person did.
    pub fn node(&self) -> Option<&str> {
        self.by.as_ref().map(|by| by.node.as_str())
    }

    /// Returns the node that wrote it, or `person`.
    pub fn author_name(&self) -> &str {
        self.node().unwrap_or(PERSON)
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
    pub fn versions(&self) -> impl Iterator<Item = String> {
        let decisions = self.decisions.iter().map(|(key, read)| match read {
            Some(read) => format!("decision {key} v{}", read.version),
            None => format!("decision {key} (open)"),
        });
        let drafts = self
            .drafts
            .iter()
            .map(|(name, version)| format!("draft {name} v{version}"));
        let entries = self
            .entries
            .iter()
            .map(|(key, id)| format!("entry {key} #{id}"));
        let messages = self.messages.iter().map(|id| format!("message #{id}"));
        decisions.chain(drafts).chain(entries).chain(messages)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds later reads. Each replaces an earlier read of the same thing.
    pub fn extend(&mut self, later: Self) {
        self.decisions.extend(later.decisions);
        self.entries.extend(later.entries);
        self.drafts.extend(later.drafts);
        self.messages.extend(later.messages);
    }
}

impl BindingDecisions {
    /// Lists what was read and no longer holds. Decisions are compared by value, so one that is
    /// changed back makes its old readers fresh again.
    pub fn outdated(&self, reads: &Reads) -> impl Iterator<Item = Outdated> {
        let decisions = reads.decisions.iter().filter_map(|(key, read)| {
            let old = read.as_ref().map(|decision| &decision.value);
            let new = self.decisions.get(key).map(|decision| &decision.value);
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

    /// Makes a decision binding, and returns whether its value is new. A node's decision never
    /// replaces a person's.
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
