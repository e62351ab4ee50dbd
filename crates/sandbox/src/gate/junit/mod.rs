//! Counts the tests in a JUnit report.

mod dialects;
#[cfg(test)]
mod tests;
mod xml;

use gatework_core::record::{FailedTest, Tests};

const MAX_NAMED_FAILURES: usize = 100;

/// What a file among a check's reports turned out to be.
#[derive(Debug, PartialEq)]
pub enum ReportKind {
    Junit,
    /// Failsafe and TestNG, among others, put summaries of their own beside their JUnit reports.
    OtherXml,
}

struct TestCase {
    class: String,
    name: String,
    outcome: TestOutcome,
    message: String,
}

/// The outcomes are ordered from the best to the worst.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum TestOutcome {
    Passed,
    Skipped,
    Failed,
    Error,
}

impl TestOutcome {
    fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Error)
    }
}

/// Adds a report's tests to the counts. The error completes "the report …".
pub fn add_report(tests: &mut Tests, report: &[u8]) -> Result<ReportKind, String> {
    let written = xml::read(report)?;
    if written.suites.is_empty() {
        // A failure without a suite must not be passed over as if it were another tool's summary.
        if !written.has_element || !written.cases.is_empty() {
            return Err("has no test suite".into());
        }
        return Ok(ReportKind::OtherXml);
    }
    for case in dialects::tests_meant(written) {
        count(tests, case);
    }
    Ok(ReportKind::Junit)
}

fn count(tests: &mut Tests, case: TestCase) {
    let test = FailedTest {
        class: case.class,
        name: case.name,
        message: case.message.trim().into(),
    };
    match case.outcome {
        TestOutcome::Passed => {
            tests.passed += 1;
            tests.passes.insert(test.full_name());
        }
        TestOutcome::Skipped => tests.skipped += 1,
        TestOutcome::Failed => tests.failed += 1,
        TestOutcome::Error => tests.errors += 1,
    }
    if case.outcome.is_failure() && tests.failures.len() < MAX_NAMED_FAILURES {
        tests.failures.push(test);
    }
}
