//! Describes a failed check as a problem that the memory can store or search for.

use std::sync::LazyLock;

use gatework_core::record::CheckResult;
use indexmap::IndexSet;
use regex::Regex;

use crate::text::{normalized, regex};

const MAX_TESTS: usize = 3;
const MAX_LINES: usize = 12;
/// Many error lines are the same once they are normalized, so more are read than are kept.
const MAX_LINES_READ: usize = 20 * MAX_LINES;
const MAX_LINE_CHARS: usize = 240;

/// This matches a line that is likely to say what went wrong.
static ERROR_LINE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i-u)error|exception|panic|fatal|assert|fail|cannot|can't|could not|unable|not found|no such|denied|refused|undefined|missing|expected|timed out|^E ",
    )
});
/// This matches what test runners and compilers print around every failure.
static BOILERPLATE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i-u)^(?:===|---|___|traceback |test result:|failures:|note: run with|for more information|some errors have detailed|error: (?:test failed|could not compile|aborting)|make(?u:.*)\*\*\*|fail$|npm err)|^\d+ (?:failed|errors?)\b",
    )
});

/// Returns the check's first failed tests and its error lines. Without those, it names the command.
pub fn failure(check: &CheckResult) -> String {
    let mut lines = IndexSet::new();
    let failed_tests = check.tests.iter().flat_map(|tests| &tests.failures);
    for test in failed_tests.take(MAX_TESTS) {
        let message = test.message.lines().next().unwrap_or_default();
        lines.insert(shorten_and_normalize(&format!("{}: {message}", test.name)));
    }
    for line in error_lines(&console::strip_ansi_codes(&check.output)) {
        lines.insert(shorten_and_normalize(line));
    }
    let lines: Vec<String> = lines.into_iter().take(MAX_LINES).collect();
    let text = lines.join("\n");
    if !text.trim().is_empty() {
        return text;
    }
    let problem = check.problem.as_deref().unwrap_or_default();
    normalized(&format!("{:.MAX_LINE_CHARS$} {problem}", check.command))
}

/// Returns the lines that say what is wrong, or else the last lines.
fn error_lines(output: &str) -> Vec<&str> {
    let lines: Vec<&str> = output
        .lines()
        .map(str::trim)
        .filter(|line| line.contains(char::is_alphanumeric) && !BOILERPLATE.is_match(line))
        .collect();
    let errors: Vec<&str> = lines
        .iter()
        .copied()
        .filter(|line| ERROR_LINE.is_match(line))
        .take(MAX_LINES_READ)
        .collect();
    // pytest marks the error itself with an `E`, and the other lines are the test's source.
    let pytest_errors: Vec<&str> = errors
        .iter()
        .filter_map(|line| line.strip_prefix("E "))
        .collect();
    if !pytest_errors.is_empty() {
        pytest_errors
    } else if !errors.is_empty() {
        errors
    } else {
        lines[lines.len().saturating_sub(MAX_LINES)..].to_vec()
    }
}

fn shorten_and_normalize(line: &str) -> String {
    normalized(&format!("{line:.MAX_LINE_CHARS$}"))
}
