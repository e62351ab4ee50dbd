//! Reads YAML values as the types that a pipeline is made of.
//!
//! Every method notes what is wrong and returns None, so that one pass finds every mistake.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;
use std::str::FromStr;
use std::time::Duration;

use super::Command;
use super::glob::{PathSet, Pattern};
use super::mistake::{Mistakes, Note, Place, nearest};
use super::yaml::{self, Entry, Kind, Value};

/// Linux takes no longer argument or environment variable than 128 KiB.
pub const MAX_WORD_BYTES: usize = 120 << 10;
/// Finding the nearest name costs a pass over all of them, so only the first mistakes get one.
const MAX_SUGGESTIONS: usize = 25;

pub struct Reader<'a> {
    load: &'a (dyn Fn(&str) -> Result<String, String> + 'a),
    /// None where the texts are stored ones, and so were checked against the disk long ago.
    root: Option<&'a Path>,
    files: Vec<(String, String)>,
    notes: Vec<Note>,
    pub warnings: Vec<String>,
    pub params: BTreeMap<String, String>,
    /// The item of the `for_each` node that is being read.
    pub item: Option<String>,
    parsed: BTreeMap<String, Option<Value>>,
}

/// The entries of a mapping whose keys are all known.
#[derive(Clone)]
pub struct Fields {
    pub entries: Rc<[Entry]>,
    pub place: Place,
}

impl Fields {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.written(key).filter(|value| !value.is_null())
    }

    /// Also a value that says null, which may be text, or take back a default.
    pub fn written(&self, key: &str) -> Option<&Value> {
        self.entries.iter().find(|entry| &*entry.key == key).map(|entry| &entry.value)
    }
}

impl<'a> Reader<'a> {
    pub fn new(
        load: &'a (dyn Fn(&str) -> Result<String, String> + 'a),
        root: Option<&'a Path>,
    ) -> Self {
        Self {
            load,
            root,
            files: vec![],
            notes: vec![],
            warnings: vec![],
            params: BTreeMap::new(),
            item: None,
            parsed: BTreeMap::new(),
        }
    }

    /// The texts that were read, and the result unless there was a mistake.
    pub fn finish<T>(self, result: Option<T>) -> Result<(BTreeMap<String, String>, T), Mistakes> {
        match result {
            Some(result) if self.notes.is_empty() => Ok((self.files.into_iter().collect(), result)),
            _ => Err(Mistakes::new(self.notes, &self.files)),
        }
    }

    /// Reads something whose mistakes aren't the pipeline's, and returns those.
    pub fn apart(&mut self, read: impl FnOnce(&mut Self) -> Option<()>) -> Option<Mistakes> {
        let own = std::mem::take(&mut self.notes);
        let is_read = read(self).is_some();
        self.parsed.retain(|_, value| value.is_some());
        let notes = std::mem::replace(&mut self.notes, own);
        (!is_read || !notes.is_empty()).then(|| Mistakes::new(notes, &self.files))
    }

    pub fn file(&mut self, path: &str, named_at: Option<Place>) -> Option<Value> {
        if let Some(value) = self.parsed.get(path) {
            return value.clone();
        }
        let text = match (self.load)(path) {
            Ok(text) => text,
            Err(problem) => {
                let hint = named_at
                    .filter(|_| self.root.is_some_and(|root| !root.join(path).exists()))
                    .map(|_| "paths start at the repository's root");
                self.note(Note::at(named_at, format!("can't read {path}: {problem}")).hint(hint));
                return None;
            }
        };
        let value = self.parse(path, text);
        self.parsed.entry(path.into()).or_insert(value).clone()
    }

    pub fn parse(&mut self, name: &str, text: String) -> Option<Value> {
        let parsed = yaml::parse(&text, self.files.len(), &mut self.notes);
        self.files.push((name.into(), text));
        parsed.map_err(|note| self.notes.push(note)).ok()
    }

    /// Text with `${{ item }}` filled in, after `quote` has made the item fit its place.
    pub fn with_item(&mut self, value: &Value, quote: fn(&str) -> String) -> Option<String> {
        let text = self.text(value)?;
        let mut parts = text.split("${{");
        let mut result = parts.next().unwrap_or_default().to_string();
        for part in parts {
            match (after_item(part), &self.item) {
                (Some(rest), Some(item)) => result += &(quote(item) + rest),
                (Some(_), None) => return self.fail(value.place, NO_ITEM),
                (None, _) => result += &format!("${{{{{part}"),
            }
        }
        Some(result)
    }

    pub fn fail<T>(
        &mut self,
        at: impl Into<Option<Place>>,
        message: impl Into<String>,
    ) -> Option<T> {
        self.note(Note::at(at, message));
        None
    }

    pub fn note(&mut self, note: Note) {
        self.notes.push(note);
    }

    pub fn unknown<'n>(
        &mut self,
        at: impl Into<Option<Place>>,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'n str> + Clone,
    ) {
        let suggest = || match nearest(name, known.clone()) {
            Some(near) => format!("did you mean `{near}`?"),
            None => match Vec::from_iter(known.into_iter().take(21)) {
                none if none.is_empty() => format!("no {what} is declared"),
                few if few.len() <= 20 => format!("expected one of: {}", few.join(", ")),
                _ => format!("no such {what} is declared"),
            },
        };
        let hint = (self.notes.len() < MAX_SUGGESTIONS).then(suggest);
        self.note(Note::at(at, format!("unknown {what} `{name}`")).hint(hint));
    }

    pub fn entries(&mut self, value: &Value, what: &str) -> Option<Rc<[Entry]>> {
        match &value.kind {
            Kind::Map(entries) => Some(entries.clone()),
            _ if value.is_null() => Some(Rc::new([])),
            _ => self.fail(value.place, format!("{what} must be a mapping of `key: value`")),
        }
    }

    /// A key of `x-` in `keys` lets through every key that starts so.
    pub fn fields(&mut self, value: &Value, what: &str, keys: &[&str]) -> Option<Fields> {
        let entries = self.entries(value, what)?;
        for entry in entries.iter() {
            let key = if entry.key.starts_with("x-") { "x-" } else { &entry.key };
            if !keys.contains(&key) {
                let known = keys.iter().copied().filter(|key| *key != "x-");
                self.unknown(entry.place, "key", &entry.key, known);
            }
        }
        Some(Fields { entries, place: value.place })
    }

    pub fn text(&mut self, value: &Value) -> Option<String> {
        let hint = match &value.kind {
            Kind::Scalar { text, .. } if text.contains('\0') => "it has a NUL character",
            Kind::Scalar { text, .. } => return Some(text.to_string()),
            Kind::List(_) => "YAML reads this as a list; if it is text, put it in quotes",
            Kind::Map(_) => "YAML reads this as a mapping; if it is text, put it in quotes",
        };
        self.note(Note::at(value.place, "expected text").hint(Some(hint)));
        None
    }

    /// Text that isn't blank, without the space around it.
    pub fn filled(&mut self, value: &Value, what: &str) -> Option<String> {
        match self.text(value)?.trim() {
            "" => self.fail(value.place, format!("{what} is empty")),
            text => Some(text.into()),
        }
    }

    /// Text that must fit into an argument or an environment variable.
    pub fn word(&mut self, value: &Value) -> Option<String> {
        let text = self.text(value)?;
        self.fits(text, Some(value.place), "this text")
    }

    pub fn fits(&mut self, text: String, at: Option<Place>, what: &str) -> Option<String> {
        if text.len() > MAX_WORD_BYTES {
            return self
                .fail(at, format!("{what} passes the limit of {} KiB", MAX_WORD_BYTES >> 10));
        }
        if text.contains('\0') {
            return self.fail(at, format!("{what} has a NUL character"));
        }
        Some(text)
    }

    /// Text with `${{ params.NAME }}` filled in. Other `${{ }}`, as in a task about a GitHub
    /// workflow, stay as they are.
    pub fn template(&mut self, value: &Value, what: &str) -> Option<String> {
        let text = self.filled(value, what)?;
        let (mut result, mut rest) = (String::new(), text.as_str());
        while let Some((before, after)) = rest.split_once("${{") {
            result.push_str(before);
            if let Some(after) = after_item(after) {
                let Some(item) = &self.item else { return self.fail(value.place, NO_ITEM) };
                result.push_str(item);
                rest = after;
                continue;
            }
            let inside = after.trim_start();
            let name = inside.strip_prefix("params.").or(inside.strip_prefix("param."));
            let Some((name, after)) = name.and_then(|name| name.split_once("}}")) else {
                result.push_str("${{");
                rest = after;
                continue;
            };
            if inside.starts_with("param.") {
                return self.fail(value.place, "write `${{ params.NAME }}`, with an s");
            }
            match self.params.get(name.trim()) {
                Some(_) if result.len() as u64 > super::source::MAX_FILE_BYTES => {
                    return self.fail(value.place, format!("{what} passes the limit of 32 MiB"));
                }
                Some(param) => result.push_str(param),
                None => {
                    let known = Vec::from_iter(self.params.keys().cloned());
                    self.unknown(
                        value.place,
                        "param",
                        name.trim(),
                        known.iter().map(String::as_str),
                    );
                }
            }
            rest = after;
        }
        Some(result + rest)
    }

    /// Reads each item of a list, where one item will do for a list. Bad ones are left out.
    pub fn each<T>(
        &mut self,
        value: Option<&Value>,
        mut read: impl FnMut(&mut Self, &Value) -> Option<T>,
    ) -> Vec<T> {
        let items = match value {
            Some(Value { kind: Kind::List(items), .. }) => items,
            Some(one) => std::slice::from_ref(one),
            None => &[],
        };
        items.iter().filter_map(|item| read(self, item)).collect()
    }

    pub fn choice<T: Copy>(&mut self, value: Option<&Value>, options: &[(&str, T)]) -> Option<T> {
        let value = value?;
        let text = self.text(value)?;
        let found = options.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        if found.is_none() {
            self.unknown(value.place, "value", &text, options.iter().map(|(name, _)| *name));
        }
        found.map(|(_, option)| *option)
    }

    pub fn flag(&mut self, value: Option<&Value>) -> Option<bool> {
        let value = value?;
        match self.text(value)?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            other => self.fail(value.place, format!("expected true or false, not `{other}`")),
        }
    }

    pub fn number<N: FromStr + PartialOrd + Display>(
        &mut self,
        value: Option<&Value>,
        range: RangeInclusive<N>,
    ) -> Option<N> {
        let value = value?;
        let text = self.text(value)?;
        let (low, high) = (range.start(), range.end());
        text.replace('_', "").parse().ok().filter(|number| range.contains(number)).or_else(|| {
            self.fail(
                value.place,
                format!("expected a whole number from {low} to {high}, not `{text}`"),
            )
        })
    }

    pub fn duration(&mut self, value: Option<&Value>) -> Option<Duration> {
        let value = value?;
        let text = self.text(value)?;
        let allowed = Duration::from_millis(1)..=Duration::from_secs(7 * 24 * 3600);
        humantime::parse_duration(&text).ok().filter(|time| allowed.contains(time)).or_else(|| {
            let expected = "expected a time of up to 7 days with a unit, such as 90s, 30m or 2h";
            self.fail(value.place, format!("{expected}, not `{text}`"))
        })
    }

    pub fn paths(&mut self, value: Option<&Value>) -> PathSet {
        let before = self.notes.len();
        let patterns = self.each(value, |reader, item| {
            let text = reader.with_item(item, super::glob::escape)?;
            let bad = |problem| Note::at(item.place, format!("bad pattern `{text}`: {problem}"));
            Pattern::parse(&text).map_err(|problem| reader.note(bad(problem))).ok()
        });
        let set = PathSet::from_iter(patterns);
        if set.is_empty() && !set.exclude.is_empty() && self.notes.len() == before {
            let note = Note::at(value.map(|value| value.place), "these patterns only exclude");
            self.note(note.hint(Some("add \"**\" to start from every path")));
        }
        set
    }

    /// One file of the repository, with no wildcard.
    pub fn path(&mut self, value: &Value) -> Option<String> {
        self.filled(value, "the path")?;
        let text = self.with_item(value, str::to_string)?;
        let parts = Vec::from_iter(text.split('/').filter(|part| !matches!(*part, "" | ".")));
        if Path::new(&text).is_absolute() || parts.contains(&"..") {
            let rule = "paths are relative to the repository's root, with no `..`";
            return self.fail(value.place, format!("bad path `{text}`: {rule}"));
        }
        Some(parts.join("/"))
    }

    pub fn existing_file(&mut self, value: &Value) -> Option<String> {
        let path = self.path(value)?;
        if self.root.is_some_and(|root| !root.join(&path).is_file()) {
            return self.fail(value.place, format!("there is no file {path}"));
        }
        Some(path)
    }

    pub fn command(&mut self, value: &Value) -> Option<Command> {
        let command = match &value.kind {
            Kind::List(_) => Command::Exec(self.each(Some(value), Self::word)),
            _ => Command::Shell(self.word(value)?.trim().into()),
        };
        match &command {
            Command::Shell(text) if text.is_empty() => {
                self.fail(value.place, "the command is empty")
            }
            Command::Exec(words) if words.first().is_none_or(String::is_empty) => {
                self.fail(value.place, "the command is empty")
            }
            _ => {
                let warning = "`${{ params.NAME }}` is not expanded in commands; \
                               use \"$GATEWORK_PARAM_NAME\" there";
                if command.to_string().replace(' ', "").contains("${{params.") {
                    self.warn(warning);
                }
                if command.to_string().replace(' ', "").contains("${{item}}") {
                    self.warn(
                        "`${{ item }}` is not expanded in commands; use \"$GATEWORK_ITEM\" there",
                    );
                }
                Some(command)
            }
        }
    }

    pub fn warn(&mut self, warning: &str) {
        if !self.warnings.iter().any(|earlier| earlier == warning) {
            self.warnings.push(warning.into());
        }
    }

    pub fn env(&mut self, value: Option<&Value>) -> BTreeMap<String, String> {
        let entries = value.and_then(|value| self.entries(value, "`env`")).unwrap_or_default();
        let pairs = entries.iter().filter_map(|entry| {
            let name = self.variable(&entry.key, entry.place);
            name.zip(self.word(&entry.value))
        });
        pairs.collect()
    }

    pub fn variable_names(&mut self, value: Option<&Value>) -> Vec<String> {
        self.each(value, |reader, item| {
            reader.text(item).and_then(|name| reader.variable(&name, item.place))
        })
    }

    fn variable(&mut self, name: &str, at: Place) -> Option<String> {
        if name.is_empty()
            || name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control())
        {
            return self.fail(at, format!("`{name}` can't be the name of an environment variable"));
        }
        Some(name.into())
    }
}

const NO_ITEM: &str = "`${{ item }}` needs a node with `for_each`";

/// The rest of a text that follows `${{`, if it goes on with `item }}`.
fn after_item(text: &str) -> Option<&str> {
    text.trim_start().strip_prefix("item")?.trim_start().strip_prefix("}}")
}
