//! Sandboxes from a Docker engine.

mod cell;
mod config;
mod container;
mod image;
mod service;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use bollard::Docker;
use bollard::errors::Error;
use bollard::models::SystemInfo;
use bollard::query_parameters::{
    ListContainersOptions, RemoveContainerOptions, RemoveImageOptions,
};
pub use cell::AgentContainer;
pub use config::Endpoint;
pub use image::built_image;

use super::{Backend, ProgressCallback, Sandbox, SandboxRequest};
use crate::keyed_mutex::KeyedMutex;
use gatework_core::pipeline::Image;
use gatework_core::record::{Oid, SandboxFacts};

const LABEL: &str = "gatework.daemon";
/// How long an engine may take to show that it is there.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct DockerBackend {
    docker: Docker,
    endpoint: Endpoint,
    info: SystemInfo,
    instance: String,
    /// So that an image that many gates want is fetched or built once.
    making: KeyedMutex,
}

impl DockerBackend {
    pub async fn connect(endpoint: Endpoint, instance: &str) -> Result<Self> {
        let connect = async {
            let docker = endpoint.client()?.negotiate_version().await?;
            Ok((docker.info().await?, docker))
        };
        let (info, docker) = answered(&endpoint, connect).await?;
        Ok(Self {
            docker,
            endpoint,
            info,
            instance: instance.into(),
            making: KeyedMutex::new(),
        })
    }

    pub async fn ping(&self) -> Result<()> {
        answered(&self.endpoint, async {
            Ok(self.docker.ping().await.map(drop)?)
        })
        .await
    }

    fn layer_image(&self, id: &str) -> String {
        format!("gatework-layer:{}-{id}", self.instance)
    }

    /// Returns its bytes. An image that is gone already has none.
    pub async fn remove_layer(&self, id: &str, dry_run: bool) -> Result<u64> {
        let name = self.layer_image(id);
        let history = match self.docker.image_history(&name).await {
            Err(error) if status(&error) == Some(404) => return Ok(0),
            history => history.map_err(image::plain)?,
        };
        if !dry_run {
            let removed = self
                .docker
                .remove_image(&name, None::<RemoveImageOptions>, None)
                .await;
            removed.map_err(image::plain)?;
        }
        Ok(history.first().map_or(0, |top| top.size as u64))
    }

    pub async fn remove_leftovers(&self) -> Result<()> {
        let filters = HashMap::from([("label".into(), vec![format!("{LABEL}={}", self.instance)])]);
        let options = ListContainersOptions {
            all: true,
            filters: Some(filters),
            ..Default::default()
        };
        for container in self
            .docker
            .list_containers(Some(options))
            .await
            .context("can't list containers")?
        {
            remove(&self.docker, &container.id.unwrap_or_default()).await;
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for DockerBackend {
    async fn prepare(
        &self,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<SandboxFacts> {
        let (image, id) = self.image(&request.spec.image, request, progress).await?;
        let mut services = std::collections::BTreeMap::new();
        for (name, service) in &request.spec.services {
            services.insert(
                name.clone(),
                self.image(&Image::Named(service.image.clone()), request, progress)
                    .await?
                    .1,
            );
        }
        let limits = [
            ("memory", self.info.memory_limit),
            ("pids", self.info.pids_limit),
            (
                "cpus",
                self.info
                    .cpu_cfs_quota
                    .filter(|_| request.spec.cpus.is_some()),
            ),
        ];
        let unenforced = limits
            .into_iter()
            .filter(|(_, can)| *can == Some(false))
            .map(|(name, _)| name.into());
        Ok(SandboxFacts {
            image,
            image_id: Some(id),
            services,
            unenforced: unenforced.collect(),
            ..request.facts("docker")
        })
    }

    async fn start(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        layer: Option<&str>,
        view: Oid,
    ) -> Result<Box<dyn Sandbox>> {
        Ok(Box::new(
            container::start(self, request, facts, layer, view).await?,
        ))
    }

    async fn has_layer(&self, _: &SandboxRequest, id: &str) -> Result<bool> {
        Ok(self.image_id(&self.layer_image(id)).await?.is_some())
    }

    fn is_local(&self) -> bool {
        let is_in_vm = self
            .info
            .operating_system
            .as_ref()
            .is_some_and(|name| name.contains("Docker Desktop"));
        self.endpoint.host.starts_with("unix://") && !is_in_vm
    }
}

async fn answered<T>(endpoint: &Endpoint, question: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(PATIENCE, question)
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

fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// Returns once the container is gone, or the engine is.
async fn remove(docker: &Docker, container: &str) {
    let remove = async {
        let options = RemoveContainerOptions {
            force: true,
            v: true,
            ..Default::default()
        };
        // 409 says that the engine is already removing it.
        while let Err(error) = docker
            .remove_container(container, Some(options.clone()))
            .await
        {
            match status(&error) {
                Some(409) => tokio::time::sleep(Duration::from_millis(20)).await,
                Some(404) => break,
                _ => return tracing::warn!("can't remove the container {container}: {error}"),
            }
        }
    };
    if tokio::time::timeout(3 * PATIENCE, remove).await.is_err() {
        tracing::warn!("Docker didn't remove the container {container} in time");
    }
}
