//! Reads mappings and lists, and the commands and environments that are written as those.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Reader;
use crate::pipeline::Command;
use crate::pipeline::diagnostic::Span;
use crate::pipeline::expansion::weight;
use crate::pipeline::yaml::{Value, ValueKind, YamlEntry};

/// In a list of allowed keys, this allows every key that starts with it.
pub const EXTENSION_PREFIX: &str = "x-";

/// The entries of a mapping that has a fixed set of keys.
#[derive(Clone)]
pub struct Fields {
    pub entries: Rc<[YamlEntry]>,
    pub span: Span,
}

impl Fields {
    /// Returns the value under a key. A null counts as absent.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.get_even_null(key).filter(|value| !value.is_null())
    }

    /// Also returns a null, which may be meant as text, or may take back a default.
    pub fn get_even_null(&self, key: &str) -> Option<&Value> {
        let entry = self.entries.iter().find(|entry| &*entry.key == key)?;
        Some(&entry.value)
    }
}

impl Reader<'_> {
    /// Reads a mapping with any keys. A null is an empty mapping.
    pub fn entries(&mut self, value: &Value, what: &str) -> Option<Rc<[YamlEntry]>> {
        if value.is_null() {
            return Some(Rc::new([]));
        }
        let ValueKind::Map(entries) = &value.kind else {
            let message = format!("{what} must be a mapping of `key: value`");
            return self.fail(value.span, message);
        };
        let key_bytes = entries.iter().map(|entry| weight(entry.key.len())).sum();
        self.count(value.span, key_bytes)?;
        Some(entries.clone())
    }

    /// Like [`Self::entries`], but a value that is absent or wrong gives no entries.
    pub fn entries_or_empty(&mut self, value: Option<&Value>, what: &str) -> Rc<[YamlEntry]> {
        let entries = value.and_then(|value| self.entries(value, what));
        entries.unwrap_or_default()
    }

    /// Reads a mapping, and reports each key that isn't allowed.
    pub fn fields(&mut self, value: &Value, what: &str, allowed: &[&str]) -> Option<Fields> {
        let entries = self.entries(value, what)?;
        for entry in entries.iter() {
            let key = if entry.key.starts_with(EXTENSION_PREFIX) {
                EXTENSION_PREFIX
            } else {
                &entry.key
            };
            if !allowed.contains(&key) {
                let known = allowed
                    .iter()
                    .copied()
                    .filter(|key| *key != EXTENSION_PREFIX);
                self.report_unknown(entry.span, "key", &entry.key, known);
            }
        }
        let span = value.span;
        Some(Fields { entries, span })
    }

    /// Reads each item of a list, and leaves out the bad ones. One item will do for a list.
    pub fn each<T>(
        &mut self,
        value: Option<&Value>,
        mut read: impl FnMut(&mut Self, &Value) -> Option<T>,
    ) -> Vec<T> {
        let mut results = Vec::new();
        for item in value.map(Value::items).unwrap_or_default() {
            if self.is_over_limit() {
                break;
            }
            if let Some(result) = read(self, item) {
                results.push(result);
            }
        }
        results
    }

    /// Reads a list as a program with its arguments, and text as a shell script.
    pub fn command(&mut self, value: &Value) -> Option<Command> {
        let command = match &value.kind {
            ValueKind::List(_) => Command::Exec(self.each(Some(value), Self::argument)),
            _ => Command::Shell(self.argument(value)?.trim().into()),
        };
        let is_empty = match &command {
            Command::Shell(script) => script.is_empty(),
            Command::Exec(words) => words.first().is_none_or(String::is_empty),
        };
        if is_empty {
            return self.fail(value.span, "the command is empty");
        }
        self.warn_of_placeholders(&command);
        Some(command)
    }

    /// Reads a mapping of environment variables.
    pub fn env(&mut self, value: Option<&Value>) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for entry in self.entries_or_empty(value, "`env`").iter() {
            let name = self.variable_name(&entry.key, entry.span);
            let text = self.argument(&entry.value);
            if let Some(name) = name
                && let Some(text) = text
            {
                variables.insert(name, text);
            }
        }
        variables
    }

    /// Reads a list of names of environment variables.
    pub fn variable_names(&mut self, value: Option<&Value>) -> Vec<String> {
        self.each(value, |reader, item| {
            let name = reader.text(item)?;
            reader.variable_name(&name, item.span)
        })
    }

    fn variable_name(&mut self, name: &str, span: Span) -> Option<String> {
        let is_forbidden = |c: char| c == '=' || c.is_whitespace() || c.is_control();
        if name.is_empty() || name.contains(is_forbidden) {
            let message = format!("`{name}` can't be the name of an environment variable");
            return self.fail(span, message);
        }
        Some(name.into())
    }
}
