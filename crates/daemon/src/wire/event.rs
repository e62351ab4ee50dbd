//! Defines the entries of the event stream.

use gatework_core::record::{self, Cause, GoalEventKind};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Usage;

/// One entry of the event stream.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = News)]
pub struct GoalEvent {
    /// Rises with each event. Send it as `Last-Event-ID` to resume after it.
    #[serde(default)]
    pub id: i64,
    /// Milliseconds since the Unix epoch.
    pub time: u64,
    pub kind: GoalEventKind,
    pub goal: String,
    pub node: Option<String>,
    /// The goal's or node's new state.
    pub state: Option<String>,
    pub cause: Option<Cause>,
    /// The reason for the state, or the text of a note.
    pub reason: Option<String>,
    /// The attempt that is running, or else the last one.
    pub attempt: Option<u32>,
    /// With an activity, what that call has cost so far.
    pub usage: Option<Usage>,
}

impl From<record::GoalEvent> for GoalEvent {
    fn from(event: record::GoalEvent) -> Self {
        Self {
            id: event.id,
            time: event.time,
            kind: event.kind,
            goal: event.goal,
            node: event.node,
            state: event.state,
            cause: event.cause,
            reason: event.reason,
            attempt: event.attempt,
            usage: event.usage.map(Usage::from),
        }
    }
}
