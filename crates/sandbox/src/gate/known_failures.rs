//! Leaves out of a check's failures those that a person has listed as known.

use gatework_core::record::Tests;
use gatework_proof::results::{self, TestResult};

use super::Gate;
use super::test_runs::CheckRun;

impl Gate {
    /// Whether some test failed, and each that did is known to.
    pub(super) fn has_only_known_failures(&self, run: &CheckRun) -> bool {
        let mut failures = run
            .tests
            .iter()
            .filter(|test| test.outcome.is_failure())
            .peekable();
        failures.peek().is_some() && failures.all(|test| self.is_known_failure(test))
    }

    pub(super) fn count_apart_from_known(&self, tests: &[TestResult]) -> Tests {
        count_without(tests, |test| self.is_known_failure(test))
    }

    /// A check's own report may name a test otherwise than a hook does, and the list has the hook's names.
    pub(super) fn count_report(&self, reported: &[TestResult], run: &CheckRun) -> Tests {
        let known: Vec<&TestResult> = run
            .tests
            .iter()
            .filter(|test| self.is_known_failure(test))
            .collect();
        let failures = reported
            .iter()
            .filter(|test| test.outcome.is_failure())
            .count();
        if self.has_only_known_failures(run) && failures <= known.len() {
            return count_without(reported, |test| test.outcome.is_failure());
        }
        self.count_apart_from_known(reported)
    }

    fn is_known_failure(&self, test: &TestResult) -> bool {
        test.outcome.is_failure() && self.known_failures.contains(&test.id())
    }
}

fn count_without(tests: &[TestResult], is_known: impl Fn(&TestResult) -> bool) -> Tests {
    let (known, others): (Vec<_>, Vec<_>) = tests.iter().cloned().partition(is_known);
    Tests {
        known: known.len(),
        ..results::count(&others)
    }
}
