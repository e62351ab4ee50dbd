//! Defines the requests and replies of the landing queues.

use gatework_core::environment::Environment;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueRequest {
    /// In the order in which they are to land.
    #[serde(default)]
    pub goals: Vec<String>,
    /// In place of `goals`: every accepted or stale goal, in the order in which they were accepted.
    #[serde(default)]
    pub all: bool,
    /// Send a goal that can't land back to its agent, and queue it again.
    #[serde(default)]
    pub repair: bool,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Queued {
    /// In the queue's order.
    pub queued: Vec<String>,
    /// Events after this one tell what becomes of them.
    pub last_event: i64,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueWait {
    pub goals: Vec<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct QueueOutcome {
    pub landed: Vec<String>,
    pub left: Vec<LeftGoal>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LeftGoal {
    pub goal: String,
    pub reason: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Withdrawal {
    /// The default is every queued goal.
    #[serde(default)]
    pub goals: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Withdrawn {
    /// Those that were in a queue.
    pub withdrawn: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PlaceInQueue {
    pub branch: String,
    /// The front is 1.
    pub place: usize,
}
