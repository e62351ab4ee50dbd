//! Chooses the engine for a sandbox, and keeps the connections to Docker.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use tokio::sync::Mutex;

use super::bubblewrap::{Bubblewrap, Floors};
use super::docker::{DockerEngine, Endpoint};
use super::{Cell, Engine, Environment, Progress, Request};
use crate::pipeline::{EngineChoice, Image, SandboxSpec};

/// The variables that decide which engine is used, beside PATH and HOME.
pub const ENGINE_VARIABLES: &[&str] = &[
    "GATEWORK_ENGINE",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_TLS_VERIFY",
    "DOCKER_CERT_PATH",
];

pub struct Engines {
    /// Labels this daemon's containers, and those of the daemons before it.
    instance: String,
    scratch: PathBuf,
    floors: Arc<Floors>,
    dockers: Mutex<HashMap<Endpoint, Arc<DockerEngine>>>,
}

impl Engines {
    pub fn new(instance: String, scratch: PathBuf) -> Self {
        Self { instance, scratch, floors: Arc::default(), dockers: Mutex::default() }
    }

    /// For a process that only asks about images. No container has its label, so it removes none.
    pub fn for_looking() -> Self {
        Self::new("none".into(), PathBuf::new())
    }

    pub async fn choose(
        &self,
        spec: &SandboxSpec,
        environment: &Environment,
    ) -> Result<Arc<dyn Engine>> {
        let has_image = spec.image != Image::Host;
        let bubblewrap = || Bubblewrap::find(environment, &self.scratch, self.floors.clone());
        let docker = async || {
            let docker = self.docker(environment).await?;
            if !has_image && !docker.is_local() {
                bail!(
                    "the Docker engine is not on this machine, so the sandbox needs an `image` or a `build`"
                );
            }
            Ok(docker)
        };
        Ok(match choice(spec, environment)? {
            EngineChoice::Bubblewrap if has_image => bail!(
                "GATEWORK_ENGINE is bubblewrap, which can't run the sandbox's `image` or `build`; \
                 use docker"
            ),
            EngineChoice::Bubblewrap if !spec.services.is_empty() => {
                bail!("GATEWORK_ENGINE is bubblewrap, which can't run `services`; use docker")
            }
            EngineChoice::Bubblewrap => Arc::new(bubblewrap()?),
            EngineChoice::Docker => docker().await?,
            EngineChoice::Auto => match docker().await {
                Ok(docker) => docker,
                Err(error) if has_image => bail!(
                    "{error:#}. This sandbox names an image, so it needs Docker: start it, or take \
                     out `image` and `build` to use the host's programs under bubblewrap"
                ),
                Err(error) if !spec.services.is_empty() => bail!(
                    "{error:#}. This sandbox has `services`, which need Docker; \
                     bubblewrap can't run them"
                ),
                Err(no_docker) => Arc::new(bubblewrap().map_err(|no_bubblewrap| {
                    anyhow!(
                        "no sandbox engine: {no_docker:#}, and {no_bubblewrap}. \
                         Install Docker or bubblewrap"
                    )
                })?),
            },
        })
    }

    /// The unpacked trees that sandboxes share. Dropping them removes their files, which blocks.
    pub fn give_up_floors(&self) -> impl Send + use<> {
        self.floors.give_up()
    }

    /// A container for an agent, from the image of a sandbox.
    pub async fn cell(&self, request: &Request, progress: Progress<'_>) -> Result<Cell> {
        let docker = self.docker(&request.environment).await?;
        if !docker.is_local() {
            bail!("the Docker engine is not on this machine, so it can't be given the workspace");
        }
        Cell::new(&docker, request, progress).await
    }

    /// That of the Docker engine in use, if it is a file here.
    pub fn socket(environment: &Environment) -> Option<PathBuf> {
        Endpoint::find(environment).ok()?.host.strip_prefix("unix://").map(Into::into)
    }

    /// The id that an image's name has now. None where Docker doesn't answer or doesn't have it.
    pub async fn image_id(&self, name: &str, environment: &Environment) -> Option<String> {
        self.docker(environment).await.ok()?.image_id(name).await.ok()?
    }

    /// Removes a layer's image, if Docker answers and has it. Returns its bytes.
    pub async fn remove_layer(
        &self,
        id: &str,
        dry_run: bool,
        environment: &Environment,
    ) -> Option<u64> {
        self.docker(environment).await.ok()?.remove_layer(id, dry_run).await
    }

    /// Removes the containers that an earlier daemon left, if Docker answers.
    pub async fn recover(&self, environment: &Environment) {
        if let Err(error) = self.docker(environment).await {
            tracing::debug!("no containers to recover: {error:#}");
        }
    }

    /// The first connection to an engine clears it of leftovers, before any container is started.
    async fn docker(&self, environment: &Environment) -> Result<Arc<DockerEngine>> {
        let endpoint = Endpoint::find(environment)?;
        let mut dockers = self.dockers.lock().await;
        if let Some(docker) = dockers.get(&endpoint).cloned() {
            drop(dockers);
            docker.ping().await?;
            return Ok(docker);
        }
        let docker = Arc::new(DockerEngine::connect(endpoint.clone(), &self.instance).await?);
        docker.remove_leftovers().await?;
        dockers.insert(endpoint, docker.clone());
        Ok(docker)
    }
}

fn choice(spec: &SandboxSpec, environment: &Environment) -> Result<EngineChoice> {
    match environment.get("GATEWORK_ENGINE").filter(|name| !name.is_empty()) {
        Some(name) if spec.engine == EngineChoice::Auto => {
            let known = EngineChoice::NAMES.iter().find(|(known, _)| known == name);
            known
                .map(|(_, choice)| *choice)
                .ok_or_else(|| anyhow!("GATEWORK_ENGINE is {name:?}; use docker or bubblewrap"))
        }
        _ => Ok(spec.engine),
    }
}
