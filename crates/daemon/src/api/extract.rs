//! Reads the parts of a request, so that a mistake in one is answered as a `Failure`.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use gatework_core::record::GoalId;
use gatework_core::text::decode;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Daemon;
use crate::wire::{ErrorKind, Failure};

pub type JsonReply<T> = Result<Json<T>, Failure>;

/// Sends each item as a line of JSON. None is sent as an empty line, which finds out whether the
/// client is still there.
pub fn json_lines<T: Serialize>(items: impl Stream<Item = Option<T>> + Send + 'static) -> Response {
    let lines = items.map(|item| match item {
        Some(item) => serde_json::to_string(&item).map(|line| line + "\n"),
        None => Ok("\n".into()),
    });
    (
        [(CONTENT_TYPE, "application/x-ndjson")],
        axum::body::Body::from_stream(lines),
    )
        .into_response()
}

/// A body is read as JSON whatever its content type says, since `curl -d` says another. An empty
/// body counts as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let invalid = |problem: String| {
            Failure::new(ErrorKind::Invalid, format!("bad request body: {problem}"))
        };
        let bytes = Bytes::from_request(request, state)
            .await
            .map_err(|error| invalid(error.body_text()))?;
        let text = decode(&bytes).strict().map_err(invalid)?;
        serde_json::from_str(if text.is_empty() { "{}" } else { &text })
            .map(Self)
            .map_err(|error| invalid(error.to_string()))
    }
}

pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let query = Query::try_from_uri(&parts.uri)
            .map_err(|error| Failure::new(ErrorKind::Invalid, error.body_text()));
        query.map(|Query(params)| Self(params))
    }
}

/// The goal that the path names. A request for one that doesn't exist is refused.
pub struct FoundGoal(pub Arc<Daemon>, pub GoalId);

impl FromRequestParts<Arc<Daemon>> for FoundGoal {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Result<Self, Failure> {
        let id = Path::<String>::from_request_parts(parts, daemon).await;
        let Path(id) = id.map_err(|error| Failure::new(ErrorKind::Invalid, error.body_text()))?;
        Ok(Self(daemon.clone(), daemon.project.find_goal(&id).await?))
    }
}
