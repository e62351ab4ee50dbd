//! A Docker sandbox: one container for one gate, with its services. Each check is an `exec` in it.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use bollard::models::{ContainerConfig, ContainerCreateBody, ExecConfig, HostConfig};
use bollard::query_parameters::{
    CommitContainerOptions, DownloadFromContainerOptions, UploadToContainerOptions,
};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use gatework_core::record::{Oid, SandboxFacts};
use gatework_git::ObjectStore;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::container::{Container, KeepAlive, docker_mounts, idle_config, skip_network_setup};
use super::errors::{explain, status_code};
use super::relayed_socket::RunningRelay;
use super::{DockerBackend, Endpoint, LAYER_REPOSITORY, layer_tag, service};
use crate::backend::StartingFiles;
use crate::host::{self, HostMounts, LOOPBACK_HOSTS};
use crate::layout::{USER, VIEW};
use crate::log::{Log, Output};
use crate::shell::{OomKills, assignments, check_command, script_command, words};
use crate::{End, Fetched, RelayedSocket, Sandbox, SandboxRequest, Wanted, archive};

/// A container in which no command succeeds for this long is taken to be alive with its limits used
/// up, since a dying one would be gone by then.
const DYING_TIME: Duration = Duration::from_secs(10);
/// The time that the engine gets for one command of gatework's own.
const QUERY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct DockerSandbox {
    container: Container,
    services: Vec<Container>,
    keep_alive: Option<KeepAlive>,
    relays: Vec<RunningRelay>,
    endpoint: Endpoint,
    owner: String,
    /// Each is a `NAME=value` for the commands.
    assignments: Vec<String>,
    oom_kills: OomKills,
    has_run_command: bool,
    disk_limit: u64,
    store: ObjectStore,
}

impl DockerSandbox {
    /// If this fails, it removes whatever it had made.
    pub async fn start(
        backend: &DockerBackend,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        files: StartingFiles<'_>,
    ) -> Result<Self> {
        let mut config = container_config(backend, request, facts)?;
        if let Some(id) = files.layer {
            config.image = Some(backend.layer_image(id));
        }
        let mut sandbox = Self {
            container: Container::with_random_name(&backend.docker, "gatework"),
            services: Vec::new(),
            keep_alive: None,
            relays: Vec::new(),
            endpoint: backend.endpoint.clone(),
            owner: backend.owner.clone(),
            assignments: assignments(&host::command_variables(request)),
            oom_kills: OomKills::default(),
            has_run_command: false,
            disk_limit: request.spec.disk,
            store: request.store.clone(),
        };
        let start = async {
            let started = sandbox.start_container(config, files, request.diff).await;
            started.context("the Docker sandbox didn't start")?;
            sandbox.start_services(request, facts).await
        };
        if let Err(error) = start.await {
            Box::new(sandbox).remove().await;
            return Err(error);
        }
        Ok(sandbox)
    }

    async fn start_container(
        &mut self,
        config: ContainerCreateBody,
        files: StartingFiles<'_>,
        diff: Option<Oid>,
    ) -> Result<()> {
        let needs_hosts = config.network_disabled == Some(true);
        self.container.create(config).await?;
        let store = self.store.clone();
        let tree = files.tree;
        let git_folder = files.git_folder.map(Path::to_path_buf);
        // The engine starts a process for each upload, so one archive holds everything.
        let archive = archive::stream(move |archive| {
            if needs_hosts {
                archive::append_read_only_file(archive, "etc/hosts", LOOPBACK_HOSTS.as_bytes())?;
            }
            archive::append_view(archive, &store, tree, diff)?;
            git_folder.map_or(Ok(()), |source| {
                archive::append_git_folder(archive, &source)
            })
        });
        self.upload(archive).await?;
        self.keep_alive = Some(self.container.start_idle().await?);
        Ok(())
    }

    async fn start_services(
        &mut self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
    ) -> Result<()> {
        let gate = &self.container;
        let services = &request.spec.services;
        for (number, (name, service)) in services.iter().enumerate() {
            let image_id = &facts.services[name];
            let config = service::config(service, image_id, &request.spec, &gate.name, &self.owner);
            // The container is listed before it is made, so that it is removed even if that fails.
            let container_name = format!("{}-{number}", gate.name);
            self.services
                .push(Container::new(&gate.docker, container_name));
            service::start(&self.services[number], config)
                .await
                .with_context(|| format!("the service `{name}` didn't start"))?;
        }
        for ((name, service), container) in services.iter().zip(&self.services) {
            service::until_ready(container, service)
                .await
                .with_context(|| format!("the service `{name}` isn't ready"))?;
        }
        Ok(())
    }

    async fn upload(
        &mut self,
        files: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let Container { docker, name } = &self.container;
        let options = UploadToContainerOptions {
            path: "/".into(),
            ..Default::default()
        };
        docker
            .upload_to_container(name, Some(options), bollard::body_try_stream(files))
            .await
            .map_err(explain)
    }

    fn exec_config(&self, argv: &[String]) -> ExecConfig {
        ExecConfig {
            cmd: Some(check_command(argv)),
            env: Some(self.assignments.clone()),
            user: Some(format!("{USER}:{USER}")),
            working_dir: Some(VIEW.into()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        }
    }

    /// Returns whether the kernel has killed a process for memory since the last call.
    ///
    /// This also kills what is left running, and fails unless the container is still alive. A
    /// command that died with its container has not failed.
    async fn was_out_of_memory(&mut self) -> Result<bool> {
        let no_log = Log::default();
        let deadline = Instant::now() + DYING_TIME;
        let config = self.exec_config(&words(&["/bin/sh", "-c", OomKills::SCRIPT]));
        // The engine calls a dying container running for a while, so only a command that succeeds
        // in it is proof of life.
        loop {
            let mut output = no_log.output(1024, 0);
            let exec = self.container.exec(config.clone(), &mut output);
            let code = tokio::time::timeout(QUERY_TIMEOUT, exec)
                .await
                .context("the Docker engine stopped answering")?
                .context("the sandbox ended in the middle of a check")?;
            if code == 0 || Instant::now() >= deadline {
                return Ok(self.oom_kills.update(&output.finish()));
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

fn container_config(
    backend: &DockerBackend,
    request: &SandboxRequest,
    facts: &SandboxFacts,
) -> Result<ContainerCreateBody> {
    let spec = &request.spec;
    let empty = request.layers.with_file_name("empty");
    let mut host_config = HostConfig {
        mounts: Some(docker_mounts(&HostMounts::for_request(request)?, &empty)?),
        ..backend.limits(spec)
    };
    if !spec.network {
        host_config.network_mode = Some("none".into());
    }
    let hostname = if spec.network { "gate" } else { "localhost" };
    let mut config = ContainerCreateBody {
        image: facts.image_id.clone(),
        hostname: Some(hostname.into()),
        ..idle_config(&backend.owner, host_config)
    };
    // A service gets its /etc/hosts from the network that the engine has set up for the gate.
    if spec.services.is_empty() {
        skip_network_setup(&mut config);
    }
    Ok(config)
}

#[async_trait]
impl Sandbox for DockerSandbox {
    async fn run(
        &mut self,
        argv: &[String],
        timeout: Duration,
        output: &mut Output<'_>,
    ) -> Result<End> {
        self.has_run_command = true;
        let exec = self.container.exec(self.exec_config(argv), output);
        let end = tokio::select! {
            code = exec => End::Exit(code?),
            () = tokio::time::sleep(timeout) => End::Timeout,
            () = self.container.until_larger_than(self.disk_limit) => End::OutOfDisk(self.disk_limit),
        };
        if end != End::Exit(0) && self.was_out_of_memory().await? {
            return Ok(End::OutOfMemory);
        }
        Ok(end)
    }

    async fn fetch(&mut self, path: &str, wanted: Wanted, budget: u64) -> Result<Vec<Fetched>> {
        let Container { docker, name } = &self.container;
        let options = DownloadFromContainerOptions {
            path: format!("{VIEW}/{path}").trim_end_matches('/').into(),
        };
        let mut chunks = docker.download_from_container(name, Some(options)).boxed();
        let first_chunk = chunks.next().await;
        if let Some(Err(error)) = &first_chunk
            && status_code(error).is_some()
        {
            // The path is missing or leads through a file, unless the container has died. If that
            // was before its first command, the command will show it.
            if self.has_run_command {
                self.was_out_of_memory().await?;
            }
            return Ok(Vec::new());
        }
        let chunks = futures_util::stream::iter(first_chunk)
            .chain(chunks)
            .map_err(std::io::Error::other);
        let reader = SyncIoBridge::new(StreamReader::new(chunks));
        let path = path.to_string();
        let read =
            move || archive::read_files(reader, |name| path_in_view(&path, name), &wanted, budget);
        tokio::task::spawn_blocking(read).await?
    }

    async fn put(&mut self, files: Oid) -> Result<()> {
        let files = archive::stream_view(self.store.clone(), files, None);
        self.upload(files).await
    }

    async fn put_git_folder(&mut self, source: &Path) -> Result<()> {
        self.upload(archive::stream_git_folder(source.into())).await
    }

    async fn relay(&mut self, socket: &RelayedSocket) -> Result<()> {
        self.relays.push(self.container.relay(socket).await?);
        Ok(())
    }

    async fn keep(&mut self, id: &str) -> Result<()> {
        let Container { docker, name } = &self.container;
        let options = CommitContainerOptions {
            container: Some(name.clone()),
            repo: Some(LAYER_REPOSITORY.into()),
            tag: Some(layer_tag(&self.owner, id)),
            pause: false,
            ..Default::default()
        };
        docker
            .commit_container(options, ContainerConfig::default())
            .await
            .map_err(explain)?;
        Ok(())
    }

    fn entrance(&self, argv: &[String], on_terminal: bool) -> Vec<String> {
        let streams = if on_terminal { "-it" } else { "-i" };
        let user = format!("--user={USER}:{USER}");
        let mut command = self.endpoint.docker_command();
        command.extend(words(&["exec", streams, &user, "--workdir", VIEW]));
        for assignment in &self.assignments {
            command.push(format!("--env={assignment}"));
        }
        command.push(self.container.name.clone());
        command.extend(script_command(r#"umask 022; exec "$@""#, argv));
        command
    }

    async fn remove(self: Box<Self>) {
        let containers = self.services.iter().chain([&self.container]);
        futures_util::future::join_all(containers.map(Container::remove)).await;
    }
}

/// The path in the view of an entry in the archive of `requested`. The engine starts the name of
/// each entry with the last part of the path that was requested.
fn path_in_view(requested: &str, entry_name: &[u8]) -> Vec<u8> {
    let mut parts = entry_name.splitn(2, |byte| *byte == b'/');
    let below_requested = parts.nth(1).unwrap_or_default();
    let mut path = requested.as_bytes().to_vec();
    if !path.is_empty() && !below_requested.is_empty() {
        path.push(b'/');
    }
    path.extend(below_requested);
    path
}
