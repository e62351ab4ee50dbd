//! Gets a new user started: `doctor` checks the machine, and `init` writes a repository's first
//! files. Neither needs a daemon.

mod ci;
mod contract;
mod discovery;
pub mod doctor;
pub mod init;
mod language;
pub mod likely_cause;
mod makefile;
mod project;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use gatework_core::environment::{Environment, locate};
use gatework_core::text::decode;
use regex::Regex;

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

/// The pattern is written in this crate, and is used too seldom to be worth keeping.
fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}
