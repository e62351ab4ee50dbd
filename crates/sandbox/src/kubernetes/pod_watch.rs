//! Keeps the last known state of a Job's pod up to date.

use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::api::core;
use kube::ResourceExt;
use kube::api::DynamicObject;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::namespace::Namespace;
use super::status::{self, PodPhase};
use crate::TransientError;

/// A task that watches one pod. It ends when the last clone is dropped.
#[derive(Clone)]
pub struct PodWatch {
    pub state: watch::Receiver<PodState>,
    _task: Arc<AbortOnDropHandle<()>>,
}

pub struct PodState {
    /// The name is empty while there is no pod.
    pub name: String,
    pub phase: PodPhase,
    /// The pod's `status`, as the API gives it.
    pub status: Value,
}

impl PodWatch {
    pub fn start(namespace: Namespace, job_uid: String) -> Self {
        let (sender, state) = watch::channel(PodState {
            name: String::new(),
            phase: PodPhase::Absent,
            status: Value::Null,
        });
        let task = tokio::spawn(watch_until_lost(namespace, job_uid, sender));
        Self {
            state,
            _task: Arc::new(AbortOnDropHandle::new(task)),
        }
    }
}

/// After a broken connection, the library resumes where it was, or lists the pods again. A pod that
/// is lost stays lost, so the watch ends there.
async fn watch_until_lost(namespace: Namespace, job_uid: String, state: watch::Sender<PodState>) {
    let label = format!("batch.kubernetes.io/controller-uid={job_uid}");
    let query = watcher::Config::default().labels(&label);
    let mut events = watcher::watcher(namespace.api::<core::v1::Pod>(), query)
        .default_backoff()
        .boxed();
    let mut tracker = PodTracker {
        namespace,
        state,
        first_pod: None,
        is_listed: false,
    };
    while let Some(event) = events.next().await {
        let Some(phase) = tracker.handle(event) else {
            continue;
        };
        let is_lost = matches!(phase, PodPhase::Lost(_));
        tracker.state.send_if_modified(|state| {
            let has_changed = state.phase != phase;
            state.phase = phase;
            has_changed
        });
        if is_lost {
            return;
        }
    }
}

struct PodTracker {
    namespace: Namespace,
    state: watch::Sender<PodState>,
    /// The name of the first pod that the Job made. Any later one is ignored.
    first_pod: Option<String>,
    /// Whether that pod has been seen since the latest listing began.
    is_listed: bool,
}

impl PodTracker {
    /// Returns the pod's phase, if the event says something about it.
    fn handle(&mut self, event: watcher::Result<Event<DynamicObject>>) -> Option<PodPhase> {
        match event {
            Ok(Event::Init) => {
                self.is_listed = false;
                None
            }
            Ok(Event::InitApply(pod) | Event::Apply(pod)) => {
                let is_deleted = pod.metadata.deletion_timestamp.is_some();
                self.update(pod, is_deleted)
            }
            Ok(Event::Delete(pod)) => self.update(pod, true),
            Ok(Event::InitDone) => {
                let has_vanished = self.first_pod.is_some() && !self.is_listed;
                has_vanished.then(status::deleted)
            }
            Err(
                watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error),
            ) => {
                let error = self.namespace.explain(error);
                if error.is::<TransientError>() {
                    return None;
                }
                Some(PodPhase::Broken(error.to_string()))
            }
            Err(_) => None,
        }
    }

    fn update(&mut self, mut pod: DynamicObject, is_deleted: bool) -> Option<PodPhase> {
        let name = pod.name_any();
        if *self.first_pod.get_or_insert_with(|| name.clone()) != name {
            return None;
        }
        let status = pod.data["status"].take();
        let phase = status::phase(&status, is_deleted);
        self.state.send_replace(PodState {
            name,
            phase: phase.clone(),
            status,
        });
        self.is_listed = true;
        Some(phase)
    }
}
