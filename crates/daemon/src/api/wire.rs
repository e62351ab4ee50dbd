//! The bodies of requests and replies that are the API's own, and how they are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::daemon::{Daemon, OutputFile, RequestError};
use crate::report::Summary;
use gatework_core::pipeline::Diagnostic;
use gatework_core::record::GoalId;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Goals {
    pub goals: Vec<Summary>,
    /// With those that were left out.
    pub total: usize,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Outputs {
    pub files: Vec<OutputFile>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct DaemonInfo {
    pub running: bool,
    pub pid: Option<u32>,
    pub socket: Option<String>,
    pub version: Option<String>,
    /// The folder of its database, objects and logs.
    pub state_dir: String,
}

/// The client's environment, for a goal that has none since the daemon restarted. It is never stored.
type Variables = Option<BTreeMap<String, String>>;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Client)]
pub struct ClientEnvironment {
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Variables,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Approval {
    pub node: String,
    /// The node's `pending` as you saw it. If another change waits by now, nothing is approved.
    pub pending: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Variables,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rejection {
    pub node: String,
    /// It goes into the agent's next brief.
    pub reason: String,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Variables,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Retry)]
pub struct RetryRequest {
    /// Only this node gets fresh attempts.
    pub node: Option<String>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Variables,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Land)]
pub struct LandRequest {
    /// First verify a stale goal again, calling no agent.
    #[serde(default)]
    pub refresh: bool,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    pub environment: Variables,
}

/// The body of every reply that isn't a success.
#[derive(Debug, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub error: ErrorKind,
    pub reason: String,
    /// For a pipeline with mistakes.
    #[serde(default)]
    pub mistakes: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    Invalid,
    NotFound,
    TooLarge,
    /// The goal's state doesn't allow it.
    Refused,
    /// It isn't for this agent, or not for any.
    Forbidden,
    /// Client and daemon are of different versions.
    Version,
    /// With the environment: git, the disk, an engine.
    Trouble,
}

impl Failure {
    pub fn new(error: ErrorKind, reason: impl Into<String>) -> Self {
        Self {
            error,
            reason: reason.into(),
            mistakes: Vec::new(),
        }
    }
}

impl From<RequestError> for Failure {
    fn from(problem: RequestError) -> Self {
        let reason = problem.to_string();
        match problem {
            RequestError::Mistakes(mistakes) => Self {
                error: ErrorKind::Invalid,
                reason,
                mistakes: mistakes.listed,
            },
            RequestError::Invalid(_) => Self::new(ErrorKind::Invalid, reason),
            RequestError::NotFound(_) => Self::new(ErrorKind::NotFound, reason),
            RequestError::Refused(_) => Self::new(ErrorKind::Refused, reason),
            RequestError::Trouble(_) => Self::new(ErrorKind::Trouble, reason),
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        RequestError::Trouble(error).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.error {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            ErrorKind::Refused | ErrorKind::Version => StatusCode::CONFLICT,
            ErrorKind::Trouble => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(self)).into_response()
    }
}

pub type JsonReply<T> = Result<Json<T>, Failure>;

/// None is an empty line, which finds out whether the client is still there.
pub fn json_lines<T: Serialize>(items: impl Stream<Item = Option<T>> + Send + 'static) -> Response {
    let lines = items.map(|item| {
        item.map_or(Ok(String::new()), |item| serde_json::to_string(&item))
            .map(|line| line + "\n")
    });
    (
        [(CONTENT_TYPE, "application/x-ndjson")],
        axum::body::Body::from_stream(lines),
    )
        .into_response()
}

/// JSON whatever the content type says, since `curl -d` says another. An empty body is `{}`.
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
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        serde_json::from_slice(if text.is_empty() { b"{}" } else { text })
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

/// The goal in the path, which exists.
pub struct FoundGoal(pub Arc<Daemon>, pub GoalId);

impl FromRequestParts<Arc<Daemon>> for FoundGoal {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, daemon: &Arc<Daemon>) -> Result<Self, Failure> {
        let id = Path::<String>::from_request_parts(parts, daemon).await;
        let Path(id) = id.map_err(|error| Failure::new(ErrorKind::Invalid, error.body_text()))?;
        Ok(Self(daemon.clone(), daemon.find_goal(&id).await?))
    }
}
