//! Defines the requests and replies about a goal's issue and pull request. The daemon itself never
//! speaks to a forge.

use gatework_core::environment::Environment;
use gatework_core::record::{self, DraftReason, IssueOrigin, Oid, PullRequestLink};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The issue that a goal's task is the text of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Issue {
    pub number: u64,
    /// The forge's id for the event in which it got the label `gatework`.
    pub label_event: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PullRequest {
    /// Null until the forge has opened it.
    pub number: Option<u64>,
    pub url: Option<String>,
    /// Both are branches of the forge.
    pub branch: String,
    pub base: String,
    /// Where gatework last knew the branch to be, and then the one that it is pushing, if any.
    #[schema(value_type = Vec<String>)]
    pub known_commits: Vec<Oid>,
    /// The last that someone else has pushed. Every later push has it in its history.
    #[schema(value_type = Option<String>)]
    pub kept_commit: Option<Oid>,
    pub draft: Option<DraftReason>,
    pub closed: bool,
}

/// The review on a forge that has approved a goal's work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ApprovingReview {
    pub id: u64,
    pub author: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BaseToFollow {
    /// The full name of a remote-tracking ref.
    #[serde(rename = "ref")]
    pub base_ref: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PushedCommits {
    /// Where the branch of the pull request is. The repository must have fetched it.
    #[schema(value_type = String)]
    pub tip: Oid,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Option<Environment>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AdoptedCommits {
    /// In these files, the pushed version has replaced the goal's newer work.
    pub conflicts: Vec<String>,
}

impl From<IssueOrigin> for Issue {
    fn from(issue: IssueOrigin) -> Self {
        Self {
            number: issue.number,
            label_event: issue.label_event,
        }
    }
}

impl From<Issue> for IssueOrigin {
    fn from(issue: Issue) -> Self {
        Self {
            number: issue.number,
            label_event: issue.label_event,
        }
    }
}

impl From<PullRequestLink> for PullRequest {
    fn from(link: PullRequestLink) -> Self {
        Self {
            number: link.number,
            url: link.url,
            branch: link.branch,
            base: link.base,
            known_commits: link.known_commits,
            kept_commit: link.kept_commit,
            draft: link.draft,
            closed: link.is_closed,
        }
    }
}

impl From<PullRequest> for PullRequestLink {
    fn from(pull: PullRequest) -> Self {
        Self {
            branch: pull.branch,
            base: pull.base,
            number: pull.number,
            url: pull.url,
            known_commits: pull.known_commits,
            kept_commit: pull.kept_commit,
            draft: pull.draft,
            is_closed: pull.closed,
        }
    }
}

impl From<record::ApprovingReview> for ApprovingReview {
    fn from(review: record::ApprovingReview) -> Self {
        Self {
            id: review.id,
            author: review.author,
        }
    }
}

impl From<ApprovingReview> for record::ApprovingReview {
    fn from(review: ApprovingReview) -> Self {
        Self {
            id: review.id,
            author: review.author,
        }
    }
}
