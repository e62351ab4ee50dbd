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
use serde::Deserialize;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;

use super::extract::{Body, JsonReply, Params, json_lines};
use crate::board::BoardClient;
use crate::wire::{
    BoardReply, BoardRequest, ClaimRequest, ClaimStatus, EndedClaim, ErrorKind, Failure,
};
use crate::{Daemon, RequestError};
use gatework_memory::{MemoryReply, MemoryRequest};

const VALUE_CHUNK_BYTES: usize = 256 << 10;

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

/// Whoever has made a request to a board: a person if the path names a goal, and else an agent.
pub struct BoardCaller {
    daemon: Arc<Daemon>,
    client: Arc<BoardClient>,
    /// The number of the claim or value that the path names, or 0 if it names none.
    number: u64,
}

impl FromRequestParts<Arc<Daemon>> for BoardCaller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Result<Self, Failure> {
        let path = Path::<HashMap<String, String>>::from_request_parts(parts, daemon).await;
        let path = path.map(|Path(values)| values).unwrap_or_default();
        let Ok(number) = path.get("number").map_or(Ok(0), |number| number.parse()) else {
            return Err(Failure::new(
                ErrorKind::Invalid,
                "the path doesn't end with a number",
            ));
        };
        let client = match path.get("id") {
            Some(goal) => {
                daemon
                    .board
                    .person(&daemon.project.find_goal(goal).await?)
                    .await?
            }
            None => agent_of(parts, daemon)?,
        };
        Ok(Self {
            daemon: daemon.clone(),
            client,
            number,
        })
    }
}

fn agent_of(parts: &Parts, daemon: &Daemon) -> Result<Arc<BoardClient>, Failure> {
    let header = parts
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let token = header.and_then(|header| header.strip_prefix("Bearer "));
    let Some(client) = token.and_then(|token| daemon.board.agent(token)) else {
        let reason = "this token is not that of an attempt which is under way";
        return Err(Failure::new(ErrorKind::Forbidden, reason));
    };
    let query = Query::<HashMap<String, String>>::try_from_uri(&parts.uri);
    let query = query.map(|Query(values)| values).unwrap_or_default();
    if query
        .get("goal")
        .is_some_and(|goal| goal != client.goal.as_str())
    {
        let reason = format!(
            "an agent can use only the board of its own goal, {}",
            client.goal
        );
        return Err(Failure::new(ErrorKind::Forbidden, reason));
    }
    Ok(client)
}

impl BoardCaller {
    /// Hands a request to the service that can answer it.
    async fn respond(&self, request: BoardRequest) -> Result<BoardReply, RequestError> {
        let Self { daemon, client, .. } = self;
        match (request, &client.call) {
            (BoardRequest::TryGate {}, Some(call)) => Ok(BoardReply::Trial(
                daemon.agents.try_gate(client, call).await?,
            )),
            (BoardRequest::Show {}, None) => {
                let (goal, nodes) = daemon.queries.current(&client.goal).await?;
                daemon.board.overview_for_person(client, goal, nodes).await
            }
            (request, _) => daemon.board.respond(client, request).await,
        }
    }
}

/// Searches or adds to the memory. Only agents have this, on `$GATEWORK_SOCKET`; people need no daemon for it.
#[utoipa::path(post, path = "/v1/memory", operation_id = "ask_memory", request_body = MemoryRequest,
    responses((status = 200, body = MemoryReply), (status = "4XX", body = Failure)))]
pub async fn recall(
    caller: BoardCaller,
    Body(request): Body<MemoryRequest>,
) -> JsonReply<MemoryReply> {
    let client = &caller.client;
    let request = request
        .checked(&client.secrets)
        .map_err(RequestError::from)?;
    let Some(call) = &client.call else {
        return Err(Failure::new(
            ErrorKind::Forbidden,
            "only an agent asks the daemon's memory",
        ));
    };
    let memory = caller.daemon.memory.for_goal(&client.goal, &call.plan);
    Ok(Json(
        memory
            .respond(call.index, &call.record.agent, request)
            .await?,
    ))
}

/// The present state of the board.
#[utoipa::path(get, path = "/v1/goals/{id}/board", operation_id = "show_board", params(("id" = String, Path)),
    responses((status = 200, body = BoardReply), (status = "4XX", body = Failure)))]
pub async fn show(caller: BoardCaller) -> JsonReply<BoardReply> {
    Ok(Json(caller.respond(BoardRequest::Show {}).await?))
}

/// Reads or writes the board. Agents have this and the other routes of the board without
/// `/goals/{id}`, on `$GATEWORK_SOCKET`, with `Authorization: Bearer $GATEWORK_TOKEN`.
#[utoipa::path(post, path = "/v1/goals/{id}/board", operation_id = "ask_board", params(("id" = String, Path)), request_body = BoardRequest,
    responses((status = 200, body = BoardReply), (status = "4XX", body = Failure)))]
pub async fn request(
    caller: BoardCaller,
    Body(request): Body<BoardRequest>,
) -> JsonReply<BoardReply> {
    Ok(Json(caller.respond(request).await?))
}

/// Waits for a turn at a `fetch`, `once` or `lock`. The reply is lines of JSON, with empty ones between.
#[utoipa::path(post, path = "/v1/goals/{id}/board/claims", operation_id = "open_claim", params(("id" = String, Path)), request_body = ClaimRequest,
    responses((status = 200, body = ClaimStatus, content_type = "application/x-ndjson"), (status = "4XX", body = Failure)))]
pub async fn claim(
    caller: BoardCaller,
    Body(request): Body<ClaimRequest>,
) -> Result<Response, Failure> {
    let board = caller.daemon.board.clone();
    Ok(json_lines(board.claim(caller.client, request).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EndParams {
    /// The command's exit code. The default is 0.
    exit_code: Option<i32>,
    /// False where the command of a `once` never started.
    started: Option<bool>,
}

/// Ends a `fetch` or `once`, and keeps the body as its output.
#[utoipa::path(put, path = "/v1/goals/{id}/board/claims/{number}", operation_id = "keep_claim", params(("id" = String, Path), ("number" = u64, Path), EndParams),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, body = EndedClaim), (status = "4XX", body = Failure)))]
pub async fn keep(
    caller: BoardCaller,
    Params(params): Params<EndParams>,
    body: axum::body::Body,
) -> JsonReply<EndedClaim> {
    let output = body.into_data_stream().map_err(anyhow::Error::from);
    let exit_code = params.exit_code.unwrap_or(0);
    let kept = caller
        .daemon
        .board
        .keep(&caller.client, caller.number, exit_code, output)
        .await?;
    Ok(Json(EndedClaim { value: Some(kept) }))
}

/// Ends a claim, and keeps nothing.
#[utoipa::path(delete, path = "/v1/goals/{id}/board/claims/{number}", operation_id = "release_claim", params(("id" = String, Path), ("number" = u64, Path), EndParams),
    responses((status = 200, body = EndedClaim), (status = "4XX", body = Failure)))]
pub async fn release(
    caller: BoardCaller,
    Params(params): Params<EndParams>,
) -> JsonReply<EndedClaim> {
    let has_started = params.started.unwrap_or(true);
    caller
        .daemon
        .board
        .release(&caller.client, caller.number, has_started)
        .await?;
    Ok(Json(EndedClaim { value: None }))
}

/// A kept output.
#[utoipa::path(get, path = "/v1/goals/{id}/board/values/{number}", operation_id = "show_value", params(("id" = String, Path), ("number" = u32, Path)),
    responses((status = 200, body = String, content_type = "application/octet-stream"), (status = "4XX", body = Failure)))]
pub async fn value(caller: BoardCaller) -> Result<Response, Failure> {
    let id = caller.number.try_into().unwrap_or(0);
    let file = caller.daemon.board.open_value(&caller.client, id).await?;
    Ok(
        axum::body::Body::from_stream(ReaderStream::with_capacity(file, VALUE_CHUNK_BYTES))
            .into_response(),
    )
}
