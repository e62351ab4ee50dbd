//! Defines the JSON in which replies and exports show an entry. It is a promise to users, and is kept
//! apart from the stored record so that either can change alone.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::entry::EntryEvent;
use crate::{MemoryAction, MemoryAuthor, MemoryEntry};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Entry)]
pub struct ShownEntry {
    pub id: String,
    pub problem: String,
    pub solution: Option<String>,
    /// Oldest first. It is empty for an entry that was imported without one.
    pub history: Vec<ShownEvent>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Event)]
pub struct ShownEvent {
    #[serde(rename = "deed")]
    pub action: MemoryAction,
    pub by: ShownAuthor,
    pub time: u64,
    /// A reason, or the text that was replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// Who did something. With no `agent`, it is a person.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = Voice)]
pub struct ShownAuthor {
    pub agent: Option<String>,
    pub model: Option<String>,
    pub repository: Option<String>,
    pub goal: Option<String>,
    pub node: Option<String>,
}

impl From<MemoryEntry> for ShownEntry {
    fn from(entry: MemoryEntry) -> Self {
        Self {
            id: entry.id,
            problem: entry.problem,
            solution: entry.solution,
            history: entry.history.into_iter().map(ShownEvent::from).collect(),
        }
    }
}

impl From<EntryEvent> for ShownEvent {
    fn from(event: EntryEvent) -> Self {
        Self {
            action: event.action,
            by: event.by.into(),
            time: event.time,
            text: event.text,
        }
    }
}

impl From<ShownEvent> for EntryEvent {
    fn from(event: ShownEvent) -> Self {
        Self {
            action: event.action,
            by: event.by.into(),
            time: event.time,
            text: event.text,
        }
    }
}

impl From<MemoryAuthor> for ShownAuthor {
    fn from(author: MemoryAuthor) -> Self {
        Self {
            agent: author.agent,
            model: author.model,
            repository: author.repository,
            goal: author.goal,
            node: author.node,
        }
    }
}

impl From<ShownAuthor> for MemoryAuthor {
    fn from(author: ShownAuthor) -> Self {
        Self {
            agent: author.agent,
            model: author.model,
            repository: author.repository,
            goal: author.goal,
            node: author.node,
        }
    }
}
