//! Reads the replies that GitHub and Gitea have in common. Either may send null for nearly any field.

use jiff::Timestamp;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::{Comment, Issue, Pull, PullState, Review, Seconds, Status, StatusState, User};

#[derive(Default, Deserialize)]
pub(crate) struct UserJson {
    id: i64,
    login: String,
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct LabelJson {
    pub name: String,
}

#[derive(Deserialize)]
pub(crate) struct RepositoryJson {
    pub default_branch: String,
}

#[derive(Deserialize)]
pub(crate) struct IssueJson {
    number: u64,
    title: String,
    body: Option<String>,
    user: Option<UserJson>,
    labels: Option<Vec<LabelJson>>,
    state: String,
    pull_request: Option<serde_json::Value>,
    #[serde(deserialize_with = "seconds")]
    updated_at: Seconds,
}

#[derive(Deserialize)]
pub(crate) struct CommentJson {
    id: u64,
    user: Option<UserJson>,
    body: Option<String>,
}

#[derive(Deserialize)]
pub(crate) struct PullJson {
    number: u64,
    node_id: Option<String>,
    html_url: String,
    title: String,
    body: Option<String>,
    user: Option<UserJson>,
    labels: Option<Vec<LabelJson>>,
    state: String,
    merged_at: Option<String>,
    draft: Option<bool>,
    mergeable: Option<bool>,
    head: BranchJson,
    base: BranchJson,
    #[serde(deserialize_with = "seconds")]
    created_at: Seconds,
}

#[derive(Deserialize)]
struct BranchJson {
    #[serde(rename = "ref")]
    name: String,
    sha: String,
    repo: Option<RepositoryId>,
}

#[derive(Deserialize, PartialEq)]
struct RepositoryId {
    id: i64,
}

#[derive(Deserialize)]
pub(crate) struct ReviewJson {
    id: u64,
    user: Option<UserJson>,
    state: String,
    body: Option<String>,
    commit_id: Option<String>,
    /// GitHub has a state for this instead.
    dismissed: Option<bool>,
}

#[derive(Deserialize)]
pub(crate) struct StatusJson {
    context: String,
    #[serde(alias = "status")]
    state: StatusState,
    description: Option<String>,
}

pub(crate) fn seconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Seconds, D::Error> {
    let time: Timestamp = String::deserialize(deserializer)?
        .parse()
        .map_err(D::Error::custom)?;
    Ok(time.as_second())
}

pub(crate) fn user(json: Option<UserJson>) -> User {
    /// Gitea's and Forgejo's own CI acts under this id.
    const ACTIONS_USER: i64 = -2;
    let json = json.unwrap_or_default();
    User {
        is_bot: json.kind.as_deref() == Some("Bot") || json.id == ACTIONS_USER,
        login: json.login,
    }
}

fn label_names(labels: Option<Vec<LabelJson>>) -> Vec<String> {
    labels
        .into_iter()
        .flatten()
        .map(|label| label.name)
        .collect()
}

impl From<IssueJson> for Issue {
    fn from(json: IssueJson) -> Self {
        Self {
            number: json.number,
            title: json.title,
            body: json.body.unwrap_or_default(),
            author: user(json.user),
            labels: label_names(json.labels),
            is_open: json.state == "open",
            is_pull: json.pull_request.is_some(),
            updated: json.updated_at,
        }
    }
}

impl From<CommentJson> for Comment {
    fn from(json: CommentJson) -> Self {
        Self {
            id: json.id,
            author: user(json.user),
            body: json.body.unwrap_or_default(),
        }
    }
}

impl From<PullJson> for Pull {
    fn from(json: PullJson) -> Self {
        let is_draft = json.draft.unwrap_or(false);
        Self {
            number: json.number,
            node_id: json.node_id,
            url: json.html_url,
            title: json.title,
            body: json.body.unwrap_or_default(),
            author: user(json.user),
            labels: label_names(json.labels),
            state: match (json.merged_at, json.state.as_str()) {
                (Some(_), _) => PullState::Merged,
                (None, "open") => PullState::Open,
                (None, _) => PullState::Closed,
            },
            is_draft,
            is_from_fork: json.head.repo.is_none() || json.head.repo != json.base.repo,
            branch: json.head.name,
            commit: json.head.sha,
            base: json.base.name,
            // Gitea calls no draft mergeable.
            has_conflict: json.mergeable == Some(false) && !is_draft,
            created: json.created_at,
        }
    }
}

/// Leaves out each review that only comments, isn't submitted yet, or was dismissed by a person.
pub(crate) fn standing_reviews(listed: Vec<ReviewJson>) -> Vec<Review> {
    let mut standing: Vec<Review> = Vec::new();
    for json in listed.into_iter().rev() {
        let approves = match json.state.as_str() {
            "APPROVED" => true,
            "CHANGES_REQUESTED" | "REQUEST_CHANGES" => false,
            _ => continue,
        };
        let author = user(json.user);
        // Gitea itself dismisses a review when its author writes another, though both may ask for something.
        let is_followed_up = standing.iter().any(|later| later.author == author);
        if json.dismissed != Some(true) || is_followed_up {
            standing.push(Review {
                id: json.id,
                author,
                approves,
                commit: json.commit_id.unwrap_or_default(),
                body: json.body.unwrap_or_default(),
            });
        }
    }
    standing.reverse();
    standing
}

impl From<StatusJson> for Status {
    fn from(json: StatusJson) -> Self {
        Self {
            context: json.context,
            state: json.state,
            description: json.description.unwrap_or_default(),
        }
    }
}
