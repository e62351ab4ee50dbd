//! Reads where in a Kubernetes cluster a sandbox's Jobs go. None of this changes what a gate
//! measures, so none of it makes work stale.

use std::collections::BTreeMap;
use std::time::Duration;

use super::reader::Reader;
use super::sandbox::read_image_name;
use super::yaml::{Value, YamlEntry};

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

/// The `kubernetes` key of a sandbox.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub service_account: Option<String>,
    pub node_selector: BTreeMap<String, String>,
    /// The keys of the taints that are tolerated.
    pub tolerations: Vec<String>,
    pub pull_secrets: Vec<String>,
    /// The Secret and key that each of the agents' variables comes from.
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
    /// Returns this placement with the value's keys in place of its own.
    pub(super) fn merged(&self, reader: &mut Reader, value: Option<&Value>) -> Self {
        let mut merged = self.clone();
        let Some(fields) = value.and_then(|value| reader.fields(value, "`kubernetes`", KEYS))
        else {
            return merged;
        };
        if let Some(value) = fields.get("namespace") {
            merged.namespace = read_name(reader, value).or(merged.namespace);
        }
        if let Some(value) = fields.get("service_account") {
            merged.service_account = read_name(reader, value).or(merged.service_account);
        }
        if let Some(value) = fields.get("context") {
            merged.context = reader.argument(value).or(merged.context);
        }
        if let Some(value) = fields.get("node_selector") {
            merged.node_selector = read_labels(reader, value);
        }
        if let Some(value) = fields.get("tolerations") {
            merged.tolerations = reader.each(Some(value), read_taint_key);
        }
        if let Some(value) = fields.get("pull_secrets") {
            merged.pull_secrets = reader.each(Some(value), read_name);
        }
        if let Some(value) = fields.get("secrets") {
            merged.secrets = read_secrets(reader, value);
        }
        if let Some(value) = fields.get("helper_image") {
            merged.helper_image = read_image_name(reader, value).unwrap_or(merged.helper_image);
        }
        if let Some(patience) = reader.duration(fields.get("patience")) {
            merged.patience = patience;
        }
        merged
    }
}

/// The name of an object becomes part of a URL, so it is held to the rules of Kubernetes.
fn read_name(reader: &mut Reader, value: &Value) -> Option<String> {
    let text = reader.text(value)?;
    if !is_object_name(&text) {
        let rule = "use lower-case letters, digits and `-`";
        let message = format!("`{text}` is not a name in Kubernetes: {rule}");
        return reader.fail(value.span, message);
    }
    Some(text)
}

fn is_object_name(text: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_label = |part: &str| {
        part.starts_with(is_alphanumeric)
            && part.ends_with(is_alphanumeric)
            && part.chars().all(|c| is_alphanumeric(c) || c == '-')
    };
    text.len() <= 253 && text.split('.').all(is_label)
}

fn read_labels(reader: &mut Reader, value: &Value) -> BTreeMap<String, String> {
    let mut labels = BTreeMap::new();
    for entry in reader
        .entries_or_empty(Some(value), "`node_selector`")
        .iter()
    {
        if let Some(text) = reader.argument(&entry.value) {
            labels.insert(entry.key.to_string(), text);
        }
    }
    labels
}

fn read_taint_key(reader: &mut Reader, value: &Value) -> Option<String> {
    if value.is_map() {
        let message =
            "expected only a taint's key, as in `[gpu]`; any value and effect is tolerated";
        return reader.fail(value.span, message);
    }
    reader.non_blank(value, "a taint's key")
}

fn read_secrets(reader: &mut Reader, value: &Value) -> BTreeMap<String, (String, String)> {
    let mut secrets = BTreeMap::new();
    for entry in reader.entries_or_empty(Some(value), "`secrets`").iter() {
        if let Some(secret) = read_secret(reader, entry) {
            secrets.insert(entry.key.to_string(), secret);
        }
    }
    secrets
}

/// Reads `VARIABLE: name/key`. Without a key, the variable's name is the key.
fn read_secret(reader: &mut Reader, entry: &YamlEntry) -> Option<(String, String)> {
    let variable = &*entry.key;
    let text = reader.text(&entry.value)?;
    let is_identifier = variable.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && variable
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_identifier {
        let rule = "use letters, digits and `_`";
        let message = format!("`{variable}` can't come from a Secret: {rule}");
        return reader.fail(entry.span, message);
    }
    let (name, key) = text.split_once('/').unwrap_or((&text, variable));
    let is_key_char = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if !is_object_name(name) || key.is_empty() || !key.chars().all(is_key_char) {
        // The text may be the secret itself, so the message doesn't repeat it.
        return reader.fail(entry.value.span, "expected a Secret's name, or `name/key`");
    }
    Some((name.into(), key.into()))
}
