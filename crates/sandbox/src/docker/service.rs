//! A gate's services: containers that share its network, and so its localhost and nothing else.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bollard::models::{ContainerCreateBody, ExecConfig, HostConfig};
use bollard::query_parameters::{CreateContainerOptions, LogsOptions};
use futures_util::StreamExt;

use super::container::exec;
use super::image::plain;
use super::{DockerBackend, LABEL};
use crate::SandboxRequest;
use crate::log::Log;
use gatework_core::pipeline::Service;
use gatework_core::text::last_words;

/// The caller removes the container `name`, whatever comes of this. It runs as its image says,
/// since a database's own start-up usually needs root.
pub async fn start(
    engine: &DockerBackend,
    request: &SandboxRequest,
    (service, image): (&Service, &str),
    name: &str,
    gate: &str,
) -> Result<()> {
    let host_config = HostConfig {
        network_mode: Some(format!("container:{gate}")),
        cap_drop: Some(vec!["NET_RAW".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        memory: Some(request.spec.memory as i64),
        pids_limit: Some(request.spec.pids.into()),
        ..HostConfig::default()
    };
    let config = ContainerCreateBody {
        image: Some(image.into()),
        user: service.user.map(|user| format!("{user}:{user}")),
        cmd: service.run.as_ref().map(|run| run.argv()),
        env: Some(
            service
                .env
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect(),
        ),
        labels: Some(HashMap::from([(LABEL.into(), engine.instance.clone())])),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    };
    let options = CreateContainerOptions {
        name: Some(name.into()),
        ..Default::default()
    };
    engine
        .docker
        .create_container(Some(options), config)
        .await
        .map_err(plain)?;
    engine
        .docker
        .start_container(name, None)
        .await
        .map_err(plain)
}

pub async fn until_ready(engine: &DockerBackend, service: &Service, name: &str) -> Result<()> {
    let Some(ready) = &service.ready else {
        return Ok(());
    };
    let (started, log) = (Instant::now(), Log::default());
    let problem = loop {
        let config = ExecConfig {
            cmd: Some(ready.argv()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        };
        let left = service.timeout.saturating_sub(started.elapsed());
        if let Ok(Ok(0)) = tokio::time::timeout(
            left,
            exec(&engine.docker, name, config, &mut log.output(0, 0)),
        )
        .await
        {
            return Ok(());
        }
        let state = engine
            .docker
            .inspect_container(name, None)
            .await
            .map_err(plain)?
            .state
            .unwrap_or_default();
        if state.running != Some(true) {
            break format!("it exited with {}", state.exit_code.unwrap_or_default());
        }
        if started.elapsed() >= service.timeout {
            break format!(
                "`{ready}` didn't pass within {}",
                humantime::format_duration(service.timeout)
            );
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    };
    let options = LogsOptions {
        stdout: true,
        stderr: true,
        tail: "5".into(),
        ..Default::default()
    };
    let lines = engine
        .docker
        .logs(name, Some(options))
        .map(|line| line.map(|line| line.to_string()).unwrap_or_default());
    bail!(
        "{problem} ({})",
        last_words(&lines.collect::<String>().await)
    )
}
