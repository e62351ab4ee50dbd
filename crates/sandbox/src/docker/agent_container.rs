//! Sets up the container of an agent: the sandbox's image, with the network and the agent's own
//! folders.

use std::path::Path;

use anyhow::Result;
use bollard::models::Mount;
use gatework_core::environment::{CERTIFICATES, Environment};
use rustix::process::{getegid, geteuid};

use super::container::{docker_mounts, read_only_bind, writable_bind};
use super::{AgentContainer, DockerBackend};
use crate::host::{self, HostMounts};
use crate::layout::{BIN, HOME, HOST_PATH_VARIABLES};
use crate::{ProgressCallback, SandboxRequest};

impl AgentContainer {
    /// This starts the one line that says why the container didn't run.
    pub const COMPLAINT: &str = "gatework: no container: ";

    pub(crate) async fn new(
        backend: &DockerBackend,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<Self> {
        let image = &request.spec.image;
        let mut container = Self {
            endpoint: backend.endpoint.clone(),
            owner: backend.owner.clone(),
            image_id: backend.ensure_image(image, request, progress).await?,
            user: user_in_container(backend),
            mounts: Vec::new(),
            variables: host::command_variables(&request.for_agent()),
        };
        for mount in docker_mounts(&HostMounts::for_request(request)?) {
            container.add_mount(mount);
        }
        Ok(container)
    }

    /// Lets the agent write a file or folder of the host's, at the same path.
    pub fn share(&mut self, path: &Path) {
        self.add_mount(writable_bind(path, path));
    }

    /// Lets the agent read a file or folder of the host's, at the same path.
    pub fn show(&mut self, path: &Path) {
        self.add_mount(read_only_bind(path, path));
    }

    /// The same as `share`, for what a program looks for in its home.
    pub fn share_from(&mut self, home: &Path, path: &Path) {
        self.share(path);
        if let Ok(below_home) = path.strip_prefix(home) {
            self.add_mount(writable_bind(path, &Path::new(HOME).join(below_home)));
        }
    }

    /// Lends the host's file of a program, under the name that the command has for it.
    pub fn lend(&mut self, name: &str, file: &Path) {
        self.add_mount(read_only_bind(file, &Path::new(BIN).join(name)));
    }

    /// `declared` are the pipeline's variables for the agent, which count even where the host's don't.
    pub fn set(&mut self, declared: &Environment, all: &Environment) {
        for (name, value) in declared {
            if HOST_PATH_VARIABLES.contains(&name.as_str()) {
                self.variables.insert(name.clone(), value.clone());
            }
        }
        for file in CERTIFICATES.iter().filter_map(|name| all.get(*name)) {
            let file = Path::new(file);
            if file.is_absolute() && file.exists() {
                self.show(file);
            }
        }
    }

    /// Replaces any earlier mount at the same path.
    fn add_mount(&mut self, mount: Mount) {
        self.mounts.retain(|earlier| earlier.target != mount.target);
        self.mounts.push(mount);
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
