//! Routes that submit goals and look at them.

use std::io::BufWriter;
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

use super::extract::{Body, FoundGoal, JsonReply, Params};
use crate::Daemon;
use crate::report::{Format, GraphReport, Report, Stats, Summary, Timeline};
use crate::wire::{Explanation, Failure, GoalList, Outputs, Submission, VerifyRequest};

const LOG_POLL_INTERVAL: Duration = Duration::from_millis(100);
const LOG_CHUNK_BYTES: u64 = 256 << 10;
const USUAL_NODE_BYTES: usize = 400;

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
) -> Result<Response, Failure> {
    let submitted = daemon.goals.submit(submission).await?;
    let id = &submitted.id;
    let summary = if submitted.is_up_to_date {
        daemon
            .queries
            .summary_of_records(id, params.abridged)
            .await?
    } else {
        daemon.queries.summary(id, params.abridged).await?
    };
    summary_reply(&Summary {
        warnings: submitted.warnings.finish().await,
        last_event: submitted.last_event,
        ..summary
    })
}

/// Judges a branch or the work tree by the contract of its base, as a goal that calls no agent. It answers without waiting.
#[utoipa::path(post, path = "/v1/verify", operation_id = "verify", request_body = VerifyRequest,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn verify(
    State(daemon): State<Arc<Daemon>>,
    Body(request): Body<VerifyRequest>,
) -> JsonReply<Summary> {
    let last_event = daemon.project.db.last_event_id().await?;
    let (id, warnings) = daemon.goals.verify(request).await?;
    let summary = daemon.queries.summary(&id, false).await?;
    Ok(Json(Summary {
        warnings,
        last_event,
        ..summary
    }))
}

/// A large goal's summary is megabytes of short words, which axum's own writer is slow to collect.
/// In a build that is optimized for size, a `BufWriter` takes them faster than a `Vec` does.
fn summary_reply(summary: &Summary) -> Result<Response, Failure> {
    let json = Vec::with_capacity(USUAL_NODE_BYTES * (summary.nodes.len() + 2));
    let mut writer = BufWriter::new(json);
    serde_json::to_writer(&mut writer, summary).map_err(anyhow::Error::from)?;
    let json = writer.into_inner().map_err(anyhow::Error::from)?;
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListParams {
    /// Of the landed, rejected and cancelled goals, only this many: those that ended last.
    closed: Option<u32>,
}

/// Every goal.
#[utoipa::path(get, path = "/v1/goals", operation_id = "list_goals", params(ListParams), responses((status = 200, body = GoalList)))]
pub async fn list(
    State(daemon): State<Arc<Daemon>>,
    Params(params): Params<ListParams>,
) -> JsonReply<GoalList> {
    let closed = params.closed.unwrap_or(u32::MAX);
    Ok(Json(daemon.queries.list(closed).await?))
}

/// What accepted work has cost, by agent and by pipeline.
#[utoipa::path(get, path = "/v1/stats", operation_id = "show_stats", responses((status = 200, body = Stats)))]
pub async fn stats(State(daemon): State<Arc<Daemon>>) -> JsonReply<Stats> {
    Ok(Json(daemon.queries.stats().await?))
}

/// One goal, held against its files as they are now.
#[utoipa::path(get, path = "/v1/goals/{id}", operation_id = "show_goal", params(("id" = String, Path), GoalParams),
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn show(
    FoundGoal(daemon, id): FoundGoal,
    Params(params): Params<GoalParams>,
) -> Result<Response, Failure> {
    summary_reply(&daemon.queries.summary(&id, params.abridged).await?)
}

/// A goal's nodes and edges.
#[utoipa::path(get, path = "/v1/goals/{id}/graph", operation_id = "show_graph", params(("id" = String, Path)),
    responses((status = 200, body = GraphReport), (status = "4XX", body = Failure)))]
pub async fn graph(FoundGoal(daemon, id): FoundGoal) -> JsonReply<GraphReport> {
    Ok(Json(daemon.queries.graph(&id).await?))
}

/// When each node worked and waited in the last run, and the critical path.
#[utoipa::path(get, path = "/v1/goals/{id}/timeline", operation_id = "show_timeline", params(("id" = String, Path)),
    responses((status = 200, body = Timeline), (status = "4XX", body = Failure)))]
pub async fn timeline(FoundGoal(daemon, id): FoundGoal) -> JsonReply<Timeline> {
    Ok(Json(daemon.queries.timeline(&id).await?))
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
        Format::InToto => "application/vnd.in-toto+json",
        Format::Json => "application/json",
    };
    let report = daemon.queries.report(&id, params.node.as_deref()).await?;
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
        daemon.queries.diff(&id, params.node.as_deref()).await?,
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
    let path = daemon.queries.log_file(&id, params.node.as_deref()).await?;
    let chunks = async_stream::stream! {
        let node = params.node.as_deref();
        let mut commits = daemon.scheduler.watch_commits();
        let mut must_ask = params.follow == Some(true);
        let mut may_grow = false;
        let mut offset = 0;
        loop {
            // This is asked before reading, so that the last read gets all of the log.
            if must_ask {
                may_grow = daemon.queries.may_log_grow(&id, node).await.unwrap_or(false);
            }
            while let Ok(chunk @ [_, ..]) = read_at(&path, offset).await.as_deref() {
                offset += chunk.len() as u64;
                yield Ok::<_, std::convert::Infallible>(Bytes::copy_from_slice(chunk));
            }
            if !may_grow || daemon.lifetime.stopping.is_cancelled() {
                break;
            }
            tokio::time::sleep(LOG_POLL_INTERVAL).await;
            must_ask = commits.has_changed().unwrap_or(true);
            commits.mark_unchanged();
        }
    };
    Ok((
        [(CONTENT_TYPE, "text/plain")],
        axum::body::Body::from_stream(chunks),
    )
        .into_response())
}

async fn read_at(path: &std::path::Path, offset: u64) -> std::io::Result<Vec<u8>> {
    let mut file = tokio::fs::File::open(path).await?;
    let mut chunk = Vec::new();
    file.seek(std::io::SeekFrom::Start(offset)).await?;
    file.take(LOG_CHUNK_BYTES).read_to_end(&mut chunk).await?;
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
    Ok(Json(daemon.queries.why(&id, &params.node).await?))
}

/// The files that a node passes on without committing them.
#[utoipa::path(get, path = "/v1/goals/{id}/output", operation_id = "show_output", params(("id" = String, Path), NodeParams),
    responses((status = 200, body = Outputs), (status = "4XX", body = Failure)))]
pub async fn output(
    FoundGoal(daemon, id): FoundGoal,
    Params(params): Params<NodeParams>,
) -> JsonReply<Outputs> {
    Ok(Json(Outputs {
        files: daemon.queries.outputs(&id, &params.node).await?,
    }))
}
