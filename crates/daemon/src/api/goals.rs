//! Routes that submit goals and look at them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use utoipa::IntoParams;

use super::wire::{Body, FoundGoal, JsonReply, Params};
use super::{Failure, Goals, Outputs};
use crate::daemon::{Daemon, Explanation, Submission};
use crate::report::{Format, GraphReport, Report, Stats, Summary, Timeline};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct GoalParams {
    /// Of a verified goal with over 200 nodes, leave out those that are accepted and not flaky.
    #[serde(default)]
    abridged: bool,
}

/// Submits a goal, or runs it again if its id exists. It answers without waiting.
#[utoipa::path(post, path = "/v1/goals", operation_id = "submit_goal", request_body = Submission, params(GoalParams),
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn submit(
    State(daemon): State<Arc<Daemon>>,
    Params(params): Params<GoalParams>,
    Body(submission): Body<Submission>,
) -> JsonReply<Summary> {
    let last_event = daemon.db.last_news().await?;
    let (id, warnings) = daemon.submit(submission).await?;
    let summary = daemon.summary_as(&id, params.abridged).await?;
    Ok(Json(Summary {
        warnings: warnings.all().await,
        last_event,
        ..summary
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    /// Of the landed, rejected and cancelled goals, only this many: those that ended last.
    closed: Option<u32>,
}

/// Every goal.
#[utoipa::path(get, path = "/v1/goals", operation_id = "list_goals", params(ListParams), responses((status = 200, body = Goals)))]
pub async fn list(
    State(daemon): State<Arc<Daemon>>,
    Params(params): Params<ListParams>,
) -> JsonReply<Goals> {
    let total = daemon.db.count_goals().await?;
    Ok(Json(Goals {
        goals: daemon.summaries(params.closed.unwrap_or(u32::MAX)).await?,
        total,
    }))
}

/// What accepted work has cost, by agent and by pipeline.
#[utoipa::path(get, path = "/v1/stats", operation_id = "show_stats", responses((status = 200, body = Stats)))]
pub async fn stats(State(daemon): State<Arc<Daemon>>) -> JsonReply<Stats> {
    Ok(Json(daemon.stats().await?))
}

/// One goal, held against its files as they are now.
#[utoipa::path(get, path = "/v1/goals/{id}", operation_id = "show_goal", params(("id" = String, Path), GoalParams),
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn show(
    FoundGoal(daemon, id): FoundGoal,
    Params(params): Params<GoalParams>,
) -> JsonReply<Summary> {
    Ok(Json(daemon.summary_as(&id, params.abridged).await?))
}

/// A goal's nodes and edges.
#[utoipa::path(get, path = "/v1/goals/{id}/graph", operation_id = "show_graph", params(("id" = String, Path)),
    responses((status = 200, body = GraphReport), (status = "4XX", body = Failure)))]
pub async fn graph(FoundGoal(daemon, id): FoundGoal) -> JsonReply<GraphReport> {
    Ok(Json(daemon.graph(&id).await?))
}

/// When each node worked and waited in the last run, and the critical path.
#[utoipa::path(get, path = "/v1/goals/{id}/timeline", operation_id = "show_timeline", params(("id" = String, Path)),
    responses((status = 200, body = Timeline), (status = "4XX", body = Failure)))]
pub async fn timeline(FoundGoal(daemon, id): FoundGoal) -> JsonReply<Timeline> {
    Ok(Json(daemon.timeline(&id).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReportParams {
    node: Option<String>,
    /// The default is `json`.
    format: Option<Format>,
}

/// The gate report of a goal, or of one node.
#[utoipa::path(get, path = "/v1/goals/{id}/report", operation_id = "show_report", params(("id" = String, Path), ReportParams),
    responses((status = 200, body = Report), (status = "4XX", body = Failure)))]
pub async fn report(
    FoundGoal(daemon, id): FoundGoal,
    Params(params): Params<ReportParams>,
) -> Result<Response, Failure> {
    let format = params.format.unwrap_or_default();
    let kind = match format {
        Format::Text => "text/plain; charset=utf-8",
        Format::Markdown => "text/markdown; charset=utf-8",
        Format::Html => "text/html; charset=utf-8",
        Format::Junit => "application/xml",
        Format::Json => "application/json",
    };
    let report = daemon.report(&id, params.node.as_deref()).await?;
    Ok(([(CONTENT_TYPE, kind)], report.render(format, false)?).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DiffParams {
    node: Option<String>,
}

/// The change of a goal, or of one node, as a unified diff.
#[utoipa::path(get, path = "/v1/goals/{id}/diff", operation_id = "show_diff", params(("id" = String, Path), DiffParams),
    responses((status = 200, body = String, content_type = "text/x-diff"), (status = "4XX", body = Failure)))]
pub async fn diff(
    FoundGoal(daemon, id): FoundGoal,
    Params(params): Params<DiffParams>,
) -> Result<Response, Failure> {
    Ok((
        [(CONTENT_TYPE, "text/x-diff")],
        daemon.diff(&id, params.node.as_deref()).await?,
    )
        .into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogParams {
    /// Without one, the log of the assembly's contract.
    node: Option<String>,
    /// Keep sending until the node has ended.
    follow: Option<bool>,
}

/// The output of a node's agent and checks, byte for byte.
#[utoipa::path(get, path = "/v1/goals/{id}/logs", operation_id = "show_logs", params(("id" = String, Path), LogParams),
    responses((status = 200, body = String, content_type = "text/plain"), (status = "4XX", body = Failure)))]
pub async fn logs(
    FoundGoal(daemon, id): FoundGoal,
    Params(params): Params<LogParams>,
) -> Result<Response, Failure> {
    let path = daemon.log_file(&id, params.node.as_deref()).await?;
    let chunks = async_stream::stream! {
        let (mut offset, mut news) = (0, daemon.news.subscribe());
        let (mut goes_on, mut has_news) = (false, params.follow == Some(true));
        loop {
            // Asked before reading, so that the last read is of the whole.
            if has_news {
                goes_on = daemon.is_at_work(&id, params.node.as_deref()).await.unwrap_or(false);
            }
            while let Ok(chunk @ [_, ..]) = read_at(&path, offset).await.as_deref() {
                offset += chunk.len() as u64;
                yield Ok::<_, std::convert::Infallible>(Bytes::copy_from_slice(chunk));
            }
            if !goes_on || daemon.stopping.is_cancelled() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
            has_news = news.has_changed().unwrap_or(true);
            news.mark_unchanged();
        }
    };
    Ok((
        [(CONTENT_TYPE, "text/plain")],
        axum::body::Body::from_stream(chunks),
    )
        .into_response())
}

async fn read_at(path: &std::path::Path, offset: u64) -> std::io::Result<Vec<u8>> {
    let (mut file, mut chunk) = (tokio::fs::File::open(path).await?, Vec::new());
    file.seek(std::io::SeekFrom::Start(offset)).await?;
    file.take(256 << 10).read_to_end(&mut chunk).await?;
    Ok(chunk)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct NodeParams {
    node: String,
}

/// What changed or failed for a node, and through which upstream nodes.
#[utoipa::path(get, path = "/v1/goals/{id}/why", operation_id = "explain_node", params(("id" = String, Path), NodeParams),
    responses((status = 200, body = Explanation), (status = "4XX", body = Failure)))]
pub async fn why(
    FoundGoal(daemon, id): FoundGoal,
    Params(params): Params<NodeParams>,
) -> JsonReply<Explanation> {
    Ok(Json(daemon.why(&id, &params.node).await?))
}

/// The files that a node passes on without committing them.
#[utoipa::path(get, path = "/v1/goals/{id}/output", operation_id = "show_output", params(("id" = String, Path), NodeParams),
    responses((status = 200, body = Outputs), (status = "4XX", body = Failure)))]
pub async fn output(
    FoundGoal(daemon, id): FoundGoal,
    Params(params): Params<NodeParams>,
) -> JsonReply<Outputs> {
    Ok(Json(Outputs {
        files: daemon.outputs(&id, &params.node).await?,
    }))
}
