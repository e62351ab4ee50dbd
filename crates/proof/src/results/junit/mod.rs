//! Reads the tests of a JUnit report.

mod dialects;
#[cfg(test)]
mod tests;
mod xml;

use super::{Outcome, TestResult};

struct TestCase {
    class: String,
    name: String,
    outcome: Outcome,
    message: String,
}

/// Returns None for XML of another kind. Failsafe and TestNG, among others, put summaries of their
/// own beside their JUnit reports. The error completes "the report …".
pub fn read(report: &[u8]) -> Result<Option<Vec<TestResult>>, String> {
    let written = xml::read(report)?;
    if written.suites.is_empty() {
        // A failure without a suite must not be passed over as if it were another tool's summary.
        if !written.has_element || !written.cases.is_empty() {
            return Err("has no test suite".into());
        }
        return Ok(None);
    }
    let as_result = |case: TestCase| TestResult {
        suite: case.class,
        name: case.name,
        outcome: case.outcome,
        message: case.message,
        ..TestResult::default()
    };
    let tests = dialects::tests_meant(written);
    Ok(Some(tests.into_iter().map(as_result).collect()))
}
