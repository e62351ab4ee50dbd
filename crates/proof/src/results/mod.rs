//! The result of each test that a check ran, whichever runner ran it.

mod go;
mod jest;
pub mod junit;
mod libtest;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use gatework_core::record::{FailedTest, Tests};
use regex::Regex;
use serde::{Deserialize, Serialize};

const MAX_NAMED_FAILURES: usize = 100;
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestResult {
    /// The place in its contract of the check that ran the test.
    pub check: usize,
    pub runner: Runner,
    /// The test's file, from the root of the view. For cargo this is the test program, for Go the
    /// package, and in a JUnit report the class.
    pub suite: String,
    /// For cargo, this is the first file of the test program, from the root of its package.
    pub target: String,
    /// The classes, modules or `describe` blocks around the test, the outermost first.
    pub groups: Vec<String>,
    pub name: String,
    /// What tells this case from the others of its function, as in `[1-2]` or `/empty`.
    pub case: String,
    pub line: Option<usize>,
    pub outcome: Outcome,
    pub message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Runner {
    Pytest,
    Unittest,
    Cargo,
    /// The doc tests of `cargo test`.
    Rustdoc,
    Nextest,
    Go,
    Node,
    Jest,
    Vitest,
    Mocha,
    Ctest,
    /// Any runner that wrote a JUnit report.
    #[default]
    Junit,
}

/// The outcomes are ordered from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Passed,
    /// The test was skipped, is still to do, or is expected to fail.
    Skipped,
    Failed,
    Error,
    /// This is no test. It stands for a file or a program whose tests could not all run.
    NotLoaded,
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        self >= Self::Failed
    }

    /// Whether this is a test that came to a pass or a failure.
    pub fn has_run(self) -> bool {
        matches!(self, Self::Passed | Self::Failed | Self::Error)
    }
}

impl TestResult {
    /// Names the test for people, and in the list of known failures.
    pub fn id(&self) -> String {
        self.as_failed()
            .full_name()
            .replace(['\r', '\n'], " ")
            .trim()
            .into()
    }

    pub fn has_passed(&self) -> bool {
        self.outcome == Outcome::Passed
    }

    /// Whether this entry stands for a program that was built, and ended before its tests did.
    pub(crate) fn has_ended_early(&self) -> bool {
        self.outcome == Outcome::NotLoaded && self.message == libtest::ENDED_EARLY
    }

    /// Identifies the test among those of all checks. Some runners let two tests share this.
    pub(crate) fn key(&self) -> (usize, String) {
        (self.check, self.id())
    }

    /// Identifies the test's function. It is the same for cases whose ids change from run to run.
    pub(crate) fn function_key(&self) -> (usize, String) {
        static PARAMETERS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[.*\]$|/.*"));
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"[0-9a-f.-]*[0-9][0-9a-f.-]*"));
        let name = match self.runner {
            Runner::Junit => PARAMETERS.replace(&self.name, ""),
            // A title is any text, and may be made of the time or a random id.
            Runner::Node | Runner::Jest | Runner::Vitest | Runner::Mocha => {
                NUMBER.replace_all(&self.name, "#")
            }
            _ => self.name.as_str().into(),
        };
        (self.check, format!("{}::{name}", self.class()))
    }

    /// Returns the name without what libtest adds to it, as in ` - should panic`.
    pub(crate) fn function_name(&self) -> &str {
        match self.runner {
            Runner::Cargo | Runner::Rustdoc => self.name.split(" - ").next().unwrap_or_default(),
            _ => &self.name,
        }
    }

    fn class(&self) -> String {
        let parts = std::iter::once(&self.suite).chain(&self.groups);
        let parts: Vec<&str> = parts
            .map(String::as_str)
            .filter(|part| !part.is_empty())
            .collect();
        parts.join("::")
    }

    fn as_failed(&self) -> FailedTest {
        let name = format!("{}{}", self.name, self.case);
        let (class, name) = if name.is_empty() {
            (String::new(), self.class())
        } else {
            (self.class(), name)
        };
        FailedTest {
            class,
            name,
            message: self.message.trim().into(),
        }
    }
}

/// Reads a file that a hook has written. Its extension names its format. What can't be read is no
/// result, since the code under test can write anything there.
pub fn read(format: &str, text: &str, root: &str) -> Vec<TestResult> {
    let mut results = match format {
        "lines" => json_lines(text).collect(),
        "libtest" => libtest::read_lines(text),
        "nextest" => libtest::read_nextest(text),
        "go" => go::read(text),
        "jest" => jest::read(text, Runner::Jest, root),
        "vitest" => jest::read(text, Runner::Vitest, root),
        "ctest" => read_ctest(text),
        _ => read_junit(text),
    };
    for result in &mut results {
        let message = console::strip_ansi_codes(&result.message);
        result.message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into();
    }
    results
}

/// Counts the results, and names the first few failures.
pub fn count(results: &[TestResult]) -> Tests {
    let mut tests = Tests::default();
    for result in results {
        match result.outcome {
            Outcome::Passed => {
                tests.passed += 1;
                tests.passes.insert(result.id());
            }
            Outcome::Skipped => tests.skipped += 1,
            Outcome::Failed => tests.failed += 1,
            Outcome::Error | Outcome::NotLoaded => tests.errors += 1,
        }
        if result.outcome.is_failure() && tests.failures.len() < MAX_NAMED_FAILURES {
            tests.failures.push(result.as_failed());
        }
    }
    tests
}

fn read_junit(text: &str) -> Vec<TestResult> {
    junit::read(text.as_bytes())
        .ok()
        .flatten()
        .unwrap_or_default()
}

/// CTest gives each test its own name as its class too.
fn read_ctest(text: &str) -> Vec<TestResult> {
    let as_ctest = |result| TestResult {
        runner: Runner::Ctest,
        suite: String::new(),
        ..result
    };
    read_junit(text).into_iter().map(as_ctest).collect()
}

fn json_lines<T: serde::de::DeserializeOwned>(text: &str) -> impl Iterator<Item = T> {
    text.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
}

/// Compiles a pattern that is written in this crate.
pub(crate) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}
