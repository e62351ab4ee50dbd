//! The proxy for a command in an agent's container: a process of gatework's that the supervisor runs
//! in the command's place. It passes on input, output and signals. The container is made for the one
//! command, and goes when the proxy does.

use std::io::{self, Write};
use std::pin::pin;

use anyhow::{Context, Result, bail};
use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::{ContainerCreateBody, ExecConfig, HostConfig};
use futures_util::TryStreamExt;
use gatework_core::environment::{Environment, own_environment};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::Endpoint;
use super::container::{Container, idle_config, skip_network_setup};
use super::errors::explain;
use crate::RelayedSocket;
use crate::layout::HOST_PATH_VARIABLES;
use crate::shell::{assignments, script_command};
use crate::signals::{StopSignal, StopSignals};

/// What the proxy is told. It travels as an argument, so it holds no value of the submitter's.
#[derive(Serialize, Deserialize)]
pub struct ContainerExec {
    pub(super) endpoint: Endpoint,
    #[serde(rename = "instance")]
    pub(super) owner: String,
    #[serde(rename = "image")]
    pub(super) image_id: String,
    /// The command runs as this `uid:gid`.
    pub(super) user: String,
    /// The mounts, the limits and the network.
    pub(super) host_config: HostConfig,
    /// These sockets can't be among the mounts.
    #[serde(default)]
    pub(super) relayed: Vec<RelayedSocket>,
}

impl ContainerExec {
    pub const SUBCOMMAND: &str = "contain";

    /// Runs a command in a new container, with this process's variables and working folder. Returns
    /// its exit code.
    pub async fn run(&self, argv: &[String]) -> Result<i32> {
        let docker = self.endpoint.connect().await?;
        let signals = StopSignals::listen()?;
        let container = Container::with_random_name(&docker, "gatework-agent");
        container.create(self.container_config()).await?;
        let code = self.run_in(&container, argv, signals).await;
        container.remove().await;
        code
    }

    fn container_config(&self) -> ContainerCreateBody {
        let mut config = ContainerCreateBody {
            image: Some(self.image_id.clone()),
            ..idle_config(&self.owner, self.host_config.clone())
        };
        // The agent's confinement has an /etc/hosts among its mounts.
        skip_network_setup(&mut config);
        config
    }

    async fn run_in(
        &self,
        container: &Container,
        argv: &[String],
        mut signals: StopSignals,
    ) -> Result<i32> {
        let _keep_alive = container.start_idle().await?;
        let relays = self.relayed.iter().map(|socket| container.relay(socket));
        let _relays = futures_util::future::try_join_all(relays).await?;
        let mut command = pin!(self.run_command(container, argv));
        loop {
            let signal = tokio::select! {
                code = &mut command => return code,
                signal = signals.next() => signal,
            };
            self.forward_signal(container, signal).await?;
        }
    }

    async fn run_command(&self, container: &Container, argv: &[String]) -> Result<i32> {
        let workspace = std::env::current_dir()?;
        let config = ExecConfig {
            // The variables go with the `exec`, since the engine writes a container's own to disk.
            env: Some(assignments(&inherited_variables())),
            working_dir: Some(workspace.display().to_string()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            ..self.exec_config(argv.to_vec())
        };
        let id = container.create_exec(config).await?;
        let started = container.docker.start_exec(&id, None).await;
        let StartExecResults::Attached {
            mut output,
            mut input,
        } = started.map_err(explain)?
        else {
            bail!("the engine didn't attach to the command");
        };
        tokio::spawn(async move {
            let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut input).await;
            input.shutdown().await
        });
        while let Some(chunk) = output.try_next().await.map_err(explain)? {
            print(chunk).context("nobody reads the agent's output")?;
        }
        container.exit_code(&id).await
    }

    /// Sends a signal to every process of the command's user.
    async fn forward_signal(&self, container: &Container, signal: StopSignal) -> Result<()> {
        let Container { docker, name } = container;
        let script = format!("kill -{} -1", signal.name());
        let config = self.exec_config(script_command(&script, &[]));
        let exec = docker.create_exec(name, config).await?;
        let options = StartExecOptions {
            detach: true,
            ..Default::default()
        };
        docker.start_exec(&exec.id, Some(options)).await?;
        Ok(())
    }

    fn exec_config(&self, command: Vec<String>) -> ExecConfig {
        ExecConfig {
            cmd: Some(command),
            user: Some(self.user.clone()),
            ..ExecConfig::default()
        }
    }
}

fn inherited_variables() -> Environment {
    let mut variables = own_environment();
    variables.retain(|name, _| !HOST_PATH_VARIABLES.contains(&name.as_str()));
    variables
}

fn print(chunk: LogOutput) -> io::Result<()> {
    if let LogOutput::StdErr { message } = &chunk {
        return io::stderr().write_all(message);
    }
    let mut stdout = io::stdout();
    stdout.write_all(chunk.as_ref())?;
    stdout.flush()
}
