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
use super::expansion::{Expansion, weight};
use super::glob::{PathSet, Pattern};
use super::mistake::{Diagnostics, Place, UnplacedDiagnostic, nearest};
use super::yaml::{self, Kind, Value, YamlEntry};

/// Linux takes no longer argument or environment variable than 128 KiB.
pub const MAX_WORD_BYTES: usize = 120 << 10;
/// Finding the nearest name costs a pass over all of them, so only the first mistakes get one.
const MAX_SUGGESTIONS: usize = 25;

pub struct Reader<'a> {
    load: &'a (dyn Fn(&str) -> Result<String, String> + 'a),
    /// None where the texts are stored ones, and so were checked against the disk long ago.
    root: Option<&'a Path>,
    files: Vec<(String, String)>,
    notes: Vec<UnplacedDiagnostic>,
    pub warnings: Vec<String>,
    pub params: BTreeMap<String, String>,
    /// The item of the `for_each` node that is being read.
    pub item: Option<String>,
    parsed: BTreeMap<String, Option<Value>>,
    expansion: Expansion,
}

/// The entries of a mapping whose keys are all known.
#[derive(Clone)]
pub struct Fields {
    pub entries: Rc<[YamlEntry]>,
    pub place: Place,
}

impl Fields {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.written(key).filter(|value| !value.is_null())
    }

    /// Also a value that says null, which may be text, or take back a default.
    pub fn written(&self, key: &str) -> Option<&Value> {
        self.entries
            .iter()
            .find(|entry| &*entry.key == key)
            .map(|entry| &entry.value)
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
            expansion: Expansion::new(root.is_none()),
        }
    }

    /// The texts that were read, and the result unless there was a mistake.
    pub fn finish<T>(
        self,
        result: Option<T>,
    ) -> Result<(BTreeMap<String, String>, T), Diagnostics> {
        match result {
            Some(result) if self.notes.is_empty() => Ok((self.files.into_iter().collect(), result)),
            _ => Err(Diagnostics::new(self.notes, &self.files)),
        }
    }

    /// Counts bytes towards the limit on expansion. Past it, this and all reading give None, and
    /// no further mistake is noted.
    pub fn count(&mut self, at: impl Into<Option<Place>>, bytes: usize) -> Option<()> {
        if self.is_over_limit() {
            return None;
        }
        self.expansion.add(at.into(), bytes);
        if self.is_over_limit() {
            self.notes.push(self.expansion.refusal());
            return None;
        }
        Some(())
    }

    pub fn is_over_limit(&self) -> bool {
        self.expansion.is_over_limit()
    }

    /// Whether these texts are new, as opposed to stored with a goal.
    pub fn is_first_reading(&self) -> bool {
        self.root.is_some()
    }

    /// Also returns how many bytes the reading counted for.
    pub fn measure<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (T, usize) {
        let before = self.expansion.bytes();
        let result = read(self);
        (result, self.expansion.bytes() - before)
    }

    /// What is read from here on has the whole limit to itself, even in a stored pipeline.
    pub fn count_afresh(&mut self) {
        self.expansion = Expansion::default();
    }

    /// Reads something whose mistakes aren't the pipeline's, and returns those. With any, it counts
    /// for nothing.
    pub fn apart(&mut self, read: impl FnOnce(&mut Self) -> Option<()>) -> Option<Diagnostics> {
        let own = std::mem::take(&mut self.notes);
        let expansion = self.expansion;
        let is_read = read(self).is_some();
        self.parsed.retain(|_, value| value.is_some());
        let notes = std::mem::replace(&mut self.notes, own);
        if is_read && notes.is_empty() {
            return None;
        }
        self.expansion = expansion;
        Some(Diagnostics::new(notes, &self.files))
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
                self.note(
                    UnplacedDiagnostic::at(named_at, format!("can't read {path}: {problem}"))
                        .hint(hint),
                );
                return None;
            }
        };
        let value = self.parse_named(path, text, named_at);
        self.parsed.entry(path.into()).or_insert(value).clone()
    }

    pub fn parse(&mut self, name: &str, text: String) -> Option<Value> {
        self.parse_named(name, text, None)
    }

    /// A file that another names counts towards the limit, since there may be one for each node.
    fn parse_named(&mut self, name: &str, text: String, named_at: Option<Place>) -> Option<Value> {
        let mut notes = Vec::new();
        let parsed = yaml::parse(&text, self.files.len(), &mut notes);
        let bytes = text
            .len()
            .max(parsed.as_ref().map_or(0, |file| file.expanded_bytes));
        self.files.push((name.into(), text));
        let root = parsed
            .map(|file| file.root)
            .map_err(|note| notes.push(note))
            .ok();
        notes.into_iter().for_each(|note| self.note(note));
        if let Some(place) = named_at {
            self.count(place, bytes)?;
        }
        root
    }

    /// Text with `${{ item }}` filled in, after `quote` has made the item fit its place.
    pub fn with_item(&mut self, value: &Value, quote: fn(&str) -> String) -> Option<String> {
        let text = self.text(value)?;
        let item = self.item.as_deref().map(quote);
        let mut parts = text.split("${{");
        let mut result = parts.next().unwrap_or_default().to_string();
        for part in parts {
            match (after_item(part), &item) {
                (Some(rest), Some(item)) => {
                    self.count(value.place, item.len())?;
                    result += item;
                    result += rest;
                }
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
        self.note(UnplacedDiagnostic::at(at, message));
        None
    }

    /// A mistake counts too, since each node that shares it notes it again.
    pub fn note(&mut self, note: UnplacedDiagnostic) {
        let bytes = size_of::<UnplacedDiagnostic>() + weight(note.message.len());
        if self.count(note.place, bytes).is_some() {
            self.notes.push(note);
        }
    }

    /// Whether `unknown` would look at the known names.
    pub fn still_suggests(&self) -> bool {
        self.notes.len() < MAX_SUGGESTIONS && !self.is_over_limit()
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
        let hint = self.still_suggests().then(suggest);
        self.note(UnplacedDiagnostic::at(at, format!("unknown {what} `{name}`")).hint(hint));
    }

    pub fn entries(&mut self, value: &Value, what: &str) -> Option<Rc<[YamlEntry]>> {
        match &value.kind {
            Kind::Map(entries) => {
                let keys = entries.iter().map(|entry| weight(entry.key.len())).sum();
                self.count(value.place, keys)?;
                Some(entries.clone())
            }
            _ if value.is_null() => Some(Rc::new([])),
            _ => self.fail(
                value.place,
                format!("{what} must be a mapping of `key: value`"),
            ),
        }
    }

    /// A key of `x-` in `keys` lets through every key that starts so.
    pub fn fields(&mut self, value: &Value, what: &str, keys: &[&str]) -> Option<Fields> {
        let entries = self.entries(value, what)?;
        for entry in entries.iter() {
            let key = if entry.key.starts_with("x-") {
                "x-"
            } else {
                &entry.key
            };
            if !keys.contains(&key) {
                let known = keys.iter().copied().filter(|key| *key != "x-");
                self.unknown(entry.place, "key", &entry.key, known);
            }
        }
        Some(Fields {
            entries,
            place: value.place,
        })
    }

    pub fn text(&mut self, value: &Value) -> Option<String> {
        if let Kind::Scalar { text, .. } = &value.kind {
            self.count(value.place, weight(text.len()))?;
        }
        let hint = match &value.kind {
            Kind::Scalar { text, .. } if text.contains('\0') => "it has a NUL character",
            Kind::Scalar { text, .. } => return Some(text.to_string()),
            Kind::List(_) => "YAML reads this as a list; if it is text, put it in quotes",
            Kind::Map(_) => "YAML reads this as a mapping; if it is text, put it in quotes",
        };
        self.note(UnplacedDiagnostic::at(value.place, "expected text").hint(Some(hint)));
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
            return self.fail(
                at,
                format!("{what} passes the limit of {} KiB", MAX_WORD_BYTES >> 10),
            );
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
        // Past the last `}}` there is nothing to fill in, and each search for one would be long.
        let unclosed = text
            .rfind("}}")
            .map_or(text.len(), |at| text.len() - at - "}}".len());
        while let Some((before, after)) = rest.split_once("${{")
            && after.len() > unclosed
        {
            result.push_str(before);
            if let Some(after) = after_item(after) {
                let Some(item) = self.item.clone() else {
                    return self.fail(value.place, NO_ITEM);
                };
                self.count(value.place, item.len())?;
                result.push_str(&item);
                rest = after;
                continue;
            }
            let inside = after.trim_start();
            let name = inside
                .strip_prefix("params.")
                .or(inside.strip_prefix("param."));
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
                Some(param) => {
                    result.push_str(param);
                    self.count(value.place, param.len())?;
                }
                None => {
                    let params = std::mem::take(&mut self.params);
                    let known = params.keys().map(String::as_str);
                    self.unknown(value.place, "param", name.trim(), known);
                    self.params = params;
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
            Some(Value {
                kind: Kind::List(items),
                ..
            }) => items,
            Some(one) => std::slice::from_ref(one),
            None => &[],
        };
        let mut results = Vec::new();
        for item in items {
            if self.is_over_limit() {
                break;
            }
            results.extend(read(self, item));
        }
        results
    }

    pub fn choice<T: Copy>(&mut self, value: Option<&Value>, options: &[(&str, T)]) -> Option<T> {
        let value = value?;
        let text = self.text(value)?;
        let found = options
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(&text));
        if found.is_none() {
            self.unknown(
                value.place,
                "value",
                &text,
                options.iter().map(|(name, _)| *name),
            );
        }
        found.map(|(_, option)| *option)
    }

    pub fn flag(&mut self, value: Option<&Value>) -> Option<bool> {
        let value = value?;
        match self.text(value)?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            other => self.fail(
                value.place,
                format!("expected true or false, not `{other}`"),
            ),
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
        text.replace('_', "")
            .parse()
            .ok()
            .filter(|number| range.contains(number))
            .or_else(|| {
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
        humantime::parse_duration(&text)
            .ok()
            .filter(|time| allowed.contains(time))
            .or_else(|| {
                let expected =
                    "expected a time of up to 7 days with a unit, such as 90s, 30m or 2h";
                self.fail(value.place, format!("{expected}, not `{text}`"))
            })
    }

    pub fn paths(&mut self, value: Option<&Value>) -> PathSet {
        let before = self.notes.len();
        let patterns = self.each(value, |reader, item| {
            let text = reader.with_item(item, super::glob::escape)?;
            let bad = |problem| {
                UnplacedDiagnostic::at(item.place, format!("bad pattern `{text}`: {problem}"))
            };
            let pattern = Pattern::parse(&text)
                .map_err(|problem| reader.note(bad(problem)))
                .ok()?;
            reader.count(item.place, pattern.bytes())?;
            Some(pattern)
        });
        let set = PathSet::from_iter(patterns);
        if set.is_empty() && !set.exclude.is_empty() && self.notes.len() == before {
            let note = UnplacedDiagnostic::at(
                value.map(|value| value.place),
                "these patterns only exclude",
            );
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
        let entries = value
            .and_then(|value| self.entries(value, "`env`"))
            .unwrap_or_default();
        let pairs = entries.iter().filter_map(|entry| {
            let name = self.variable(&entry.key, entry.place);
            name.zip(self.word(&entry.value))
        });
        pairs.collect()
    }

    pub fn variable_names(&mut self, value: Option<&Value>) -> Vec<String> {
        self.each(value, |reader, item| {
            reader
                .text(item)
                .and_then(|name| reader.variable(&name, item.place))
        })
    }

    fn variable(&mut self, name: &str, at: Place) -> Option<String> {
        if name.is_empty()
            || name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control())
        {
            return self.fail(
                at,
                format!("`{name}` can't be the name of an environment variable"),
            );
        }
        Some(name.into())
    }
}

const NO_ITEM: &str = "`${{ item }}` needs a node with `for_each`";

/// The rest of a text that follows `${{`, if it goes on with `item }}`.
fn after_item(text: &str) -> Option<&str> {
    text.trim_start()
        .strip_prefix("item")?
        .trim_start()
        .strip_prefix("}}")
}
