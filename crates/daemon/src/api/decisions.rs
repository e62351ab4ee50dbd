//! Routes that decide about a goal. Each answers with the goal as it then stands.

use axum::Json;

use super::wire::{Body, FoundGoal, JsonReply};
use super::{Approval, ClientEnvironment, Failure, LandRequest, Rejection, RetryRequest};
use crate::daemon::Reproduction;
use crate::report::Summary;

/// Gives a goal an environment if it has none, and tries again what was in trouble.
#[utoipa::path(post, path = "/v1/goals/{id}/attach", operation_id = "attach_goal", params(("id" = String, Path)), request_body = ClientEnvironment,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn attach(
    FoundGoal(daemon, id): FoundGoal,
    Body(client): Body<ClientEnvironment>,
) -> JsonReply<Summary> {
    daemon.attach(&id, client.environment).await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Stops a goal's agents and gates, and answers once they have ended.
#[utoipa::path(post, path = "/v1/goals/{id}/cancel", operation_id = "cancel_goal", params(("id" = String, Path)),
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn cancel(FoundGoal(daemon, id): FoundGoal) -> JsonReply<Summary> {
    daemon.cancel(&id).await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Approves the change that a paused node waits with.
#[utoipa::path(post, path = "/v1/goals/{id}/approve", operation_id = "approve_node", params(("id" = String, Path)), request_body = Approval,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn approve(
    FoundGoal(daemon, id): FoundGoal,
    Body(approval): Body<Approval>,
) -> JsonReply<Summary> {
    daemon
        .approve(
            &id,
            &approval.node,
            approval.pending.as_deref(),
            approval.environment,
        )
        .await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Sends a paused or accepted node back to its owner, with a reason and fresh attempts.
#[utoipa::path(post, path = "/v1/goals/{id}/reject", operation_id = "reject_node", params(("id" = String, Path)), request_body = Rejection,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn reject(
    FoundGoal(daemon, id): FoundGoal,
    Body(rejection): Body<Rejection>,
) -> JsonReply<Summary> {
    daemon
        .reject(
            &id,
            &rejection.node,
            &rejection.reason,
            rejection.environment,
        )
        .await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Runs a goal again as it was submitted, with fresh attempts.
#[utoipa::path(post, path = "/v1/goals/{id}/retry", operation_id = "retry_goal", params(("id" = String, Path)), request_body = RetryRequest,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn retry(
    FoundGoal(daemon, id): FoundGoal,
    Body(retry): Body<RetryRequest>,
) -> JsonReply<Summary> {
    daemon
        .retry(&id, retry.node.as_deref(), retry.environment)
        .await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Fast-forwards the base branch to the verified commit.
#[utoipa::path(post, path = "/v1/goals/{id}/land", operation_id = "land_goal", params(("id" = String, Path)), request_body = LandRequest,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn land(
    FoundGoal(daemon, id): FoundGoal,
    Body(land): Body<LandRequest>,
) -> JsonReply<Summary> {
    daemon.land(&id, land.refresh, land.environment).await?;
    Ok(Json(daemon.summary(&id).await?))
}

/// Builds the verified commit again from the records, and runs every gate again.
#[utoipa::path(post, path = "/v1/goals/{id}/reproduce", operation_id = "reproduce_goal", params(("id" = String, Path)), request_body = ClientEnvironment,
    responses((status = 200, body = Reproduction), (status = "4XX", body = Failure)))]
pub async fn reproduce(
    FoundGoal(daemon, id): FoundGoal,
    Body(client): Body<ClientEnvironment>,
) -> JsonReply<Reproduction> {
    Ok(Json(daemon.reproduce(&id, client.environment).await?))
}
