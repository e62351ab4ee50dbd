//! The Docker backend. Each sandbox is a container, and each command is an `exec` in it.

mod agent_container;
mod config;
mod container;
mod container_exec;
mod credentials;
mod endpoint;
mod errors;
mod image;
mod layer_files;
mod provider;
mod relayed_socket;
mod sandbox;
mod service;

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use bollard::Docker;
use bollard::models::{HostConfig, SystemInfo};
use bollard::query_parameters::{ListContainersOptions, RemoveImageOptions};
use gatework_core::pipeline::{Image, SandboxSpec};
use gatework_core::record::{Oid, SandboxFacts};

use self::container::{Container, OWNER_LABEL};
pub use self::endpoint::Endpoint;
use self::errors::{explain, status_code};

pub use self::container_exec::ContainerExec;
pub use self::provider::DockerProvider;
use self::sandbox::DockerSandbox;
use crate::backend::StartingFiles;
use crate::gate::unpacked_layer;
use crate::keyed_mutex::KeyedMutex;
use crate::{Backend, ProgressCallback, Sandbox, SandboxRequest, VirtualMachine};

/// How long an engine may take to show that it is there.
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const LAYER_REPOSITORY: &str = "gatework-layer";

/// A connection to one Docker engine.
pub struct DockerBackend {
    docker: Docker,
    endpoint: Endpoint,
    info: SystemInfo,
    /// This labels the containers of this daemon, and of the repository's daemons before it.
    owner: String,
    /// An image that many gates want is pulled or built once, under the lock of its name.
    image_locks: KeyedMutex,
}

impl DockerBackend {
    pub async fn connect(endpoint: Endpoint, owner: &str) -> Result<Self> {
        let connect = async {
            let docker = endpoint.connect().await?;
            let info = docker.info().await?;
            Ok(Self {
                docker,
                endpoint: endpoint.clone(),
                info,
                owner: owner.into(),
                image_locks: KeyedMutex::new(),
            })
        };
        expect_answer(&endpoint, connect).await
    }

    pub async fn ping(&self) -> Result<()> {
        let ping = async {
            self.docker.ping().await?;
            Ok(())
        };
        expect_answer(&self.endpoint, ping).await
    }

    /// Removes a layer's image, and returns the bytes that it had beyond the image below it. An image that
    /// is gone has none, and neither has one that Docker keeps for another name or another image.
    pub async fn remove_layer(&self, id: &str, dry_run: bool) -> Result<u64> {
        let name = self.layer_image(id);
        let history = match self.docker.image_history(&name).await {
            Err(error) if status_code(&error) == Some(404) => return Ok(0),
            history => history.map_err(explain)?,
        };
        if !dry_run {
            let removing = self
                .docker
                .remove_image(&name, None::<RemoveImageOptions>, None);
            let removed = removing.await.map_err(explain)?;
            if removed.iter().all(|item| item.deleted.is_none()) {
                return Ok(0);
            }
        }
        Ok(history.first().map_or(0, |top| top.size as u64))
    }

    /// Removes every container that has this daemon's label.
    pub async fn remove_leftovers(&self) -> Result<()> {
        let label = format!("{OWNER_LABEL}={}", self.owner);
        let options = ListContainersOptions {
            all: true,
            filters: Some(HashMap::from([("label".into(), vec![label])])),
            ..Default::default()
        };
        let leftovers = self.docker.list_containers(Some(options)).await;
        for leftover in leftovers.context("can't list containers")? {
            let id = leftover.id.unwrap_or_default();
            Container::new(&self.docker, id).remove().await;
        }
        Ok(())
    }

    fn layer_image(&self, id: &str) -> String {
        format!("{LAYER_REPOSITORY}:{}", layer_tag(&self.owner, id))
    }

    /// The settings of a container that has a sandbox's limits.
    fn limits(&self, spec: &SandboxSpec) -> HostConfig {
        let cpus = spec.cpus.filter(|_| self.info.cpu_cfs_quota != Some(false));
        // The engine refuses more CPUs than it has.
        let cpus = cpus.map(|cpus| cpus.min(self.info.ncpu.unwrap_or(1) as f64));
        HostConfig {
            memory: Some(spec.memory as i64),
            memory_swap: Some(spec.memory as i64),
            // What is in `/dev/shm` counts as memory, so it needs no lower limit.
            shm_size: Some(spec.memory as i64),
            pids_limit: Some(spec.pids.into()),
            nano_cpus: cpus.map(|cpus| (cpus * 1e9) as i64),
            ..HostConfig::default()
        }
    }

    /// The limits of a sandbox that this engine's host can't enforce.
    fn unenforced_limits(&self, spec: &SandboxSpec) -> Vec<String> {
        let mut unenforced = Vec::new();
        if self.info.memory_limit == Some(false) {
            unenforced.push("memory".into());
        }
        if self.info.pids_limit == Some(false) {
            unenforced.push("pids".into());
        }
        if spec.cpus.is_some() && self.info.cpu_cfs_quota == Some(false) {
            unenforced.push("cpus".into());
        }
        unenforced
    }
}

#[async_trait]
impl Backend for DockerBackend {
    fn name(&self) -> &'static str {
        "docker"
    }

    async fn prepare(
        &self,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<SandboxFacts> {
        let spec = &request.spec;
        let image_id = self.ensure_image(&spec.image, request, progress).await?;
        let mut services = BTreeMap::new();
        for (name, service) in &spec.services {
            let image = Image::Named(service.image.clone());
            let id = self.ensure_image(&image, request, progress).await?;
            services.insert(name.clone(), id);
        }
        let image = match &spec.image {
            Image::Named(name) => name.clone(),
            Image::Built(dockerfile) => dockerfile.clone(),
            Image::Host => "host".into(),
        };
        Ok(SandboxFacts {
            image,
            image_id: Some(image_id),
            services,
            unenforced: self.unenforced_limits(spec),
            ..request.basic_facts(self.name())
        })
    }

    async fn start(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        layer: Option<&str>,
        view: Oid,
    ) -> Result<Box<dyn Sandbox>> {
        let files = StartingFiles {
            layer,
            tree: view,
            git_folder: None,
        };
        self.start_with(request, facts, files).await
    }

    async fn start_with(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        files: StartingFiles<'_>,
    ) -> Result<Box<dyn Sandbox>> {
        let sandbox = DockerSandbox::start(self, request, facts, files).await?;
        Ok(Box::new(sandbox))
    }

    async fn has_layer(&self, _request: &SandboxRequest, id: &str) -> Result<bool> {
        Ok(self.image_id(&self.layer_image(id)).await?.is_some())
    }

    async fn layer_files(&self, request: &SandboxRequest, id: &str) -> Result<Option<PathBuf>> {
        let folder = unpacked_layer(&request.layers, id);
        if !folder.is_dir() {
            self.unpack_layer(id, &folder).await?;
        }
        Ok(Some(folder))
    }

    fn can_mount_host_folders(&self) -> bool {
        self.endpoint.socket().is_some() && self.virtual_machine().is_none()
    }

    /// A socket on this machine leads into a virtual one if the engine has another system than gatework,
    /// as with Colima. Docker Desktop has one even on Linux.
    fn virtual_machine(&self) -> Option<VirtualMachine> {
        self.endpoint.socket()?;
        let info = &self.info;
        let is_docker_desktop = info
            .operating_system
            .as_ref()
            .is_some_and(|name| name.contains("Docker Desktop"));
        let has_other_system = info
            .os_type
            .as_ref()
            .is_some_and(|system| system != std::env::consts::OS);
        let architecture = match info.architecture.as_deref().unwrap_or_default() {
            // Podman gives Go's names.
            "arm64" => "aarch64",
            "amd64" => "x86_64",
            name => name,
        };
        (is_docker_desktop || has_other_system).then(|| VirtualMachine {
            architecture: architecture.into(),
        })
    }
}

fn layer_tag(owner: &str, id: &str) -> String {
    format!("{owner}-{id}")
}

/// Turns any failure of a first request, or its silence, into the error that there is no engine.
async fn expect_answer<T>(
    endpoint: &Endpoint,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    let answer = tokio::time::timeout(PING_TIMEOUT, request)
        .await
        .unwrap_or_else(|_| Err(anyhow!("timed out")));
    answer.map_err(|error| {
        anyhow!(
            "no Docker engine answers at {} ({})",
            endpoint.host,
            error.root_cause()
        )
    })
}
