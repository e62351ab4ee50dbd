//! Defines what every forge has, in gatework's own terms.

use serde::{Deserialize, Serialize};

/// A time by the forge's clock, in seconds since the Unix epoch.
pub type Seconds = i64;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    /// It is empty for an account that was deleted.
    pub login: String,
    /// It is an app, or the forge's own CI.
    pub is_bot: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WriteAccess {
    Yes,
    No,
    /// The forge would tell only an administrator.
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Issue {
    pub number: u64,
    pub title: String,
    pub body: String,
    pub author: User,
    pub labels: Vec<String>,
    pub is_open: bool,
    pub is_pull: bool,
    pub updated: Seconds,
}

#[derive(Clone, Debug)]
pub struct IssueEvent {
    pub id: u64,
    pub time: Seconds,
    pub actor: User,
    pub change: IssueChange,
}

#[derive(Clone, Debug, PartialEq)]
pub enum IssueChange {
    Labelled(String),
    Renamed { from: String },
}

#[derive(Debug, PartialEq)]
pub enum EarlierBody {
    Known(String),
    /// The body was edited since, and that version is gone.
    Lost,
    /// The forge doesn't show the issue's edits.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Comment {
    pub id: u64,
    pub author: User,
    pub body: String,
}

#[derive(Clone, Debug)]
pub struct Pull {
    pub number: u64,
    /// This is the id in GitHub's GraphQL API.
    pub node_id: Option<String>,
    pub url: String,
    pub title: String,
    pub body: String,
    pub author: User,
    pub labels: Vec<String>,
    pub state: PullState,
    pub is_draft: bool,
    pub branch: String,
    pub commit: String,
    pub base: String,
    pub is_from_fork: bool,
    /// The forge can't merge it. Gitea says so too while it is still looking.
    pub has_conflict: bool,
    pub created: Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PullState {
    Open,
    Merged,
    Closed,
}

pub struct NewPull<'a> {
    pub branch: &'a str,
    pub base: &'a str,
    pub title: &'a str,
    pub body: &'a str,
    pub is_draft: bool,
}

#[derive(Clone, Debug)]
pub struct Review {
    pub id: u64,
    pub author: User,
    /// Otherwise it asks for changes.
    pub approves: bool,
    pub commit: String,
    pub body: String,
}

#[derive(Clone, Debug)]
pub struct LineComment {
    pub path: String,
    pub line: Option<u64>,
    pub body: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub context: String,
    pub state: StatusState,
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatusState {
    Pending,
    Success,
    Failure,
    Error,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug)]
pub struct CiFailure {
    pub name: String,
    /// This is the end of its log, or else what it says of itself.
    pub output: String,
}
