//! Runs a gate's services. Each is a container that shares the gate's network, so the two have the
//! same localhost and nothing else in common.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bollard::models::{ContainerCreateBody, ExecConfig, HostConfig};
use bollard::query_parameters::LogsOptions;
use futures_util::StreamExt;
use gatework_core::pipeline::{Command, SandboxSpec, Service};
use gatework_core::text::last_words;

use super::container::{Container, owner_labels};
use super::errors::explain;
use crate::log::Log;
use crate::shell::assignments;

/// A service runs as its image says, since a database's own start-up usually needs root.
pub fn config(
    service: &Service,
    image_id: &str,
    spec: &SandboxSpec,
    gate_container: &str,
    owner: &str,
) -> ContainerCreateBody {
    let host_config = HostConfig {
        network_mode: Some(format!("container:{gate_container}")),
        cap_drop: Some(vec!["NET_RAW".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        memory: Some(spec.memory as i64),
        pids_limit: Some(spec.pids.into()),
        ..HostConfig::default()
    };
    ContainerCreateBody {
        image: Some(image_id.into()),
        user: service.user.map(|user| format!("{user}:{user}")),
        cmd: service.run.as_ref().map(Command::argv),
        env: Some(assignments(&service.env)),
        labels: Some(owner_labels(owner)),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    }
}

/// The caller must remove the container, even if this fails.
pub async fn start(container: &Container, config: ContainerCreateBody) -> Result<()> {
    container.create(config).await?;
    container.start().await
}

/// Runs the service's `ready` command until it passes, the service exits or its time is up.
pub async fn until_ready(container: &Container, service: &Service) -> Result<()> {
    let Some(ready) = &service.ready else {
        return Ok(());
    };
    let started = Instant::now();
    let problem = loop {
        let time_left = service.timeout.saturating_sub(started.elapsed());
        if passes(container, ready, time_left).await {
            return Ok(());
        }
        let details = container.docker.inspect_container(&container.name, None);
        let state = details.await.map_err(explain)?.state.unwrap_or_default();
        if state.running != Some(true) {
            break format!("it exited with {}", state.exit_code.unwrap_or_default());
        }
        if started.elapsed() >= service.timeout {
            let timeout = humantime::format_duration(service.timeout);
            break format!("`{ready}` didn't pass within {timeout}");
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    let log = end_of_log(container).await;
    bail!("{problem} ({})", last_words(&log))
}

async fn passes(container: &Container, command: &Command, timeout: Duration) -> bool {
    let config = ExecConfig {
        cmd: Some(command.argv()),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        ..ExecConfig::default()
    };
    let no_log = Log::default();
    let mut output = no_log.output(0, 0);
    let code = tokio::time::timeout(timeout, container.exec(config, &mut output)).await;
    matches!(code, Ok(Ok(0)))
}

async fn end_of_log(container: &Container) -> String {
    let options = LogsOptions {
        stdout: true,
        stderr: true,
        tail: "5".into(),
        ..Default::default()
    };
    let lines = container.docker.logs(&container.name, Some(options));
    lines
        .map(|line| line.map(|line| line.to_string()).unwrap_or_default())
        .collect()
        .await
}
