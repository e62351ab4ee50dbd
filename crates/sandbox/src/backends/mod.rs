//! Chooses the engine for each sandbox, and passes questions about a sandbox on to that engine.

mod auto;
pub mod proxy;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Agent, EngineChoice, Image, Isolation, SandboxSpec};
use gatework_core::record::Toolchain;
use tokio::task::spawn_blocking;

use self::auto::AutoProvider;
use crate::agent::{AgentIsolation, ContainerRequest};
use crate::backend::BackendProvider;
use crate::bubblewrap::BubblewrapProvider;
use crate::docker::{DockerProvider, Endpoint};
use crate::fingerprint::Fingerprints;
use crate::kubernetes::KubernetesProvider;
use crate::named_tools::NamedTools;
use crate::{Backend, ProgressCallback, SandboxRequest, VirtualMachine};

/// This variable names the image for a sandbox that has none, so that a pipeline can run in a
/// cluster unchanged.
pub const IMAGE_VARIABLE: &str = "GATEWORK_KUBERNETES_IMAGE";

/// These variables decide which engine is used, beside PATH and HOME.
pub const ENGINE_VARIABLES: &[&str] = &[
    "GATEWORK_ENGINE",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
    "DOCKER_TLS_VERIFY",
    "DOCKER_CERT_PATH",
    "KUBECONFIG",
    IMAGE_VARIABLE,
];

/// All the engines of one process.
pub struct Backends {
    /// Each engine's provider, by the engine's name.
    providers: BTreeMap<&'static str, Arc<dyn BackendProvider>>,
    docker: Arc<DockerProvider>,
    bubblewrap: Arc<BubblewrapProvider>,
    fingerprints: Arc<Fingerprints>,
    tools: NamedTools,
    /// Asking a remote engine for a toolchain starts a sandbox, which a mere query must not do.
    may_ask_remote_engines: bool,
}

impl Backends {
    /// The labels mark the containers of this daemon and of the repository's daemons before it, on
    /// this machine and on others. Sandboxes on this machine keep their files below `scratch`.
    pub fn new(local_label: &str, remote_label: &str, scratch: PathBuf) -> Self {
        let docker = Arc::new(DockerProvider::new(local_label));
        let bubblewrap = Arc::new(BubblewrapProvider::new(scratch));
        let mut providers = BTreeMap::new();
        for &(name, engine) in EngineChoice::NAMES {
            let provider: Arc<dyn BackendProvider> = match engine {
                EngineChoice::Auto => Arc::new(AutoProvider::new(&docker, &bubblewrap)),
                EngineChoice::Docker => docker.clone(),
                EngineChoice::Bubblewrap => bubblewrap.clone(),
                EngineChoice::Kubernetes => Arc::new(KubernetesProvider::new(remote_label)),
            };
            providers.insert(name, provider);
        }
        Self {
            providers,
            docker,
            bubblewrap,
            fingerprints: Arc::default(),
            tools: NamedTools::default(),
            may_ask_remote_engines: true,
        }
    }

    /// For a process that only asks about toolchains. No container has its label, so it removes none.
    pub fn for_queries() -> Self {
        Self {
            may_ask_remote_engines: false,
            ..Self::new("none", "none", PathBuf::new())
        }
    }

    /// Connects to the engine that a sandbox is to run on.
    pub async fn choose(
        &self,
        spec: &SandboxSpec,
        environment: &Environment,
    ) -> Result<Arc<dyn Backend>> {
        ensure_engine_can_run(spec, environment)?;
        let provider = self.provider(spec, environment);
        provider.connect(spec, environment).await
    }

    /// Whether a sandbox runs on other machines, and so borrows nothing from this one.
    pub fn is_remote(&self, spec: &SandboxSpec, environment: &Environment) -> bool {
        self.provider(spec, environment).is_remote()
    }

    /// The files through which an agent could reach an engine, and so its own gates. Docker's always
    /// count, since it would mount any folder for whoever asks.
    pub fn access_files(&self, spec: &SandboxSpec, environment: &Environment) -> Vec<PathBuf> {
        let mut files = self.docker.access_files(environment);
        files.extend(self.provider(spec, environment).access_files(environment));
        files.dedup();
        files
    }

    /// Fails unless Docker can confine an agent on this machine. Returns the virtual machine that its
    /// containers are in, if any.
    pub async fn check_local_containers(
        &self,
        environment: &Environment,
    ) -> Result<Option<VirtualMachine>> {
        let docker = self.docker.connect_as(environment).await?;
        if !docker.can_confine() {
            bail!("the Docker engine is not on this machine, so it can't be given the workspace");
        }
        let machine = docker.virtual_machine();
        if let Some(machine) = &machine {
            machine.linux_gatework()?;
        }
        Ok(machine)
    }

    /// Returns a container of the sandbox's image for an agent, which is still to be opened.
    pub async fn agent_container(
        &self,
        request: &ContainerRequest<'_>,
        progress: ProgressCallback<'_>,
    ) -> Result<Box<dyn AgentIsolation>> {
        let SandboxRequest {
            spec, environment, ..
        } = request.sandbox;
        let provider = self.image_provider(spec, environment);
        if provider.is_remote() {
            ensure_engine_can_run(spec, environment)?;
        }
        provider.agent_container(request, progress).await
    }

    /// The names of the variables that an agent gets from its engine, in place of the submitter's.
    /// Fails if the agent needs a variable that only another engine or isolation would supply.
    pub fn supplied_secrets(&self, agent: &Agent, request: &SandboxRequest) -> Result<Vec<String>> {
        let SandboxRequest {
            spec, environment, ..
        } = request;
        let mut supplied = Vec::new();
        if agent.isolation == Isolation::Container {
            supplied = self
                .image_provider(spec, environment)
                .supplied_secrets(agent, spec);
        }
        for name in &agent.pass_env {
            if environment.contains_key(name) || supplied.contains(name) {
                continue;
            }
            for provider in self.providers.values() {
                if let Some(explanation) = provider.explain_missing_secret(name, agent, spec) {
                    bail!(explanation);
                }
            }
        }
        Ok(supplied)
    }

    /// Gives a sandbox the `tools` that it names, as the submitter would find them in `root`. An image
    /// must have them itself.
    pub async fn lend_tools(&self, request: &mut SandboxRequest, root: &Path) -> Result<()> {
        let spec = &request.spec;
        let borrows = spec.image == Image::Host && !self.is_remote(spec, &request.environment);
        if borrows && !spec.tools.is_empty() {
            request.spec = self.tools.lend(request, root).await?.into();
        }
        Ok(())
    }

    /// The fingerprints of what a sandbox borrows from this machine.
    pub async fn fingerprints(&self, request: &SandboxRequest) -> Result<BTreeMap<String, String>> {
        if self.is_remote(&request.spec, &request.environment) {
            return Ok(BTreeMap::new());
        }
        let fingerprints = self.fingerprints.clone();
        let request = request.clone();
        spawn_blocking(move || fingerprints.for_request(&request)).await?
    }

    /// What a sandbox would hold now, as far as that can be told. A remote engine may have to start
    /// a sandbox to find out.
    pub async fn toolchain(&self, request: &SandboxRequest) -> Toolchain {
        let provider = self.image_provider(&request.spec, &request.environment);
        if provider.is_remote() && !self.may_ask_remote_engines {
            return Toolchain::default();
        }
        let mut parts = self.fingerprints(request).await.unwrap_or_default();
        parts.extend(provider.image_ids(request).await);
        parts.into_iter().collect()
    }

    /// Forgets which images and tools the names stood for, as is needed before a person runs a goal.
    pub fn expire_names(&self) {
        self.tools.forget();
        for provider in self.providers.values() {
            provider.expire_image_ids();
        }
    }

    /// Forgets all that is known of toolchains. A landing rests on nothing that was found out earlier.
    pub async fn expire_toolchains(&self) {
        self.expire_names();
        let fingerprints = self.fingerprints.clone();
        let _ = spawn_blocking(move || fingerprints.forget()).await;
    }

    /// Gives up the unpacked trees that sandboxes share. Dropping the result removes their files,
    /// which blocks.
    pub fn release_lower_dirs(&self) -> impl Send + use<> {
        self.bubblewrap.lower_dirs.release()
    }

    /// Removes a layer's image from the Docker engine that holds it, and returns its size in bytes.
    pub async fn remove_layer(&self, id: &str, dry_run: bool, endpoint: Endpoint) -> Result<u64> {
        let docker = self.docker.connect_to(endpoint).await?;
        docker.remove_layer(id, dry_run).await
    }

    /// Removes the containers that an earlier daemon left, if Docker answers.
    pub async fn remove_local_leftovers(&self, environment: &Environment) {
        // The first connection to an engine does that.
        if let Err(error) = self.docker.connect_as(environment).await {
            tracing::debug!("no containers to recover: {error:#}");
        }
    }

    /// Removes what earlier daemons left on other machines for these sandboxes.
    pub async fn remove_remote_leftovers(&self, specs: &[&SandboxSpec], environment: &Environment) {
        for (name, provider) in &self.providers {
            let mut its_specs = specs.to_vec();
            its_specs.retain(|spec| engine_or_auto(spec, environment).name() == *name);
            provider
                .remove_remote_leftovers(&its_specs, environment)
                .await;
        }
    }

    /// Lets the engines finish their work in the background, before the process ends.
    pub async fn shut_down(&self) {
        for provider in self.providers.values() {
            provider.shut_down().await;
        }
    }

    fn provider(&self, spec: &SandboxSpec, environment: &Environment) -> &dyn BackendProvider {
        &*self.providers[engine_or_auto(spec, environment).name()]
    }

    /// The provider that holds a sandbox's images, and the containers of its agents.
    fn image_provider(
        &self,
        spec: &SandboxSpec,
        environment: &Environment,
    ) -> &dyn BackendProvider {
        let provider = self.provider(spec, environment);
        if provider.runs_images() {
            provider
        } else {
            &*self.docker
        }
    }
}

/// How long a task may pause for transient failures. Only Kubernetes has those, so a pipeline sets
/// this among that engine's keys.
pub fn patience(spec: &SandboxSpec) -> Duration {
    spec.kubernetes.patience
}

/// The engine that the pipeline names, or else the one that `GATEWORK_ENGINE` does.
fn named_engine(spec: &SandboxSpec, environment: &Environment) -> Result<EngineChoice> {
    let name = environment
        .get("GATEWORK_ENGINE")
        .map_or("", String::as_str);
    if spec.engine != EngineChoice::Auto || name.is_empty() {
        return Ok(spec.engine);
    }
    match EngineChoice::NAMES.iter().find(|(known, _)| *known == name) {
        Some((_, engine)) => Ok(*engine),
        None => bail!("GATEWORK_ENGINE is {name:?}; use docker, bubblewrap or kubernetes"),
    }
}

/// An unknown name is an error only when a sandbox is to start. Until then it counts as `auto`.
fn engine_or_auto(spec: &SandboxSpec, environment: &Environment) -> EngineChoice {
    named_engine(spec, environment).unwrap_or(EngineChoice::Auto)
}

/// The error blames `GATEWORK_ENGINE`, since a pipeline that names its engine was checked when it
/// was read.
fn ensure_engine_can_run(spec: &SandboxSpec, environment: &Environment) -> Result<()> {
    let engine = named_engine(spec, environment)?;
    if let Some((problem, hint)) = spec.beyond(engine) {
        bail!(
            "GATEWORK_ENGINE is {}, but {problem}; {hint}",
            engine.name()
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn naming(engine: &str) -> Environment {
        Environment::from([("GATEWORK_ENGINE".into(), engine.into())])
    }

    #[test]
    fn the_environment_chooses_for_a_sandbox_that_names_no_engine() {
        let backends = Backends::for_queries();
        let spec = SandboxSpec::default();
        assert!(backends.is_remote(&spec, &naming("kubernetes")));
        assert!(!backends.is_remote(&spec, &naming("")));
    }

    #[test]
    fn the_pipelines_engine_wins_over_the_environments() {
        let spec = SandboxSpec {
            engine: EngineChoice::Bubblewrap,
            ..SandboxSpec::default()
        };
        assert!(!Backends::for_queries().is_remote(&spec, &naming("kubernetes")));
    }

    #[tokio::test]
    async fn an_unknown_engine_is_refused_when_a_sandbox_is_to_start() {
        let backends = Backends::for_queries();
        let spec = SandboxSpec::default();
        let environment = naming("other");
        assert!(!backends.is_remote(&spec, &environment));
        let error = backends.choose(&spec, &environment).await.err().unwrap();
        assert!(
            error
                .to_string()
                .starts_with(r#"GATEWORK_ENGINE is "other""#)
        );
    }

    #[test]
    fn dockers_socket_counts_beside_the_access_files_of_another_engine() {
        let mut environment = naming("kubernetes");
        environment.insert("DOCKER_HOST".into(), "unix:///some/socket".into());
        environment.insert("KUBECONFIG".into(), "/some/config".into());
        let files = Backends::for_queries().access_files(&SandboxSpec::default(), &environment);
        assert_eq!(
            files[..2],
            ["/some/socket", "/some/config"].map(PathBuf::from)
        );
    }
}
