//! Routes through which `pr` and `serve` keep a goal in step with its pull request.

use axum::Json;

use super::extract::{Body, FoundGoal, JsonReply};
use crate::report::Summary;
use crate::wire::{
    AdoptedCommits, ApprovingReview, BaseToFollow, ClientEnvironment, Failure, PullRequest,
    PushedCommits, Rejection,
};

/// Stores which pull request a goal has, and what was pushed to it.
#[utoipa::path(post, path = "/v1/goals/{id}/pull-request", operation_id = "link_pull_request", params(("id" = String, Path)), request_body = PullRequest,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn link(
    FoundGoal(daemon, id): FoundGoal,
    Body(request): Body<PullRequest>,
) -> JsonReply<Summary> {
    daemon
        .goals
        .lock(&id)
        .await
        .link_pull_request(request.into())
        .await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Has a goal build on the forge's copy of its base from now on.
#[utoipa::path(post, path = "/v1/goals/{id}/pull-request/base", operation_id = "follow_base", params(("id" = String, Path)), request_body = BaseToFollow,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn follow_base(
    FoundGoal(daemon, id): FoundGoal,
    Body(request): Body<BaseToFollow>,
) -> JsonReply<Summary> {
    daemon
        .goals
        .lock(&id)
        .await
        .follow_base(request.base_ref)
        .await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Makes the commits that others have pushed part of the goal, which is stale afterwards.
#[utoipa::path(post, path = "/v1/goals/{id}/pull-request/commits", operation_id = "adopt_commits", params(("id" = String, Path)), request_body = PushedCommits,
    responses((status = 200, body = AdoptedCommits), (status = "4XX", body = Failure)))]
pub async fn adopt_commits(
    FoundGoal(daemon, id): FoundGoal,
    Body(request): Body<PushedCommits>,
) -> JsonReply<AdoptedCommits> {
    let reply = daemon
        .goals
        .lock(&id)
        .await
        .adopt_pushed_commits(request)
        .await?;
    Ok(Json(reply))
}

/// Sends a node back to its owner, even if its last attempts have failed.
#[utoipa::path(post, path = "/v1/goals/{id}/pull-request/changes", operation_id = "request_changes", params(("id" = String, Path)), request_body = Rejection,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn request_changes(
    FoundGoal(daemon, id): FoundGoal,
    Body(request): Body<Rejection>,
) -> JsonReply<Summary> {
    daemon
        .goals
        .lock(&id)
        .await
        .request_changes(request)
        .await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Records that the pull request was merged, which lands the goal.
#[utoipa::path(post, path = "/v1/goals/{id}/pull-request/merge", operation_id = "record_merge", params(("id" = String, Path)),
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn record_merge(FoundGoal(daemon, id): FoundGoal) -> JsonReply<Summary> {
    daemon.goals.lock(&id).await.record_merge().await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Stores the review that the next approvals rest on.
#[utoipa::path(post, path = "/v1/goals/{id}/pull-request/review", operation_id = "record_review", params(("id" = String, Path)), request_body = ApprovingReview,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn record_review(
    FoundGoal(daemon, id): FoundGoal,
    Body(request): Body<ApprovingReview>,
) -> JsonReply<Summary> {
    daemon
        .goals
        .lock(&id)
        .await
        .record_approving_review(request.into())
        .await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}

/// Takes back a goal's approvals, since their review no longer stands.
#[utoipa::path(post, path = "/v1/goals/{id}/pull-request/withdrawal", operation_id = "withdraw_approval", params(("id" = String, Path)), request_body = ClientEnvironment,
    responses((status = 200, body = Summary), (status = "4XX", body = Failure)))]
pub async fn withdraw_approval(
    FoundGoal(daemon, id): FoundGoal,
    Body(request): Body<ClientEnvironment>,
) -> JsonReply<Summary> {
    daemon
        .goals
        .lock(&id)
        .await
        .withdraw_approval(request.environment)
        .await?;
    Ok(Json(daemon.queries.summary(&id, false).await?))
}
