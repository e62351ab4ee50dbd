//! Where in a Kubernetes cluster a sandbox's Jobs go. None of it changes what a gate measures, so
//! none of it makes work stale.

use std::collections::BTreeMap;
use std::time::Duration;

use super::reader::Reader;
use super::sandbox::image_name;
use super::yaml::{Kind, Value};

pub const KEYS: &[&str] = &[
    "context",
    "namespace",
    "service_account",
    "node_selector",
    "tolerations",
    "pull_secrets",
    "secrets",
    "helper_image",
    "patience",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub service_account: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    /// The keys of taints.
    pub tolerations: Vec<String>,
    pub pull_secrets: Vec<String>,
    /// For each of the agents' variables, a Secret and its key.
    pub secrets: BTreeMap<String, (String, String)>,
    pub helper_image: String,
    /// How long a piece of work waits for the cluster before its node is `error`.
    pub patience: Duration,
}

impl Default for Placement {
    fn default() -> Self {
        Self {
            context: None,
            namespace: None,
            service_account: None,
            node_selector: BTreeMap::new(),
            tolerations: Vec::new(),
            pull_secrets: Vec::new(),
            secrets: BTreeMap::new(),
            helper_image: "busybox:1.37".into(),
            patience: Duration::from_secs(10 * 60),
        }
    }
}

impl Placement {
    /// This one with the value's keys in place of its own.
    pub(super) fn merged(&self, reader: &mut Reader, value: Option<&Value>) -> Self {
        let own = self.clone();
        let Some(fields) = value.and_then(|value| reader.fields(value, "`kubernetes`", KEYS))
        else {
            return own;
        };
        let mut named = |key| fields.get(key).and_then(|value| name(reader, value));
        let (namespace, service_account) = (named("namespace"), named("service_account"));
        Self {
            context: fields.get("context").and_then(|value| reader.word(value)).or(own.context),
            namespace: namespace.or(own.namespace),
            service_account: service_account.or(own.service_account),
            node_selector: fields
                .get("node_selector")
                .map_or(own.node_selector, |value| labels(reader, value)),
            tolerations: fields.get("tolerations").map_or(own.tolerations, |value| {
                reader.each(Some(value), |reader, key| match key.kind {
                    Kind::Map(_) => reader.fail(key.place, "expected only a taint's key, as in `[gpu]`; any value and effect is tolerated"),
                    _ => reader.filled(key, "a taint's key"),
                })
            }),
            pull_secrets: fields
                .get("pull_secrets")
                .map_or(own.pull_secrets, |value| reader.each(Some(value), name)),
            secrets: fields.get("secrets").map_or(own.secrets, |value| secrets(reader, value)),
            helper_image: fields
                .get("helper_image")
                .and_then(|value| image_name(reader, value))
                .unwrap_or(own.helper_image),
            patience: reader.duration(fields.get("patience")).unwrap_or(own.patience),
        }
    }
}

fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253
        && text.split('.').all(|part| {
            part.starts_with(is_plain)
                && part.ends_with(is_plain)
                && part.chars().all(|c| is_plain(c) || c == '-')
        })
}

/// It becomes part of a URL.
fn name(reader: &mut Reader, value: &Value) -> Option<String> {
    let text = reader.text(value)?;
    if !is_name(&text) {
        let rule = "use lower-case letters, digits and `-`";
        return reader.fail(
            value.place,
            format!("`{text}` is not a name in Kubernetes: {rule}"),
        );
    }
    Some(text)
}

fn labels(reader: &mut Reader, value: &Value) -> BTreeMap<String, String> {
    let entries = reader.entries(value, "`node_selector`").unwrap_or_default();
    entries
        .iter()
        .filter_map(|it| Some((it.key.to_string(), reader.word(&it.value)?)))
        .collect()
}

fn secrets(reader: &mut Reader, value: &Value) -> BTreeMap<String, (String, String)> {
    let entries = reader.entries(value, "`secrets`").unwrap_or_default();
    let secrets = entries.iter().filter_map(|entry| {
        let (variable, text) = (entry.key.to_string(), reader.text(&entry.value)?);
        if !variable.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            || !variable
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            let rule = "use letters, digits and `_`";
            return reader.fail(
                entry.place,
                format!("`{variable}` can't come from a Secret: {rule}"),
            );
        }
        let (secret, key) = text.split_once('/').unwrap_or((&text, &variable));
        let is_key = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !is_name(secret) || key.is_empty() || !key.chars().all(is_key) {
            // What stands here may be the secret itself, so it isn't repeated.
            return reader.fail(entry.value.place, "expected a Secret's name, or `name/key`");
        }
        Some((variable.clone(), (secret.into(), key.into())))
    });
    secrets.collect()
}
