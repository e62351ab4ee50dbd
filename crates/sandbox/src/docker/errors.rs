//! Turns the errors of the Docker client library into messages for the user.

use anyhow::anyhow;
use bollard::errors::Error;

use crate::archive::ArchiveError;

/// Returns the engine's own words, without the library's around them.
pub fn explain(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. } => anyhow!(message),
        Error::DockerStreamError { error } => anyhow!(error),
        other => {
            let error = anyhow::Error::from(other);
            match ArchiveError::find_in(&error) {
                Some(cause) => anyhow!("{cause}"),
                None => anyhow!("the Docker engine went away ({})", error.root_cause()),
            }
        }
    }
}

/// The HTTP status, if the engine answered at all.
pub fn status_code(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
