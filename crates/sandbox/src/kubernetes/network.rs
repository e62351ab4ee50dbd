//! Cuts gates off with a NetworkPolicy, and finds out whether the cluster heeds it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::networking;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::{DynamicObject, ListParams, PostParams};
use kube::core::{Selector, SelectorExt};
use serde_json::Value;

use super::access::Namespace;
use super::manifest::HELPER;
use super::pod::Pod;

const POLICY: &str = include_str!("network-policy.yaml");

/// Every pod is told the API server's address, so it is the one place that is sure to be there.
const KNOCK: &str = r#"command -v nc > /dev/null || exit 127
timeout 4 nc -w 2 "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT" < /dev/null > /dev/null 2>&1 && echo reached; :"#;

pub async fn reaches_out(pod: &Pod) -> Result<bool> {
    Ok(pod.ask(HELPER, KNOCK, &[]).await?.trim() == "reached")
}

/// Makes sure that pods with these labels are denied all traffic. Policies add up, so it returns
/// whether another lets some through.
pub async fn deny_all(namespace: &Namespace, labels: &BTreeMap<String, String>) -> Result<bool> {
    let api = namespace.api::<networking::v1::NetworkPolicy>();
    let policies = namespace.ask(api.list(&ListParams::default())).await?;
    let selects = |spec: &&Value| {
        let selector = serde_json::from_value::<LabelSelector>(spec["podSelector"].clone()).ok();
        selector
            .and_then(|selector| Selector::try_from(selector).ok())
            .is_none_or(|it| it.matches(labels))
    };
    let specs = Vec::from_iter(
        policies
            .iter()
            .map(|policy| &policy.data["spec"])
            .filter(selects),
    );
    let governs = |spec: &Value, way: &str| {
        spec["policyTypes"]
            .as_array()
            .is_some_and(|ways| ways.contains(&way.into()))
    };
    if !["Ingress", "Egress"]
        .iter()
        .all(|way| specs.iter().any(|spec| governs(spec, way)))
    {
        let policy: DynamicObject = serde_saphyr::from_str(POLICY)?;
        if policies
            .iter()
            .any(|other| other.metadata.name == policy.metadata.name)
        {
            bail!(
                "the NetworkPolicy `gatework-gates` no longer covers gates; apply deploy/kubernetes/network-policy.yaml"
            );
        }
        let made = namespace.ask(async {
            match api.create(&PostParams::default(), &policy).await {
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(Some(())),
                Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
                made => made.map(|_| Some(())),
            }
        });
        made.await?.with_context(|| {
            format!(
                "the namespace `{}` has no NetworkPolicy for gates, and this account may not make one; \
                 apply deploy/kubernetes/network-policy.yaml",
                namespace.name
            )
        })?;
    }
    let allows = |spec: &Value, way: &str| {
        governs(spec, way)
            && spec[way.to_lowercase()]
                .as_array()
                .is_some_and(|rules| !rules.is_empty())
    };
    Ok(specs
        .iter()
        .any(|spec| allows(spec, "Ingress") || allows(spec, "Egress")))
}
