//! Replaces the values in a command's JSON that differ between runs or between machines.
//!
//! Every key stays. So does a null, and a value whose type has changed, so that both show.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::harness::*;

/// The keys of numbers that are volatile, and what stands in for each.
const NUMBERS: &[(&str, &str)] = &[
    ("started", "[time]"),
    ("ended", "[time]"),
    ("time", "[time]"),
    ("millis", "[duration]"),
    ("millis_per_accepted", "[duration]"),
    ("last_event", "[event id]"),
    ("pid", "[pid]"),
];

/// Patterns of what is volatile within a text, and what stands in for each.
const TEXTS: &[(&str, &str)] = &[
    (r"^/.*\.sock$", "[socket]"),
    (r"\b[0-9a-f]{64}\b", "[64 hex digits]"),
    (r"\b[0-9a-f]{48}\b", "[48 hex digits]"),
    (r"\b[0-9a-f]{40}\b", "[40 hex digits]"),
    (r"\b[0-9a-f]{16}\b", "[16 hex digits]"),
    (r"\b[0-9a-f]{10}\b", "[10 hex digits]"),
    (r"\(\d+ ms\)", "([duration])"),
    (r"^value-\w{12}$", "value-[random]"),
    (r"-[0-9a-f]{8}/SKILL", "-[8 hex digits]/SKILL"),
    (r"^git version .*", "git version [version]"),
    (r"127\.0\.0\.1:\d+", "127.0.0.1:[port]"),
];

static PATTERNS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
    TEXTS
        .iter()
        .map(|(pattern, stand_in)| (Regex::new(pattern).unwrap(), *stand_in))
        .collect()
});

pub fn redact(value: &mut Value, repo: &Repo) {
    match value {
        Value::String(text) => *text = redact_text(text, repo),
        Value::Array(items) => {
            for item in items {
                redact(item, repo);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                match NUMBERS.iter().find(|(name, _)| name == key) {
                    Some((_, stand_in)) if field.is_number() => *field = (*stand_in).into(),
                    _ => redact(field, repo),
                }
            }
        }
        // The last digits of a score depend on the machine's mathematics library.
        Value::Number(number) if number.is_f64() => {
            *value = ((number.as_f64().unwrap() * 1000.0).round() / 1000.0).into();
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn redact_text(text: &str, repo: &Repo) -> String {
    if text == env!("CARGO_PKG_VERSION") {
        return "[version]".into();
    }
    let real_folder = repo.folder.path().canonicalize().unwrap();
    let mut text = text
        .replace(real_folder.to_str().unwrap(), "[folder]")
        .replace(repo.folder.path().to_str().unwrap(), "[folder]");
    for (pattern, stand_in) in PATTERNS.iter() {
        text = pattern.replace_all(&text, *stand_in).into_owned();
    }
    text
}

/// For a command that answers while its goal moves on: hides how far each node has got.
pub fn hide_progress(goal: &mut Value) {
    for node in goal["nodes"].as_object_mut().unwrap().values_mut() {
        for key in ["state", "reason", "cause", "pending"] {
            hide(node.get_mut(key), "[in progress]");
        }
    }
    for key in ["gates", "reused_calls", "reused_gates"] {
        hide(goal["tally"].get_mut(key), "[in progress]");
    }
}

/// For `gc`: what it frees holds times and durations, so its size varies.
pub fn hide_sizes(freed: &mut Value) {
    for pointer in ["/bytes", "/objects/bytes", "/records/bytes", "/logs/bytes"] {
        hide(freed.pointer_mut(pointer), "[size]");
    }
}

/// For `completions`: the rest of the script is a library's rendering of the help.
pub fn keep_first_line_of_script(completions: &mut Value) {
    let first_line = completions["script"]
        .as_str()
        .unwrap()
        .lines()
        .next()
        .unwrap();
    completions["script"] = format!("{first_line} [and the rest]").into();
}

/// A key that is gone stays gone, so that the snapshot shows it.
fn hide(value: Option<&mut Value>, stand_in: &str) {
    if let Some(value) = value {
        *value = stand_in.into();
    }
}
