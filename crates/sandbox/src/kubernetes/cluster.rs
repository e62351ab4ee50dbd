//! The backend for one namespace of one cluster. It starts the pods of gates, and remembers what
//! probe pods have found out about images and the network.

use std::collections::{BTreeMap, HashMap};

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use gatework_core::pipeline::SandboxSpec;
use gatework_core::record::{NetworkPolicy, Oid, SandboxFacts};
use gatework_core::sync::lock;

use super::gate_pod::{self, GatePod};
use super::job::{ClusterJob, JobOwner};
use super::manifest::{JobKind, JobManifest, WORK};
use super::namespace::Namespace;
use super::network::{self, PodTraffic};

use super::{image, service};
use crate::keyed_mutex::KeyedMutex;
use crate::retry::transient;
use crate::{Backend, ProgressCallback, Sandbox, SandboxRequest};

/// For this long, `status` trusts what a node said about the image behind a tag.
pub const IMAGE_MAX_AGE: Duration = Duration::from_secs(60);

pub struct Cluster {
    pub namespace: Namespace,
    owner: Arc<JobOwner>,
    /// The keys of this map and of the locks come from [`probe_key`].
    probes: Mutex<HashMap<String, PodProbe>>,
    probe_locks: KeyedMutex,
}

/// The findings of a pod that no NetworkPolicy of gatework's selects. Only a node can tell which
/// image a name means, and only such a pod can tell whether a policy has anything to block.
#[derive(Clone)]
struct PodProbe {
    image_id: String,
    has_network: bool,
    /// When a pod last had that image. This is `None` once the id has expired.
    confirmed: Option<Instant>,
}

impl Cluster {
    pub fn new(namespace: Namespace, owner: Arc<JobOwner>) -> Self {
        Self {
            namespace,
            owner,
            probes: Mutex::default(),
            probe_locks: KeyedMutex::new(),
        }
    }

    /// Creates a Job, and returns once every container of its pod runs.
    pub async fn launch(&self, manifest: &JobManifest<'_>) -> Result<ClusterJob> {
        self.owner.launch(&self.namespace, manifest).await
    }

    /// The id that the sandbox's image has on a node now. This starts a pod unless one had the
    /// image a moment ago.
    pub async fn current_image_id(&self, request: &SandboxRequest) -> Result<String> {
        // A digest can't come to mean another image.
        let is_pinned = image(&request.spec, &request.environment)?.contains('@');
        if !is_pinned {
            self.forget_probe_unless_recent(&probe_key(request)?);
        }
        Ok(self.probe(request).await?.image_id)
    }

    /// Makes the next call of `current_image_id` ask a node again.
    pub fn expire_image_ids(&self) {
        for probe in lock(&self.probes).values_mut() {
            probe.confirmed = None;
        }
    }

    fn forget_probe_unless_recent(&self, key: &str) {
        let mut probes = lock(&self.probes);
        let confirmed = probes.get(key).and_then(|probe| probe.confirmed);
        if confirmed.is_none_or(|time| time.elapsed() >= IMAGE_MAX_AGE) {
            probes.remove(key);
        }
    }

    /// Starts a probe pod, unless the findings of one are known.
    async fn probe(&self, request: &SandboxRequest) -> Result<PodProbe> {
        let key = probe_key(request)?;
        let request = online_without_services(request);
        let _guard = self.probe_locks.take(&key).await;
        if let Some(probe) = lock(&self.probes).get(&key) {
            return Ok(probe.clone());
        }
        let manifest = JobManifest::new(JobKind::Probe, &request, key.clone())?;
        let job = self.launch(&manifest).await?;
        let has_network = network::has_network(&job.pod).await?;
        let probe = PodProbe {
            image_id: job.pod.image_id(WORK),
            has_network,
            confirmed: Some(Instant::now()),
        };
        lock(&self.probes).insert(key, probe.clone());
        Ok(probe)
    }

    async fn start_gate(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        layer: Option<&str>,
        view: Oid,
    ) -> Result<GatePod> {
        let makes_layer = request.task_context.makes_layer;
        let kind = if makes_layer {
            JobKind::Layer
        } else {
            JobKind::Gate
        };
        let manifest = JobManifest::new(kind, request, format!("{view} {layer:?}"))?;
        let is_offline = !request.spec.network;
        let can_prove_policy = is_offline && self.deny_network(&manifest).await?;
        let job = self.launch(&manifest).await?;

        let key = probe_key(request)?;
        let image_id = job.pod.image_id(WORK);
        self.confirm_image_id(&key, &image_id);
        if facts.image_id != Some(image_id) {
            lock(&self.probes).remove(&key);
            if layer.is_some() || makes_layer {
                return Err(transient(format!(
                    "{} is another image on this node than its layer is for; name it by its digest",
                    manifest.image
                )));
            }
        }

        let test_policy = async {
            if !is_offline {
                return Ok(None);
            }
            network::until_cut_off(&job.pod, &self.namespace).await?;
            Ok(Some(if can_prove_policy {
                NetworkPolicy::Enforced
            } else {
                NetworkPolicy::Unknown
            }))
        };
        let (network_policy, (), ()) = tokio::try_join!(
            test_policy,
            gate_pod::populate(&job.pod, request, layer, view),
            service::until_ready(&job.pod, request),
        )?;
        Ok(GatePod::new(job, request.clone(), network_policy))
    }

    /// Makes sure that a policy denies the Job's pod all traffic. Returns whether a connection that
    /// then fails will prove that the cluster enforces the policy.
    async fn deny_network(&self, manifest: &JobManifest<'_>) -> Result<bool> {
        let labels = self.owner.labels(manifest);
        let traffic = network::ensure_deny_all(&self.namespace, &labels).await?;
        if traffic == PodTraffic::SomeLetIn {
            return Ok(false);
        }
        Ok(self.probe(manifest.request).await?.has_network)
    }

    /// Notes that a pod has just started with this image, if that is the one that its probe had.
    fn confirm_image_id(&self, key: &str, image_id: &str) {
        if let Some(probe) = lock(&self.probes).get_mut(key)
            && probe.image_id == image_id
        {
            probe.confirmed = Some(Instant::now());
        }
    }
}

#[async_trait]
impl Backend for Cluster {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    async fn prepare(
        &self,
        request: &SandboxRequest,
        _progress: ProgressCallback<'_>,
    ) -> Result<SandboxFacts> {
        Ok(SandboxFacts {
            image: image(&request.spec, &request.environment)?.into(),
            image_id: Some(self.probe(request).await?.image_id),
            // Only a kubelet's own settings can limit a pod's processes.
            unenforced: vec!["pids".into()],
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
        let start = self.start_gate(request, facts, layer, view);
        let gate = request.task_context.unless_stopped(start).await?;
        Ok(Box::new(gate))
    }

    async fn has_layer(&self, request: &SandboxRequest, id: &str) -> Result<bool> {
        Ok(gate_pod::layer_file(request, id).is_file())
    }

    fn can_mount_host_folders(&self) -> bool {
        false
    }
}

/// Requests with the same key have the same image on the same nodes, and so can share a probe.
pub fn probe_key(request: &SandboxRequest) -> Result<String> {
    let image = image(&request.spec, &request.environment)?;
    let nodes = &request.spec.kubernetes.node_selector;
    Ok(format!("{image} {nodes:?}"))
}

/// The request for a probe's or an agent's pod, which has the network and no services.
pub fn online_without_services(request: &SandboxRequest) -> SandboxRequest {
    let spec = SandboxSpec {
        network: true,
        services: BTreeMap::new(),
        ..SandboxSpec::clone(&request.spec)
    };
    SandboxRequest {
        spec: spec.into(),
        ..request.clone()
    }
}
