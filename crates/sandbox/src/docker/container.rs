//! The steps in the life of any container of gatework's, be it a gate's, a service's or an agent's.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use backon::{ConstantBuilder, Retryable};
use bollard::Docker;
use bollard::container::AttachContainerResults;
use bollard::exec::StartExecResults;
use bollard::models::{
    ContainerCreateBody, ExecConfig, HealthConfig, HostConfig, HostConfigLogConfig, Mount,
    MountType,
};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, DownloadFromContainerOptions,
    InspectContainerOptions, RemoveContainerOptions,
};
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::errors::{explain, explain_mounts, status_code};
use crate::host::{BindMount, HostMounts};
use crate::layout::USER;
use crate::log::Output;
use crate::shell::words;

/// The value of this label says which repository's daemon made a container.
pub const OWNER_LABEL: &str = "gatework.daemon";
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);
const SHORTEST_SIZE_INTERVAL: Duration = Duration::from_secs(2);
/// The pause after asking for a container's size is this many times as long as the answer took.
const PAUSE_PER_SIZE_QUERY: u32 = 20;

/// The first process of an idle container waits for its input to close, which happens when the
/// process that started the container dies. The engine then removes the container. Until then, the
/// shell reaps orphans.
const IDLE_SCRIPT: &str = "(read -r _); :";
/// The first process belongs to another user than the checks, so that they can't kill it.
pub const IDLE_USER: u32 = USER - 1;

/// A container by its name. It need not exist yet.
pub struct Container {
    pub docker: Docker,
    pub name: String,
}

/// The open input of an idle container's first process. Dropping it ends the container.
pub struct KeepAlive {
    _input: AttachContainerResults,
}

impl Container {
    pub fn new(docker: &Docker, name: String) -> Self {
        Self {
            docker: docker.clone(),
            name,
        }
    }

    pub fn with_random_name(docker: &Docker, prefix: &str) -> Self {
        Self::new(docker, format!("{prefix}-{:016x}", fastrand::u64(..)))
    }

    pub async fn create(&self, config: ContainerCreateBody) -> Result<()> {
        let options = CreateContainerOptions {
            name: Some(self.name.clone()),
            ..Default::default()
        };
        let created = self.docker.create_container(Some(options), config).await;
        created.map_err(explain_mounts)?;
        Ok(())
    }

    pub async fn start(&self) -> Result<()> {
        let started = self.docker.start_container(&self.name, None).await;
        started.map_err(explain_mounts)
    }

    /// Starts a container that was created from [`idle_config`].
    pub async fn start_idle(&self) -> Result<KeepAlive> {
        let options = AttachContainerOptions {
            stdin: true,
            stdout: true,
            stream: true,
            ..Default::default()
        };
        let attached = self.docker.attach_container(&self.name, Some(options));
        let input = attached.await.map_err(explain)?;
        self.start().await?;
        Ok(KeepAlive { _input: input })
    }

    /// Runs a command to its end, and returns its exit code.
    pub async fn exec(&self, config: ExecConfig, output: &mut Output<'_>) -> Result<i32> {
        let id = self.create_exec(config).await?;
        let started = self.docker.start_exec(&id, None).await.map_err(explain)?;
        if let StartExecResults::Attached {
            output: mut chunks, ..
        } = started
        {
            while let Some(chunk) = chunks.try_next().await.map_err(explain)? {
                output.push(chunk.as_ref());
            }
        }
        self.exit_code(&id).await
    }

    /// Returns the id of the new `exec`, which is still to be started.
    pub async fn create_exec(&self, config: ExecConfig) -> Result<String> {
        let created = self.docker.create_exec(&self.name, config).await;
        Ok(created.map_err(explain)?.id)
    }

    /// Polls for the exit code of an `exec`, since its output ends a moment before that is known.
    pub async fn exit_code(&self, exec_id: &str) -> Result<i32> {
        for _ in 0..500 {
            let exec = self.docker.inspect_exec(exec_id).await.map_err(explain)?;
            if exec.running == Some(false)
                && let Some(code) = exec.exit_code
            {
                return Ok(code as i32);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        bail!("the connection to the Docker engine broke in the middle of a command")
    }

    /// Returns the files at or below a path, as a tar archive. Reading it blocks.
    pub fn download(&self, path: &str) -> impl Read + Send + use<> {
        let options = DownloadFromContainerOptions { path: path.into() };
        let chunks = self
            .docker
            .download_from_container(&self.name, Some(options));
        SyncIoBridge::new(StreamReader::new(
            chunks.map_err(std::io::Error::other).boxed(),
        ))
    }

    /// Returns once the container holds more than `limit` bytes beyond its image. The engine reads
    /// every file to tell, so it is asked less often the longer that takes.
    pub async fn until_larger_than(&self, limit: u64) {
        let options = InspectContainerOptions { size: true };
        let mut pause = SHORTEST_SIZE_INTERVAL;
        loop {
            tokio::time::sleep(pause).await;
            let asked = Instant::now();
            let details = self
                .docker
                .inspect_container(&self.name, Some(options.clone()));
            if details
                .await
                .is_ok_and(|details| details.size_rw > Some(limit as i64))
            {
                return;
            }
            pause = (asked.elapsed() * PAUSE_PER_SIZE_QUERY).max(SHORTEST_SIZE_INTERVAL);
        }
    }

    /// Returns once the container is gone, or the engine is.
    pub async fn remove(&self) {
        let name = &self.name;
        let options = RemoveContainerOptions {
            force: true,
            v: true,
            ..Default::default()
        };
        let pauses = ConstantBuilder::new()
            .with_delay(Duration::from_millis(20))
            .without_max_times();
        let remove = || self.docker.remove_container(name, Some(options.clone()));
        // The status 409 says that the engine is already removing the container.
        let removal = remove
            .retry(pauses)
            .when(|error| status_code(error) == Some(409));
        match tokio::time::timeout(REMOVAL_TIMEOUT, removal).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if status_code(&error) == Some(404) => {}
            Ok(Err(error)) => tracing::warn!("can't remove the container {name}: {error}"),
            Err(_) => tracing::warn!("Docker didn't remove the container {name} in time"),
        }
    }
}

/// The settings of a container that runs nothing of its image's, and waits to be given commands.
/// They are added to `host_config`.
pub fn idle_config(owner: &str, host_config: HostConfig) -> ContainerCreateBody {
    let host_config = HostConfig {
        auto_remove: Some(true),
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        log_config: Some(HostConfigLogConfig {
            typ: Some("none".into()),
            config: None,
        }),
        ..host_config
    };
    ContainerCreateBody {
        entrypoint: Some(words(&["/bin/sh", "-c", IDLE_SCRIPT])),
        cmd: Some(Vec::new()),
        user: Some(format!("{IDLE_USER}:{IDLE_USER}")),
        working_dir: Some("/".into()),
        open_stdin: Some(true),
        stdin_once: Some(true),
        attach_stdin: Some(true),
        healthcheck: Some(HealthConfig {
            test: Some(vec!["NONE".into()]),
            ..HealthConfig::default()
        }),
        labels: Some(owner_labels(owner)),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    }
}

/// Spares the engine the setting up of a network for a container that is to have none, which is about
/// half the cost of that container. It still gets a loopback of its own, but an empty /etc/hosts, which
/// the caller must fill.
pub fn skip_network_setup(config: &mut ContainerCreateBody) {
    let host_config = config.host_config.as_ref();
    if host_config.and_then(|host| host.network_mode.as_deref()) == Some("none") {
        config.network_disabled = Some(true);
    }
}

pub fn owner_labels(owner: &str) -> HashMap<String, String> {
    HashMap::from([(OWNER_LABEL.into(), owner.into())])
}

/// Translates a sandbox's mounts for the engine. Each mask shows the folder `empty`, which is made if
/// it is needed. A tmpfs wouldn't do, since Podman fills that with the files that it covers.
pub fn docker_mounts(mounts: &HostMounts, empty: &Path) -> Result<Vec<Mount>> {
    let mut binds = mounts.binds.clone();
    for mask in &mounts.masks {
        fs::create_dir_all(empty)?;
        fs::set_permissions(empty, Permissions::from_mode(0o555))?;
        binds.push(BindMount::read_only(empty, mask));
    }
    Ok(binds.iter().map(docker_mount).collect())
}

pub fn docker_mount(bind: &BindMount) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(bind.source.display().to_string()),
        target: Some(bind.target.display().to_string()),
        read_only: Some(!bind.is_writable),
        ..Mount::default()
    }
}
