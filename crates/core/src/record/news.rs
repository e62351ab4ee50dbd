//! What people who watch a goal are told.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Cause, GoalId, Millis, Row, Usage};

/// One entry of the event stream.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = News)]
pub struct GoalEvent {
    /// Rises with each event. Send it as `Last-Event-ID` to resume after it.
    #[serde(default)]
    pub id: i64,
    /// Milliseconds since the Unix epoch.
    #[schema(value_type = u64)]
    pub time: Millis,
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = NewsKind)]
pub enum GoalEventKind {
    Goal,
    Node,
    /// Progress that changes no state, such as an image being pulled.
    Note,
    /// What a node's agent is doing, twice a second at most.
    Activity,
}

impl GoalEvent {
    pub fn note(goal: &GoalId, text: String, time: Millis) -> Self {
        let (kind, goal, reason) = (GoalEventKind::Note, goal.to_string(), Some(text));
        Self {
            id: 0,
            time,
            kind,
            goal,
            node: None,
            state: None,
            cause: None,
            reason,
            attempt: None,
            usage: None,
        }
    }

    pub fn of(goal: &GoalId, row: &Row, time: Millis) -> Option<Self> {
        let blank = Self::note(goal, String::new(), time);
        match row {
            Row::Goal(record) => Some(Self {
                kind: GoalEventKind::Goal,
                state: Some(record.status.state.name().into()),
                cause: record.status.cause,
                reason: record.broken.clone().or(record.status.reason.clone()),
                ..blank
            }),
            Row::Node(name, record) => Some(Self {
                kind: GoalEventKind::Node,
                node: Some(name.to_string()),
                state: Some(record.status.state.name().into()),
                cause: record.status.cause,
                reason: record.status.reason.clone(),
                attempt: Some(
                    record
                        .call
                        .as_ref()
                        .map_or(record.attempts, |call| call.attempt),
                ),
                ..blank
            }),
            _ => None,
        }
    }
}
