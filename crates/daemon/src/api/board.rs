//! The board's routes. A person has them below a goal, and an agent below `/v1` on its own socket.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio_util::io::ReaderStream;
use utoipa::{IntoParams, ToSchema};

use super::wire::{Body, JsonReply, Params, json_lines};
use super::{ErrorKind, Failure};
use crate::daemon::{BoardClient, Daemon};
use gatework_core::board::{self, BoardRequest, ClaimRequest, ClaimStatus};
use gatework_memory as memory;

pub fn routes(top: &str) -> Router<Arc<Daemon>> {
    Router::new()
        .route(&format!("{top}/board"), get(show).post(request))
        .route(&format!("{top}/board/claims"), post(claim))
        .route(
            &format!("{top}/board/claims/{{number}}"),
            put(keep).delete(release),
        )
        .route(&format!("{top}/board/values/{{number}}"), get(value))
}

/// Who asks, and the number in the path.
pub struct BoardCaller(Arc<Daemon>, Arc<BoardClient>, u64);

impl FromRequestParts<Arc<Daemon>> for BoardCaller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Result<Self, Failure> {
        let path = Path::<HashMap<String, String>>::from_request_parts(parts, daemon)
            .await
            .map(|path| path.0)
            .unwrap_or_default();
        let number = path.get("number").map_or(Ok(0), |number| number.parse());
        let number = number
            .map_err(|_| Failure::new(ErrorKind::Invalid, "the path doesn't end with a number"))?;
        if let Some(id) = path.get("id") {
            return Ok(Self(
                daemon.clone(),
                daemon.person(&daemon.find_goal(id).await?).await?,
                number,
            ));
        }
        let token = parts
            .headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let member = token.and_then(|token| daemon.agent(token));
        let member = member.ok_or_else(|| {
            Failure::new(
                ErrorKind::Forbidden,
                "this token is not that of an attempt which is under way",
            )
        })?;
        let query = Query::<HashMap<String, String>>::try_from_uri(&parts.uri)
            .map(|query| query.0)
            .unwrap_or_default();
        match query
            .get("goal")
            .filter(|goal| *goal != member.goal.as_str())
        {
            Some(_) => Err(Failure::new(
                ErrorKind::Forbidden,
                format!(
                    "an agent can use only the board of its own goal, {}",
                    member.goal
                ),
            )),
            None => Ok(Self(daemon.clone(), member, number)),
        }
    }
}

/// Searches or adds to the memory. Only agents have this, on `$GATEWORK_SOCKET`; people need no daemon for it.
#[utoipa::path(post, path = "/v1/memory", operation_id = "ask_memory", request_body = memory::MemoryRequest,
    responses((status = 200, body = memory::MemoryReply), (status = "4XX", body = Failure)))]
pub async fn recall(
    BoardCaller(daemon, member, _): BoardCaller,
    Body(request): Body<memory::MemoryRequest>,
) -> JsonReply<memory::MemoryReply> {
    Ok(Json(daemon.recall(&member, request).await?))
}

/// The present state of the board.
#[utoipa::path(get, path = "/v1/goals/{id}/board", operation_id = "show_board", params(("id" = String, Path)),
    responses((status = 200, body = board::BoardReply), (status = "4XX", body = Failure)))]
pub async fn show(BoardCaller(daemon, member, _): BoardCaller) -> JsonReply<board::BoardReply> {
    Ok(Json(daemon.board(&member, BoardRequest::Show {}).await?))
}

/// Reads or writes the board. Agents have this and the other routes of the board without
/// `/goals/{id}`, on `$GATEWORK_SOCKET`, with `Authorization: Bearer $GATEWORK_TOKEN`.
#[utoipa::path(post, path = "/v1/goals/{id}/board", operation_id = "ask_board", params(("id" = String, Path)), request_body = BoardRequest,
    responses((status = 200, body = board::BoardReply), (status = "4XX", body = Failure)))]
pub async fn request(
    BoardCaller(daemon, member, _): BoardCaller,
    Body(request): Body<BoardRequest>,
) -> JsonReply<board::BoardReply> {
    Ok(Json(daemon.board(&member, request).await?))
}

/// Waits for a turn at a `fetch`, `once` or `lock`. The reply is lines of JSON, with empty ones between.
#[utoipa::path(post, path = "/v1/goals/{id}/board/claims", operation_id = "open_claim", params(("id" = String, Path)), request_body = ClaimRequest,
    responses((status = 200, body = ClaimStatus, content_type = "application/x-ndjson"), (status = "4XX", body = Failure)))]
pub async fn claim(
    BoardCaller(daemon, member, _): BoardCaller,
    Body(request): Body<ClaimRequest>,
) -> Result<Response, Failure> {
    Ok(json_lines(daemon.claim(member, request).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EndParams {
    /// The command's exit code. The default is 0.
    exit_code: Option<i32>,
    /// False where the command of a `once` never started.
    started: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Ended {
    /// The id of what was kept.
    pub value: Option<u32>,
}

/// Ends a `fetch` or `once`, and keeps the body as its output.
#[utoipa::path(put, path = "/v1/goals/{id}/board/claims/{number}", operation_id = "keep_claim", params(("id" = String, Path), ("number" = u64, Path), EndParams),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, body = Ended), (status = "4XX", body = Failure)))]
pub async fn keep(
    BoardCaller(daemon, member, claim): BoardCaller,
    Params(params): Params<EndParams>,
    body: axum::body::Body,
) -> JsonReply<Ended> {
    let output = body.into_data_stream().map_err(anyhow::Error::from);
    Ok(Json(Ended {
        value: Some(
            daemon
                .keep(&member, claim, params.exit_code.unwrap_or(0), output)
                .await?,
        ),
    }))
}

/// Ends a claim, and keeps nothing.
#[utoipa::path(delete, path = "/v1/goals/{id}/board/claims/{number}", operation_id = "release_claim", params(("id" = String, Path), ("number" = u64, Path), EndParams),
    responses((status = 200, body = Ended), (status = "4XX", body = Failure)))]
pub async fn release(
    BoardCaller(daemon, member, claim): BoardCaller,
    Params(params): Params<EndParams>,
) -> JsonReply<Ended> {
    daemon
        .release(&member, claim, params.started != Some(false))
        .await?;
    Ok(Json(Ended { value: None }))
}

/// A kept output.
#[utoipa::path(get, path = "/v1/goals/{id}/board/values/{number}", operation_id = "show_value", params(("id" = String, Path), ("number" = u32, Path)),
    responses((status = 200, body = String, content_type = "application/octet-stream"), (status = "4XX", body = Failure)))]
pub async fn value(BoardCaller(daemon, member, id): BoardCaller) -> Result<Response, Failure> {
    let file = daemon.value(&member, id.try_into().unwrap_or(0)).await?;
    Ok(axum::body::Body::from_stream(ReaderStream::with_capacity(file, 256 << 10)).into_response())
}
