//! Records which issue a goal has come from, and which pull request it goes out as.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Oid;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IssueOrigin {
    pub number: u64,
    /// This is the forge's id for the event in which the issue got gatework's label.
    pub label_event: Option<u64>,
}

/// This is stored before anything is pushed, so that each step can be made again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PullRequestLink {
    /// Both branches are the forge's, by their short names.
    pub branch: String,
    pub base: String,
    /// The forge gives these two once it has opened the pull request.
    pub number: Option<u64>,
    pub url: Option<String>,
    /// This has where gatework last knew the branch to be, and then the commit that it is pushing, if
    /// any. It may move the branch away from either.
    pub known_commits: Vec<Oid>,
    /// Someone else pushed this, so every later push must have it in its history.
    pub kept_commit: Option<Oid>,
    pub draft: Option<DraftReason>,
    pub is_closed: bool,
}

/// The review on a forge that has approved a goal's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovingReview {
    pub id: u64,
    pub author: String,
}

/// Why a pull request is a draft.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DraftReason {
    /// A person gave `--draft`.
    Asked,
    /// Its work waits for approval.
    Approval,
}
