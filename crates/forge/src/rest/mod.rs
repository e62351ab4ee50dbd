//! Implements `Forge` on the routes that GitHub and Gitea have in common.

mod api;
pub(crate) mod json;

use gatework_core::text::{clean, last_lines};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::error::if_shown;
use crate::{
    CiFailure, Comment, EarlierBody, Forge, ForgeErrorKind, Issue, IssueEvent, LineComment,
    NewPull, Pull, PullState, Result, Review, Seconds, Status, StatusState, User, WriteAccess,
};
pub(crate) use api::{Api, ApiStyle, Right, encoded};
use json::{CommentJson, IssueJson, PullJson, RepositoryJson, ReviewJson, StatusJson, UserJson};

const MAX_LOG_LINES: usize = 80;
const MAX_LOG_BYTES: usize = 8 << 10;
/// The logs of at most this many failed jobs are fetched for one commit.
pub(crate) const MAX_LOGS: usize = 4;
/// GitHub refuses a longer description of a status.
const MAX_DESCRIPTION_CHARS: usize = 140;

/// What one kind of forge does in its own way.
pub(crate) trait Dialect {
    const STYLE: ApiStyle;

    fn write_access(&self, api: &Api, login: &str) -> Result<WriteAccess>;
    /// Fails if the token lacks a right that only this kind of forge has.
    fn check_further_rights(&self, api: &Api, default_branch: &str) -> Result<()>;
    fn issue_events(&self, api: &Api, number: u64) -> Result<Vec<IssueEvent>>;
    fn body_before(&self, api: &Api, issue: &Issue, time: Seconds) -> Result<EarlierBody>;
    /// The list may have other pull requests too.
    fn pulls_from(&self, api: &Api, branch: &str, base: &str) -> Result<Vec<PullJson>>;
    fn mark_as_draft(&self, new_pull: &mut Value);
    fn set_draft(&self, api: &Api, pull: &Pull, is_draft: bool) -> Result<()>;
    /// `failures` has the commit's failed statuses.
    fn add_failed_jobs(&self, api: &Api, commit: &str, failures: &mut Vec<CiFailure>)
    -> Result<()>;
    fn line_of(&self, comment: &LineCommentJson) -> Option<u64>;
}

#[derive(Deserialize)]
pub(crate) struct LineCommentJson {
    user: Option<UserJson>,
    path: String,
    body: String,
    pub line: Option<u64>,
    pub original_line: Option<u64>,
    pub position: Option<u64>,
    pub original_position: Option<u64>,
}

pub(crate) struct RestForge<D> {
    api: Api,
    dialect: D,
}

impl<D> RestForge<D> {
    pub fn new(api: Api, dialect: D) -> Self {
        Self { api, dialect }
    }
}

impl<D: Dialect> Forge for RestForge<D> {
    fn default_branch(&self) -> Result<String> {
        let repository: RepositoryJson = self.api.get("", Right::ReadRepository)?;
        Ok(repository.default_branch)
    }

    fn own_login(&self) -> Result<Option<String>> {
        let asking = self
            .api
            .get_url(&self.api.url("user")?, Right::ReadRepository);
        Ok(if_shown(asking)?.map(|own| json::user(Some(own)).login))
    }

    fn write_access(&self, user: &User) -> Result<WriteAccess> {
        if user.is_bot || user.login.is_empty() {
            return Ok(WriteAccess::No);
        }
        self.dialect.write_access(&self.api, &user.login)
    }

    fn check_rights(&self) -> Result<()> {
        let branch = self.default_branch()?;
        check_may_post(&self.api, "/pulls", Right::WritePulls)?;
        check_may_post(&self.api, "/issues", Right::Comment)?;
        self.dialect.check_further_rights(&self.api, &branch)
    }

    fn issue(&self, number: u64) -> Result<Issue> {
        let json: IssueJson = self
            .api
            .get(&format!("/issues/{number}"), Right::ReadIssues)?;
        Ok(json.into())
    }

    fn labelled_issues(&self, label: &str) -> Result<Vec<Issue>> {
        let route = format!("/issues?state=open&labels={}", encoded(label));
        let listed: Vec<IssueJson> = self.api.list(&route, Right::ReadIssues)?;
        // Gitea lists every issue if the repository has no such label.
        let has_label = |issue: &Issue| {
            issue
                .labels
                .iter()
                .any(|name| name.eq_ignore_ascii_case(label))
        };
        let mut issues: Vec<Issue> = listed
            .into_iter()
            .map(Issue::from)
            .filter(has_label)
            .collect();
        issues.retain(|issue| !issue.is_pull);
        issues.sort_by_key(|issue| issue.number);
        Ok(issues)
    }

    fn issue_events(&self, number: u64) -> Result<Vec<IssueEvent>> {
        let mut events = self.dialect.issue_events(&self.api, number)?;
        events.sort_by_key(|event| (event.time, event.id));
        Ok(events)
    }

    fn body_before(&self, issue: &Issue, time: Seconds) -> Result<EarlierBody> {
        self.dialect.body_before(&self.api, issue, time)
    }

    fn comments(&self, number: u64) -> Result<Vec<Comment>> {
        let listed: Vec<CommentJson> = self
            .api
            .list(&format!("/issues/{number}/comments"), Right::ReadIssues)?;
        Ok(listed.into_iter().map(Comment::from).collect())
    }

    fn add_comment(&self, number: u64, body: &str) -> Result<()> {
        let route = format!("/issues/{number}/comments");
        self.api
            .post::<IgnoredAny>(&route, &json!({"body": body}), Right::Comment)?;
        Ok(())
    }

    fn edit_comment(&self, comment: &Comment, body: &str) -> Result<()> {
        let route = format!("/issues/comments/{}", comment.id);
        self.api
            .patch(&route, &json!({"body": body}), Right::Comment)
    }

    fn pull(&self, number: u64) -> Result<Pull> {
        let json: PullJson = self
            .api
            .get(&format!("/pulls/{number}"), Right::ReadPulls)?;
        Ok(json.into())
    }

    fn find_pull(&self, branch: &str, base: &str) -> Result<Option<Pull>> {
        let pulls = self
            .dialect
            .pulls_from(&self.api, branch, base)?
            .into_iter()
            .map(Pull::from);
        // Gitea forgets the name of a closed pull request's branch once that is deleted.
        let is_from_branch = |pull: &Pull| pull.branch == branch || pull.state != PullState::Open;
        let own =
            pulls.filter(|pull| !pull.is_from_fork && pull.base == base && is_from_branch(pull));
        Ok(own.max_by_key(|pull| (pull.state == PullState::Open, pull.number)))
    }

    fn open_pull(&self, pull: &NewPull) -> Result<Pull> {
        let mut request =
            json!({"head": pull.branch, "base": pull.base, "title": pull.title, "body": pull.body});
        if pull.is_draft {
            self.dialect.mark_as_draft(&mut request);
        }
        let json: PullJson = self.api.post("/pulls", &request, Right::WritePulls)?;
        Ok(json.into())
    }

    fn edit_pull(&self, pull: &Pull, body: &str) -> Result<()> {
        let route = format!("/pulls/{}", pull.number);
        self.api
            .patch(&route, &json!({"body": body}), Right::WritePulls)
    }

    fn set_draft(&self, pull: &Pull, is_draft: bool) -> Result<()> {
        self.dialect.set_draft(&self.api, pull, is_draft)
    }

    fn pull_ref(&self, number: u64) -> String {
        format!("refs/pull/{number}/head")
    }

    fn reviews(&self, number: u64) -> Result<Vec<Review>> {
        let listed: Vec<ReviewJson> = self
            .api
            .list(&format!("/pulls/{number}/reviews"), Right::ReadPulls)?;
        Ok(json::standing_reviews(listed))
    }

    fn line_comments(&self, number: u64, review: &Review) -> Result<Vec<LineComment>> {
        let route = format!("/pulls/{number}/reviews/{}/comments", review.id);
        let mut comments = Vec::new();
        for comment in self.api.list::<LineCommentJson>(&route, Right::ReadPulls)? {
            let line = self.dialect.line_of(&comment);
            // Gitea lists anyone's replies with the review.
            if json::user(comment.user) == review.author {
                comments.push(LineComment {
                    path: comment.path,
                    line,
                    body: comment.body,
                });
            }
        }
        Ok(comments)
    }

    fn statuses(&self, commit: &str) -> Result<Vec<Status>> {
        let route = format!("/commits/{commit}/status");
        let listed: Vec<StatusJson> =
            self.api
                .list_in(&route, Some("statuses"), Right::ReadStatuses)?;
        Ok(listed.into_iter().map(Status::from).collect())
    }

    fn set_status(&self, commit: &str, status: &Status) -> Result<()> {
        // GitHub also refuses a character of four bytes.
        let description = status.description.chars().filter(|c| c.len_utf8() < 4);
        let description: String = description.take(MAX_DESCRIPTION_CHARS).collect();
        let statuses = self.statuses(commit)?;
        let is_set = |old: &Status| {
            old.context == status.context
                && old.state == status.state
                && old.description == description.trim()
        };
        if statuses.iter().any(is_set) {
            return Ok(());
        }
        let request = json!({"context": status.context, "state": status.state, "description": description.trim()});
        self.api.post::<IgnoredAny>(
            &format!("/statuses/{commit}"),
            &request,
            Right::WriteStatuses,
        )?;
        Ok(())
    }

    fn ci_failures(&self, commit: &str, own_context: &str) -> Result<Vec<CiFailure>> {
        let mut failures = Vec::new();
        for status in self.statuses(commit)? {
            let has_failed = matches!(status.state, StatusState::Failure | StatusState::Error);
            if has_failed && status.context != own_context {
                failures.push(CiFailure {
                    name: status.context,
                    output: status.description,
                });
            }
        }
        self.dialect
            .add_failed_jobs(&self.api, commit, &mut failures)?;
        for failure in &mut failures {
            failure.output = clean(last_lines(&failure.output, MAX_LOG_LINES, MAX_LOG_BYTES));
        }
        Ok(failures)
    }
}

/// A forge looks at the token before it finds that an empty request lacks every field.
pub(crate) fn check_may_post(api: &Api, route: &str, right: Right) -> Result<()> {
    match api.post::<IgnoredAny>(route, &json!({}), right) {
        Err(error) if error.kind != ForgeErrorKind::Refused => Err(error),
        _ => Ok(()),
    }
}
