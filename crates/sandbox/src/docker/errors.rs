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

/// The same for making or starting a container. An engine in a virtual machine can't mount a folder that
/// isn't shared with it. Docker Desktop says so, but to Colima the folder just doesn't exist.
pub fn explain_mounts(error: Error) -> anyhow::Error {
    let error = explain(error);
    let message = error.to_string();
    let missing = message.split_once("bind source path does not exist: ");
    match missing.filter(|(_, path)| std::path::Path::new(path.trim()).exists()) {
        Some(_) => anyhow!(
            "{message}; it does exist here, so share it with Docker's virtual machine, or move it into your home"
        ),
        None => error,
    }
}

/// The HTTP status, if the engine answered at all.
pub fn status_code(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_folder_that_exists_here_is_called_unshared() {
        let explained = |path: &str| {
            let error = explain_mounts(Error::DockerResponseServerError {
                status_code: 400,
                message: format!("invalid mount config: bind source path does not exist: {path}"),
            });
            error.to_string()
        };
        assert!(explained("/usr").contains("share it"));
        assert!(!explained("/no/such/folder").contains("share it"));
    }
}
