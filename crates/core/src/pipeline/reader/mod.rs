//! Reads YAML values as the types that a pipeline is made of.
//!
//! Every method reports what is wrong and returns None, so that one pass finds every problem. This
//! file holds the reader's state: its files, its diagnostics and the limit on expansion.

mod collections;
mod paths;
mod scalars;
mod templates;

use std::collections::BTreeMap;
use std::path::Path;

pub use self::collections::{EXTENSION_PREFIX, Fields};
use super::diagnostic::{Diagnostics, RawDiagnostic, SourceFile, Span};
use super::expansion::{Expansion, weight};
use super::names::nearest;
use super::withheld::Withheld;
use super::yaml::{self, Value};

/// Finding the nearest name costs a pass over all names, so only the first diagnostics get one.
const MAX_SUGGESTIONS: usize = 25;
/// A hint lists the known names only if there are no more than this.
const MAX_NAMES_IN_HINT: usize = 20;

/// Returns the text of the file at a path, or says why it can't.
type LoadFile<'a> = &'a dyn Fn(&str) -> Result<String, String>;

pub struct Reader<'a> {
    load: LoadFile<'a>,
    /// The repository's root. It is None for texts that aren't on the disk, such as stored ones.
    root: Option<&'a Path>,
    files: Vec<SourceFile>,
    /// The root value of each file by its path, or None for a file that isn't valid YAML.
    parsed: BTreeMap<String, Option<Value>>,
    diagnostics: Vec<RawDiagnostic>,
    expansion: Expansion,
    pub warnings: Vec<String>,
    pub params: BTreeMap<String, String>,
    /// The item of the `for_each` node that is being read.
    pub item: Option<String>,
    pub withheld: Withheld,
}

impl<'a> Reader<'a> {
    pub fn new(load: LoadFile<'a>, root: Option<&'a Path>) -> Self {
        let is_stored = root.is_none();
        Self {
            load,
            root,
            files: Vec::new(),
            parsed: BTreeMap::new(),
            diagnostics: Vec::new(),
            expansion: Expansion::new(is_stored),
            warnings: Vec::new(),
            params: BTreeMap::new(),
            item: None,
            withheld: Withheld::Nothing,
        }
    }

    /// Makes a reader of texts that are new, and so must keep to the limits, but aren't on the disk.
    pub fn without_disk(load: LoadFile<'a>) -> Self {
        Self {
            expansion: Expansion::new(false),
            ..Self::new(load, None)
        }
    }

    /// Returns the result of reading, unless anything was reported.
    pub fn finish<T>(&mut self, result: Option<T>) -> Result<T, Diagnostics> {
        let diagnostics = std::mem::take(&mut self.diagnostics);
        match result {
            Some(result) if diagnostics.is_empty() => Ok(result),
            _ => Err(Diagnostics::new(diagnostics, &self.files)),
        }
    }

    /// Returns the text of each file that was read, by its name.
    pub fn into_texts(self) -> BTreeMap<String, String> {
        let files = self.files.into_iter();
        files.map(|file| (file.name, file.text)).collect()
    }

    /// Whether the texts come from the disk, as opposed to being stored with a goal.
    pub fn is_first_reading(&self) -> bool {
        self.root.is_some()
    }

    /// Reads something whose problems don't make the pipeline invalid, and returns those problems.
    /// If there are any, the reading doesn't count towards the limit on expansion.
    pub fn read_separately<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Result<T, Diagnostics> {
        let earlier_diagnostics = std::mem::take(&mut self.diagnostics);
        let earlier_expansion = self.expansion;
        let result = read(self);
        let result = self.finish(result);
        // A broken file must be reported again to the next reading that names it.
        self.parsed.retain(|_, root| root.is_some());
        self.diagnostics = earlier_diagnostics;
        if result.is_err() {
            self.expansion = earlier_expansion;
        }
        result
    }

    /// Loads and parses a file, once. `named_at` is the value that names the file, if one does.
    pub fn file(&mut self, path: &str, named_at: Option<Span>) -> Option<Value> {
        if let Some(root) = self.parsed.get(path) {
            return root.clone();
        }
        let text = match (self.load)(path) {
            Ok(text) => text,
            Err(problem) => {
                let message = format!("can't read {path}: {problem}");
                if named_at.is_some() && self.root.is_some_and(|root| !root.join(path).exists()) {
                    let hint = "paths start at the repository's root";
                    self.report_with_hint(named_at, message, hint);
                } else {
                    self.report(named_at, message);
                }
                return None;
            }
        };
        let root = self.parse_file(path, text, named_at);
        self.parsed.insert(path.into(), root.clone());
        root
    }

    /// Parses YAML that isn't one of the repository's files.
    pub fn parse(&mut self, name: &str, text: String) -> Option<Value> {
        self.parse_file(name, text, None)
    }

    fn parse_file(&mut self, name: &str, text: String, named_at: Option<Span>) -> Option<Value> {
        let mut diagnostics = Vec::new();
        let mut bytes = text.len();
        let root = match yaml::parse(&text, self.files.len(), &mut diagnostics) {
            Ok(document) => {
                bytes = bytes.max(document.expanded_bytes);
                Some(document.root)
            }
            Err(diagnostic) => {
                diagnostics.push(diagnostic);
                None
            }
        };
        let name = name.into();
        self.files.push(SourceFile { name, text });
        for diagnostic in diagnostics {
            self.add_diagnostic(diagnostic);
        }
        // A file that another names counts towards the limit, since there may be one for each node.
        if let Some(span) = named_at {
            self.count(span, bytes)?;
        }
        root
    }

    /// Counts bytes towards the limit on expansion. Past the limit, this and all reading return
    /// None, and nothing more is reported.
    pub fn count(&mut self, span: impl Into<Option<Span>>, bytes: usize) -> Option<()> {
        if self.is_over_limit() {
            return None;
        }
        self.expansion.add(span.into(), bytes);
        if self.is_over_limit() {
            self.diagnostics.push(self.expansion.diagnostic());
            return None;
        }
        Some(())
    }

    pub fn is_over_limit(&self) -> bool {
        self.expansion.is_over_limit()
    }

    /// Returns the result of a reading, and how many bytes the reading counted for.
    pub fn measure<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> (T, usize) {
        let before = self.expansion.bytes();
        let result = read(self);
        (result, self.expansion.bytes() - before)
    }

    /// Gives the whole limit to what is read from here on. The limit then applies even in a stored
    /// pipeline.
    pub fn restart_count(&mut self) {
        self.expansion = Expansion::default();
    }

    pub fn report(&mut self, span: impl Into<Option<Span>>, message: impl Into<String>) {
        self.add_diagnostic(RawDiagnostic::new(span, message));
    }

    pub fn report_with_hint(
        &mut self,
        span: impl Into<Option<Span>>,
        message: impl Into<String>,
        hint: impl Into<String>,
    ) {
        self.add_diagnostic(RawDiagnostic::new(span, message).with_hint(hint));
    }

    /// Reports a problem and returns None, for a caller that has no result because of it.
    pub fn fail<T>(
        &mut self,
        span: impl Into<Option<Span>>,
        message: impl Into<String>,
    ) -> Option<T> {
        self.report(span, message);
        None
    }

    /// Reports that `name` is no known `what`, such as a key or an agent, with a suggestion.
    pub fn report_unknown<'n>(
        &mut self,
        span: impl Into<Option<Span>>,
        what: &str,
        name: &str,
        known: impl IntoIterator<Item = &'n str> + Clone,
    ) {
        let mut diagnostic = RawDiagnostic::new(span, format!("unknown {what} `{name}`"));
        if self.still_suggests() {
            diagnostic.hint = Some(suggestion(what, name, known));
        }
        self.add_diagnostic(diagnostic);
    }

    /// Whether [`Self::report_unknown`] would look at the known names.
    pub fn still_suggests(&self) -> bool {
        self.diagnostics.len() < MAX_SUGGESTIONS && !self.is_over_limit()
    }

    /// A diagnostic counts towards the limit too, since each node that shares it reports it again.
    fn add_diagnostic(&mut self, diagnostic: RawDiagnostic) {
        let bytes = size_of::<RawDiagnostic>() + weight(diagnostic.message.len());
        if self.count(diagnostic.span, bytes).is_some() {
            self.diagnostics.push(diagnostic);
        }
    }

    pub fn warn(&mut self, warning: &str) {
        if !self.warnings.iter().any(|earlier| earlier == warning) {
            self.warnings.push(warning.into());
        }
    }
}

fn suggestion<'n>(
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'n str> + Clone,
) -> String {
    if let Some(meant) = nearest(name, known.clone()) {
        return format!("did you mean `{meant}`?");
    }
    let names: Vec<_> = known.into_iter().take(MAX_NAMES_IN_HINT + 1).collect();
    match names.len() {
        0 => format!("no {what} is declared"),
        1..=MAX_NAMES_IN_HINT => format!("expected one of: {}", names.join(", ")),
        _ => format!("no such {what} is declared"),
    }
}
