//! Sorts the files of a change into code, tests and the rest.

use anyhow::Result;

use super::files::Files;
use super::{Comparison, Side};
use crate::source::{Language, Role, role_of};

#[derive(Default)]
pub struct ChangedFiles {
    /// The code of these files has changed.
    pub code: Vec<String>,
    /// These files are all tests, helpers, fixtures or snapshots.
    pub tests: Vec<String>,
    /// These files are on both sides, and hold tests beside their code. The tests have changed.
    pub embedded_tests: Vec<String>,
    pub has_settings: bool,
}

impl ChangedFiles {
    pub fn sort(files: &Files, comparison: &Comparison) -> Result<Self> {
        let mut changed = Self::default();
        for path in files.trees.changed_paths() {
            let mut results = comparison.input.iter().chain(comparison.work);
            // A suite with a bare word for its name is only named after what it tests.
            let has_results = path.contains(['.', '/']) && results.any(|test| test.suite == *path);
            match role_of(path) {
                Role::Test => changed.tests.push(path.clone()),
                _ if is_all_tests(files, path, has_results)? => changed.tests.push(path.clone()),
                Role::Code if has_results || path.ends_with(".rs") => {
                    changed.add_mixed(files, path)?
                }
                Role::Code => changed.code.push(path.clone()),
                Role::Settings => changed.has_settings = true,
                Role::Docs => {}
            }
        }
        Ok(changed)
    }

    pub fn is_only_docs(&self) -> bool {
        self.code.is_empty() && !self.has_tests() && !self.has_settings
    }

    pub fn has_tests(&self) -> bool {
        !self.tests.is_empty() || !self.embedded_tests.is_empty()
    }

    pub fn all_with_tests(&self) -> impl Iterator<Item = &String> {
        self.tests.iter().chain(&self.embedded_tests)
    }

    fn add_mixed(&mut self, files: &Files, path: &str) -> Result<()> {
        let (Some(old), Some(new)) = (
            files.source(Side::Input, path)?,
            files.source(Side::Work, path)?,
        ) else {
            self.code.push(path.into());
            return Ok(());
        };
        if !new.has_code_of(&old) {
            self.code.push(path.into());
        }
        if !new.has_tests_of(&old) {
            self.embedded_tests.push(path.into());
        }
        Ok(())
    }
}

/// Finds a file of tests whose path doesn't say so. It must be one on each side that has it.
fn is_all_tests(files: &Files, path: &str, has_results: bool) -> Result<bool> {
    let language = Language::of(path);
    if !has_results && language != Some(Language::Rust) {
        return Ok(false);
    }
    for side in [Side::Input, Side::Work] {
        let Some(file) = files.source(side, path)? else {
            continue;
        };
        let is_all_tests = match file.language {
            Language::Rust => file.is_all_tests() || is_test_module(files, side, path)?,
            Language::Python => file.is_all_tests(),
            Language::Go | Language::JavaScript => true,
        };
        if !is_all_tests {
            return Ok(false);
        }
    }
    // A file of Rust that is too large to parse is code.
    Ok(has_results
        || files
            .source(Side::Work, path)?
            .or(files.source(Side::Input, path)?)
            .is_some())
}

/// Whether a module of Rust, or one around it, is declared with `#[cfg(test)]`.
fn is_test_module(files: &Files, side: Side, path: &str) -> Result<bool> {
    let mut module = path.trim_end_matches(".rs").trim_end_matches("/mod");
    while let Some((folder, name)) = module.rsplit_once('/') {
        for parent in [".rs", "/mod.rs", "/lib.rs", "/main.rs"] {
            let parent = files.source(side, &format!("{folder}{parent}"))?;
            if parent.and_then(|parent| parent.declares_for_tests(name)) == Some(true) {
                return Ok(true);
            }
        }
        module = folder;
    }
    Ok(false)
}
