//! Keeps a daemon's connections to clusters, and answers for Kubernetes before one is made.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Agent, Placement, SandboxSpec};
use gatework_core::record::{Digest, Toolchain};
use gatework_core::sync::lock;

use super::access::{ClusterAccess, credential_files};
use super::agent_pod::AgentPod;
use super::cluster::{Cluster, IMAGE_MAX_AGE, probe_key};
use super::job::JobOwner;
use crate::agent::{AgentIsolation, ContainerRequest, is_passed};
use crate::backend::BackendProvider;
use crate::keyed_mutex::KeyedMutex;
use crate::{Backend, ProgressCallback, SandboxRequest};

/// A command waits this long to learn an image's id. After that, the image counts as unknown.
const IMAGE_ID_TIMEOUT: Duration = Duration::from_secs(20);
/// A kubeconfig whose token is renewed makes a new connection each time, so they can't all be kept.
const MAX_CONNECTIONS: usize = 16;

pub struct KubernetesProvider {
    owner: Arc<JobOwner>,
    /// The keys of this map and of the locks are the digests of [`ClusterAccess`].
    connections: Mutex<HashMap<Digest, Arc<Cluster>>>,
    connection_locks: KeyedMutex,
    /// When a pod last failed to tell an image's id, by [`probe_key`].
    failed_probes: Mutex<HashMap<String, Instant>>,
}

impl KubernetesProvider {
    /// `daemon_id` labels the Jobs of this daemon, and of the repository's daemons before it.
    pub fn new(daemon_id: &str) -> Self {
        Self {
            owner: Arc::new(JobOwner::new(daemon_id)),
            connections: Mutex::default(),
            connection_locks: KeyedMutex::new(),
            failed_probes: Mutex::default(),
        }
    }

    /// A sandbox with no image for its pods is refused before the cluster is contacted.
    async fn cluster_for_pods(
        &self,
        spec: &SandboxSpec,
        environment: &Environment,
    ) -> Result<Arc<Cluster>> {
        super::image(spec, environment)?;
        self.cluster(&spec.kubernetes, environment).await
    }

    /// The first connection to a namespace removes the Jobs that earlier daemons left there.
    async fn cluster(
        &self,
        placement: &Placement,
        environment: &Environment,
    ) -> Result<Arc<Cluster>> {
        let access = ClusterAccess::find(
            placement.context.as_deref(),
            placement.namespace.as_deref(),
            environment,
        )?;
        let digest = access.digest();
        let _guard = self.connection_locks.take(&digest.short()).await;
        if let Some(cluster) = lock(&self.connections).get(&digest) {
            return Ok(cluster.clone());
        }
        let namespace = access.connect().await?;
        // The error loses its type, so that a cluster which has never answered is not tried again.
        let removed = self.owner.remove_leftovers(&namespace).await;
        removed.map_err(|error| anyhow!("{error:#}"))?;

        let cluster = Arc::new(Cluster::new(namespace, self.owner.clone()));
        let mut connections = lock(&self.connections);
        if connections.len() >= MAX_CONNECTIONS {
            connections.clear();
        }
        connections.insert(digest, cluster.clone());
        Ok(cluster)
    }

    /// The id that the sandbox's image has on a node now, if a pod can tell in time.
    async fn image_id(&self, request: &SandboxRequest) -> Option<String> {
        let key = probe_key(request).ok()?;
        let last_failure = lock(&self.failed_probes).get(&key).copied();
        if last_failure.is_some_and(|time| time.elapsed() < IMAGE_MAX_AGE) {
            return None;
        }
        let ask = async {
            let cluster = self.cluster(&request.spec.kubernetes, &request.environment);
            cluster.await?.current_image_id(request).await
        };
        if let Ok(Ok(id)) = tokio::time::timeout(IMAGE_ID_TIMEOUT, ask).await {
            return Some(id);
        }
        lock(&self.failed_probes).insert(key, Instant::now());
        None
    }
}

#[async_trait]
impl BackendProvider for KubernetesProvider {
    async fn connect(
        &self,
        spec: &SandboxSpec,
        environment: &Environment,
    ) -> Result<Arc<dyn Backend>> {
        Ok(self.cluster_for_pods(spec, environment).await?)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn access_files(&self, environment: &Environment) -> Vec<PathBuf> {
        credential_files(environment)
    }

    fn runs_images(&self) -> bool {
        true
    }

    async fn image_ids(&self, request: &SandboxRequest) -> BTreeMap<String, String> {
        match self.image_id(request).await {
            Some(id) => BTreeMap::from([(Toolchain::IMAGE.into(), id)]),
            None => BTreeMap::new(),
        }
    }

    fn expire_image_ids(&self) {
        lock(&self.failed_probes).clear();
        for cluster in lock(&self.connections).values() {
            cluster.expire_image_ids();
        }
    }

    async fn agent_container(
        &self,
        request: &ContainerRequest<'_>,
        _progress: ProgressCallback<'_>,
    ) -> Result<Box<dyn AgentIsolation>> {
        let SandboxRequest {
            spec, environment, ..
        } = request.sandbox;
        let cluster = self.cluster_for_pods(spec, environment).await?;
        let secrets = self.supplied_secrets(request.agent, spec);
        Ok(Box::new(AgentPod::new(cluster, request, secrets)))
    }

    fn supplied_secrets(&self, agent: &Agent, spec: &SandboxSpec) -> Vec<String> {
        let names = spec.kubernetes.secrets.keys();
        names
            .filter(|name| is_passed(agent, name) && !agent.env.contains_key(*name))
            .cloned()
            .collect()
    }

    fn explain_missing_secret(
        &self,
        name: &str,
        agent: &Agent,
        spec: &SandboxSpec,
    ) -> Option<String> {
        if !spec.kubernetes.secrets.contains_key(name) {
            return None;
        }
        Some(format!(
            "{name} is not set, and agent `{}` gets it from `secrets` only in a pod, with `isolation: container`",
            agent.name
        ))
    }

    async fn remove_remote_leftovers(&self, specs: &[&SandboxSpec], environment: &Environment) {
        let mut placements: Vec<&Placement> = specs.iter().map(|spec| &spec.kubernetes).collect();
        placements.dedup();
        for placement in placements {
            // The first connection to a namespace removes its leftovers.
            if let Err(error) = self.cluster(placement, environment).await {
                tracing::warn!("can't remove the last daemon's Jobs yet: {error:#}");
            }
        }
    }

    async fn shut_down(&self) {
        self.owner.finish_removals().await;
    }
}
