//! Defines how a request to a forge can fail.

pub type Result<T> = std::result::Result<T, ForgeError>;

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct ForgeError {
    pub kind: ForgeErrorKind,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ForgeErrorKind {
    /// This may pass in a moment. The forge may have carried out the request all the same.
    Unavailable,
    /// The forge wants no request for a long while.
    RateLimited,
    /// There is no token, or it lacks a right.
    Unauthorized,
    NotFound,
    /// The forge has understood the request, and won't carry it out.
    Refused,
    /// The remote is on no forge that gatework knows.
    Unsupported,
}

impl ForgeError {
    pub(crate) fn new(kind: ForgeErrorKind, reason: impl Into<String>) -> Self {
        Self {
            kind,
            reason: reason.into(),
        }
    }
}

/// Returns None if the forge lacks something, or won't show it. Trouble that may pass stays an error.
pub(crate) fn if_shown<T>(result: Result<T>) -> Result<Option<T>> {
    use ForgeErrorKind::{NotFound, Refused, Unauthorized};
    match result {
        Err(error) if matches!(error.kind, NotFound | Refused | Unauthorized) => Ok(None),
        result => result.map(Some),
    }
}
