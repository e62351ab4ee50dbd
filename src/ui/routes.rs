//! The routes with which the page reads and acts. They allow less than the daemon's API does: the
//! page can't submit a pipeline.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use gatework_core::environment::own_environment;
use gatework_core::text::clean;
use gatework_daemon::api::Body;
use gatework_daemon::report::Report;
use gatework_daemon::wire::{
    Approval, BoardRequest, ErrorKind, Failure, LandRequest, Rejection, RetryRequest,
};
use gatework_memory::{MemoryReply, MemoryRequest};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::PageState;
use super::review::NodeReview;
use crate::client::{Client, ReplyText, goal_route};

const MEMORY_HITS: usize = 10;

type SharedPageState = State<Arc<PageState>>;
/// The daemon's JSON is passed on unparsed, since that keeps a goal's nodes in the plan's order.
type UnparsedJson = Json<Box<RawValue>>;

pub(super) fn router() -> Router<Arc<PageState>> {
    Router::new()
        .route("/api/goals", get(goals))
        .route("/api/stats", get(stats))
        .route("/api/repository", get(repository))
        .route("/api/events", get(events))
        .route("/api/memory", post(search_memory))
        .route("/api/queue", post(queue))
        .route("/api/goals/{id}", post(act))
        .route("/api/goals/{id}/logs", get(logs))
        .route("/api/goals/{id}/review", get(review))
        .route("/api/goals/{id}/{part}", get(goal_part))
}

#[derive(Deserialize)]
struct PageQuery {
    node: Option<String>,
    after: Option<u32>,
}

async fn goals(State(state): SharedPageState) -> Result<UnparsedJson, Failure> {
    state.reader.get("/v1/goals").await.map(Json)
}

async fn stats(State(state): SharedPageState) -> Result<Json<Value>, Failure> {
    state.reader.get("/v1/stats").await.map(Json)
}

async fn repository(State(state): SharedPageState) -> Json<Value> {
    Json(json!({"root": state.reader.repo.root.to_string_lossy()}))
}

async fn goal_part(
    State(state): SharedPageState,
    Path((id, part)): Path<(String, String)>,
    Query(query): Query<PageQuery>,
) -> Result<UnparsedJson, Failure> {
    let client = &state.reader;
    let route = |suffix: &str| goal_route(&id, suffix, &[("node", query.node.as_deref())]);
    let json = match part.as_str() {
        "graph" | "timeline" | "board" => client.get(&route(&format!("/{part}"))).await?,
        "log" => {
            let request = BoardRequest::Log { after: query.after };
            client.post(&route("/board"), &request).await?
        }
        "report" => {
            let report: Report = client.get(&route("/report")).await?;
            let html = report.embedded(query.node.is_some());
            to_raw_value(&json!({"html": html})).map_err(anyhow::Error::from)?
        }
        _ => return Err(Failure::new(ErrorKind::NotFound, "there is no such route")),
    };
    Ok(Json(json))
}

async fn review(
    State(state): SharedPageState,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Result<Json<NodeReview>, Failure> {
    let Some(node) = query.node else {
        return Err(Failure::new(ErrorKind::Invalid, "name a `node` to review"));
    };
    NodeReview::fetch(&state.reader, &id, &node).await.map(Json)
}

async fn events(
    State(state): SharedPageState,
    Query(query): Query<PageQuery>,
) -> Result<axum::body::Body, Failure> {
    let route = format!("/v1/events?after={}", query.after.unwrap_or(0));
    let events = state.reader.get_text(&route).await?;
    Ok(stream_text(events, str::to_string))
}

async fn logs(
    State(state): SharedPageState,
    Path(id): Path<String>,
    Query(query): Query<PageQuery>,
) -> Result<axum::body::Body, Failure> {
    let parameters = [("node", query.node.as_deref()), ("follow", Some("true"))];
    let route = goal_route(&id, "/logs", &parameters);
    let log = state.reader.get_text(&route).await?;
    Ok(stream_text(log, clean))
}

fn stream_text(mut text: ReplyText, convert: fn(&str) -> String) -> axum::body::Body {
    axum::body::Body::from_stream(async_stream::stream! {
        while let Some(piece) = text.next().await {
            yield Ok::<_, Infallible>(convert(&piece));
        }
    })
}

#[derive(Deserialize)]
struct PageSearch {
    text: String,
}

async fn search_memory(
    State(state): SharedPageState,
    Body(search): Body<PageSearch>,
) -> Result<Json<MemoryReply>, Failure> {
    let request = MemoryRequest::Search {
        text: search.text,
        limit: Some(MEMORY_HITS),
    };
    state.memory.ask(request).await.map(Json)
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
enum PageAction {
    /// `pending` names the change that the page showed, so that no newer one is approved unseen.
    Approve {
        node: String,
        pending: String,
    },
    Reject {
        node: String,
        text: String,
    },
    Answer {
        node: String,
        text: String,
    },
    Resolve {
        key: String,
        happened: bool,
    },
    Retry {
        node: Option<String>,
    },
    Cancel {},
    Land {
        /// A stale goal is verified again first.
        #[serde(default)]
        refresh: bool,
    },
    /// Returns the person's messages, which then count as read.
    Read {},
}

/// As on the command line, a goal gets this process's environment where it needs one.
async fn act(
    State(state): SharedPageState,
    Path(id): Path<String>,
    Body(action): Body<PageAction>,
) -> Result<Json<Value>, Failure> {
    let client = &state.writer;
    let environment = Some(own_environment());
    match action {
        PageAction::Approve { node, pending } => {
            let request = Approval {
                node,
                pending: Some(pending),
                environment,
            };
            post_to_goal(client, &id, "/approve", request).await
        }
        PageAction::Reject { node, text } => {
            let request = Rejection {
                node,
                reason: text,
                environment,
            };
            post_to_goal(client, &id, "/reject", request).await
        }
        PageAction::Answer { node, text } => {
            let request = BoardRequest::Answer {
                node,
                text,
                environment,
            };
            post_to_goal(client, &id, "/board", request).await
        }
        PageAction::Resolve { key, happened } => {
            let request = BoardRequest::Resolve {
                key,
                happened,
                environment,
            };
            post_to_goal(client, &id, "/board", request).await
        }
        PageAction::Retry { node } => {
            post_to_goal(client, &id, "/retry", RetryRequest { node, environment }).await
        }
        PageAction::Cancel {} => post_to_goal(client, &id, "/cancel", ()).await,
        PageAction::Land { refresh } => {
            let request = LandRequest {
                message: None,
                refresh,
                environment,
            };
            post_to_goal(client, &id, "/land", request).await
        }
        PageAction::Read {} => {
            post_to_goal(client, &id, "/board", BoardRequest::Inbox { all: None }).await
        }
    }
}

/// The page names the goals that it showed, so that no other lands unseen.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PageQueueRequest {
    goals: Vec<String>,
}

async fn queue(
    State(state): SharedPageState,
    Body(request): Body<PageQueueRequest>,
) -> Result<Json<Value>, Failure> {
    let request = json!({"goals": request.goals});
    state.writer.post("/v1/queue", &request).await.map(Json)
}

async fn post_to_goal(
    client: &Client,
    goal: &str,
    suffix: &str,
    request: impl Serialize,
) -> Result<Json<Value>, Failure> {
    let route = goal_route(goal, suffix, &[]);
    client.post(&route, &request).await.map(Json)
}
