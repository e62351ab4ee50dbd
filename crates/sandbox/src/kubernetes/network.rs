//! Cuts gates off with a NetworkPolicy, and finds out whether the cluster enforces it.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::api::networking;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{DynamicObject, ListParams, PostParams};
use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::manifest::HELPER;
use super::namespace::Namespace;
use super::pod::Pod;

const DENY_ALL_POLICY: &str = include_str!("network-policy.yaml");
const DIRECTIONS: [&str; 2] = ["Ingress", "Egress"];
const TRIES_UNTIL_CUT_OFF: u32 = 5;
const OR_ALLOW_NETWORK: &str = "or give the sandbox `network: true`";

/// This script connects to the API server. Every pod is told that address, so it is the one place
/// that is sure to be there.
const CONNECT_SCRIPT: &str = r#"command -v nc > /dev/null || exit 127
timeout 4 nc -w 2 "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT" < /dev/null > /dev/null 2>&1 && echo reached; :"#;

/// What the namespace's policies, taken together, say about the traffic of a pod.
#[derive(PartialEq)]
pub enum PodTraffic {
    AllDenied,
    /// Policies add up, and one of them lets other pods connect to this one.
    SomeLetIn,
}

/// Makes sure that pods with these labels are denied all traffic. It fails if another policy lets
/// any out.
pub async fn ensure_deny_all(
    namespace: &Namespace,
    labels: &BTreeMap<String, String>,
) -> Result<PodTraffic> {
    let api = namespace.api::<networking::v1::NetworkPolicy>();
    let policies = namespace.send(api.list(&ListParams::default())).await?;
    let specs: Vec<&Value> = policies
        .iter()
        .map(|policy| &policy.data["spec"])
        .filter(|spec| selects(spec, labels))
        .collect();
    let is_governed = |direction: &str| specs.iter().any(|spec| governs(spec, direction));
    if !DIRECTIONS.into_iter().all(is_governed) {
        create_deny_all(namespace, &policies.items).await?;
    }
    let opening = policies.iter().find(|policy| {
        let spec = &policy.data["spec"];
        selects(spec, labels) && allows_traffic(spec, "Egress")
    });
    if let Some(policy) = opening {
        bail!(
            "the NetworkPolicy `{}` lets gates reach the network; have it leave out the pods that \
             `gatework-gates` selects, {OR_ALLOW_NETWORK}",
            policy.metadata.name.as_deref().unwrap_or_default()
        );
    }
    if specs
        .into_iter()
        .any(|spec| allows_traffic(spec, "Ingress"))
    {
        Ok(PodTraffic::SomeLetIn)
    } else {
        Ok(PodTraffic::AllDenied)
    }
}

/// Fails unless the pod is cut off. Some network plugins apply a policy only just after a pod starts.
pub async fn until_cut_off(pod: &Pod, namespace: &Namespace) -> Result<()> {
    for _ in 0..TRIES_UNTIL_CUT_OFF {
        if !has_network(pod).await? {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    bail!(
        "the cluster doesn't enforce the NetworkPolicy for gates in the namespace `{}`, so checks \
         would have the network; use a network plugin that enforces policies, {OR_ALLOW_NETWORK}",
        namespace.name
    )
}

/// Whether the pod can open a connection to anything outside itself.
pub async fn has_network(pod: &Pod) -> Result<bool> {
    let printed = pod.run_script(HELPER, CONNECT_SCRIPT, &[]).await?;
    Ok(printed.trim() == "reached")
}

async fn create_deny_all(namespace: &Namespace, existing: &[DynamicObject]) -> Result<()> {
    let policy: DynamicObject = serde_saphyr::from_str(DENY_ALL_POLICY)?;
    let name = &policy.metadata.name;
    if existing.iter().any(|other| other.metadata.name == *name) {
        bail!(
            "the NetworkPolicy `gatework-gates` no longer covers gates; apply deploy/kubernetes/network-policy.yaml"
        );
    }
    let api = namespace.api::<networking::v1::NetworkPolicy>();
    let request = async {
        match api.create(&PostParams::default(), &policy).await {
            Ok(_) => Ok(true),
            // Another gate has just created the policy.
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(true),
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(false),
            Err(error) => Err(error),
        }
    };
    let exists = namespace.send(request).await?;
    if !exists {
        bail!(
            "the namespace `{}` has no NetworkPolicy for gates, and this account may not make one; \
             apply deploy/kubernetes/network-policy.yaml",
            namespace.name
        );
    }
    Ok(())
}

/// A policy whose selector can't be read is taken to select every pod.
fn selects(spec: &Value, labels: &BTreeMap<String, String>) -> bool {
    let selector = serde_json::from_value::<LabelSelector>(spec["podSelector"].clone()).ok();
    let selector = selector.and_then(|selector| Selector::try_from(selector).ok());
    selector.is_none_or(|selector| selector.matches(labels))
}

fn governs(spec: &Value, direction: &str) -> bool {
    let directions = spec["policyTypes"].as_array();
    directions.is_some_and(|directions| directions.contains(&direction.into()))
}

fn allows_traffic(spec: &Value, direction: &str) -> bool {
    let rules = spec[direction.to_lowercase()].as_array();
    governs(spec, direction) && rules.is_some_and(|rules| !rules.is_empty())
}
