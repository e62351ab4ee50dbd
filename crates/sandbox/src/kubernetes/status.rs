//! What a pod's status means for the work in it.

use serde_json::Value;

use super::manifest::WORK;
use gatework_core::text::last_words;

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// The Job has made no pod yet.
    Absent,
    /// With the reason, where it waits for a node.
    Pending(Option<String>),
    Ready,
    /// Another pod may fare better.
    Lost(String),
    /// Only a person can mend it.
    Broken(String),
    /// The service with this number has ended, and how.
    ServiceEnded(usize, String),
    /// Under cgroup v2 the kernel ends the whole container for that.
    OutOfMemory,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

fn containers(status: &Value) -> impl Iterator<Item = &Value> + Clone {
    items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]))
}

pub fn image_id<'a>(status: &'a Value, container: &str) -> &'a str {
    containers(status)
        .find(|it| it["name"] == container)
        .map_or("", |it| text(&it["imageID"]))
}

pub fn phase(status: &Value, is_deleted: bool) -> Phase {
    let condition = |kind: &str, holds: &str| {
        items(&status["conditions"]).find(|it| it["type"] == kind && it["status"] == holds)
    };
    if let Some(disruption) = condition("DisruptionTarget", "True") {
        return Phase::Lost(format!(
            "the pod was evicted ({})",
            text(&disruption["message"])
        ));
    }
    if is_deleted {
        return Phase::Lost("the pod was deleted".into());
    }
    if let Some(reason) = status["reason"].as_str() {
        return Phase::Lost(format!(
            "the pod was ended ({reason}: {})",
            text(&status["message"])
        ));
    }
    if let Some(phase) = containers(status).find_map(of_container) {
        return phase;
    }
    // Its containers' statuses stay as the node last told them.
    if condition("ContainersReady", "True")
        .and(condition("Ready", "False"))
        .is_some()
    {
        return Phase::Lost("the pod's node stopped answering".into());
    }
    if let Some(phase) = containers(status).find_map(of_service) {
        return phase;
    }
    match condition("Ready", "True") {
        Some(_) => Phase::Ready,
        None => Phase::Pending(condition("PodScheduled", "False").map(|unplaced| {
            let why = text(&unplaced["message"]);
            let why = why.split(" preemption: ").next().unwrap_or(why);
            format!(
                "the pod can't be scheduled: {}",
                why.trim_end_matches(['.', ','])
            )
        })),
    }
}

fn service_number(container: &Value) -> Option<usize> {
    text(&container["name"])
        .strip_prefix("service-")?
        .parse()
        .ok()
}

fn of_container(container: &Value) -> Option<Phase> {
    let (image, state) = (text(&container["image"]), &container["state"]);
    let (waiting, ended) = (&state["waiting"], &state["terminated"]);
    let said = text(&waiting["message"]);
    Some(match (text(&waiting["reason"]), text(&ended["reason"])) {
        ("ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable", _) => Phase::Lost(format!(
            "the node can't pull the image {image} ({said:.400})"
        )),
        ("InvalidImageName" | "CreateContainerConfigError" | "CreateContainerError", _) => {
            Phase::Broken(format!("the pod can't start: {said}"))
        }
        _ if !ended.is_object() || service_number(container).is_some() => return None,
        (_, "OOMKilled") if container["name"] == WORK => Phase::OutOfMemory,
        (_, "StartError" | "ContainerCannotRun") => Phase::Broken(format!(
            "the image {image} can't run /bin/sh ({})",
            text(&ended["message"])
        )),
        (_, reason) => Phase::Lost(format!(
            "the pod's container `{}` ended ({reason}, exit code {})",
            text(&container["name"]),
            ended["exitCode"]
        )),
    })
}

fn of_service(container: &Value) -> Option<Phase> {
    let ended = ["state", "lastState"].map(|key| &container[key]["terminated"]);
    let ended = ended.into_iter().find(|ended| ended.is_object())?;
    let how = format!(
        "it exited with {} ({})",
        ended["exitCode"],
        last_words(text(&ended["message"]))
    );
    Some(Phase::ServiceEnded(service_number(container)?, how))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The test cluster's node has cgroup v1 and room to spare, so it shows none of these.
    #[test]
    fn only_the_works_own_memory_is_held_against_it() {
        let ended = |name| {
            let state = json!({"terminated": {"reason": "OOMKilled", "exitCode": 137}});
            json!({"containerStatuses": [{"name": name, "state": state}]})
        };
        let is_lost =
            |status: &Value, is_deleted| matches!(phase(status, is_deleted), Phase::Lost(_));
        assert_eq!(phase(&ended(WORK), false), Phase::OutOfMemory);
        assert!(is_lost(&ended("helper"), false) && is_lost(&ended(WORK), true));
        let mut evicted = ended(WORK);
        (evicted["reason"], evicted["message"]) = (json!("Evicted"), json!("low on memory"));
        assert_eq!(
            phase(&evicted, false),
            Phase::Lost("the pod was ended (Evicted: low on memory)".into())
        );
    }
}
