//! Keeps a daemon's connections to Docker engines, and answers for Docker before one is made.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Image, SandboxSpec};
use gatework_core::record::Toolchain;
use tokio::sync::Mutex;

use super::agent_container::AgentContainer;
use super::image::built_image_name;
use super::{DockerBackend, Endpoint};
use crate::agent::{AgentIsolation, ContainerRequest};
use crate::backend::BackendProvider;
use crate::{Backend, ProgressCallback, SandboxRequest};

pub struct DockerProvider {
    owner: String,
    connections: Mutex<HashMap<Endpoint, Arc<DockerBackend>>>,
}

impl DockerProvider {
    /// `owner` labels the containers of this daemon, and of the repository's daemons before it.
    pub fn new(owner: &str) -> Self {
        Self {
            owner: owner.into(),
            connections: Mutex::default(),
        }
    }

    /// Connects to the engine that the docker command would use in this environment.
    pub async fn connect_as(&self, environment: &Environment) -> Result<Arc<DockerBackend>> {
        self.connect_to(Endpoint::find(environment)?).await
    }

    /// The first connection to an engine removes the containers that earlier daemons left there,
    /// before any new one can start.
    pub async fn connect_to(&self, endpoint: Endpoint) -> Result<Arc<DockerBackend>> {
        let mut connections = self.connections.lock().await;
        if let Some(backend) = connections.get(&endpoint).cloned() {
            drop(connections);
            backend.ping().await?;
            return Ok(backend);
        }
        let backend = Arc::new(DockerBackend::connect(endpoint.clone(), &self.owner).await?);
        backend.remove_leftovers().await?;
        connections.insert(endpoint, backend.clone());
        Ok(backend)
    }
}

#[async_trait]
impl BackendProvider for DockerProvider {
    async fn connect(
        &self,
        spec: &SandboxSpec,
        environment: &Environment,
    ) -> Result<Arc<dyn Backend>> {
        let backend = self.connect_as(environment).await?;
        if spec.image == Image::Host && !backend.can_mount_host_folders() {
            let place = match backend.virtual_machine() {
                Some(_) => "in a virtual machine",
                None => "not on this machine",
            };
            bail!("the Docker engine is {place}, so the sandbox needs an `image` or a `build`");
        }
        Ok(backend)
    }

    fn access_files(&self, environment: &Environment) -> Vec<PathBuf> {
        let endpoint = Endpoint::find(environment).ok();
        match endpoint.as_ref().and_then(Endpoint::socket) {
            Some(socket) => vec![socket.into()],
            None => Vec::new(),
        }
    }

    fn runs_images(&self) -> bool {
        true
    }

    async fn image_ids(&self, request: &SandboxRequest) -> BTreeMap<String, String> {
        let names = image_names(request);
        let mut ids = BTreeMap::new();
        if !names.is_empty()
            && let Ok(backend) = self.connect_as(&request.environment).await
        {
            for (part, name) in names {
                if let Ok(Some(id)) = backend.image_id(&name).await {
                    ids.insert(part, id);
                }
            }
        }
        ids
    }

    async fn agent_container(
        &self,
        request: &ContainerRequest<'_>,
        progress: ProgressCallback<'_>,
    ) -> Result<Box<dyn AgentIsolation>> {
        let backend = self.connect_as(&request.sandbox.environment).await?;
        let container = AgentContainer::new(&backend, request, progress).await?;
        Ok(Box::new(container))
    }
}

/// The name of each image of a sandbox, by its name as a part of the toolchain.
fn image_names(request: &SandboxRequest) -> BTreeMap<String, String> {
    let mut names = BTreeMap::new();
    for (name, service) in &request.spec.services {
        names.insert(Toolchain::service_part(name), service.image.clone());
    }
    let own_image = match &request.spec.image {
        Image::Named(name) => Some(name.clone()),
        Image::Built(_) => request.context.map(built_image_name),
        Image::Host => None,
    };
    if let Some(name) = own_image {
        names.insert(Toolchain::IMAGE.into(), name);
    }
    names
}
