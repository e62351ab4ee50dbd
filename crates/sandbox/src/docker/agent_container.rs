//! Isolates an agent in a container of the sandbox's image, with the network and the agent's own
//! folders. This decides what the container holds, and a [`ContainerExec`] starts it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use async_trait::async_trait;
use bollard::models::Mount;
use gatework_core::environment::{CERTIFICATES, Environment};
use gatework_core::pipeline::Isolation;
use rustix::process::{getegid, geteuid};

use super::container::{docker_mounts, read_only_bind, writable_bind};
use super::{ContainerExec, DockerBackend};
use crate::ProgressCallback;
use crate::agent::isolation::proxy_command;
use crate::agent::{AgentIsolation, ContainerRequest, IsolationVariables, executable};
use crate::host::{self, HostMounts};
use crate::layout::{BIN, HOME, HOST_PATH_VARIABLES};

pub struct AgentContainer {
    exec: ContainerExec,
    /// The folder in which the agent's program keeps its login. It is mounted, so it must exist.
    login_folder: Option<PathBuf>,
}

impl AgentContainer {
    /// Makes the image ready, which may take long.
    pub async fn new(
        backend: &DockerBackend,
        request: &ContainerRequest<'_>,
        progress: ProgressCallback<'_>,
    ) -> Result<Self> {
        let sandbox = request.sandbox;
        let image = &sandbox.spec.image;
        let exec = ContainerExec {
            endpoint: backend.endpoint.clone(),
            owner: backend.owner.clone(),
            image_id: backend.ensure_image(image, sandbox, progress).await?,
            user: user_in_container(backend),
            mounts: Vec::new(),
            variables: fixed_variables(request),
        };
        let mut container = Self {
            exec,
            login_folder: None,
        };
        for mount in docker_mounts(&HostMounts::for_request(sandbox)?) {
            container.add_mount(mount);
        }
        container.mount_writable(&request.folder.workspace());
        container.mount_writable(&request.folder.exchange_folder());
        container.mount_certificates(request.variables);
        container.mount_login_files(request);
        if let Some(program) = request.program_to_lend() {
            container.lend_program(&program.name, &program.file);
        }
        Ok(container)
    }

    fn mount_certificates(&mut self, variables: &Environment) {
        for file in CERTIFICATES.iter().filter_map(|name| variables.get(*name)) {
            let file = Path::new(file);
            if file.is_absolute() && file.exists() {
                self.add_mount(read_only_bind(file, file));
            }
        }
    }

    /// A file of the host's home is also mounted in the container's, where the program looks for it.
    fn mount_login_files(&mut self, request: &ContainerRequest) {
        let files = request.login_files();
        self.login_folder = files.first().cloned();
        let host_home = request.variables.get("HOME").map_or("/", String::as_str);
        for file in &files {
            let will_be_created = self.login_folder.as_ref() == Some(file);
            if !will_be_created && !file.exists() {
                continue;
            }
            self.mount_writable(file);
            if let Ok(below_home) = file.strip_prefix(host_home) {
                self.add_mount(writable_bind(file, &Path::new(HOME).join(below_home)));
            }
        }
    }

    fn lend_program(&mut self, name: &str, file: &Path) {
        self.add_mount(read_only_bind(file, &Path::new(BIN).join(name)));
    }

    fn mount_writable(&mut self, path: &Path) {
        self.add_mount(writable_bind(path, path));
    }

    /// Replaces any earlier mount at the same path.
    fn add_mount(&mut self, mount: Mount) {
        let mounts = &mut self.exec.mounts;
        mounts.retain(|earlier| earlier.target != mount.target);
        mounts.push(mount);
    }
}

#[async_trait]
impl AgentIsolation for AgentContainer {
    fn kind(&self) -> Isolation {
        Isolation::Container
    }

    fn wrap(&self, argv: Vec<String>) -> Result<Vec<String>> {
        proxy_command(ContainerExec::SUBCOMMAND, &self.exec, argv)
    }

    fn let_board_in(&mut self, socket: &Path) -> Result<PathBuf> {
        let program = executable::installed_path()?;
        self.mount_writable(socket);
        self.add_mount(read_only_bind(&program, &program));
        self.lend_program("gatework", &program);
        Ok(socket.into())
    }

    async fn open(&self) -> Result<IsolationVariables> {
        if let Some(folder) = &self.login_folder {
            std::fs::create_dir_all(folder)?;
        }
        Ok(IsolationVariables::default())
    }
}

/// The variables that the proxy can't take from its own environment. It drops the host's paths, but
/// a path that the pipeline sets for the agent counts.
fn fixed_variables(request: &ContainerRequest) -> Environment {
    let mut variables = host::command_variables(&request.sandbox.for_agent());
    for (name, value) in &request.agent.env {
        if HOST_PATH_VARIABLES.contains(&name.as_str()) {
            variables.insert(name.clone(), value.clone());
        }
    }
    variables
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
