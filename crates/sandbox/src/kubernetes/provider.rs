//! Keeps a daemon's connections to clusters, and answers for Kubernetes before one is made.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use gatework_core::environment::Environment;
use gatework_core::pipeline::Placement;
use gatework_core::record::Digest;
use gatework_core::sync::lock;

use super::access::ClusterAccess;
use super::cluster::{Cluster, IMAGE_MAX_AGE, probe_key};
use super::job::JobOwner;
use crate::SandboxRequest;
use crate::keyed_mutex::KeyedMutex;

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

    /// The first connection to a namespace removes the Jobs that earlier daemons left there.
    pub async fn cluster(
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
    pub async fn image_id(&self, request: &SandboxRequest) -> Option<String> {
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

    pub fn expire_image_ids(&self) {
        lock(&self.failed_probes).clear();
        for cluster in lock(&self.connections).values() {
            cluster.expire_image_ids();
        }
    }

    pub async fn shut_down(&self) {
        self.owner.finish_removals().await;
    }
}
