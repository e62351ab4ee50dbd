//! Parses the files of both sides as they are needed, and finds where a result's test is defined.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use anyhow::Result;
use bstr::ByteSlice;

use super::{Side, Trees};
use crate::results::{Runner, TestResult};
use crate::source::{Language, SourceFile, TestDefinition};

type ParsedFiles = HashMap<(Side, String), Option<Rc<SourceFile>>>;

pub struct Files<'a> {
    pub trees: &'a dyn Trees,
    parsed: RefCell<ParsedFiles>,
}

/// A test's definition, with its file.
#[derive(Clone)]
pub struct Located {
    pub path: String,
    pub file: Rc<SourceFile>,
    /// This is the definition's place among those of the file.
    pub index: usize,
}

impl Located {
    pub fn definition(&self) -> &TestDefinition {
        &self.file.tests()[self.index]
    }

    pub fn source(&self) -> String {
        self.file.slice(self.definition().range.clone()).into()
    }
}

impl<'a> Files<'a> {
    pub fn new(trees: &'a dyn Trees) -> Self {
        Self {
            trees,
            parsed: RefCell::default(),
        }
    }

    pub fn exists(&self, side: Side, path: &str) -> bool {
        let paths = self.trees.paths(side);
        paths
            .binary_search_by(|other| other.as_str().cmp(path))
            .is_ok()
    }

    /// Returns None for a file that is absent, or in a language that has no parser here.
    pub fn source(&self, side: Side, path: &str) -> Result<Option<Rc<SourceFile>>> {
        if Language::of(path).is_none() {
            return Ok(None);
        }
        let key = (side, path.to_string());
        if let Some(known) = self.parsed.borrow().get(&key) {
            return Ok(known.clone());
        }
        let text = self.trees.read(side, path)?;
        let file = text
            .and_then(|text| SourceFile::parse(path, text))
            .map(Rc::new);
        self.parsed.borrow_mut().insert(key, file.clone());
        Ok(file)
    }

    pub fn locate(&self, side: Side, test: &TestResult) -> Result<Option<Located>> {
        self.locate_among(side, test, self.trees.paths(side))
    }

    /// This is far quicker than `locate`, for a test that matters only if its file has changed.
    pub fn locate_if_changed(&self, side: Side, test: &TestResult) -> Result<Option<Located>> {
        self.locate_among(side, test, self.trees.changed_paths())
    }

    /// Lists the results that come from a file, as far as their names tell.
    pub fn results_in<'r>(
        &self,
        side: Side,
        path: &str,
        results: &'r [TestResult],
    ) -> Result<Vec<&'r TestResult>> {
        let mut found: Vec<&TestResult> = results
            .iter()
            .filter(|test| closeness(test, path).is_some())
            .collect();
        // These runners name no file, so the test's name must be in it.
        let names_no_file =
            |test: &TestResult| matches!(test.runner, Runner::Cargo | Runner::Nextest | Runner::Go);
        if found.iter().any(|test| names_no_file(test)) {
            let text = self.trees.read(side, path)?.unwrap_or_default();
            let is_named = |test: &TestResult| {
                let mut names = std::iter::once(test.function_name()).chain(
                    test.groups
                        .last()
                        .map(String::as_str)
                        .filter(|group| *group != "tests"),
                );
                names.any(|name| !name.is_empty() && text.contains_str(name))
            };
            found.retain(|test| !names_no_file(test) || is_named(test));
        }
        Ok(found)
    }

    fn locate_among(
        &self,
        side: Side,
        test: &TestResult,
        paths: &[String],
    ) -> Result<Option<Located>> {
        if test.runner == Runner::Rustdoc {
            return Ok(None);
        }
        let mut candidates: Vec<(usize, &String)> = paths
            .iter()
            .filter_map(|path| Some((closeness(test, path)?, path)))
            .collect();
        candidates.sort_by_key(|(closeness, _)| std::cmp::Reverse(*closeness));
        // A class may inherit its tests from another file.
        if matches!(test.runner, Runner::Pytest | Runner::Unittest) && !test.groups.is_empty() {
            let changed = self
                .trees
                .changed_paths()
                .iter()
                .filter(|path| path.ends_with(".py"));
            if !self.defines(side, &test.suite, test)? {
                candidates.extend(changed.map(|path| (0, path)));
            }
        }
        for (_, path) in candidates {
            if let Some(file) = self.source(side, path)?
                && let Some(definition) = file.definition_of(test)
            {
                let mut all = file.tests().iter();
                let index = all
                    .position(|other| other.range == definition.range)
                    .unwrap_or_default();
                return Ok(Some(Located {
                    path: path.clone(),
                    file,
                    index,
                }));
            }
        }
        Ok(None)
    }

    fn defines(&self, side: Side, path: &str, test: &TestResult) -> Result<bool> {
        Ok(self
            .source(side, path)?
            .is_some_and(|file| file.definition_of(test).is_some()))
    }
}

/// Says how well a path fits a result. It is None if the test can't be in that file.
fn closeness(test: &TestResult, path: &str) -> Option<usize> {
    match test.runner {
        Runner::Cargo | Runner::Nextest => rust_closeness(test, path),
        Runner::Rustdoc => path.ends_with(&test.suite).then_some(0),
        Runner::Go => {
            let folder = path
                .strip_suffix("_test.go")?
                .rsplit_once('/')
                .map_or("", |(folder, _)| folder);
            let shared = folder
                .rsplit('/')
                .zip(test.suite.rsplit('/'))
                .take_while(|(ours, theirs)| ours == theirs);
            Some(shared.count())
        }
        Runner::Junit => {
            let stem = path.rsplit('/').next()?.split('.').next()?;
            let mut words = test.suite.split(['.', '/', ':', '$']);
            (!stem.is_empty() && words.any(|word| word == stem)).then_some(0)
        }
        Runner::Ctest => None,
        _ => (path == test.suite).then_some(1),
    }
}

/// A file's module is named by its path below `src`, or below the folder of a program in `tests`.
fn rust_closeness(test: &TestResult, path: &str) -> Option<usize> {
    let parts: Vec<&str> = path.strip_suffix(".rs")?.split('/').collect();
    let top = parts
        .iter()
        .position(|part| matches!(*part, "src" | "tests" | "examples" | "benches"));
    let program = test.suite.rsplit("::").next()?.replace('-', "_");
    let is_program = |part: &&str| part.replace('-', "_") == program;
    let mut modules = &parts[top.map_or(0, |top| top + 1)..];
    if let [outer @ .., "mod" | "lib" | "main"] = modules {
        modules = outer;
    }
    let is_in_source = top.is_some_and(|top| parts[top] == "src");
    if let ["bin", rest @ ..] = modules {
        modules = rest;
    }
    let is_in_group = |modules: &[&str]| {
        modules.len() <= test.groups.len()
            && modules
                .iter()
                .zip(&test.groups)
                .all(|(ours, theirs)| ours == theirs)
    };
    if modules.first().is_some_and(is_program) && is_in_group(&modules[1..]) {
        return Some(2 * modules.len() + 1);
    }
    let is_other_kind = !test.target.is_empty() && test.target.starts_with("src/") != is_in_source;
    if is_other_kind || !is_in_group(modules) {
        return None;
    }
    Some(2 * modules.len() + usize::from(parts.iter().any(is_program)))
}
