//! Tells trouble that may pass from other failures, and makes a step again after such trouble.

use std::time::Duration;

use gatework_daemon::wire::{ErrorKind, Failure};
use gatework_forge::{ForgeError, ForgeErrorKind};

const WAITS_BETWEEN_TRIES: [Duration; 3] = [
    Duration::from_secs(1),
    Duration::from_secs(2),
    Duration::from_secs(4),
];

pub type StepResult<T> = Result<T, StepError>;

#[derive(Debug)]
pub struct StepError {
    pub failure: Failure,
    /// The forge or the git remote couldn't be reached, or its reply was lost.
    pub is_outage: bool,
    /// It is an outage, or a rate limit that lasts too long to wait for.
    pub may_pass: bool,
}

impl StepError {
    pub(super) fn refused(reason: impl Into<String>) -> Self {
        Failure::new(ErrorKind::Refused, reason).into()
    }

    /// Git doesn't say in a way that a program can read whether its trouble will pass.
    pub(super) fn of_remote(error: anyhow::Error) -> Self {
        Self {
            failure: error.into(),
            is_outage: true,
            may_pass: true,
        }
    }
}

/// The step must look at what is there before it acts, since a request whose reply was lost may have been carried out.
pub async fn retrying<T>(step: impl AsyncFn() -> StepResult<T>) -> StepResult<T> {
    for wait in WAITS_BETWEEN_TRIES {
        match step().await {
            Err(error) if error.is_outage => tokio::time::sleep(wait).await,
            result => return result,
        }
    }
    step().await
}

impl From<ForgeError> for StepError {
    fn from(error: ForgeError) -> Self {
        let kind = match error.kind {
            ForgeErrorKind::Unavailable
            | ForgeErrorKind::RateLimited
            | ForgeErrorKind::Unauthorized => ErrorKind::Trouble,
            ForgeErrorKind::NotFound => ErrorKind::NotFound,
            ForgeErrorKind::Refused => ErrorKind::Refused,
            ForgeErrorKind::Unsupported => ErrorKind::Invalid,
        };
        Self {
            is_outage: error.kind == ForgeErrorKind::Unavailable,
            may_pass: matches!(
                error.kind,
                ForgeErrorKind::Unavailable | ForgeErrorKind::RateLimited
            ),
            failure: Failure::new(kind, error.reason),
        }
    }
}

impl From<Failure> for StepError {
    fn from(failure: Failure) -> Self {
        Self {
            failure,
            is_outage: false,
            may_pass: false,
        }
    }
}

impl From<anyhow::Error> for StepError {
    fn from(error: anyhow::Error) -> Self {
        Failure::from(error).into()
    }
}

impl From<StepError> for Failure {
    fn from(error: StepError) -> Self {
        error.failure
    }
}
