//! Routes of the landing queues. Each is safe to repeat.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;

use super::extract::{Body, JsonReply};
use crate::Daemon;
use crate::wire::{Failure, QueueOutcome, QueueRequest, QueueWait, Queued, Withdrawal, Withdrawn};

/// Puts goals into the landing queues of their base branches, and answers without waiting for them.
#[utoipa::path(post, path = "/v1/queue", operation_id = "queue_goals", request_body = QueueRequest,
    responses((status = 200, body = Queued), (status = "4XX", body = Failure)))]
pub async fn join(
    State(daemon): State<Arc<Daemon>>,
    Body(request): Body<QueueRequest>,
) -> JsonReply<Queued> {
    let last_event = daemon.project.db.last_event_id().await?;
    let ids = daemon.queues.join(request).await?;
    Ok(Json(Queued {
        queued: ids.iter().map(ToString::to_string).collect(),
        last_event,
    }))
}

/// Answers once each of the goals has landed, or has been left out.
#[utoipa::path(post, path = "/v1/queue/wait", operation_id = "wait_for_queue", request_body = QueueWait,
    responses((status = 200, body = QueueOutcome), (status = "4XX", body = Failure)))]
pub async fn wait(
    State(daemon): State<Arc<Daemon>>,
    Body(request): Body<QueueWait>,
) -> JsonReply<QueueOutcome> {
    Ok(Json(
        daemon
            .queues
            .wait(&request.goals, request.environment)
            .await?,
    ))
}

/// Takes goals out of the landing queues. Their work stays as it is.
#[utoipa::path(post, path = "/v1/queue/withdraw", operation_id = "withdraw_goals", request_body = Withdrawal,
    responses((status = 200, body = Withdrawn), (status = "4XX", body = Failure)))]
pub async fn withdraw(
    State(daemon): State<Arc<Daemon>>,
    Body(request): Body<Withdrawal>,
) -> JsonReply<Withdrawn> {
    let ids = daemon.queues.withdraw(&request.goals).await?;
    Ok(Json(Withdrawn {
        withdrawn: ids.iter().map(ToString::to_string).collect(),
    }))
}
