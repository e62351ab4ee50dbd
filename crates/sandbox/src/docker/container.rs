//! One container for one gate. Each check is an `exec` in it.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bollard::Docker;
use bollard::container::AttachContainerResults;
use bollard::exec::StartExecResults;
use bollard::models::{
    ContainerConfig, ContainerCreateBody, ExecConfig, HealthConfig, HostConfig,
    HostConfigLogConfig, Mount, MountType,
};
use bollard::query_parameters::{
    AttachContainerOptions, CommitContainerOptions, CreateContainerOptions,
    DownloadFromContainerOptions, UploadToContainerOptions,
};
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::image::plain;
use super::{DockerBackend, Endpoint, LABEL, PATIENCE, remove, service, status};
use crate::log::{Log, Output};
use crate::{
    End, Fetched, OOM_KILLS, Sandbox, SandboxRequest, USER, VIEW, Wanted, archive, host, wrapped,
};
use gatework_core::record::{Oid, SandboxFacts};
use gatework_git::ObjectStore;

/// The first process waits for its input to close, which it does when the daemon dies; the engine
/// then removes the container. Meanwhile the shell reaps orphans. It is another user than the
/// checks', so they can't kill it.
const KEEPER: &str = "(read -r _); :";

pub struct Container {
    docker: Docker,
    endpoint: Endpoint,
    name: String,
    variables: Vec<String>,
    /// The keeper's input.
    lifeline: Option<AttachContainerResults>,
    oom_kills: u64,
    store: ObjectStore,
    /// The name of a layer's image, less its id.
    layer_prefix: String,
    services: Vec<String>,
}

pub async fn start(
    engine: &DockerBackend,
    request: &SandboxRequest,
    facts: &SandboxFacts,
    layer: Option<&str>,
    view: Oid,
) -> Result<Container> {
    let mut container = Container {
        docker: engine.docker.clone(),
        endpoint: engine.endpoint.clone(),
        name: format!("gatework-{:016x}", fastrand::u64(..)),
        variables: request.assignments(),
        lifeline: None,
        oom_kills: 0,
        store: request.store.clone(),
        layer_prefix: engine.layer_image(""),
        services: Vec::new(),
    };
    let mut config = config(engine, request, facts)?;
    config.image = layer.map(|id| engine.layer_image(id)).or(config.image);
    let started = async {
        container
            .create(config, view, request.diff)
            .await
            .map_err(plain)
            .context("the Docker sandbox didn't start")?;
        for (number, (name, service)) in request.spec.services.iter().enumerate() {
            container
                .services
                .push(format!("{}-{number}", container.name));
            let started = service::start(
                engine,
                request,
                (service, &facts.services[name]),
                &container.services[number],
                &container.name,
            );
            started
                .await
                .with_context(|| format!("the service `{name}` didn't start"))?;
        }
        for ((name, service), id) in request.spec.services.iter().zip(&container.services) {
            service::until_ready(engine, service, id)
                .await
                .with_context(|| format!("the service `{name}` isn't ready"))?;
        }
        Ok(())
    };
    if let Err(error) = started.await {
        Box::new(container).remove().await;
        return Err(error);
    }
    Ok(container)
}

fn config(
    engine: &DockerBackend,
    request: &SandboxRequest,
    facts: &SandboxFacts,
) -> Result<ContainerCreateBody> {
    let (spec, mounts) = (&request.spec, host::mounts(request)?);
    let mount = |kind, source: Option<&Path>, target: &Path| Mount {
        typ: Some(kind),
        source: source.map(|source| source.display().to_string()),
        target: Some(target.display().to_string()),
        read_only: Some(true),
        ..Mount::default()
    };
    let binds = mounts
        .binds
        .iter()
        .map(|(source, target)| mount(MountType::BIND, Some(source), target));
    let masks = mounts
        .masks
        .iter()
        .map(|mask| mount(MountType::TMPFS, None, mask));
    let can = |limit: &str| !facts.unenforced.iter().any(|name| name == limit);
    // The engine refuses more CPUs than it has.
    let cpus = spec
        .cpus
        .filter(|_| can("cpus"))
        .map(|cpus| cpus.min(engine.info.ncpu.unwrap_or(1) as f64));
    let idle = idle(&engine.instance);
    let host_config = HostConfig {
        network_mode: (!spec.network).then(|| "none".into()),
        memory: Some(spec.memory as i64),
        memory_swap: Some(spec.memory as i64),
        nano_cpus: cpus.map(|cpus| (cpus * 1e9) as i64),
        pids_limit: Some(spec.pids.into()),
        mounts: Some(binds.chain(masks).collect()),
        ..idle.host_config.unwrap_or_default()
    };
    Ok(ContainerCreateBody {
        image: facts.image_id.clone(),
        hostname: Some(if spec.network { "gate" } else { "localhost" }.into()),
        host_config: Some(host_config),
        ..idle
    })
}

/// A container that runs nothing of its image's, and waits to be given commands.
pub(super) fn idle(instance: &str) -> ContainerCreateBody {
    let host_config = HostConfig {
        auto_remove: Some(true),
        cap_drop: Some(vec!["ALL".into()]),
        security_opt: Some(vec!["no-new-privileges".into()]),
        log_config: Some(HostConfigLogConfig {
            typ: Some("none".into()),
            config: None,
        }),
        ..HostConfig::default()
    };
    ContainerCreateBody {
        entrypoint: Some(vec!["/bin/sh".into(), "-c".into(), KEEPER.into()]),
        cmd: Some(Vec::new()),
        user: Some(format!("{0}:{0}", USER - 1)),
        working_dir: Some("/".into()),
        open_stdin: Some(true),
        stdin_once: Some(true),
        attach_stdin: Some(true),
        healthcheck: Some(HealthConfig {
            test: Some(vec!["NONE".into()]),
            ..HealthConfig::default()
        }),
        labels: Some(HashMap::from([(LABEL.into(), instance.into())])),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    }
}

impl Container {
    async fn upload(&mut self, view: Oid, diff: Option<Oid>) -> Result<(), bollard::errors::Error> {
        let files = archive::of_view(self.store.clone(), view, diff);
        let options = UploadToContainerOptions {
            path: "/".into(),
            ..Default::default()
        };
        self.docker
            .upload_to_container(&self.name, Some(options), bollard::body_try_stream(files))
            .await
    }

    async fn create(
        &mut self,
        config: ContainerCreateBody,
        view: Oid,
        diff: Option<Oid>,
    ) -> Result<(), bollard::errors::Error> {
        let options = CreateContainerOptions {
            name: Some(self.name.clone()),
            ..Default::default()
        };
        self.docker.create_container(Some(options), config).await?;
        self.upload(view, diff).await?;
        let options = AttachContainerOptions {
            stdin: true,
            stdout: true,
            stream: true,
            ..Default::default()
        };
        self.lifeline = Some(
            self.docker
                .attach_container(&self.name, Some(options))
                .await?,
        );
        self.docker.start_container(&self.name, None).await
    }

    fn command(&self, argv: &[String]) -> ExecConfig {
        ExecConfig {
            cmd: Some(wrapped(argv)),
            env: Some(self.variables.clone()),
            user: Some(format!("{USER}:{USER}")),
            working_dir: Some(VIEW.into()),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..ExecConfig::default()
        }
    }

    /// Also ends what is left running, and proves that the container is still alive: a command
    /// that died with its container has not failed.
    async fn was_out_of_memory(&mut self) -> Result<bool> {
        let (log, deadline) = (Log::default(), Instant::now() + PATIENCE);
        let command = self.command(&["/bin/sh", "-c", OOM_KILLS].map(String::from));
        // The engine calls a dying container running for a while, so only a command that succeeds
        // in it is proof. One whose limits are used up may run none, and is alive if it lasts.
        let printed = loop {
            let mut output = log.output(1024, 0);
            let ran = exec(&self.docker, &self.name, command.clone(), &mut output);
            let code = tokio::time::timeout(3 * PATIENCE, ran).await;
            let code = code.context("the Docker engine stopped answering")?;
            if code.context("the sandbox ended in the middle of a check")? == 0
                || Instant::now() >= deadline
            {
                break output.finish();
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        let kills = printed.trim().parse().unwrap_or(self.oom_kills);
        Ok(std::mem::replace(&mut self.oom_kills, kills) < kills)
    }
}

#[async_trait]
impl Sandbox for Container {
    async fn run(
        &mut self,
        argv: &[String],
        timeout: Duration,
        output: &mut Output<'_>,
    ) -> Result<End> {
        let ran = exec(&self.docker, &self.name, self.command(argv), output);
        let end = match tokio::time::timeout(timeout, ran).await {
            Ok(code) => End::Exit(code?),
            Err(_) => End::Timeout,
        };
        Ok(if end != End::Exit(0) && self.was_out_of_memory().await? {
            End::OutOfMemory
        } else {
            end
        })
    }

    async fn fetch(&mut self, path: &str, wanted: Wanted, budget: u64) -> Result<Vec<Fetched>> {
        let options = DownloadFromContainerOptions {
            path: format!("{VIEW}/{path}").trim_end_matches('/').into(),
        };
        let mut chunks = self
            .docker
            .download_from_container(&self.name, Some(options))
            .boxed();
        let first = match chunks.next().await {
            // A missing path, or one that leads through a file.
            Some(Err(error)) if status(&error).is_some() => {
                return self.was_out_of_memory().await.map(|_| Vec::new());
            }
            first => first,
        };
        let chunks = futures_util::stream::iter(first)
            .chain(chunks)
            .map_err(std::io::Error::other);
        let (reader, path) = (
            SyncIoBridge::new(StreamReader::new(chunks)),
            path.as_bytes().to_vec(),
        );
        // Each name starts with the last part of the path that was asked for.
        let place = move |name: &[u8]| {
            let below = name
                .splitn(2, |byte| *byte == b'/')
                .nth(1)
                .unwrap_or_default();
            Vec::from_iter([&path, below].into_iter().filter(|part| !part.is_empty())).join(&b'/')
        };
        let fetch = move || archive::fetched(reader, place, &wanted, budget);
        tokio::task::spawn_blocking(fetch).await?
    }

    async fn put(&mut self, files: Oid) -> Result<()> {
        self.upload(files, None).await.map_err(plain)
    }

    async fn keep(&mut self, id: &str) -> Result<()> {
        let name = format!("{}{id}", self.layer_prefix);
        let (repo, tag) = name
            .split_once(':')
            .map(|(repo, tag)| (repo.into(), tag.into()))
            .unzip();
        let options = CommitContainerOptions {
            container: Some(self.name.clone()),
            repo,
            tag,
            pause: false,
            ..Default::default()
        };
        self.docker
            .commit_container(options, ContainerConfig::default())
            .await
            .map(drop)
            .map_err(plain)
    }

    fn entrance(&self, argv: &[String], on_terminal: bool) -> Vec<String> {
        let (user, streams) = (
            format!("--user={USER}:{USER}"),
            if on_terminal { "-it" } else { "-i" },
        );
        let exec = ["exec", streams, &user, "--workdir", VIEW].map(String::from);
        let variables = self
            .variables
            .iter()
            .map(|assignment| format!("--env={assignment}"));
        let own = self
            .endpoint
            .command()
            .into_iter()
            .chain(exec)
            .chain(variables)
            .chain([self.name.clone()]);
        let enter = ["/bin/sh", "-c", r#"umask 022; exec "$@""#, "sh"].map(String::from);
        own.chain(enter).chain(argv.iter().cloned()).collect()
    }

    async fn remove(self: Box<Self>) {
        futures_util::future::join_all(
            self.services
                .iter()
                .chain([&self.name])
                .map(|name| remove(&self.docker, name)),
        )
        .await;
    }
}

pub(super) async fn exec(
    docker: &Docker,
    name: &str,
    config: ExecConfig,
    output: &mut Output<'_>,
) -> Result<i32> {
    let id = docker.create_exec(name, config).await.map_err(plain)?.id;
    if let StartExecResults::Attached {
        output: mut stream, ..
    } = docker.start_exec(&id, None).await.map_err(plain)?
    {
        while let Some(chunk) = stream.try_next().await.map_err(plain)? {
            output.push(chunk.as_ref());
        }
    }
    exit_code(docker, &id).await
}

/// The end of the output comes a moment before the exit is known.
pub(super) async fn exit_code(docker: &Docker, id: &str) -> Result<i32> {
    for _ in 0..500 {
        let exec = docker.inspect_exec(id).await.map_err(plain)?;
        if let (Some(false), Some(code)) = (exec.running, exec.exit_code) {
            return Ok(code as i32);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    bail!("the connection to the Docker engine broke in the middle of a command")
}
