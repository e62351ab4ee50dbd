//! Writes the Job for one sandbox. The Job holds no command and no variable of the work's. Those go
//! in with each `exec`, so that nobody who may list Jobs can read them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use gatework_core::pipeline::Service;
use gatework_core::record::Digest;
use serde_json::{Value, json};

use crate::SandboxRequest;
use crate::layout::USER;

/// The name of the container that runs the sandbox's image.
pub const WORK: &str = "work";
/// The name of the container that moves files in and out. With it, an image needs no `tar`, and the
/// work can't replace the one that is used.
pub const HELPER: &str = "helper";
const SERVICE_PREFIX: &str = "service-";

/// The NetworkPolicy selects the pods on which this label is `none`.
const NETWORK_LABEL: &str = "gatework.network";
/// A Job gets this much time for pulling images and moving files.
const SETUP_TIME: Duration = Duration::from_secs(15 * 60);
/// With the rest of a Job's name and its pod's suffix, this fits the 63 characters of a label.
const MAX_NAME_PREFIX: usize = 40;

/// This volume replaces the usual `/dev/shm`, which holds only 64 MiB.
const SHARED_MEMORY: &str = "shared-memory";
/// The first process of a container reaps orphans, and waits on an input that never ends.
const IDLE_SCRIPT: &str = "trap exit TERM; exec 3<&0; while :; do read -r _ <&3 & wait; done";

pub struct JobManifest<'a> {
    kind: JobKind,
    pub request: &'a SandboxRequest,
    pub image: &'a str,
    /// This tells the Job's work from the other work of the same node.
    work_id: String,
    /// A folder that is writable beside `/gatework` and `/tmp`.
    pub extra_folder: Option<PathBuf>,
    /// The names of the variables to take from Secrets.
    pub secrets: &'a [String],
}

#[derive(Clone, Copy)]
pub enum JobKind {
    Gate,
    Layer,
    Agent,
    Probe,
}

impl JobKind {
    fn name(self) -> &'static str {
        match self {
            Self::Gate => "gate",
            Self::Layer => "layer",
            Self::Agent => "agent",
            Self::Probe => "probe",
        }
    }
}

impl<'a> JobManifest<'a> {
    pub fn new(kind: JobKind, request: &'a SandboxRequest, work_id: String) -> Result<Self> {
        Ok(Self {
            kind,
            request,
            image: super::image(&request.spec, &request.environment)?,
            work_id,
            extra_folder: None,
            secrets: &[],
        })
    }

    /// `ordinal` tells apart the Jobs that do the same work at once.
    pub fn name(&self, daemon_id: &str, ordinal: u32) -> String {
        let task = &self.request.task_context.name;
        let kind = self.kind.name();
        let hash = Digest::of([daemon_id, task, kind, &self.work_id, &ordinal.to_string()]);

        let task_words = task.split(|c: char| !c.is_ascii_alphanumeric());
        let mut words = vec!["gatework"];
        words.extend(task_words.filter(|word| !word.is_empty()));
        let mut prefix = words.join("-").to_lowercase();
        prefix.truncate(MAX_NAME_PREFIX);
        let prefix = prefix.trim_end_matches('-');
        format!("{prefix}-{kind}-{:.10}", hash.short())
    }

    /// The labels that describe the work. The Job's owner adds its own.
    pub fn labels(&self) -> BTreeMap<String, String> {
        let has_network = self.request.spec.network;
        let labels = [
            ("app.kubernetes.io/managed-by", "gatework"),
            ("app.kubernetes.io/component", self.kind.name()),
            (NETWORK_LABEL, if has_network { "open" } else { "none" }),
        ];
        BTreeMap::from(labels.map(|(name, value)| (name.into(), value.into())))
    }

    pub fn to_json(&self, name: &str, labels: &BTreeMap<String, String>) -> Value {
        let task = &self.request.task_context;
        let annotations = json!({
            "gatework.work": task.name,
            "kubectl.kubernetes.io/default-container": WORK,
        });
        let deadline = task
            .time
            .saturating_add(self.request.spec.kubernetes.patience)
            .saturating_add(SETUP_TIME);
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": deadline.as_secs().min(i32::MAX as u64),
                "ttlSecondsAfterFinished": 60,
                "template": {
                    "metadata": {"labels": labels, "annotations": annotations},
                    "spec": self.pod_spec(),
                },
            },
        })
    }

    fn pod_spec(&self) -> Value {
        let spec = &self.request.spec;
        let placement = &spec.kubernetes;
        let tolerations: Value = placement
            .tolerations
            .iter()
            .map(|key| json!({"key": key, "operator": "Exists"}))
            .collect();
        let pull_secrets: Value = placement
            .pull_secrets
            .iter()
            .map(|name| json!({"name": name}))
            .collect();
        let mut volumes: Vec<Value> = self
            .volume_mounts()
            .iter()
            .map(|mount| json!({"name": mount["name"], "emptyDir": {"sizeLimit": spec.disk.to_string()}}))
            .collect();
        let shared_memory = json!({"medium": "Memory", "sizeLimit": spec.memory.to_string()});
        volumes.push(json!({"name": SHARED_MEMORY, "emptyDir": shared_memory}));
        let sidecars: Value = spec
            .services
            .values()
            .enumerate()
            .map(|(number, service)| self.sidecar(number, service))
            .collect();
        json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": self.kind.name(),
            "serviceAccountName": placement.service_account,
            "nodeSelector": placement.node_selector,
            "tolerations": tolerations,
            "imagePullSecrets": pull_secrets,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": volumes,
            "initContainers": sidecars,
            "containers": [self.work_container(), self.helper_container()],
        })
    }

    /// The writable folders, which the work and the helper share.
    fn volume_mounts(&self) -> Vec<Value> {
        let mut folders = vec![PathBuf::from("/gatework"), PathBuf::from("/tmp")];
        if let Some(folder) = &self.extra_folder {
            folders.push(folder.clone());
        }
        folders
            .iter()
            .enumerate()
            .map(|(number, path)| json!({"name": format!("files-{number}"), "mountPath": path}))
            .collect()
    }

    fn work_container(&self) -> Value {
        let spec = &self.request.spec;
        let resources = resources(spec.memory, spec.memory, spec.cpus);
        let mut container = self.idle_container(WORK, self.image, resources);
        let mut mounts = self.volume_mounts();
        mounts.push(json!({"name": SHARED_MEMORY, "mountPath": "/dev/shm"}));
        container["volumeMounts"] = json!(mounts);
        // A layer is made of the writable folders alone, so nothing may be installed anywhere else.
        let is_read_only = self.request.task_context.makes_layer;
        container["securityContext"]["readOnlyRootFilesystem"] = json!(is_read_only);
        let from_secret = |variable: &String| {
            let (name, key) = &spec.kubernetes.secrets[variable];
            json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}})
        };
        container["env"] = self.secrets.iter().map(from_secret).collect();
        container
    }

    fn helper_container(&self) -> Value {
        let spec = &self.request.spec;
        // A quota may ask every container for a limit of CPUs. Setting `cpus` is enough to meet it.
        let cpus = spec.cpus.and(Some(1.0));
        let resources = side_resources(16 << 20, 256 << 20, cpus);
        let mut container = self.idle_container(HELPER, &spec.kubernetes.helper_image, resources);
        container["securityContext"]["readOnlyRootFilesystem"] = json!(true);
        container
    }

    /// A container that runs nothing of its image's, and waits to be given commands.
    fn idle_container(&self, name: &str, image: &str, resources: Value) -> Value {
        let mut container = container(name, image, USER, resources);
        container["command"] = json!(["/bin/sh", "-c", IDLE_SCRIPT]);
        container["workingDir"] = json!("/");
        container["stdin"] = json!(true);
        container["volumeMounts"] = json!(self.volume_mounts());
        container
    }

    fn sidecar(&self, number: usize, service: &Service) -> Value {
        let spec = &self.request.spec;
        let resources = side_resources(spec.memory.min(256 << 20), spec.memory, spec.cpus);
        let user = service.user.unwrap_or(USER);
        let mut sidecar = container(&service_container(number), &service.image, user, resources);
        sidecar["restartPolicy"] = json!("Always");
        sidecar["args"] = match &service.run {
            Some(run) => run.argv().iter().map(|word| escape(word)).collect(),
            None => Value::Null,
        };
        sidecar["env"] = service
            .env
            .iter()
            .map(|(name, value)| json!({"name": name, "value": escape(value)}))
            .collect();
        sidecar
    }
}

/// The name of the container of the service with this number.
pub fn service_container(number: usize) -> String {
    format!("{SERVICE_PREFIX}{number}")
}

/// The number of the service that a container runs, if it runs one.
pub fn service_number(container: &str) -> Option<usize> {
    container.strip_prefix(SERVICE_PREFIX)?.parse().ok()
}

fn container(name: &str, image: &str, user: u32, resources: Value) -> Value {
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "resources": resources,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsUser": user,
            "runAsGroup": user,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
        },
    })
}

fn resources(memory_request: u64, memory_limit: u64, cpus: Option<f64>) -> Value {
    let mut resources = json!({
        "requests": {"memory": memory_request.to_string(), "cpu": "100m"},
        "limits": {"memory": memory_limit.to_string()},
    });
    if let Some(cpus) = cpus {
        let millicores = format!("{}m", (cpus * 1000.0).round());
        resources["requests"]["cpu"] = json!(millicores);
        resources["limits"]["cpu"] = json!(millicores);
    }
    resources
}

/// The resources of a container beside the work, which reserves next to no CPU.
fn side_resources(memory_request: u64, memory_limit: u64, cpus: Option<f64>) -> Value {
    let mut resources = resources(memory_request, memory_limit, cpus);
    resources["requests"]["cpu"] = json!("10m");
    resources
}

/// Keeps the kubelet from expanding `$(NAME)`.
fn escape(text: &str) -> String {
    text.replace('$', "$$")
}
