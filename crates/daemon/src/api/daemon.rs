//! Routes about the daemon itself.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use utoipa::OpenApi;

use super::ApiDocument;
use super::extract::{Body, JsonReply, json_lines};
use crate::Daemon;
use crate::wire::{
    DaemonInfo, Failure, GcRequest, GcResult, LocalGateEvent, LocalGateRequest, VERSION,
};

/// The daemon's process id, socket and version.
#[utoipa::path(get, path = "/v1/daemon", operation_id = "show_daemon", responses((status = 200, body = DaemonInfo)))]
pub async fn info(State(daemon): State<Arc<Daemon>>) -> Json<DaemonInfo> {
    let address = &daemon.instance.address;
    Json(DaemonInfo {
        running: true,
        pid: Some(address.pid),
        socket: Some(address.socket.display().to_string()),
        version: Some(VERSION.into()),
        state_dir: daemon.project.layout().folder.display().to_string(),
    })
}

/// Asks the daemon to stop. Running agents are ended, which uses no attempt.
#[utoipa::path(post, path = "/v1/daemon/stop", operation_id = "stop_daemon", responses((status = 200, body = DaemonInfo)))]
pub async fn stop(State(daemon): State<Arc<Daemon>>) -> Json<DaemonInfo> {
    daemon.notifier.until_delivered().await;
    daemon.lifetime.stopping.cancel();
    info(State(daemon)).await
}

/// This document.
#[utoipa::path(get, path = "/v1/openapi.json", operation_id = "show_openapi", responses((status = 200, body = Object)))]
pub async fn openapi() -> Json<utoipa::openapi::OpenApi> {
    Json(ApiDocument::openapi())
}

/// Frees disk, or says what would be freed.
#[utoipa::path(post, path = "/v1/gc", operation_id = "collect_garbage", request_body = GcRequest,
    responses((status = 200, body = GcResult), (status = "4XX", body = Failure)))]
pub async fn gc(
    State(daemon): State<Arc<Daemon>>,
    Body(request): Body<GcRequest>,
) -> JsonReply<GcResult> {
    Ok(Json(daemon.gc.collect_garbage(&request).await?))
}

/// Runs a contract on the work tree's present files, with no agent. The reply is lines of JSON, with
/// empty ones between.
#[utoipa::path(post, path = "/v1/gate", operation_id = "run_gate", request_body = LocalGateRequest,
    responses((status = 200, body = LocalGateEvent, content_type = "application/x-ndjson"), (status = "4XX", body = Failure)))]
pub async fn gate(
    State(daemon): State<Arc<Daemon>>,
    Body(request): Body<LocalGateRequest>,
) -> Result<Response, Failure> {
    Ok(json_lines(daemon.local_gates.start(request).await?))
}
