//! Turns the cases of a report into the tests that its writer means.
//!
//! JUnit's format has no word for a rerun, a test that is still to do or a file that can't load, so
//! each runner has found its own way to write them.

use std::collections::HashMap;
use std::path::Path;

use super::xml::{WrittenCase, WrittenReport, WrittenSuite};
use super::{Outcome, TestCase};

const SCRIPT_EXTENSIONS: [&str; 8] = ["js", "cjs", "mjs", "jsx", "ts", "cts", "mts", "tsx"];
/// nextest reports each setup script as a suite with this prefix.
const SETUP_SCRIPT_PREFIX: &str = "@setup-script:";

/// Returns one entry for each test. A suite's totals are believed only when they are worse than its
/// cases.
pub fn tests_meant(report: WrittenReport) -> Vec<TestCase> {
    let WrittenReport {
        suites,
        mut cases,
        has_loose_failure,
        ..
    } = report;
    let failed_runs: usize = cases.iter().map(failed_runs_of).sum();
    let has_unexplained_total = suites.iter().any(|suite| suite.failures > failed_runs);

    for case in &mut cases {
        case.test.outcome = outcome_meant(case, &suites);
    }
    cases.retain(|case| !is_setup_script(case, &suites) || case.test.outcome.is_failure());
    let mut tests = merge_reruns(cases, &suites);

    let has_failed_test = tests.iter().any(|test| test.outcome.is_failure());
    if (has_loose_failure || has_unexplained_total) && !has_failed_test {
        tests.push(TestCase {
            class: String::new(),
            name: "the test suite".into(),
            outcome: Outcome::NotLoaded,
            message: "the report counts a failure outside any test case".into(),
        });
    }
    tests
}

/// Returns how much the case may add to a suite's total of failures. Surefire up to 3.5.4 counts
/// each failed run there, even of a test that passed in the end.
fn failed_runs_of(case: &WrittenCase) -> usize {
    case.failed_runs + usize::from(case.test.outcome.is_failure())
}

fn outcome_meant(case: &WrittenCase, suites: &[WrittenSuite]) -> Outcome {
    // Node runs a `todo` test and writes its failure, but doesn't fail the run for it.
    if case.is_todo {
        return Outcome::Skipped;
    }
    let is_no_test = is_load_failure(case) || is_setup_script(case, suites);
    if case.test.outcome.is_failure() && is_no_test {
        return Outcome::NotLoaded;
    }
    case.test.outcome
}

/// Whether a failed case stands for a whole file or package whose tests could not run.
fn is_load_failure(case: &WrittenCase) -> bool {
    let TestCase {
        class,
        name,
        message,
        ..
    } = &case.test;
    let extension = Path::new(name).extension().unwrap_or_default();
    let is_script = SCRIPT_EXTENSIONS.iter().any(|known| extension == *known);
    let is_of_node =
        is_script && case.outcome_type == "testCodeFailure" && message == "test failed";
    let is_of_vitest = is_script && class == name;
    let is_of_gotestsum = class.is_empty() && name == "TestMain";
    let is_of_go_junit_report = name == "[build failed]" || name == "[setup failed]";
    let is_of_pytest = message == "collection failure";
    is_of_pytest || is_of_node || is_of_vitest || is_of_gotestsum || is_of_go_junit_report
}

fn is_setup_script(case: &WrittenCase, suites: &[WrittenSuite]) -> bool {
    case.suite
        .is_some_and(|suite| suites[suite].name.starts_with(SETUP_SCRIPT_PREFIX))
}

/// Two cases of one name may be two tests, as in Node. They are runs of one test only where the
/// suite shows that.
fn merge_reruns(cases: Vec<WrittenCase>, suites: &[WrittenSuite]) -> Vec<TestCase> {
    let mut cases_per_suite = vec![0; suites.len()];
    for suite in cases.iter().filter_map(|case| case.suite) {
        cases_per_suite[suite] += 1;
    }
    let mut tests: Vec<TestCase> = Vec::new();
    let mut first_runs = HashMap::new();
    for WrittenCase { test, suite, .. } in cases {
        let reruns = suite.and_then(|suite| Reruns::of(&suites[suite], cases_per_suite[suite]));
        let Some(reruns) = reruns else {
            tests.push(test);
            continue;
        };
        let id = (suite, test.class.clone(), test.name.clone());
        let index = *first_runs.entry(id).or_insert(tests.len());
        if index == tests.len() {
            tests.push(test);
        } else if reruns.prefers(test.outcome, tests[index].outcome) {
            tests[index] = test;
        }
    }
    tests
}

/// How a suite writes a test that ran more than once.
#[derive(Clone, Copy)]
enum Reruns {
    /// gotestsum writes each run as it ended. In Go, no two tests of a package have one name.
    AsTheyEnded,
    /// pytest-rerunfailures writes each failed run but the last as a pass. The suite's total of
    /// tests leaves those out.
    AsPasses,
}

impl Reruns {
    fn of(suite: &WrittenSuite, cases: usize) -> Option<Self> {
        if suite.is_of_go {
            Some(Self::AsTheyEnded)
        } else if suite.tests.is_some_and(|tests| tests < cases) {
            Some(Self::AsPasses)
        } else {
            None
        }
    }

    /// Whether a later run's outcome is that of the test.
    fn prefers(self, later: Outcome, earlier: Outcome) -> bool {
        match self {
            Self::AsTheyEnded => later == Outcome::Passed,
            Self::AsPasses => later > earlier,
        }
    }
}
