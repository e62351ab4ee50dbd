//! Gets a new user started: `doctor` checks the machine, and `init` writes a repository's first
//! files. Neither needs a daemon.

mod contract;
pub mod doctor;
pub mod init;
mod language;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use gatework_core::environment::{Environment, locate};
use gatework_core::text::decode;

pub use language::Language;

const PROGRAM_TIMEOUT: Duration = Duration::from_secs(20);

/// Runs a program in a folder. Returns its standard output, trimmed, if it succeeds in time.
async fn program_output(
    folder: &Path,
    program: impl AsRef<OsStr>,
    arguments: &[&str],
) -> Option<String> {
    let mut command = tokio::process::Command::new(program);
    command
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    match tokio::time::timeout(PROGRAM_TIMEOUT, command.output()).await {
        Ok(Ok(output)) if output.status.success() => {
            Some(String::from_utf8_lossy(&output.stdout).trim().into())
        }
        _ => None,
    }
}

fn find_on_path(program: &str, environment: &Environment) -> Option<PathBuf> {
    let found = locate(program, Path::new("/"), environment);
    found.into_iter().next()
}

/// Reads one of the project's files. A file that is missing or unreadable counts as empty.
fn read_or_empty(file: &Path) -> String {
    let bytes = std::fs::read(file).unwrap_or_default();
    decode(&bytes).text.into_owned()
}
