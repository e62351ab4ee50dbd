//! Sandboxes as Jobs of a Kubernetes cluster. All goes in and comes out through its API.

mod access;
mod berth;
mod files;
mod gate;
mod job;
mod manifest;
mod network;
mod pod;
pub mod relay;
mod service;
mod status;
mod visit;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use access::credentials;
use access::{Access, Namespace};
use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
pub use berth::{AgentPod, WorkspaceReader};
use gate::GatePod;
use manifest::{Blueprint, WORK};
use tokio_util::task::TaskTracker;
pub use visit::{ExecFailure, PodExec};

use super::{Backend, ProgressCallback, Sandbox, SandboxRequest, TransientError};
use crate::keyed_mutex::KeyedMutex;
use gatework_core::environment::Environment;
use gatework_core::pipeline::{Image, Placement, SandboxSpec};
use gatework_core::record::{Digest, NetworkPolicy, Oid, SandboxFacts};
use gatework_core::sync::lock;

/// The image for a sandbox that names none, so that a pipeline needs no change for a cluster.
pub const IMAGE_VARIABLE: &str = "GATEWORK_KUBERNETES_IMAGE";

/// How long a node's word on what a tag means will do for `status`.
const IMAGE_AGE: Duration = Duration::from_secs(60);
/// How long a command waits for that word. After that the image counts as unknown.
const IMAGE_PATIENCE: Duration = Duration::from_secs(20);

/// The connections of one daemon.
pub struct Clusters {
    owner: Arc<Owner>,
    open: Mutex<HashMap<Digest, Arc<Cluster>>>,
    opening: KeyedMutex,
    /// When a pod last failed to tell an image's id, by the image and placement.
    unanswered: Mutex<HashMap<String, Instant>>,
}

struct Owner {
    instance: String,
    life: String,
    /// Making and removing Jobs.
    chores: TaskTracker,
}

/// One namespace of one cluster.
pub struct Cluster {
    namespace: Namespace,
    owner: Arc<Owner>,
    /// By image and placement.
    sightings: Mutex<HashMap<String, Sighting>>,
    probing: KeyedMutex,
    /// Once a gate has got through, one that doesn't may only have been unlucky.
    has_leaked: AtomicBool,
}

/// What a pod found that no NetworkPolicy of gatework's selects.
#[derive(Clone)]
struct Sighting {
    image_id: String,
    reaches_out: bool,
    /// When a pod last had that image. None once it is in doubt.
    confirmed: Option<Instant>,
}

impl Clusters {
    pub fn new(instance: &str) -> Self {
        let life = format!("{:016x}", fastrand::u64(..));
        let owner = Owner {
            instance: instance.into(),
            life,
            chores: TaskTracker::new(),
        }
        .into();
        Self {
            owner,
            open: Mutex::default(),
            opening: KeyedMutex::new(),
            unanswered: Mutex::default(),
        }
    }

    /// The first connection to a namespace clears it of leftovers. A cluster that has never answered
    /// is an error at once, and no setback.
    pub async fn connect(
        &self,
        placement: &Placement,
        environment: &Environment,
    ) -> Result<Arc<Cluster>> {
        let access = Access::find(
            placement.context.as_ref(),
            placement.namespace.as_ref(),
            environment,
        )?;
        let digest = access.digest();
        let _turn = self.opening.take(&digest.short()).await;
        if let Some(cluster) = lock(&self.open).get(&digest) {
            return Ok(cluster.clone());
        }
        let (namespace, owner) = (access.open().await?, self.owner.clone());
        let cluster = Arc::new(Cluster {
            namespace,
            owner,
            sightings: Mutex::default(),
            probing: KeyedMutex::new(),
            has_leaked: false.into(),
        });
        cluster
            .remove_leftovers()
            .await
            .map_err(|error| anyhow!("{error:#}"))?;
        let mut open = lock(&self.open);
        // A kubeconfig whose token is renewed is a new one each time.
        if open.len() >= 16 {
            open.clear();
        }
        open.insert(digest, cluster.clone());
        Ok(cluster)
    }

    /// The id that the sandbox's image has on a node now. None where no pod could tell in time.
    pub async fn image_id(&self, request: &SandboxRequest) -> Option<String> {
        let key = Cluster::sighting_key(request).ok()?;
        if lock(&self.unanswered)
            .get(&key)
            .is_some_and(|time| time.elapsed() < IMAGE_AGE)
        {
            return None;
        }
        let ask = async {
            let cluster = self
                .connect(&request.spec.kubernetes, &request.environment)
                .await?;
            // A digest can't come to mean another image.
            let is_pinned = image(&request.spec, &request.environment)?.contains('@');
            let is_recent = |sighting: &Sighting| {
                sighting
                    .confirmed
                    .is_some_and(|time| time.elapsed() < IMAGE_AGE)
            };
            lock(&cluster.sightings)
                .retain(|other, sighting| *other != key || is_pinned || is_recent(sighting));
            cluster.sighting(request).await
        };
        let sighting = tokio::time::timeout(IMAGE_PATIENCE, ask)
            .await
            .ok()
            .and_then(Result::ok);
        if sighting.is_none() {
            lock(&self.unanswered).insert(key, Instant::now());
        }
        sighting.map(|sighting| sighting.image_id)
    }

    pub fn doubt_images(&self) {
        lock(&self.unanswered).clear();
        for cluster in lock(&self.open).values() {
            lock(&cluster.sightings)
                .values_mut()
                .for_each(|sighting| sighting.confirmed = None);
        }
    }

    /// Lets the Jobs that are being removed go. What is left is the next daemon's to remove.
    pub async fn settle(&self) {
        self.owner.chores.close();
        let _ = tokio::time::timeout(Duration::from_secs(10), self.owner.chores.wait()).await;
    }
}

pub fn image<'a>(spec: &'a SandboxSpec, environment: &'a Environment) -> Result<&'a str> {
    let named = if let Image::Named(name) = &spec.image {
        Some(name)
    } else {
        None
    };
    let image = named.or(environment
        .get(IMAGE_VARIABLE)
        .filter(|name| !name.is_empty()));
    image.map(String::as_str).with_context(|| {
        format!("a pod can't use this machine's programs; give the sandbox an `image`, or set {IMAGE_VARIABLE}")
    })
}

/// The same with the network and no service.
fn bare(request: &SandboxRequest) -> SandboxRequest {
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

fn blueprint<'a>(
    kind: &'a str,
    request: &'a SandboxRequest,
    subject: String,
) -> Result<Blueprint<'a>> {
    let image = image(&request.spec, &request.environment)?;
    Ok(Blueprint {
        kind,
        request,
        image,
        subject,
        folder: None,
        secrets: &[],
    })
}

impl Cluster {
    fn sighting_key(request: &SandboxRequest) -> Result<String> {
        let image = image(&request.spec, &request.environment)?;
        Ok(format!(
            "{image} {:?}",
            request.spec.kubernetes.node_selector
        ))
    }

    /// Only a node can tell what an image's name means, and only a pod with no policy whether
    /// there is anything for a policy to block.
    async fn sighting(&self, request: &SandboxRequest) -> Result<Sighting> {
        let (key, request) = (Self::sighting_key(request)?, bare(request));
        let _turn = self.probing.take(&key).await;
        if let Some(sighting) = lock(&self.sightings).get(&key) {
            return Ok(sighting.clone());
        }
        let job = self
            .launch(&blueprint("probe", &request, key.clone())?)
            .await?;
        let reaches_out = network::reaches_out(&job.pod).await?;
        let confirmed = Some(Instant::now());
        let sighting = Sighting {
            image_id: job.pod.image_id(WORK),
            reaches_out,
            confirmed,
        };
        lock(&self.sightings).insert(key, sighting.clone());
        Ok(sighting)
    }

    async fn open(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        layer: Option<&str>,
        view: Oid,
    ) -> Result<GatePod> {
        let kind = if request.task_context.makes_layer {
            "layer"
        } else {
            "gate"
        };
        let blueprint = blueprint(kind, request, format!("{view} {layer:?}"))?;
        let can_tell = !request.spec.network
            && !network::deny_all(
                &self.namespace,
                &blueprint.labels(&self.owner.instance, &self.owner.life),
            )
            .await?
            && self.sighting(request).await?.reaches_out;
        let job = self.launch(&blueprint).await?;
        if let Some(sighting) = lock(&self.sightings).get_mut(&Self::sighting_key(request)?)
            && sighting.image_id == job.pod.image_id(WORK)
        {
            sighting.confirmed = Some(Instant::now());
        }
        if facts.image_id != Some(job.pod.image_id(WORK)) {
            lock(&self.sightings).remove(&Self::sighting_key(request)?);
            if layer.is_some() || request.task_context.makes_layer {
                let image = blueprint.image;
                let why = format!(
                    "{image} is another image on this node than its layer is for; name it by its digest"
                );
                return Err(TransientError(why).into());
            }
        }
        let mut gate = GatePod {
            job,
            request: request.clone(),
            policy: None,
            oom_kills: 0,
        };
        let policy = async {
            if request.spec.network {
                return Ok(None);
            }
            let leaks = network::reaches_out(&gate.job.pod).await?;
            let has_leaked = self.has_leaked.fetch_or(leaks, Ordering::Relaxed);
            Ok(Some(match leaks {
                true => NetworkPolicy::NotEnforced,
                false if can_tell && !has_leaked => NetworkPolicy::Enforced,
                false => NetworkPolicy::Unknown,
            }))
        };
        let services = service::until_ready(&gate.job.pod, request);
        (gate.policy, (), ()) = tokio::try_join!(policy, gate.populate(layer, view), services)?;
        Ok(gate)
    }
}

#[async_trait]
impl Backend for Cluster {
    async fn prepare(
        &self,
        request: &SandboxRequest,
        _: ProgressCallback<'_>,
    ) -> Result<SandboxFacts> {
        Ok(SandboxFacts {
            image: image(&request.spec, &request.environment)?.into(),
            image_id: Some(self.sighting(request).await?.image_id),
            // Only a kubelet's own settings can limit a pod's processes.
            unenforced: vec!["pids".into()],
            ..request.facts("kubernetes")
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
            request
                .task_context
                .unless_stopped(self.open(request, facts, layer, view))
                .await?,
        ))
    }

    async fn has_layer(&self, request: &SandboxRequest, id: &str) -> Result<bool> {
        Ok(gate::layer_file(request, id).is_file())
    }

    fn is_local(&self) -> bool {
        false
    }
}
