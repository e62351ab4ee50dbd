//! Routes that decide about a goal. Each answers with the goal as it then stands.

use axum::Json;

use super::extract::{Body, FoundGoal, JsonReply};
use crate::report::Summary;
use crate::wire::{
    Approval, ClientEnvironment, Failure, LandRequest, Rejection, Reproduction, RetryRequest,
};

/// Gives a goal an environment if it has none, and tries again what was in trouble.
#[utoipa::path(post, path = "/v1/goals/{id}/attach", operation_id = "attach_goal", params(("id" = String, Path)), request_body = ClientEnvironment,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn attach(
    FoundGoal(daemon, id): FoundGoal,
    Body(client): Body<ClientEnvironment>,
) -> JsonReply<Summary> {
    daemon
        .goals
        .lock(&id)
        .await
        .attach(client.environment)
        .await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Stops a goal's agents and gates, and answers once they have ended.
#[utoipa::path(post, path = "/v1/goals/{id}/cancel", operation_id = "cancel_goal", params(("id" = String, Path)),
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn cancel(FoundGoal(daemon, id): FoundGoal) -> JsonReply<Summary> {
    daemon.goals.lock(&id).await.cancel().await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Approves the change that a paused node waits with.
#[utoipa::path(post, path = "/v1/goals/{id}/approve", operation_id = "approve_node", params(("id" = String, Path)), request_body = Approval,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn approve(
    FoundGoal(daemon, id): FoundGoal,
    Body(approval): Body<Approval>,
) -> JsonReply<Summary> {
    daemon.goals.lock(&id).await.approve(approval).await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Sends a paused or accepted node back to its owner, with a reason and fresh attempts.
#[utoipa::path(post, path = "/v1/goals/{id}/reject", operation_id = "reject_node", params(("id" = String, Path)), request_body = Rejection,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn reject(
    FoundGoal(daemon, id): FoundGoal,
    Body(rejection): Body<Rejection>,
) -> JsonReply<Summary> {
    daemon.goals.lock(&id).await.reject(rejection).await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Runs a goal again as it was submitted, with fresh attempts.
#[utoipa::path(post, path = "/v1/goals/{id}/retry", operation_id = "retry_goal", params(("id" = String, Path)), request_body = RetryRequest,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn retry(
    FoundGoal(daemon, id): FoundGoal,
    Body(retry): Body<RetryRequest>,
) -> JsonReply<Summary> {
    daemon.goals.lock(&id).await.retry(retry).await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Verifies a stale goal again, and calls no agent. It answers without waiting.
#[utoipa::path(post, path = "/v1/goals/{id}/refresh", operation_id = "refresh_goal", params(("id" = String, Path)), request_body = ClientEnvironment,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn refresh(
    FoundGoal(daemon, id): FoundGoal,
    Body(request): Body<ClientEnvironment>,
) -> JsonReply<Summary> {
    daemon
        .goals
        .lock(&id)
        .await
        .refresh_if_stale(request.environment)
        .await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Puts a goal's latest work on its branch, even if that has failed, for a person to commit on.
#[utoipa::path(post, path = "/v1/goals/{id}/edit", operation_id = "edit_goal", params(("id" = String, Path)), request_body = ClientEnvironment,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn edit(
    FoundGoal(daemon, id): FoundGoal,
    Body(client): Body<ClientEnvironment>,
) -> JsonReply<Summary> {
    let guard = daemon.goals.lock(&id).await;
    guard.publish_draft(client.environment).await?;
    drop(guard);
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Fast-forwards the base branch to the verified commit.
#[utoipa::path(post, path = "/v1/goals/{id}/land", operation_id = "land_goal", params(("id" = String, Path)), request_body = LandRequest,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn land(
    FoundGoal(daemon, id): FoundGoal,
    Body(land): Body<LandRequest>,
) -> JsonReply<Summary> {
    daemon.lander.land(&id, land).await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Builds the verified commit again from the records, and runs every gate again.
#[utoipa::path(post, path = "/v1/goals/{id}/reproduce", operation_id = "reproduce_goal", params(("id" = String, Path)), request_body = ClientEnvironment,
    responses((status = 200, body = Reproduction), (status = "4XX", body = Failure)))]
pub async fn reproduce(
    FoundGoal(daemon, id): FoundGoal,
    Body(client): Body<ClientEnvironment>,
) -> JsonReply<Reproduction> {
    Ok(Json(
        daemon.reproducer.reproduce(&id, client.environment).await?,
    ))
}
