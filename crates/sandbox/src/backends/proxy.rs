//! The hidden subcommands of gatework that engines start for an agent in a container.
//!
//! A supervisor can run only a program of this machine. So an engine gives it a proxy: gatework
//! itself, which runs the real command in the container, and passes on input, output and signals.

use std::path::Path;

use anyhow::{Result, ensure};

pub use crate::agent::isolation::PROXY_FAILURE_PREFIX as FAILURE_PREFIX;
use crate::docker::ContainerExec;
use crate::{kubernetes, relay};

pub const LOCAL_SUBCOMMAND: &str = ContainerExec::SUBCOMMAND;
pub const REMOTE_SUBCOMMAND: &str = "visit";
pub const RELAY_SUBCOMMAND: &str = "relay";

/// Runs a command in a container on this machine, and returns its exit code. `settings` is the JSON
/// that the engine put on the command line.
pub async fn run_local(settings: &str, argv: &[String]) -> Result<i32> {
    let exec: ContainerExec = serde_json::from_str(settings)?;
    exec.run(argv).await
}

/// The same for a container on another machine.
pub async fn run_remote(settings: &str, argv: &[String]) -> Result<i32> {
    kubernetes::run_in_pod(settings, argv).await
}

/// Runs inside a container, where it offers a socket of the daemon's machine at this path. `version` is
/// the daemon's, if that may be another program than this one.
pub async fn run_relay(socket: &Path, version: Option<&str>) -> Result<i32> {
    const OWN: &str = env!("CARGO_PKG_VERSION");
    if let Some(wanted) = version {
        ensure!(
            wanted == OWN,
            "it is version {OWN}; replace it with {wanted}"
        );
    }
    relay::serve(socket).await?;
    Ok(0)
}
