//! Records the events that are sent to whoever follows a goal.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Cause, GoalId, Millis, Row, Usage};

/// One entry of the event stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GoalEvent {
    /// The id rises with each event. The database assigns it, so it is 0 until the event is stored.
    #[serde(default)]
    pub id: i64,
    pub time: Millis,
    pub kind: GoalEventKind,
    pub goal: String,
    pub node: Option<String>,
    /// This is the new state of the goal or the node.
    pub state: Option<String>,
    pub cause: Option<Cause>,
    /// This is the reason for the state, or the text of a note.
    pub reason: Option<String>,
    /// This is the attempt that is running, or else the last one.
    pub attempt: Option<u32>,
    /// In an activity, this is what the call has cost so far.
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = NewsKind)]
pub enum GoalEventKind {
    Goal,
    Node,
    /// A note reports progress that changes no state, such as an image being pulled.
    Note,
    /// An activity says what a node's agent is doing. It comes twice a second at most.
    Activity,
}

impl GoalEvent {
    pub fn note(goal: &GoalId, text: String, time: Millis) -> Self {
        Self {
            id: 0,
            time,
            kind: GoalEventKind::Note,
            goal: goal.to_string(),
            node: None,
            state: None,
            cause: None,
            reason: Some(text),
            attempt: None,
            usage: None,
        }
    }

    /// Returns the event that announces a row. Only the rows of goals and nodes have one.
    pub fn of(goal: &GoalId, row: &Row, time: Millis) -> Option<Self> {
        let blank = Self::note(goal, String::new(), time);
        match row {
            Row::Goal(record) => Some(Self {
                kind: GoalEventKind::Goal,
                state: Some(record.status.state.name().into()),
                cause: record.status.cause,
                reason: record
                    .pipeline_error
                    .clone()
                    .or(record.status.reason.clone()),
                ..blank
            }),
            Row::Node(name, record) => Some(Self {
                kind: GoalEventKind::Node,
                node: Some(name.to_string()),
                state: Some(record.status.state.name().into()),
                cause: record.status.cause,
                reason: record.status.reason.clone(),
                attempt: Some(record.latest_attempt()),
                ..blank
            }),
            _ => None,
        }
    }
}
