//! The life of a Job: made, waited for, and removed whatever becomes of its work.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use k8s_openapi::api::{batch, core};
use kube::ResourceExt;
use kube::api::{DeleteParams, DynamicObject, ListParams, PostParams, Preconditions};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::Cluster;
use super::access::Namespace;
use super::manifest::{Blueprint, DAEMON_LABEL, LIFE_LABEL};
use super::pod::Pod;
use super::status::Phase;
use crate::TransientError;

/// How often a Job that has no pod is asked why.
const GLANCE: Duration = Duration::from_secs(2);

/// Dropping it removes the Job.
pub struct ClusterJob {
    pub pod: Pod,
    name: String,
    chores: TaskTracker,
}

impl Cluster {
    /// Returns once every container of its pod runs.
    pub(super) async fn launch(&self, blueprint: &Blueprint<'_>) -> Result<ClusterJob> {
        let (labels, mut ordinal) = (blueprint.labels(&self.owner.instance, &self.owner.life), 0);
        let job = loop {
            let manifest = blueprint.job(&blueprint.name(&self.owner.instance, ordinal), &labels);
            let (namespace, chores) = (self.namespace.clone(), self.owner.chores.clone());
            // In a task of its own, so that a Job whose work is stopped just now is still removed.
            let made = create(namespace, serde_json::from_value(manifest)?, chores);
            match self.owner.chores.spawn(made).await?? {
                Some(job) => break job,
                None => ordinal += 1,
            }
        };
        job.until_ready(blueprint).await?;
        blueprint.request.task_context.go_on();
        Ok(job)
    }

    /// Removes the Jobs of the daemons that this repository had before.
    pub(super) async fn remove_leftovers(&self) -> Result<()> {
        let own = format!(
            "{DAEMON_LABEL}={},{LIFE_LABEL}!={}",
            self.owner.instance, self.owner.life
        );
        let (jobs, query) = (
            self.namespace.api::<batch::v1::Job>(),
            ListParams::default().labels(&own),
        );
        for job in self.namespace.ask(jobs.list(&query)).await? {
            remove(&self.namespace, &job.name_any(), job.uid()).await?;
        }
        Ok(())
    }
}

/// None where the name is taken.
async fn create(
    namespace: Namespace,
    manifest: DynamicObject,
    chores: TaskTracker,
) -> Result<Option<ClusterJob>> {
    let jobs = namespace.api::<batch::v1::Job>();
    let made = namespace.ask(async {
        match jobs.create(&PostParams::default(), &manifest).await {
            Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => Ok(None),
            made => made.map(Some),
        }
    });
    let Some(made) = made.await? else {
        return Ok(None);
    };
    let uid = made.uid().context("the cluster gave the Job no id")?;
    Ok(Some(ClusterJob {
        pod: Pod::follow(namespace, uid),
        name: made.name_any(),
        chores,
    }))
}

async fn remove(namespace: &Namespace, name: &str, uid: Option<String>) -> Result<()> {
    let only_it = Preconditions {
        uid,
        resource_version: None,
    };
    let (jobs, how) = (
        namespace.api::<batch::v1::Job>(),
        DeleteParams::background().preconditions(only_it),
    );
    let removed = namespace.ask(async {
        match jobs.delete(name, &how).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => Ok(()),
            removed => removed.map(drop),
        }
    });
    removed.await
}

impl ClusterJob {
    async fn until_ready(&self, blueprint: &Blueprint<'_>) -> Result<()> {
        let (request, started) = (blueprint.request, Instant::now());
        let (mut seen, patience) = (self.pod.seen.clone(), request.spec.kubernetes.patience);
        let mut shown = None;
        loop {
            let has_changed = tokio::time::timeout(GLANCE, seen.changed()).await.is_ok();
            let phase = seen.borrow_and_update().phase.clone();
            let waits = match phase {
                Phase::Ready => return Ok(()),
                Phase::Lost(why) => return Err(TransientError(why).into()),
                Phase::Broken(why) => bail!(why),
                Phase::OutOfMemory => bail!("the sandbox's `memory` is too little for it to start"),
                Phase::ServiceEnded(number, how) => {
                    return Err(super::service::ended(request, number, &how));
                }
                Phase::Absent if !has_changed => check_refusal(&self.pod).await.map(|()| None)?,
                Phase::Absent => None,
                Phase::Pending(why) => why,
            };
            // A wait of a moment, as for the last pod to go, is no news.
            if waits != shown && (waits.is_none() || started.elapsed() >= GLANCE) {
                match &waits {
                    Some(why) => request.task_context.hold_up(why.clone()),
                    None => request.task_context.go_on(),
                }
                shown = waits.clone();
            }
            // A short patience is no reason to give up on an image that is being pulled.
            let limit = if waits.is_some() {
                patience
            } else {
                patience.max(Duration::from_secs(600))
            };
            if started.elapsed() > limit {
                let why = waits.unwrap_or(format!("the pod of the Job {} didn't start", self.name));
                bail!("{why}; it was given {}", humantime::format_duration(limit));
            }
        }
    }
}

/// Only an event tells why the Job's controller can't make its pod.
async fn check_refusal(pod: &Pod) -> Result<()> {
    let query = ListParams::default().fields(&format!(
        "involvedObject.uid={},reason=FailedCreate",
        pod.job
    ));
    let events = pod.namespace.api::<core::v1::Event>();
    let events = pod.namespace.ask(events.list(&query)).await?;
    let Some(said) = events
        .items
        .last()
        .and_then(|event| event.data["message"].as_str())
    else {
        return Ok(());
    };
    let refusal = said.split_once("is forbidden: ").map(|(_, why)| why);
    let why = format!("the cluster made no pod: {}", refusal.unwrap_or(said));
    let is_final =
        (refusal.is_some() || said.contains("denied")) && !said.contains("exceeded quota");
    Err(if is_final {
        anyhow!(why)
    } else {
        TransientError(why).into()
    })
}

impl Drop for ClusterJob {
    fn drop(&mut self) {
        let (namespace, name, uid) = (
            self.pod.namespace.clone(),
            self.name.clone(),
            self.pod.job.clone(),
        );
        self.chores.spawn(async move {
            for pause in [1, 2, 4, 8, 16, 32, 64] {
                match remove(&namespace, &name, Some(uid.clone())).await {
                    Ok(()) => break,
                    Err(error) => tracing::warn!("can't remove the Job {name}: {error:#}"),
                }
                tokio::time::sleep(Duration::from_secs(pause)).await;
            }
        });
    }
}
