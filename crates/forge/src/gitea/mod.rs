//! What Gitea and Forgejo do in their own way.

mod access;
mod edits;

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use crate::error::if_shown;
use crate::http::Transport;
use crate::rest::json::{LabelJson, PullJson, UserJson, seconds, user};
use crate::rest::{Api, ApiStyle, Dialect, LineCommentJson, MAX_LOGS, Right, encoded};
use crate::{
    CiFailure, EarlierBody, ForgeAddress, ForgeError, ForgeErrorKind, Issue, IssueChange,
    IssueEvent, Pull, Result, Seconds, WriteAccess,
};

/// A title that starts with one of these makes a draft.
const DRAFT_PREFIXES: [&str; 2] = ["WIP:", "[WIP]"];

pub(crate) struct Gitea;

#[derive(Deserialize)]
struct TimelineJson {
    id: u64,
    #[serde(rename = "type")]
    kind: String,
    user: Option<UserJson>,
    #[serde(deserialize_with = "seconds")]
    created_at: Seconds,
    body: Option<String>,
    label: Option<LabelJson>,
    old_title: Option<String>,
}

#[derive(Deserialize)]
struct RunJson {
    id: u64,
}

#[derive(Deserialize)]
struct JobJson {
    id: u64,
    name: String,
    conclusion: Option<String>,
}

impl Gitea {
    pub fn answers_at(transport: &Transport, address: &ForgeAddress) -> Result<bool> {
        let Ok(url) = address.root().join("api/v1/version") else {
            return Ok(false);
        };
        let reply = transport.send(&Method::GET, &url, None, None)?;
        let json: Value = serde_json::from_str(&reply.body).unwrap_or_default();
        // A site that shows nothing without a login still refuses in Gitea's own words.
        let is_closed = json["message"]
            .as_str()
            .is_some_and(|text| text.starts_with("Only signed in user"));
        Ok(json["version"].is_string() || is_closed)
    }
}

impl Dialect for Gitea {
    const STYLE: ApiStyle = ApiStyle {
        root: |address| format!("{}api/v1/", address.root()),
        headers: &[],
        page_size: "limit=50",
        links_every_page: false,
        time_between_posts: Duration::ZERO,
        name_of_right,
    };

    fn write_access(&self, api: &Api, login: &str) -> Result<WriteAccess> {
        access::write_access(api, login)
    }

    fn check_further_rights(&self, api: &Api, _: &str) -> Result<()> {
        let repository: Value = api.get("", Right::ReadRepository)?;
        if repository["permissions"]["push"] == false {
            let reason = format!(
                "the token's user has no write access to {}",
                api.address.repository()
            );
            return Err(ForgeError::new(ForgeErrorKind::Unauthorized, reason));
        }
        Ok(())
    }

    fn issue_events(&self, api: &Api, number: u64) -> Result<Vec<IssueEvent>> {
        let listed: Vec<TimelineJson> =
            api.list(&format!("/issues/{number}/timeline"), Right::ReadIssues)?;
        let event_of = |json: TimelineJson| {
            let change = match (json.kind.as_str(), json.body.as_deref()) {
                // An empty body means that the label was taken off.
                ("label", Some("1")) => IssueChange::Labelled(json.label?.name),
                ("change_title", _) => IssueChange::Renamed {
                    from: json.old_title?,
                },
                _ => return None,
            };
            Some(IssueEvent {
                id: json.id,
                time: json.created_at,
                actor: user(json.user),
                change,
            })
        };
        Ok(listed.into_iter().filter_map(event_of).collect())
    }

    fn body_before(&self, api: &Api, issue: &Issue, time: Seconds) -> Result<EarlierBody> {
        edits::body_before(api, issue, time)
    }

    fn pulls_from(&self, api: &Api, branch: &str, base: &str) -> Result<Vec<PullJson>> {
        let mut pulls: Vec<PullJson> = api.list("/pulls?state=open", Right::ReadPulls)?;
        // This route gives just one, which may be a closed one though another is open.
        let route = format!("/pulls/{}/{}", encoded(base), encoded(branch));
        pulls.extend(if_shown(api.get(&route, Right::ReadPulls))?);
        Ok(pulls)
    }

    fn mark_as_draft(&self, new_pull: &mut Value) {
        let title = new_pull["title"].as_str().unwrap_or_default();
        new_pull["title"] = json!(title_for(title, true));
    }

    fn set_draft(&self, api: &Api, pull: &Pull, is_draft: bool) -> Result<()> {
        let request = json!({"title": title_for(&pull.title, is_draft)});
        api.patch(
            &format!("/pulls/{}", pull.number),
            &request,
            Right::WritePulls,
        )
    }

    /// Each job of Gitea Actions has a status named `workflow / job (event)`. Older releases have no route for logs.
    fn add_failed_jobs(
        &self,
        api: &Api,
        commit: &str,
        failures: &mut Vec<CiFailure>,
    ) -> Result<()> {
        if failures.is_empty() {
            return Ok(());
        }
        let route = format!("/actions/runs?head_sha={commit}");
        let runs =
            if_shown(api.list_in::<RunJson>(&route, Some("workflow_runs"), Right::ReadLogs))?;
        let mut jobs: Vec<JobJson> = Vec::new();
        for run in runs.unwrap_or_default() {
            let route = format!("/actions/runs/{}/jobs", run.id);
            jobs.extend(
                if_shown(api.list_in(&route, Some("jobs"), Right::ReadLogs))?.unwrap_or_default(),
            );
        }
        jobs.retain(|job| job.conclusion.as_deref() == Some("failure"));
        for failure in failures.iter_mut().take(MAX_LOGS) {
            let is_its_job = |job: &&JobJson| failure.name.contains(&format!(" / {} (", job.name));
            if let Some(job) = jobs.iter().find(is_its_job)
                && let Some(log) = if_shown(
                    api.get_text(&format!("/actions/jobs/{}/logs", job.id), Right::ReadLogs),
                )?
            {
                failure.output = log;
            }
        }
        Ok(())
    }

    fn line_of(&self, comment: &LineCommentJson) -> Option<u64> {
        let mut lines = [comment.position, comment.original_position]
            .into_iter()
            .flatten();
        lines.find(|line| *line > 0)
    }
}

fn name_of_right(right: Right) -> &'static str {
    match right {
        Right::ReadIssues => "the scope `read:issue`",
        Right::Comment => "the scope `write:issue`",
        Right::WritePulls | Right::WriteStatuses => {
            "the scope `write:repository`, for a user with write access,"
        }
        Right::ReadRepository
        | Right::ReadPulls
        | Right::ReadStatuses
        | Right::ReadChecks
        | Right::ReadLogs => "the scope `read:repository`",
    }
}

fn title_for(title: &str, is_draft: bool) -> String {
    let without_prefix = |prefix: &&str| {
        let (start, rest) = title.split_at_checked(prefix.len())?;
        start
            .eq_ignore_ascii_case(prefix)
            .then_some(rest.trim_start())
    };
    let title = DRAFT_PREFIXES
        .iter()
        .find_map(without_prefix)
        .unwrap_or(title);
    if is_draft {
        format!("{} {title}", DRAFT_PREFIXES[0])
    } else {
        title.into()
    }
}
