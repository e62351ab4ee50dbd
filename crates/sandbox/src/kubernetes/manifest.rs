//! The Job for one sandbox. It holds no command and no variable of the work's: those go in with
//! each `exec`, so that nobody who may list Jobs can read them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use crate::{SandboxRequest, USER};
use gatework_core::pipeline::Service;
use gatework_core::record::Digest;

/// The container of the sandbox's image.
pub const WORK: &str = "work";
/// It moves files in and out, so that an image needs no `tar`, and the work can't stand in for it.
pub const HELPER: &str = "helper";
pub const DAEMON_LABEL: &str = "gatework.daemon";
/// Tells this daemon's Jobs from those of the daemons before it.
pub const LIFE_LABEL: &str = "gatework.life";
/// With the value `none`, the NetworkPolicy selects the pod.
pub const NETWORK_LABEL: &str = "gatework.network";
/// For pulling images and moving files.
const SLACK: Duration = Duration::from_secs(15 * 60);

/// The first process reaps orphans and waits, on an input that never ends.
const KEEPER: &str = "trap exit TERM; exec 3<&0; while :; do read -r _ <&3 & wait; done";

pub struct Blueprint<'a> {
    /// `gate`, `layer`, `agent` or `probe`.
    pub kind: &'a str,
    pub request: &'a SandboxRequest,
    pub image: &'a str,
    /// What tells this work from the node's other work.
    pub subject: String,
    /// One more writable folder.
    pub folder: Option<PathBuf>,
    /// The variables to take from Secrets.
    pub secrets: &'a [String],
}

pub fn service_container(number: usize) -> String {
    format!("service-{number}")
}

impl Blueprint<'_> {
    /// `ordinal` tells apart the Jobs that do the same work at once.
    pub fn name(&self, instance: &str, ordinal: u32) -> String {
        let whose = &self.request.task_context.name;
        let hash = Digest::of([
            instance,
            whose,
            self.kind,
            &self.subject,
            &ordinal.to_string(),
        ]);
        let words = whose
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty());
        let words = Vec::from_iter(["gatework"].into_iter().chain(words))
            .join("-")
            .to_lowercase();
        // With the suffix that its pod gets, it fits the 63 characters of a label.
        let words = words[..words.len().min(40)].trim_end_matches('-');
        format!("{words}-{}-{:.10}", self.kind, hash.short())
    }

    pub fn labels(&self, instance: &str, life: &str) -> BTreeMap<String, String> {
        let labels = [
            ("app.kubernetes.io/managed-by", "gatework"),
            ("app.kubernetes.io/component", self.kind),
            (DAEMON_LABEL, instance),
            (LIFE_LABEL, life),
            (
                NETWORK_LABEL,
                if self.request.spec.network {
                    "open"
                } else {
                    "none"
                },
            ),
        ];
        labels
            .map(|(name, value)| (name.into(), value.into()))
            .into()
    }

    pub fn job(&self, name: &str, labels: &BTreeMap<String, String>) -> Value {
        let (spec, task_context) = (&self.request.spec, &self.request.task_context);
        let placement = &spec.kubernetes;
        let folders = [PathBuf::from("/gatework"), "/tmp".into()];
        let folders = Vec::from_iter(folders.iter().chain(&self.folder).enumerate());
        let volumes = folders
            .iter()
            .map(|(n, _)| json!({"name": format!("files-{n}"), "emptyDir": {}}));
        let mounts = folders
            .iter()
            .map(|(n, path)| json!({"name": format!("files-{n}"), "mountPath": path}));
        let kept = |name, image, resources, is_read_only| {
            let mut kept = container(name, image, USER, resources);
            kept["securityContext"]["readOnlyRootFilesystem"] = json!(is_read_only);
            (kept["command"], kept["workingDir"]) = (json!(["/bin/sh", "-c", KEEPER]), json!("/"));
            (kept["stdin"], kept["volumeMounts"]) = (json!(true), mounts.clone().collect());
            kept
        };
        // A layer is made of the folders alone, so nothing may be installed anywhere else.
        let mut work = kept(
            WORK,
            self.image,
            resources([spec.memory; 2], spec.cpus),
            task_context.makes_layer,
        );
        work["env"] = Value::from_iter(self.secrets.iter().map(|variable| {
            let (name, key) = &placement.secrets[variable];
            json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": key}}})
        }));
        // Where a quota asks every container for a limit of CPUs, `cpus` is enough to meet it.
        let beside = |memory, cpus: Option<f64>| {
            let mut resources = resources(memory, cpus);
            resources["requests"]["cpu"] = json!("10m");
            resources
        };
        let helper = kept(
            HELPER,
            &placement.helper_image,
            beside([16 << 20, 256 << 20], spec.cpus.map(|_| 1.0)),
            true,
        );
        let services = spec.services.values().enumerate().map(|(number, service)| {
            sidecar(
                number,
                service,
                beside([spec.memory.min(256 << 20), spec.memory], spec.cpus),
            )
        });
        let pod = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "hostname": self.kind,
            "serviceAccountName": placement.service_account,
            "nodeSelector": placement.node_selector,
            "tolerations": Value::from_iter(placement.tolerations.iter().map(|key| json!({"key": key, "operator": "Exists"}))),
            "imagePullSecrets": Value::from_iter(placement.pull_secrets.iter().map(|name| json!({"name": name}))),
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "volumes": Value::from_iter(volumes),
            "initContainers": Value::from_iter(services),
            "containers": [work, helper],
        });
        let annotations = json!({"gatework.work": task_context.name, "kubectl.kubernetes.io/default-container": WORK});
        let deadline = task_context
            .time
            .saturating_add(placement.patience)
            .saturating_add(SLACK);
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": deadline.as_secs().min(i32::MAX as u64),
                "ttlSecondsAfterFinished": 60,
                "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
            },
        })
    }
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

fn resources([request, limit]: [u64; 2], cpus: Option<f64>) -> Value {
    let cpus = cpus.map(|cpus| format!("{}m", (cpus * 1000.0).round()));
    let mut resources = json!({
        "requests": {"memory": request.to_string(), "cpu": cpus.as_deref().unwrap_or("100m")},
        "limits": {"memory": limit.to_string()},
    });
    cpus.into_iter()
        .for_each(|cpus| resources["limits"]["cpu"] = cpus.into());
    resources
}

fn sidecar(number: usize, service: &Service, resources: Value) -> Value {
    // The kubelet would expand `$(NAME)`.
    let literal = |text: &String| text.replace('$', "$$");
    let user = service.user.unwrap_or(USER);
    let mut sidecar = container(&service_container(number), &service.image, user, resources);
    sidecar["restartPolicy"] = json!("Always");
    sidecar["args"] = json!(
        service
            .run
            .as_ref()
            .map(|run| Vec::from_iter(run.argv().iter().map(literal)))
    );
    sidecar["env"] = service
        .env
        .iter()
        .map(|(name, value)| json!({"name": name, "value": literal(value)}))
        .collect();
    sidecar
}
