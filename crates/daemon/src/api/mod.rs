//! Serves HTTP and JSON on the daemon's sockets. Each route only calls a service.
//!
//! The doc comments of the routes are the text of the OpenAPI document.

mod board;
mod daemon;
mod decisions;
mod events;
mod extract;
mod goals;
mod pull_request;
mod queue;
mod server;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use utoipa::OpenApi;

use crate::Daemon;
pub use extract::Body;
pub use server::serve;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "gatework",
        description = "The daemon of one repository, on the Unix socket that `gatework daemon status` names."
    ),
    paths(
        daemon::info,
        daemon::stop,
        daemon::openapi,
        daemon::gc,
        daemon::gate,
        goals::submit,
        goals::verify,
        goals::list,
        goals::show,
        goals::report,
        goals::graph,
        goals::timeline,
        goals::diff,
        goals::logs,
        goals::why,
        goals::output,
        goals::stats,
        decisions::attach,
        decisions::cancel,
        decisions::approve,
        decisions::reject,
        decisions::retry,
        decisions::refresh,
        decisions::edit,
        decisions::land,
        queue::join,
        queue::wait,
        queue::withdraw,
        pull_request::link,
        pull_request::follow_base,
        pull_request::adopt_commits,
        pull_request::request_changes,
        pull_request::record_merge,
        pull_request::record_review,
        pull_request::withdraw_approval,
        decisions::reproduce,
        board::show,
        board::request,
        board::claim,
        board::keep,
        board::release,
        board::value,
        board::recall,
        events::stream,
    ),
    components(schemas(crate::report::Format))
)]
struct ApiDocument;

fn routes() -> Router<Arc<Daemon>> {
    board::routes("/v1/goals/{id}")
        .route("/v1/daemon", get(daemon::info))
        .route("/v1/daemon/stop", post(daemon::stop))
        .route("/v1/openapi.json", get(daemon::openapi))
        .route("/v1/gc", post(daemon::gc))
        .route("/v1/gate", post(daemon::gate))
        .route("/v1/verify", post(goals::verify))
        .route("/v1/queue", post(queue::join))
        .route("/v1/queue/wait", post(queue::wait))
        .route("/v1/queue/withdraw", post(queue::withdraw))
        .route("/v1/stats", get(goals::stats))
        .route("/v1/events", get(events::stream))
        .route("/v1/goals", get(goals::list).post(goals::submit))
        .route("/v1/goals/{id}", get(goals::show))
        .route("/v1/goals/{id}/report", get(goals::report))
        .route("/v1/goals/{id}/graph", get(goals::graph))
        .route("/v1/goals/{id}/timeline", get(goals::timeline))
        .route("/v1/goals/{id}/diff", get(goals::diff))
        .route("/v1/goals/{id}/logs", get(goals::logs))
        .route("/v1/goals/{id}/output", get(goals::output))
        .route("/v1/goals/{id}/why", get(goals::why))
        .route("/v1/goals/{id}/attach", post(decisions::attach))
        .route("/v1/goals/{id}/cancel", post(decisions::cancel))
        .route("/v1/goals/{id}/approve", post(decisions::approve))
        .route("/v1/goals/{id}/reject", post(decisions::reject))
        .route("/v1/goals/{id}/retry", post(decisions::retry))
        .route("/v1/goals/{id}/refresh", post(decisions::refresh))
        .route("/v1/goals/{id}/pull-request", post(pull_request::link))
        .route(
            "/v1/goals/{id}/pull-request/base",
            post(pull_request::follow_base),
        )
        .route(
            "/v1/goals/{id}/pull-request/commits",
            post(pull_request::adopt_commits),
        )
        .route(
            "/v1/goals/{id}/pull-request/changes",
            post(pull_request::request_changes),
        )
        .route(
            "/v1/goals/{id}/pull-request/merge",
            post(pull_request::record_merge),
        )
        .route(
            "/v1/goals/{id}/pull-request/review",
            post(pull_request::record_review),
        )
        .route(
            "/v1/goals/{id}/pull-request/withdrawal",
            post(pull_request::withdraw_approval),
        )
        .route("/v1/goals/{id}/edit", post(decisions::edit))
        .route("/v1/goals/{id}/land", post(decisions::land))
        .route("/v1/goals/{id}/reproduce", post(decisions::reproduce))
}
