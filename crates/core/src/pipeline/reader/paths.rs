//! Reads paths and path patterns.

use std::path::Path;

use super::Reader;
use crate::pipeline::glob::{self, PathSet, Pattern};
use crate::pipeline::yaml::Value;

impl Reader<'_> {
    /// Reads a list of patterns. An absent value gives an empty set.
    pub fn paths(&mut self, value: Option<&Value>) -> PathSet {
        let reported_before = self.diagnostics.len();
        let set: PathSet = self.each(value, Self::pattern).into_iter().collect();
        let all_are_valid = self.diagnostics.len() == reported_before;
        if all_are_valid && set.is_empty() && !set.exclude.is_empty() {
            self.report_with_hint(
                value.map(|value| value.span),
                "these patterns only exclude",
                "add \"**\" to start from every path",
            );
        }
        set
    }

    fn pattern(&mut self, value: &Value) -> Option<Pattern> {
        let text = self.text_with_item(value, glob::escape)?;
        match Pattern::parse(&text) {
            Ok(pattern) => {
                self.count(value.span, pattern.memory_bytes())?;
                Some(pattern)
            }
            Err(problem) => self.fail(value.span, format!("bad pattern `{text}`: {problem}")),
        }
    }

    /// Reads the path of one file in the repository. No character in it is a wildcard.
    pub fn path(&mut self, value: &Value) -> Option<String> {
        self.non_blank(value, "the path")?;
        let text = self.text_with_item(value, str::to_string)?;
        let parts: Vec<_> = text
            .split('/')
            .filter(|part| !matches!(*part, "" | "."))
            .collect();
        if Path::new(&text).is_absolute() || parts.contains(&"..") {
            let rule = "paths are relative to the repository's root, with no `..`";
            return self.fail(value.span, format!("bad path `{text}`: {rule}"));
        }
        Some(parts.join("/"))
    }

    /// Like [`Self::path`], but on the first reading the file must exist.
    pub fn existing_file(&mut self, value: &Value) -> Option<String> {
        let path = self.path(value)?;
        if self.root.is_some_and(|root| !root.join(&path).is_file()) {
            return self.fail(value.span, format!("there is no file {path}"));
        }
        Some(path)
    }
}
