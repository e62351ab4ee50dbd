//! The life of a Job: it is created, waited for, and removed whatever becomes of its work.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use backon::{ExponentialBuilder, Retryable};
use k8s_openapi::api::{batch, core};
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams, Preconditions};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::manifest::JobManifest;
use super::namespace::Namespace;
use super::pod::Pod;
use super::service;
use super::status::PodPhase;
use crate::SandboxRequest;
use crate::retry::transient;

/// The value of this label is the same for all the daemons of one repository on one machine.
const DAEMON_LABEL: &str = "gatework.daemon";
/// The value of this label tells a daemon's Jobs from those of the daemons before it.
const PROCESS_LABEL: &str = "gatework.life";

/// A Job that has no pod is asked why at this interval.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A shorter wait, as for the previous pod to go, is not shown to the user.
const SHORTEST_REPORTED_WAIT: Duration = Duration::from_secs(2);
/// A pod that is starting gets at least this long, since a short `patience` is no reason to give up
/// on an image that is being pulled.
const MIN_START_TIME: Duration = Duration::from_secs(600);
/// The pauses between the tries to remove a Job double from one second.
const REMOVAL_PAUSES: ExponentialBuilder = ExponentialBuilder::new().with_max_times(6);

/// A Job whose pod runs. Dropping this removes the Job.
pub struct ClusterJob {
    pub pod: Pod,
    name: String,
    tasks: TaskTracker,
}

/// The daemon, as the owner of Jobs.
pub struct JobOwner {
    daemon_id: String,
    process_id: String,
    /// These tasks create and remove Jobs.
    tasks: TaskTracker,
}

impl JobOwner {
    pub fn new(daemon_id: &str) -> Self {
        Self {
            daemon_id: daemon_id.into(),
            process_id: format!("{:016x}", fastrand::u64(..)),
            tasks: TaskTracker::new(),
        }
    }

    /// All the labels that a Job of this owner and its pod get.
    pub fn labels(&self, manifest: &JobManifest) -> BTreeMap<String, String> {
        let mut labels = manifest.labels();
        labels.insert(DAEMON_LABEL.into(), self.daemon_id.clone());
        labels.insert(PROCESS_LABEL.into(), self.process_id.clone());
        labels
    }

    /// Creates a Job, and returns once every container of its pod runs.
    pub async fn launch(
        &self,
        namespace: &Namespace,
        manifest: &JobManifest<'_>,
    ) -> Result<ClusterJob> {
        let labels = self.labels(manifest);
        let mut ordinal = 0;
        let job = loop {
            let name = manifest.name(&self.daemon_id, ordinal);
            let object = serde_json::from_value(manifest.to_json(&name, &labels))?;
            // Creating has a task of its own, so that a Job is still removed if its work is stopped
            // just now.
            let creating = create(namespace.clone(), object, self.tasks.clone());
            match self.tasks.spawn(creating).await?? {
                Some(job) => break job,
                None => ordinal += 1,
            }
        };
        job.until_ready(manifest.request).await?;
        manifest.request.task_context.end_wait();
        Ok(job)
    }

    /// Removes the Jobs of the daemons that this repository had before.
    pub async fn remove_leftovers(&self, namespace: &Namespace) -> Result<()> {
        let of_earlier_daemons = format!(
            "{DAEMON_LABEL}={},{PROCESS_LABEL}!={}",
            self.daemon_id, self.process_id
        );
        let query = ListParams::default().labels(&of_earlier_daemons);
        let jobs = namespace.api::<batch::v1::Job>();
        for job in namespace.send(jobs.list(&query)).await? {
            remove(namespace, &job.name_any(), job.uid()).await?;
        }
        Ok(())
    }

    /// Gives the removals that are under way a moment to finish. The next daemon removes the rest.
    pub async fn finish_removals(&self) {
        self.tasks.close();
        let _ = tokio::time::timeout(Duration::from_secs(10), self.tasks.wait()).await;
    }
}

impl ClusterJob {
    async fn until_ready(&self, request: &SandboxRequest) -> Result<()> {
        let started = Instant::now();
        let patience = request.spec.kubernetes.patience;
        let mut state = self.pod.subscribe();
        let mut reported_reason = None;
        loop {
            let change = tokio::time::timeout(POLL_INTERVAL, state.changed()).await;
            let has_changed = change.is_ok();
            let phase = state.borrow_and_update().phase.clone();
            let wait_reason = match phase {
                PodPhase::Ready => return Ok(()),
                PodPhase::Lost(reason) => return Err(transient(reason)),
                PodPhase::Broken(reason) => bail!(reason),
                PodPhase::OutOfMemory => {
                    bail!("the sandbox's `memory` is too little for it to start")
                }
                PodPhase::ServiceEnded { number, how } => {
                    return Err(service::ended_error(request, number, &how));
                }
                PodPhase::Absent => {
                    if !has_changed {
                        ensure_pod_was_not_refused(&self.pod).await?;
                    }
                    None
                }
                PodPhase::Pending(reason) => reason,
            };

            let is_worth_reporting =
                wait_reason.is_none() || started.elapsed() >= SHORTEST_REPORTED_WAIT;
            if wait_reason != reported_reason && is_worth_reporting {
                match &wait_reason {
                    Some(reason) => request.task_context.report_wait(reason.clone()),
                    None => request.task_context.end_wait(),
                }
                reported_reason = wait_reason.clone();
            }

            let limit = match wait_reason {
                Some(_) => patience,
                None => patience.max(MIN_START_TIME),
            };
            if started.elapsed() > limit {
                let reason = wait_reason
                    .unwrap_or_else(|| format!("the pod of the Job {} didn't start", self.name));
                bail!(
                    "{reason}; it was given {}",
                    humantime::format_duration(limit)
                );
            }
        }
    }
}

impl Drop for ClusterJob {
    fn drop(&mut self) {
        let namespace = self.pod.namespace.clone();
        let name = self.name.clone();
        let uid = self.pod.job_uid.clone();
        self.tasks.spawn(async move {
            let remove_or_warn = || async {
                let removed = remove(&namespace, &name, Some(uid.clone())).await;
                removed
                    .inspect_err(|error| tracing::warn!("can't remove the Job {name}: {error:#}"))
            };
            let _ = remove_or_warn.retry(REMOVAL_PAUSES).await;
        });
    }
}

/// Returns `None` if the name is taken.
async fn create(
    namespace: Namespace,
    object: DynamicObject,
    tasks: TaskTracker,
) -> Result<Option<ClusterJob>> {
    let jobs = namespace.api::<batch::v1::Job>();
    let request = async {
        match jobs.create(&PostParams::default(), &object).await {
            Ok(job) => Ok(Some(job)),
            Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => Ok(None),
            Err(error) => Err(error),
        }
    };
    let Some(job) = namespace.send(request).await? else {
        return Ok(None);
    };
    let uid = job.uid().context("the cluster gave the Job no id")?;
    Ok(Some(ClusterJob {
        pod: Pod::of_job(namespace, uid),
        name: job.name_any(),
        tasks,
    }))
}

/// The uid keeps this from removing a later Job of the same name.
async fn remove(namespace: &Namespace, name: &str, uid: Option<String>) -> Result<()> {
    let jobs = namespace.api::<batch::v1::Job>();
    let params = DeleteParams::background().preconditions(Preconditions {
        uid,
        resource_version: None,
    });
    let request = async {
        match jobs.delete(name, &params).await {
            Ok(_) => Ok(()),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            Err(error) => Err(error),
        }
    };
    namespace.send(request).await
}

/// Fails if the Job's controller can't create the pod. Only an event tells why.
async fn ensure_pod_was_not_refused(pod: &Pod) -> Result<()> {
    let fields = format!("involvedObject.uid={},reason=FailedCreate", pod.job_uid);
    let query = ListParams::default().fields(&fields);
    let api = pod.namespace.api::<core::v1::Event>();
    let events = pod.namespace.send(api.list(&query)).await?;
    let latest = events.items.last();
    let Some(message) = latest.and_then(|event| event.data["message"].as_str()) else {
        return Ok(());
    };
    let prohibition = message.split_once("is forbidden: ").map(|(_, rest)| rest);
    let reason = format!(
        "the cluster made no pod: {}",
        prohibition.unwrap_or(message)
    );
    let is_refusal = prohibition.is_some() || message.contains("denied");
    if is_refusal && !message.contains("exceeded quota") {
        return Err(anyhow!(reason));
    }
    Err(transient(reason))
}
