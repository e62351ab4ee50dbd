//! Confines an agent in a container of the sandbox's image, with the gate's limits. This decides what
//! the container holds, and a [`ContainerExec`] starts it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bollard::models::HostConfig;
use gatework_core::pipeline::Isolation;
use rustix::process::{getegid, geteuid};

use super::container::docker_mount;
use super::{ContainerExec, DockerBackend};
use crate::agent::isolation::proxy_command;
use crate::agent::{AgentIsolation, ContainerRequest};
use crate::confinement::Confinement;
use crate::virtual_machine::BOARD_SOCKET;
use crate::{Backend, ProgressCallback};

pub struct AgentContainer {
    exec: ContainerExec,
    confinement: Arc<Confinement>,
}

impl AgentContainer {
    /// Makes the image ready, which may take long.
    pub async fn new(
        backend: &DockerBackend,
        request: &ContainerRequest<'_>,
        progress: ProgressCallback<'_>,
    ) -> Result<Self> {
        let sandbox = request.sandbox;
        let confinement = request
            .confinement
            .clone()
            .context("the agent has no confinement")?;
        let network = if !confinement.is_network_open {
            "none"
        } else if backend.virtual_machine().is_some() {
            // The engine's `host` would be the virtual machine, and not the user's.
            "default"
        } else {
            "host"
        };
        let host_config = HostConfig {
            network_mode: Some(network.into()),
            mounts: Some(confinement.mounts().iter().map(docker_mount).collect()),
            // All that the agent writes is then in the call's folder, where the limit on disk counts it.
            readonly_rootfs: Some(true),
            ..backend.limits(&sandbox.spec)
        };
        let exec = ContainerExec {
            endpoint: backend.endpoint.clone(),
            owner: backend.owner.clone(),
            image_id: backend
                .ensure_image(&sandbox.spec.image, sandbox, progress)
                .await?,
            user: user_in_container(backend),
            host_config,
            relayed: confinement.relayed.clone(),
        };
        Ok(Self { exec, confinement })
    }
}

impl AgentIsolation for AgentContainer {
    fn kind(&self) -> Isolation {
        Isolation::Container
    }

    fn wrap(&self, argv: Vec<String>) -> Result<Vec<String>> {
        let command = self.confinement.prepare_command(argv)?;
        proxy_command(ContainerExec::SUBCOMMAND, &self.exec, command)
    }

    fn let_board_in(&mut self, socket: &Path) -> Result<PathBuf> {
        let is_relayed = self
            .exec
            .relayed
            .iter()
            .any(|relayed| relayed.outer == socket);
        Ok(if is_relayed {
            BOARD_SOCKET.into()
        } else {
            socket.into()
        })
    }
}

/// The `uid:gid` in a container that is this process's user outside it.
fn user_in_container(backend: &DockerBackend) -> String {
    let mut options = backend.info.security_options.iter().flatten();
    // A rootless engine maps its root to the user.
    if options.any(|option| option.contains("rootless")) {
        return "0:0".into();
    }
    format!("{}:{}", geteuid().as_raw(), getegid().as_raw())
}
