//! The Kubernetes backend. Each sandbox is a Job, and everything goes in and comes out through the
//! cluster's API.

mod access;
mod agent_pod;
mod call_files;
mod cluster;
mod files;
mod gate_pod;
mod job;
mod manifest;
mod namespace;
mod network;
mod pod;
mod pod_exec;
mod pod_watch;
mod provider;
mod service;
mod shell_line;
mod status;

use anyhow::{Result, bail};
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Image, SandboxSpec};

use self::pod_exec::PodExec;
pub use self::provider::KubernetesProvider;
use crate::IMAGE_VARIABLE;

/// Runs a command in the pod that `settings` names, and returns its exit code.
pub async fn run_in_pod(settings: &str, argv: &[String]) -> Result<i32> {
    let exec: PodExec = serde_json::from_str(settings)?;
    exec.run(argv).await
}

/// The name of the image that a sandbox's pods run.
fn image<'a>(spec: &'a SandboxSpec, environment: &'a Environment) -> Result<&'a str> {
    if let Image::Named(name) = &spec.image {
        return Ok(name);
    }
    match environment.get(IMAGE_VARIABLE) {
        Some(name) if !name.is_empty() => Ok(name),
        _ => bail!(
            "a pod can't use this machine's programs; give the sandbox an `image`, or set {IMAGE_VARIABLE}"
        ),
    }
}
