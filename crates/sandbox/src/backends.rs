//! Chooses the engine for a sandbox, and keeps the connections to Docker and Kubernetes.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use tokio::sync::Mutex;

use super::bubblewrap::{BubblewrapBackend, LowerDirs};
use super::docker::{DockerBackend, Endpoint, built_image_name};
use super::fingerprint::Fingerprints;
use super::kubernetes::{self, KubernetesProvider};
use super::{AgentContainer, AgentPod, Backend, ProgressCallback, SandboxRequest};
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Agent, EngineChoice, Image, SandboxSpec};
use gatework_core::record::Toolchain;

/// The variables that decide which engine is used, beside PATH and HOME.
pub const ENGINE_VARIABLES: &[&str] = &[
    "GATEWORK_ENGINE",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_TLS_VERIFY",
    "DOCKER_CERT_PATH",
    "KUBECONFIG",
    kubernetes::IMAGE_VARIABLE,
];

pub struct Backends {
    /// Labels this daemon's containers, and those of the daemons before it.
    instance: String,
    scratch: PathBuf,
    floors: Arc<LowerDirs>,
    fingerprints: Arc<Fingerprints>,
    dockers: Mutex<HashMap<Endpoint, Arc<DockerBackend>>>,
    clusters: KubernetesProvider,
    may_start_pods: bool,
}

impl Backends {
    pub fn new(instance: String, scratch: PathBuf) -> Self {
        let clusters = KubernetesProvider::new(&instance);
        Self {
            instance,
            scratch,
            floors: Arc::default(),
            fingerprints: Arc::default(),
            dockers: Mutex::default(),
            clusters,
            may_start_pods: true,
        }
    }

    pub fn known_in_clusters_as(self, label: &str) -> Self {
        Self {
            clusters: KubernetesProvider::new(label),
            ..self
        }
    }

    /// For a process that only asks about images. No container has its label, so it removes none.
    pub fn for_looking() -> Self {
        Self {
            may_start_pods: false,
            ..Self::new("none".into(), PathBuf::new())
        }
    }

    pub async fn choose(
        &self,
        spec: &SandboxSpec,
        environment: &Environment,
    ) -> Result<Arc<dyn Backend>> {
        let has_image = spec.image != Image::Host;
        let bubblewrap =
            || BubblewrapBackend::find(environment, &self.scratch, self.floors.clone());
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
            EngineChoice::Kubernetes => self.cluster(spec, environment).await?,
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
    pub fn release_lower_dirs(&self) -> impl Send + use<> {
        self.floors.release()
    }

    /// A container for an agent, from the image of a sandbox.
    pub async fn cell(
        &self,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<AgentContainer> {
        let docker = self.docker(&request.environment).await?;
        if !docker.is_local() {
            bail!("the Docker engine is not on this machine, so it can't be given the workspace");
        }
        AgentContainer::new(&docker, request, progress).await
    }

    /// A pod for an agent, still to be opened.
    pub async fn berth(
        &self,
        request: &SandboxRequest,
        folder: &Path,
        agent: &Agent,
        secrets: Vec<String>,
    ) -> Result<AgentPod> {
        choice(&request.spec, &request.environment)?;
        let cluster = self.cluster(&request.spec, &request.environment).await?;
        Ok(AgentPod::new(cluster, request, folder, agent, secrets))
    }

    async fn cluster(
        &self,
        spec: &SandboxSpec,
        environment: &Environment,
    ) -> Result<Arc<kubernetes::Cluster>> {
        kubernetes::image(spec, environment)?;
        self.clusters.cluster(&spec.kubernetes, environment).await
    }

    pub fn is_kubernetes(spec: &SandboxSpec, environment: &Environment) -> bool {
        named(spec, environment).is_ok_and(|engine| engine == EngineChoice::Kubernetes)
    }

    /// The files by which an agent could get at the engine, and so at its gates.
    pub fn doors(spec: &SandboxSpec, environment: &Environment) -> Vec<PathBuf> {
        let endpoint = Endpoint::find(environment).ok();
        let socket = endpoint.and_then(|it| it.socket().map(PathBuf::from));
        let credentials = Self::is_kubernetes(spec, environment)
            .then(|| kubernetes::credential_files(environment));
        socket
            .into_iter()
            .chain(credentials.into_iter().flatten())
            .collect()
    }

    /// For before the process ends.
    pub async fn settle(&self) {
        self.clusters.shut_down().await
    }

    /// The fingerprints of what a sandbox borrows from this machine. A pod borrows nothing.
    pub async fn fingerprints(&self, request: &SandboxRequest) -> Result<BTreeMap<String, String>> {
        if Self::is_kubernetes(&request.spec, &request.environment) {
            return Ok(BTreeMap::new());
        }
        let fingerprints = self.fingerprints.clone();
        let request = request.clone();
        tokio::task::spawn_blocking(move || fingerprints.for_request(&request)).await?
    }

    /// What a sandbox on this machine or in Docker would hold now, as far as that can be told.
    pub async fn local_toolchain(&self, request: &SandboxRequest) -> Toolchain {
        let mut parts = self.fingerprints(request).await.unwrap_or_default();
        let services = request.spec.services.iter();
        let mut images = Vec::from_iter(
            services.map(|(name, service)| (Toolchain::service_part(name), service.image.clone())),
        );
        let own = match (&request.spec.image, request.context) {
            (Image::Named(name), _) => Some(name.clone()),
            (Image::Built(_), Some(context)) => Some(built_image_name(context)),
            _ => None,
        };
        images.extend(own.map(|name| (Toolchain::IMAGE.into(), name)));
        if !images.is_empty()
            && let Ok(docker) = self.docker(&request.environment).await
        {
            for (part, name) in images {
                let id = docker.image_id(&name).await.ok().flatten();
                parts.extend(id.map(|id| (part, id)));
            }
        }
        parts.into_iter().collect()
    }

    /// The image that a sandbox in a cluster would get now. Finding that out may start a pod.
    pub async fn cluster_toolchain(&self, request: &SandboxRequest) -> Toolchain {
        if !self.may_start_pods {
            return Toolchain::default();
        }
        let id = self.clusters.image_id(request).await;
        id.map(|id| (Toolchain::IMAGE.into(), id))
            .into_iter()
            .collect()
    }

    /// For before a person runs a goal: no cluster's earlier word on an image will do.
    pub fn doubt_cluster_images(&self) {
        self.clusters.expire_image_ids();
    }

    /// For before a landing, which rests on nothing that was found out earlier.
    pub async fn doubt_toolchains(&self) {
        self.doubt_cluster_images();
        let fingerprints = self.fingerprints.clone();
        let _ = tokio::task::spawn_blocking(move || fingerprints.forget()).await;
    }

    /// Removes a layer's image from the Docker engine that holds it. Returns its bytes.
    pub async fn remove_layer(&self, id: &str, dry_run: bool, endpoint: Endpoint) -> Result<u64> {
        self.docker_at(endpoint)
            .await?
            .remove_layer(id, dry_run)
            .await
    }

    /// Removes the containers that an earlier daemon left, if Docker answers.
    pub async fn recover(&self, environment: &Environment) {
        if let Err(error) = self.docker(environment).await {
            tracing::debug!("no containers to recover: {error:#}");
        }
    }

    /// The same for the Jobs of a sandbox's namespace, if it has one.
    pub async fn recover_jobs(&self, spec: &SandboxSpec, environment: &Environment) {
        if Self::is_kubernetes(spec, environment)
            && let Err(error) = self.clusters.cluster(&spec.kubernetes, environment).await
        {
            tracing::warn!("can't remove the last daemon's Jobs yet: {error:#}");
        }
    }

    async fn docker(&self, environment: &Environment) -> Result<Arc<DockerBackend>> {
        self.docker_at(Endpoint::find(environment)?).await
    }

    /// The first connection to an engine clears it of leftovers, before any container is started.
    async fn docker_at(&self, endpoint: Endpoint) -> Result<Arc<DockerBackend>> {
        let mut dockers = self.dockers.lock().await;
        if let Some(docker) = dockers.get(&endpoint).cloned() {
            drop(dockers);
            docker.ping().await?;
            return Ok(docker);
        }
        let docker = Arc::new(DockerBackend::connect(endpoint.clone(), &self.instance).await?);
        docker.remove_leftovers().await?;
        dockers.insert(endpoint, docker.clone());
        Ok(docker)
    }
}

/// A pipeline that names an engine itself was checked when it was read.
fn choice(spec: &SandboxSpec, environment: &Environment) -> Result<EngineChoice> {
    let engine = named(spec, environment)?;
    match spec.beyond(engine) {
        Some((problem, hint)) => {
            bail!(
                "GATEWORK_ENGINE is {}, but {problem}; {hint}",
                engine.name()
            )
        }
        None => Ok(engine),
    }
}

fn named(spec: &SandboxSpec, environment: &Environment) -> Result<EngineChoice> {
    match environment
        .get("GATEWORK_ENGINE")
        .filter(|name| !name.is_empty())
    {
        Some(name) if spec.engine == EngineChoice::Auto => {
            let known = EngineChoice::NAMES.iter().find(|(known, _)| known == name);
            known.map(|(_, choice)| *choice).ok_or_else(|| {
                anyhow!("GATEWORK_ENGINE is {name:?}; use docker, bubblewrap or kubernetes")
            })
        }
        _ => Ok(spec.engine),
    }
}

/// How long a task may pause for transient failures. Only Kubernetes has those, so the pipeline sets
/// this among that engine's keys.
pub fn patience(spec: &SandboxSpec) -> std::time::Duration {
    spec.kubernetes.patience
}
