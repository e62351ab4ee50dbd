//! What the page may read and do. It is less than the daemon's API: the page can't submit a pipeline.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Site;
use crate::client::{Lines, goal_route};
use gatework_core::board;
use gatework_core::environment::own_environment;
use gatework_core::text::clean;
use gatework_daemon::api::{
    Approval, Body, ErrorKind, Failure, LandRequest, Rejection, RetryRequest,
};
use gatework_daemon::report::Report;
use gatework_memory as memory;

type At = State<Arc<Site>>;
type Reply = Result<Json<Value>, Failure>;

pub fn all() -> Router<Arc<Site>> {
    Router::new()
        .route(
            "/api/goals",
            get(async |State(site): At| site.client.get::<Verbatim>("/v1/goals").await.map(Json)),
        )
        .route(
            "/api/stats",
            get(async |State(site): At| site.client.get::<Value>("/v1/stats").await.map(Json)),
        )
        .route(
            "/api/repository",
            get(async |State(site): At| {
                Json(json!({"root": site.client.repo.root.to_string_lossy()}))
            }),
        )
        .route("/api/events", get(events))
        .route("/api/memory", post(search))
        .route("/api/goals/{id}", post(act))
        .route("/api/goals/{id}/logs", get(logs))
        .route("/api/goals/{id}/{part}", get(part))
}

/// JSON as it came, since the order of a goal's nodes is the plan's.
type Verbatim = Box<serde_json::value::RawValue>;

#[derive(Deserialize)]
struct Of {
    node: Option<String>,
    after: Option<u32>,
}

async fn part(
    State(site): At,
    Path((id, part)): Path<(String, String)>,
    Query(of): Query<Of>,
) -> Result<Json<Verbatim>, Failure> {
    let (client, route) = (&site.client, |below: &str| {
        goal_route(&id, below, &[("node", of.node.as_deref())])
    });
    Ok(Json(match part.as_str() {
        "graph" | "timeline" | "board" => client.get(&route(&format!("/{part}"))).await?,
        "log" => {
            client
                .post(
                    &route("/board"),
                    &board::BoardRequest::Log { after: of.after },
                )
                .await?
        }
        "report" => {
            let html = client
                .get::<Report>(&route("/report"))
                .await?
                .embedded(of.node.is_some());
            serde_json::value::to_raw_value(&json!({"html": html})).map_err(anyhow::Error::from)?
        }
        _ => return Err(Failure::new(ErrorKind::NotFound, "there is no such route")),
    }))
}

async fn events(State(site): At, Query(of): Query<Of>) -> Result<axum::body::Body, Failure> {
    Ok(streamed(
        site.client
            .lines(&format!("/v1/events?after={}", of.after.unwrap_or(0)))
            .await?,
        str::to_string,
    ))
}

async fn logs(
    State(site): At,
    Path(id): Path<String>,
    Query(of): Query<Of>,
) -> Result<axum::body::Body, Failure> {
    let route = goal_route(
        &id,
        "/logs",
        &[("node", of.node.as_deref()), ("follow", Some("true"))],
    );
    Ok(streamed(site.client.lines(&route).await?, clean))
}

fn streamed(mut lines: Lines, shown: fn(&str) -> String) -> axum::body::Body {
    axum::body::Body::from_stream(async_stream::stream! {
        while let Some(text) = lines.next().await {
            yield Ok::<_, Infallible>(shown(&text));
        }
    })
}

#[derive(Deserialize)]
struct Search {
    text: String,
}

async fn search(
    State(site): At,
    Body(Search { text }): Body<Search>,
) -> Result<Json<memory::MemoryReply>, Failure> {
    site.memory
        .ask(memory::MemoryRequest::Search {
            text,
            limit: Some(10),
        })
        .await
        .map(Json)
}

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
enum Action {
    /// Only of the change that the page showed.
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
    Land {},
    /// The person's messages, which then count as read.
    Read {},
}

/// As on the command line, a goal gets this process's environment where it needs one.
async fn act(State(site): At, Path(id): Path<String>, Body(action): Body<Action>) -> Reply {
    let environment = Some(own_environment());
    let (below, body) = match action {
        Action::Approve { node, pending } => (
            "/approve",
            json!(Approval {
                node,
                pending: Some(pending),
                environment
            }),
        ),
        Action::Reject { node, text } => (
            "/reject",
            json!(Rejection {
                node,
                reason: text,
                environment
            }),
        ),
        Action::Answer { node, text } => (
            "/board",
            json!(board::BoardRequest::Answer {
                node,
                text,
                environment
            }),
        ),
        Action::Resolve { key, happened } => (
            "/board",
            json!(board::BoardRequest::Resolve {
                key,
                happened,
                environment
            }),
        ),
        Action::Retry { node } => ("/retry", json!(RetryRequest { node, environment })),
        Action::Cancel {} => ("/cancel", Value::Null),
        Action::Land {} => (
            "/land",
            json!(LandRequest {
                refresh: false,
                environment
            }),
        ),
        Action::Read {} => ("/board", json!(board::BoardRequest::Inbox { all: None })),
    };
    site.starter
        .post(&goal_route(&id, below, &[]), &body)
        .await
        .map(Json)
}
