//! Works out what a pod's status means for the work in it.

use gatework_core::text::last_words;
use serde_json::Value;

use super::manifest::{WORK, service_number};

#[derive(Clone, Debug, PartialEq)]
pub enum PodPhase {
    /// The Job has made no pod yet.
    Absent,
    /// The pod is starting. If it waits for a node, this holds the reason.
    Pending(Option<String>),
    Ready,
    /// The pod can't be used for this reason, but another pod may fare better.
    Lost(String),
    /// The pod can't be used for this reason, which only a person can fix.
    Broken(String),
    ServiceEnded {
        number: usize,
        how: String,
    },
    /// The work ran out of memory. Under cgroup v2, the kernel then ends its whole container.
    OutOfMemory,
}

pub fn phase(status: &Value, is_deleted: bool) -> PodPhase {
    if let Some(disruption) = condition(status, "DisruptionTarget", "True") {
        let message = text(&disruption["message"]);
        return PodPhase::Lost(format!("the pod was evicted ({message})"));
    }
    if is_deleted {
        return deleted();
    }
    if let Some(reason) = status["reason"].as_str() {
        let message = text(&status["message"]);
        return PodPhase::Lost(format!("the pod was ended ({reason}: {message})"));
    }
    if let Some(phase) = containers(status).find_map(container_failure) {
        return phase;
    }
    // When a node goes silent, the statuses of its containers stay as it last reported them.
    if condition(status, "ContainersReady", "True").is_some()
        && condition(status, "Ready", "False").is_some()
    {
        return PodPhase::Lost("the pod's node stopped answering".into());
    }
    if let Some(phase) = containers(status).find_map(service_failure) {
        return phase;
    }
    if condition(status, "Ready", "True").is_some() {
        return PodPhase::Ready;
    }
    PodPhase::Pending(scheduling_problem(status))
}

/// The phase of a pod that was deleted for no stated reason.
pub fn deleted() -> PodPhase {
    PodPhase::Lost("the pod was deleted".into())
}

/// The id of a container's image, or an empty text while that is unknown.
pub fn image_id<'a>(status: &'a Value, name: &str) -> &'a str {
    containers(status)
        .find(|container| container["name"] == name)
        .map_or("", |container| text(&container["imageID"]))
}

/// Finds any container that can't start, or one other than a service that has ended.
fn container_failure(container: &Value) -> Option<PodPhase> {
    let name = text(&container["name"]);
    let image = text(&container["image"]);

    let waiting = &container["state"]["waiting"];
    let message = text(&waiting["message"]);
    match text(&waiting["reason"]) {
        "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" => {
            let reason = format!("the node can't pull the image {image} ({message:.400})");
            return Some(PodPhase::Lost(reason));
        }
        "InvalidImageName" | "CreateContainerConfigError" | "CreateContainerError" => {
            return Some(PodPhase::Broken(format!("the pod can't start: {message}")));
        }
        _ => {}
    }

    let ended = &container["state"]["terminated"];
    if !ended.is_object() || service_number(name).is_some() {
        return None;
    }
    Some(match text(&ended["reason"]) {
        "OOMKilled" if name == WORK => PodPhase::OutOfMemory,
        "StartError" | "ContainerCannotRun" => {
            let message = text(&ended["message"]);
            PodPhase::Broken(format!("the image {image} can't run /bin/sh ({message})"))
        }
        reason => PodPhase::Lost(format!(
            "the pod's container `{name}` ended ({reason}, exit code {})",
            ended["exitCode"]
        )),
    })
}

/// The kubelet restarts a sidecar, so its end may already have moved into `lastState`.
fn service_failure(container: &Value) -> Option<PodPhase> {
    let number = service_number(text(&container["name"]))?;
    let ended = ["state", "lastState"]
        .into_iter()
        .map(|key| &container[key]["terminated"])
        .find(|ended| ended.is_object())?;
    let message = last_words(text(&ended["message"]));
    let how = format!("it exited with {} ({message})", ended["exitCode"]);
    Some(PodPhase::ServiceEnded { number, how })
}

fn scheduling_problem(status: &Value) -> Option<String> {
    let message = text(&condition(status, "PodScheduled", "False")?["message"]);
    let before_preemption = message.split(" preemption: ").next().unwrap_or(message);
    let reason = before_preemption.trim_end_matches(['.', ',']);
    Some(format!("the pod can't be scheduled: {reason}"))
}

fn condition<'a>(status: &'a Value, kind: &str, value: &str) -> Option<&'a Value> {
    items(&status["conditions"])
        .find(|condition| condition["type"] == kind && condition["status"] == value)
}

fn containers(status: &Value) -> impl Iterator<Item = &Value> {
    items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]))
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

/// The test cluster's node has cgroup v1 and memory to spare, so it shows none of these cases.
#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::manifest::HELPER;

    fn killed_for_memory(container: &str) -> Value {
        let state = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}});
        json!({"containerStatuses": [{"name": container, "state": state}]})
    }

    #[test]
    fn the_works_own_memory_is_held_against_it() {
        let status = killed_for_memory(WORK);
        assert_eq!(phase(&status, false), PodPhase::OutOfMemory);
    }

    #[test]
    fn the_helpers_memory_is_not_held_against_the_work() {
        let status = killed_for_memory(HELPER);
        assert!(matches!(phase(&status, false), PodPhase::Lost(_)));
    }

    #[test]
    fn a_deleted_pod_is_lost_however_its_work_ended() {
        let status = killed_for_memory(WORK);
        assert!(matches!(phase(&status, true), PodPhase::Lost(_)));
    }

    #[test]
    fn the_nodes_memory_is_not_held_against_the_work() {
        let mut status = killed_for_memory(WORK);
        status["reason"] = json!("Evicted");
        status["message"] = json!("low on memory");
        let reason = "the pod was ended (Evicted: low on memory)";
        assert_eq!(phase(&status, false), PodPhase::Lost(reason.into()));
    }
}
