//! Adds gatework's hooks to the JSON settings of Claude Code or Codex, which have the same form.
//!
//! The user's own values keep their order and their text.

use std::fs;

use anyhow::Context;
use gatework_core::text::decode;
use gatework_daemon::wire::{ErrorKind, Failure};
use gatework_git::Repo;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use super::turn::{END_EVENT, START_EVENT};
use super::{Hook, read_if_there, replace_file};

/// A first gate may have to install and build everything.
const TIMEOUT_SECONDS: u32 = 3600;

type Object = IndexMap<String, Json>;

/// Only the levels that lead to a hook are parsed.
#[derive(Serialize)]
#[serde(untagged)]
enum Json {
    Text(Box<RawValue>),
    Object(Object),
    List(Vec<Json>),
    New(serde_json::Value),
}

#[derive(Deserialize)]
struct Handler {
    command: String,
}

pub fn install(repo: &Repo, path: &str, hook: Hook, command: &str) -> Result<bool, Failure> {
    let has_changed = set_command(repo, path, hook, Some(command))?;
    if !repo.is_tracked(path)? {
        repo.ignore_locally(path)?;
    }
    Ok(has_changed)
}

pub fn remove(repo: &Repo, path: &str, hook: Hook) -> Result<bool, Failure> {
    set_command(repo, path, hook, None)
}

/// Returns whether the file has changed.
fn set_command(
    repo: &Repo,
    path: &str,
    hook: Hook,
    command: Option<&str>,
) -> Result<bool, Failure> {
    let file = repo.root.join(path);
    let invalid = |problem: String| {
        Failure::new(
            ErrorKind::Invalid,
            format!("{path} is left as it is, since it can't be read: {problem}"),
        )
    };
    let old = decode(&read_if_there(&file)?.unwrap_or_default())
        .strict()
        .map_err(invalid)?;
    let old = if old.trim().is_empty() { "{}" } else { &old };
    let settings = with_command(old, hook, command).map_err(|error| invalid(error.to_string()))?;
    let new = serde_json::to_string_pretty(&settings).context("can't write JSON")? + "\n";
    let value_of = |text| serde_json::from_str::<serde_json::Value>(text).ok();
    if value_of(old) == value_of(&new) {
        return Ok(false);
    }
    if settings.is_empty() && !file.is_symlink() {
        fs::remove_file(&file).with_context(|| format!("can't remove {path}"))?;
    } else {
        replace_file(&file, &new)?;
    }
    Ok(true)
}

/// Takes gatework's hooks out of the settings, and then adds them anew if there is a command.
fn with_command(settings: &str, hook: Hook, command: Option<&str>) -> serde_json::Result<Object> {
    let mut settings = object_in(settings)?;
    let mut events = object_in(text_at(&settings, "hooks").unwrap_or("{}"))?;
    for event in [START_EVENT, END_EVENT] {
        let mut groups = Vec::new();
        for group in list_in(text_at(&events, event).unwrap_or("[]"))? {
            groups.extend(without_own_handlers(group, hook)?);
        }
        if let Some(command) = command {
            let handler =
                json!({"type": "command", "command": command, "timeout": TIMEOUT_SECONDS});
            groups.push(Json::New(json!({"hooks": [handler]})));
        }
        if groups.is_empty() {
            events.shift_remove(event);
        } else {
            events.insert(event.into(), Json::List(groups));
        }
    }
    if events.is_empty() {
        settings.shift_remove("hooks");
    } else {
        settings.insert("hooks".into(), Json::Object(events));
    }
    Ok(settings)
}

/// Returns None if the group has no other handlers.
fn without_own_handlers(text: Box<RawValue>, hook: Hook) -> serde_json::Result<Option<Json>> {
    let mut group = object_in(text.get())?;
    let mut handlers = list_in(text_at(&group, "hooks").unwrap_or("[]"))?;
    let count = handlers.len();
    handlers.retain(|handler| {
        let handler = serde_json::from_str::<Handler>(handler.get());
        !handler.is_ok_and(|handler| handler.command.ends_with(&hook.arguments()))
    });
    if handlers.len() == count {
        return Ok(Some(Json::Text(text)));
    }
    if handlers.is_empty() {
        return Ok(None);
    }
    group.insert(
        "hooks".into(),
        Json::List(handlers.into_iter().map(Json::Text).collect()),
    );
    Ok(Some(Json::Object(group)))
}

fn object_in(text: &str) -> serde_json::Result<Object> {
    let entries: IndexMap<String, Box<RawValue>> = serde_json::from_str(text)?;
    Ok(entries
        .into_iter()
        .map(|(key, value)| (key, Json::Text(value)))
        .collect())
}

fn list_in(text: &str) -> serde_json::Result<Vec<Box<RawValue>>> {
    serde_json::from_str(text)
}

fn text_at<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    match object.get(key)? {
        Json::Text(text) => Some(text.get()),
        _ => None,
    }
}
