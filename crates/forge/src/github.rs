//! What GitHub and GitHub Enterprise do in their own way.

use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use ureq::http::Method;

use crate::error::if_shown;
use crate::rest::json::{LabelJson, PullJson, UserJson, seconds, user};
use crate::rest::{
    Api, ApiStyle, Dialect, LineCommentJson, MAX_LOGS, Right, check_may_post, encoded,
};
use crate::{
    CiFailure, EarlierBody, ForgeAddress, ForgeError, ForgeErrorKind, Issue, IssueChange,
    IssueEvent, Pull, Result, Seconds, WriteAccess,
};

const EDITS_QUERY: &str = "query($owner: String!, $name: String!, $number: Int!) { \
    repository(owner: $owner, name: $name) { issue(number: $number) { body includesCreatedEdit \
    userContentEdits(first: 100) { totalCount nodes { editedAt deletedAt diff } } } } }";

pub(crate) struct GitHub;

#[derive(Deserialize)]
struct EventJson {
    id: u64,
    event: String,
    actor: Option<UserJson>,
    #[serde(deserialize_with = "seconds")]
    created_at: Seconds,
    label: Option<LabelJson>,
    rename: Option<RenameJson>,
}

#[derive(Deserialize)]
struct RenameJson {
    from: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EditedIssueJson {
    body: String,
    includes_created_edit: bool,
    user_content_edits: EditsJson,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EditsJson {
    total_count: usize,
    nodes: Vec<EditJson>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EditJson {
    #[serde(deserialize_with = "seconds")]
    edited_at: Seconds,
    deleted_at: Option<String>,
    /// In spite of its name, this is the whole text after the edit.
    diff: Option<String>,
}

#[derive(Deserialize)]
struct CheckRunJson {
    id: u64,
    name: String,
    conclusion: Option<String>,
    output: CheckOutputJson,
    app: Option<AppJson>,
}

#[derive(Deserialize)]
struct CheckOutputJson {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

#[derive(Deserialize)]
struct AppJson {
    slug: Option<String>,
}

impl Dialect for GitHub {
    const STYLE: ApiStyle = ApiStyle {
        root: api_root,
        headers: &[
            ("accept", "application/vnd.github+json"),
            ("x-github-api-version", "2022-11-28"),
        ],
        page_size: "per_page=100",
        links_every_page: true,
        // GitHub allows 80 new items a minute.
        time_between_posts: Duration::from_millis(750),
        name_of_right,
    };

    fn write_access(&self, api: &Api, login: &str) -> Result<WriteAccess> {
        let route = format!("/collaborators/{}/permission", encoded(login));
        let reply: Value = match api.get(&route, Right::ReadRepository) {
            Err(error) if error.kind == ForgeErrorKind::NotFound => return Ok(WriteAccess::No),
            reply => reply?,
        };
        // The role `maintain` has the permission `write`, and `triage` has `read`.
        Ok(match reply["permission"].as_str() {
            Some("admin" | "write") => WriteAccess::Yes,
            _ => WriteAccess::No,
        })
    }

    fn check_further_rights(&self, api: &Api, default_branch: &str) -> Result<()> {
        check_may_post(
            api,
            &format!("/statuses/{}", "0".repeat(40)),
            Right::WriteStatuses,
        )?;
        let checks = format!("/commits/{}/check-runs?per_page=1", encoded(default_branch));
        api.get::<IgnoredAny>(&checks, Right::ReadChecks)?;
        api.get::<IgnoredAny>("/actions/runs?per_page=1", Right::ReadLogs)?;
        Ok(())
    }

    fn issue_events(&self, api: &Api, number: u64) -> Result<Vec<IssueEvent>> {
        let listed: Vec<EventJson> =
            api.list(&format!("/issues/{number}/events"), Right::ReadIssues)?;
        let event_of = |json: EventJson| {
            let change = match json.event.as_str() {
                "labeled" => IssueChange::Labelled(json.label?.name),
                "renamed" => IssueChange::Renamed {
                    from: json.rename?.from,
                },
                _ => return None,
            };
            Some(IssueEvent {
                id: json.id,
                time: json.created_at,
                actor: user(json.actor),
                change,
            })
        };
        Ok(listed.into_iter().filter_map(event_of).collect())
    }

    fn body_before(&self, api: &Api, issue: &Issue, time: Seconds) -> Result<EarlierBody> {
        let variables = json!({"owner": api.address.owner(), "name": api.address.name(), "number": issue.number});
        let asking = graphql(
            api,
            EDITS_QUERY,
            variables,
            "/repository/issue",
            Right::ReadIssues,
        );
        Ok(
            if_shown(asking)?.map_or(EarlierBody::Unknown, |issue: EditedIssueJson| {
                issue.body_before(time)
            }),
        )
    }

    fn pulls_from(&self, api: &Api, branch: &str, base: &str) -> Result<Vec<PullJson>> {
        let head = encoded(&format!("{}:{branch}", api.address.owner()));
        api.list(
            &format!("/pulls?state=all&head={head}&base={}", encoded(base)),
            Right::ReadPulls,
        )
    }

    fn mark_as_draft(&self, new_pull: &mut Value) {
        new_pull["draft"] = json!(true);
    }

    fn set_draft(&self, api: &Api, pull: &Pull, is_draft: bool) -> Result<()> {
        let action = if is_draft {
            "convertPullRequestToDraft"
        } else {
            "markPullRequestReadyForReview"
        };
        let query = format!(
            "mutation($id: ID!) {{ {action}(input: {{pullRequestId: $id}}) {{ clientMutationId }} }}"
        );
        graphql::<IgnoredAny>(
            api,
            &query,
            json!({"id": pull.node_id}),
            "",
            Right::WritePulls,
        )?;
        Ok(())
    }

    fn add_failed_jobs(
        &self,
        api: &Api,
        commit: &str,
        failures: &mut Vec<CiFailure>,
    ) -> Result<()> {
        let route = format!("/commits/{commit}/check-runs");
        let mut runs: Vec<CheckRunJson> =
            api.list_in(&route, Some("check_runs"), Right::ReadChecks)?;
        runs.retain(|run| matches!(run.conclusion.as_deref(), Some("failure" | "timed_out")));
        for run in runs.into_iter().take(MAX_LOGS) {
            let CheckOutputJson {
                title,
                summary,
                text,
            } = run.output;
            let mut output = [title, summary, text]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join("\n");
            // A job of GitHub Actions has the id of its check run.
            if run.app.and_then(|app| app.slug).as_deref() == Some("github-actions") {
                match api.get_text(&format!("/actions/jobs/{}/logs", run.id), Right::ReadLogs) {
                    Ok(log) => output = up_to_last_error(&log).into(),
                    Err(error) if error.kind == ForgeErrorKind::NotFound => {}
                    Err(error) => return Err(error),
                }
            }
            failures.push(CiFailure {
                name: run.name,
                output,
            });
        }
        Ok(())
    }

    fn line_of(&self, comment: &LineCommentJson) -> Option<u64> {
        comment.original_line.or(comment.line)
    }
}

impl EditedIssueJson {
    fn body_before(self, time: Seconds) -> EarlierBody {
        // The list has the latest first.
        let EditsJson {
            total_count,
            nodes: mut edits,
        } = self.user_content_edits;
        let has_original = self.includes_created_edit && total_count == edits.len();
        let original = edits.pop_if(|_| has_original);
        if edits.iter().all(|edit| edit.edited_at < time) {
            return EarlierBody::Known(self.body);
        }
        match edits
            .into_iter()
            .find(|edit| edit.edited_at < time)
            .or(original)
        {
            Some(edit) if edit.deleted_at.is_none() => {
                EarlierBody::Known(edit.diff.unwrap_or_default())
            }
            _ => EarlierBody::Lost,
        }
    }
}

fn api_root(address: &ForgeAddress) -> String {
    let host = address.host();
    if host == "github.com" || host.ends_with(".ghe.com") {
        format!("https://api.{host}/")
    } else {
        format!("{}api/v3/", address.root())
    }
}

fn name_of_right(right: Right) -> &'static str {
    match right {
        Right::ReadRepository => "the right `metadata: read`, for a user with write access,",
        Right::ReadIssues => "the right `issues: read`",
        Right::Comment => "the rights `issues: write` and `pull-requests: write`",
        Right::ReadPulls => "the right `pull-requests: read`",
        Right::WritePulls => "the right `pull-requests: write`",
        Right::ReadStatuses => "the right `statuses: read`",
        Right::WriteStatuses => "the right `statuses: write`",
        Right::ReadChecks => "the right `checks: read`",
        Right::ReadLogs => "the right `actions: read`",
    }
}

/// Returns the part of the reply's data that the JSON pointer names.
fn graphql<T: DeserializeOwned>(
    api: &Api,
    query: &str,
    variables: Value,
    pointer: &str,
    right: Right,
) -> Result<T> {
    // Enterprise Server has it beside `api/v3`, and at the root of a host `..` changes nothing.
    let url = api.url("../graphql")?;
    let request = json!({"query": query, "variables": variables});
    let reply: Value = api.parse(&api.request(&Method::POST, &url, Some(&request), right)?)?;
    let error = &reply["errors"][0];
    if let Some(message) = error["message"].as_str() {
        let what_happened = format!("{} refuses a query ({message})", api.address.host());
        return Err(match error["type"].as_str() {
            Some("FORBIDDEN" | "INSUFFICIENT_SCOPES") => api.lacks(right, &what_happened),
            Some("RATE_LIMITED" | "RATE_LIMIT") => {
                ForgeError::new(ForgeErrorKind::RateLimited, what_happened)
            }
            _ => ForgeError::new(ForgeErrorKind::Refused, what_happened),
        });
    }
    let data = reply["data"].pointer(pointer).cloned().unwrap_or_default();
    serde_json::from_value(data)
        .map_err(|error| ForgeError::new(ForgeErrorKind::Refused, error.to_string()))
}

/// A job's log goes on with its clean-up, which would crowd out the failure.
fn up_to_last_error(log: &str) -> &str {
    let Some(error) = log.rfind("##[error]") else {
        return log;
    };
    let line_end = log[error..].find('\n').map_or(log.len(), |end| error + end);
    &log[..line_end]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_host_has_its_api_in_its_own_place() {
        for (remote, root) in [
            ("git@github.com:a/b", "https://api.github.com/"),
            ("https://acme.ghe.com/a/b", "https://api.acme.ghe.com/"),
            ("https://code.example/a/b", "https://code.example/api/v3/"),
        ] {
            assert_eq!(api_root(&ForgeAddress::parse(remote).unwrap()), root);
        }
    }
}
