//! Routes that decide about a goal. Each answers with the goal as it then stands.

use axum::Json;

use super::wire::{Body, Found, Reply};
use super::{Approval, Client, Failure, Land, Rejection, Retry};
use crate::daemon::Reproduction;
use crate::report::Summary;

/// Gives a goal an environment if it has none, and tries again what was in trouble.
#[utoipa::path(post, path = "/v1/goals/{id}/attach", operation_id = "attach_goal", params(("id" = String, Path)), request_body = Client,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn attach(Found(daemon, id): Found, Body(client): Body<Client>) -> Reply<Summary> {
    daemon.attach(&id, client.environment).await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Stops a goal's agents and gates, and answers once they have ended.
#[utoipa::path(post, path = "/v1/goals/{id}/cancel", operation_id = "cancel_goal", params(("id" = String, Path)),
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn cancel(Found(daemon, id): Found) -> Reply<Summary> {
    daemon.cancel(&id).await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Approves the change that a paused node waits with.
#[utoipa::path(post, path = "/v1/goals/{id}/approve", operation_id = "approve_node", params(("id" = String, Path)), request_body = Approval,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn approve(Found(daemon, id): Found, Body(approval): Body<Approval>) -> Reply<Summary> {
    daemon.approve(&id, &approval.node, approval.pending.as_deref(), approval.environment).await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Sends a paused or accepted node back to its owner, with a reason and fresh attempts.
#[utoipa::path(post, path = "/v1/goals/{id}/reject", operation_id = "reject_node", params(("id" = String, Path)), request_body = Rejection,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn reject(Found(daemon, id): Found, Body(rejection): Body<Rejection>) -> Reply<Summary> {
    daemon.reject(&id, &rejection.node, &rejection.reason, rejection.environment).await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Runs a goal again as it was submitted, with fresh attempts.
#[utoipa::path(post, path = "/v1/goals/{id}/retry", operation_id = "retry_goal", params(("id" = String, Path)), request_body = Retry,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn retry(Found(daemon, id): Found, Body(retry): Body<Retry>) -> Reply<Summary> {
    daemon.retry(&id, retry.node.as_deref(), retry.environment).await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Fast-forwards the base branch to the verified commit.
#[utoipa::path(post, path = "/v1/goals/{id}/land", operation_id = "land_goal", params(("id" = String, Path)), request_body = Land,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn land(Found(daemon, id): Found, Body(land): Body<Land>) -> Reply<Summary> {
    daemon.land(&id, land.refresh, land.environment).await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Builds the verified commit again from the records, and runs every gate again.
#[utoipa::path(post, path = "/v1/goals/{id}/reproduce", operation_id = "reproduce_goal", params(("id" = String, Path)), request_body = Client,
    responses((status = 200, body = Reproduction), (status = "4XX", body = Failure)))]
pub async fn reproduce(
    Found(daemon, id): Found,
    Body(client): Body<Client>,
) -> Reply<Reproduction> {
    Ok(Json(daemon.reproduce(&id, client.environment).await?))
}
