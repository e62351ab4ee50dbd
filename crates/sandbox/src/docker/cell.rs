//! A container for an agent: the sandbox's image, with the network and the agent's own folders.
//!
//! A process of gatework's stands in for the command outside, and passes on its input, output and
//! signals. The container goes when that process does.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bollard::Docker;
use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::{ContainerCreateBody, ExecConfig, HostConfig, Mount, MountType};
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};

use super::container::{exit_code, idle};
use super::image::plain;
use super::{DockerBackend, Endpoint, remove};
use crate::{BIN, HOME, OF_THE_HOST, ProgressCallback, SandboxRequest, host};
use gatework_core::environment::{CERTIFICATES, Environment, own_environment};

/// It holds no value of the submitter's, since it travels as an argument.
#[derive(Serialize, Deserialize)]
pub struct AgentContainer {
    endpoint: Endpoint,
    instance: String,
    image: String,
    user: String,
    mounts: Vec<Mount>,
    variables: Environment,
}

impl AgentContainer {
    pub const SUBCOMMAND: &str = "contain";
    /// Starts the one line that says why the container didn't run.
    pub const COMPLAINT: &str = "gatework: no container: ";

    pub(crate) async fn new(
        engine: &DockerBackend,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<Self> {
        // A rootless engine's root is the user.
        let is_rootless = engine
            .info
            .security_options
            .iter()
            .flatten()
            .any(|option| option.contains("rootless"));
        let (uid, gid) = (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        );
        let mut cell = Self {
            endpoint: engine.endpoint.clone(),
            instance: engine.instance.clone(),
            image: engine
                .image(&request.spec.image, request, progress)
                .await?
                .1,
            user: if is_rootless {
                "0:0".into()
            } else {
                format!("{uid}:{gid}")
            },
            mounts: Vec::new(),
            variables: SandboxRequest {
                variables: Environment::new(),
                diff: None,
                ..request.clone()
            }
            .own_variables(),
        };
        let mounts = host::mounts(request)?;
        mounts
            .binds
            .iter()
            .for_each(|(source, target)| cell.mount(Some(source), target, true));
        mounts
            .masks
            .iter()
            .for_each(|mask| cell.mount(None, mask, true));
        Ok(cell)
    }

    /// With no source, an empty folder.
    fn mount(&mut self, source: Option<&Path>, target: &Path, read_only: bool) {
        let target = Some(target.display().to_string());
        self.mounts.retain(|mount| mount.target != target);
        self.mounts.push(Mount {
            typ: Some(if source.is_some() {
                MountType::BIND
            } else {
                MountType::TMPFS
            }),
            source: source.map(|source| source.display().to_string()),
            target,
            read_only: Some(read_only),
            ..Mount::default()
        });
    }

    /// Lets the agent write a file or folder of the host's, at the same path.
    pub fn share(&mut self, path: &Path) {
        self.mount(Some(path), path, false);
    }

    /// The same, read-only.
    pub fn show(&mut self, path: &Path) {
        self.mount(Some(path), path, true);
    }

    /// As `share`, for what a program looks for in its home.
    pub fn share_from(&mut self, home: &Path, path: &Path) {
        self.share(path);
        if let Ok(rest) = path.strip_prefix(home) {
            self.mount(Some(path), &Path::new(HOME).join(rest), false);
        }
    }

    /// Lends the host's file of a program, under the name that the command has for it.
    pub fn lend(&mut self, name: &str, file: &Path) {
        self.mount(Some(file), &Path::new(BIN).join(name), true);
    }

    /// `own` are the pipeline's variables for the agent, which count even where the host's don't.
    pub fn set(&mut self, own: &Environment, passed: &Environment) {
        let kept = own
            .iter()
            .filter(|(name, _)| OF_THE_HOST.contains(&name.as_str()));
        self.variables
            .extend(kept.map(|(name, value)| (name.clone(), value.clone())));
        let files = CERTIFICATES
            .iter()
            .filter_map(|name| passed.get(*name))
            .map(PathBuf::from);
        files
            .filter(|file| file.is_absolute() && file.exists())
            .for_each(|file| self.show(&file));
    }

    /// Runs a command there, with this process's variables and working folder. Returns its exit code.
    pub async fn run(self, argv: Vec<String>) -> Result<i32> {
        let docker = self.endpoint.client()?.negotiate_version().await?;
        let name = format!("gatework-agent-{:016x}", fastrand::u64(..));
        let (mut interrupt, mut terminate) = (
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        );
        let options = CreateContainerOptions {
            name: Some(name.clone()),
            ..Default::default()
        };
        docker
            .create_container(Some(options), self.config())
            .await
            .map_err(plain)?;
        let run = async {
            let options = AttachContainerOptions {
                stdin: true,
                stdout: true,
                stream: true,
                ..Default::default()
            };
            let _lifeline = docker
                .attach_container(&name, Some(options))
                .await
                .map_err(plain)?;
            docker.start_container(&name, None).await.map_err(plain)?;
            let mut command = std::pin::pin!(self.exec(&docker, &name, argv));
            loop {
                let signal = tokio::select! {
                    code = &mut command => return code,
                    _ = interrupt.recv() => "INT",
                    _ = terminate.recv() => "TERM",
                };
                let id = docker
                    .create_exec(
                        &name,
                        self.command(format!("kill -{signal} -1"), Vec::new()),
                    )
                    .await?
                    .id;
                docker
                    .start_exec(
                        &id,
                        Some(StartExecOptions {
                            detach: true,
                            ..Default::default()
                        }),
                    )
                    .await?;
            }
        };
        let code = run.await;
        remove(&docker, &name).await;
        code
    }

    fn config(&self) -> ContainerCreateBody {
        let (uid, gid) = self.user.split_once(':').unwrap_or_default();
        let idle = idle(&self.instance);
        let host_config = HostConfig {
            network_mode: Some("host".into()),
            mounts: Some(self.mounts.clone()),
            tmpfs: Some(HashMap::from([(
                HOME.into(),
                format!("exec,mode=700,uid={uid},gid={gid}"),
            )])),
            ..idle.host_config.unwrap_or_default()
        };
        ContainerCreateBody {
            image: Some(self.image.clone()),
            host_config: Some(host_config),
            ..idle
        }
    }

    fn command(&self, script: String, arguments: Vec<String>) -> ExecConfig {
        let shell = vec!["/bin/sh".into(), "-c".into(), script, "sh".into()];
        ExecConfig {
            cmd: Some([shell, arguments].concat()),
            user: Some(self.user.clone()),
            ..ExecConfig::default()
        }
    }

    /// The variables go with the `exec`, since the engine writes a container's own to its disk.
    async fn exec(&self, docker: &Docker, name: &str, argv: Vec<String>) -> Result<i32> {
        let mut variables = self.variables.clone();
        variables.extend(
            own_environment()
                .into_iter()
                .filter(|(name, _)| !OF_THE_HOST.contains(&name.as_str())),
        );
        let config = ExecConfig {
            env: Some(
                variables
                    .iter()
                    .map(|(name, value)| format!("{name}={value}"))
                    .collect(),
            ),
            working_dir: Some(std::env::current_dir()?.display().to_string()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..self.command(format!(r#"PATH=$PATH:{BIN}; exec "$@""#), argv)
        };
        let id = docker.create_exec(name, config).await.map_err(plain)?.id;
        let StartExecResults::Attached {
            mut output,
            mut input,
        } = docker.start_exec(&id, None).await.map_err(plain)?
        else {
            bail!("the engine didn't attach to the command");
        };
        tokio::spawn(async move {
            let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut input).await;
            input.shutdown().await
        });
        while let Some(chunk) = output.try_next().await.map_err(plain)? {
            let written = match chunk {
                LogOutput::StdErr { message } => std::io::stderr().write_all(&message),
                other => std::io::stdout()
                    .write_all(other.as_ref())
                    .and_then(|()| std::io::stdout().flush()),
            };
            written.context("nobody reads the agent's output")?;
        }
        exit_code(docker, &id).await
    }
}
