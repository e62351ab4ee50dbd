//! The first five minutes: what a machine has, and a repository's first files. Neither needs a daemon.

pub mod doctor;
pub mod init;
mod stack;

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

pub use stack::Language;

/// What a program prints on standard output, if it runs and succeeds.
async fn ask(
    folder: &Path,
    program: impl AsRef<std::ffi::OsStr>,
    arguments: &[&str],
) -> Option<String> {
    let mut command = tokio::process::Command::new(program);
    let output = command
        .args(arguments)
        .current_dir(folder)
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let output = tokio::time::timeout(Duration::from_secs(20), output)
        .await
        .ok()?
        .ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}
