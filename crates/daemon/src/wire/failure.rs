//! Defines the body of a reply that is not a success.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use gatework_core::pipeline::Diagnostic;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::RequestError;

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
    fn from(error: RequestError) -> Self {
        let reason = error.to_string();
        match error {
            RequestError::Pipeline(mistakes) => Self {
                error: ErrorKind::Invalid,
                reason,
                mistakes: mistakes.listed,
            },
            RequestError::Invalid(_) => Self::new(ErrorKind::Invalid, reason),
            RequestError::NotFound(_) => Self::new(ErrorKind::NotFound, reason),
            RequestError::Refused(_) => Self::new(ErrorKind::Refused, reason),
            RequestError::Environment(_) => Self::new(ErrorKind::Trouble, reason),
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        RequestError::Environment(error).into()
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
