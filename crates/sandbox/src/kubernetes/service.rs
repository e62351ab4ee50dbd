//! Waits for a gate's services. Each is a sidecar in the gate's pod, so the two share their localhost.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use gatework_core::pipeline::Command;
use tokio::time::Instant;

use super::manifest::service_container;
use super::pod::Pod;
use super::status::PodPhase;
use crate::SandboxRequest;
use crate::retry::transient;

/// Runs each service's `ready` command until it passes, a service ends or its time is up.
pub async fn until_ready(pod: &Pod, request: &SandboxRequest) -> Result<()> {
    for (number, (name, service)) in request.spec.services.iter().enumerate() {
        let Some(ready) = &service.ready else {
            continue;
        };
        let container = service_container(number);
        let deadline = Instant::now() + service.timeout;
        while !passes(pod, &container, ready, deadline).await {
            match pod.phase() {
                PodPhase::ServiceEnded { number, how } => {
                    return Err(ended_error(request, number, &how));
                }
                PodPhase::Lost(reason) => return Err(transient(reason)),
                _ => {}
            }
            if Instant::now() >= deadline {
                let timeout = humantime::format_duration(service.timeout);
                bail!("the service `{name}` isn't ready: `{ready}` didn't pass within {timeout}");
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
    Ok(())
}

async fn passes(pod: &Pod, container: &str, command: &Command, deadline: Instant) -> bool {
    let argv = command.argv();
    let argv: Vec<&str> = argv.iter().map(String::as_str).collect();
    let mut output = tokio::io::sink();
    let mut errors = tokio::io::sink();
    let exec = pod.exec(container, &argv, None, &mut output, &mut errors);
    matches!(tokio::time::timeout_at(deadline, exec).await, Ok(Ok(0)))
}

/// The error for a service, given by its number, that has ended.
pub fn ended_error(request: &SandboxRequest, number: usize, how: &str) -> anyhow::Error {
    let Some((name, service)) = request.spec.services.iter().nth(number) else {
        return anyhow!("a sidecar ended: {how}");
    };
    let hint = match service.user {
        Some(_) => "",
        None => "; no container is root here, so it may need the `user` that its image is made for",
    };
    anyhow!("the service `{name}` isn't ready: {how}{hint}")
}
