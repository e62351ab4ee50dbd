//! Runs one check, and judges it by its exit code and its tests.

use std::time::Duration;

use anyhow::Result;
use gatework_core::pipeline::Check;
use gatework_core::record::{CheckEnd, CheckResult, Tests};
use gatework_proof::hooks::RunMode;
use gatework_proof::results::TestResult;

use super::test_runs::CheckRun;
use super::{Gate, KEPT_OUTPUT_BYTES};
use crate::disk_limit::describe_excess;
use crate::{End, Sandbox};

/// The tests of a check's own JUnit report, or what the check did wrong in reporting them.
type CountedReport = Result<Tests, String>;

impl Gate {
    /// `index` is the check's place in its contract. Without a mode, its runners get no hooks.
    pub(super) async fn run_check(
        &self,
        sandbox: &mut dyn Sandbox,
        index: usize,
        check: &Check,
        mode: Option<RunMode<'_>>,
    ) -> Result<(CheckResult, Vec<TestResult>)> {
        self.log.title(&format!("check `{}`", check.name));
        let mut output = self.log.output(KEPT_OUTPUT_BYTES, KEPT_OUTPUT_BYTES);
        let run = self
            .run_for_tests(sandbox, index, check, mode, &mut output)
            .await?;
        let mut result = CheckResult {
            name: check.name.clone(),
            command: check.run.to_string(),
            hidden: check.hidden,
            end: check_end(run.end),
            exit_code: exit_code(run.end),
            problem: self.end_problem(run.end, check.timeout),
            tests: None,
            output: output.finish(),
            millis: run.duration.as_millis() as u64,
        };
        if result.exit_code.is_some() {
            let keeps_going = matches!(mode, Some(RunMode::KeepGoing));
            self.judge_by_tests(check, &run, keeps_going, &mut result);
        }
        let summary = result.problem.as_deref().unwrap_or("passed");
        self.log.title(&format!("{summary} ({} ms)", result.millis));
        Ok((result, run.tests))
    }

    /// Describes how a command ended, unless it succeeded.
    pub(super) fn end_problem(&self, end: End, timeout: Duration) -> Option<String> {
        Some(match end {
            End::Exit(0) => return None,
            End::Exit(127) => "exited with 127 (a command was not found in the sandbox)".into(),
            End::Exit(code) => format!("exited with {code}"),
            End::Timeout => format!("timed out after {}", humantime::format_duration(timeout)),
            End::OutOfDisk(limit) => describe_excess(limit),
            End::OutOfMemory => {
                let limit = self.request.spec.memory >> 20;
                format!("ran out of memory (the limit is {limit} MiB)")
            }
        })
    }

    /// Judges a result anew, which so far goes by the exit code alone.
    fn judge_by_tests(
        &self,
        check: &Check,
        run: &CheckRun,
        keeps_going: bool,
        result: &mut CheckResult,
    ) {
        let only_known_failures = self.has_only_known_failures(run);
        if only_known_failures && !run.is_from_hooks() {
            // No hook could keep the runner from failing for them.
            result.problem = None;
        }
        match &run.report {
            Some(report) => {
                let report = match report {
                    Ok(reported) => Ok(self.count_report(reported, run)),
                    Err(problem) => Err(problem.clone()),
                };
                self.apply_report(check, report, result);
            }
            None if run.tests.is_empty() => {}
            None => {
                let mut tests = self.count_apart_from_known(&run.tests);
                // A runner that was told to keep going exits with 0 whatever its tests do.
                if result.problem.is_some() || keeps_going {
                    result.problem = failed_tests(&tests).or(result.problem.take());
                }
                tests.passes.clear();
                result.tests = Some(tests);
            }
        }
        result.end = match result.problem {
            Some(_) => CheckEnd::Failed,
            None => CheckEnd::Passed,
        };
    }

    fn apply_report(&self, check: &Check, report: CountedReport, result: &mut CheckResult) {
        result.problem = if check.expects_failure && self.red.is_none() {
            problem_if_must_fail(&report, check.min_tests)
        } else {
            problem_if_must_pass(&report, result.problem.take(), check.min_tests)
        };
        if let Ok(mut tests) = report {
            if result.problem.is_none()
                && let Some(earlier) = self.tests_that_had_to_fail(check)
            {
                result.problem = problem_if_tests_are_lost(earlier, &tests);
            }
            // The names of the tests that passed were needed only for that comparison.
            tests.passes.clear();
            result.tests = Some(tests);
        }
    }

    fn tests_that_had_to_fail(&self, check: &Check) -> Option<&Tests> {
        if !check.expects_failure {
            return None;
        }
        let results = self.red.as_ref()?;
        let earlier = results.iter().find(|result| result.name == check.name)?;
        earlier.tests.as_ref()
    }
}

pub(super) fn check_end(end: End) -> CheckEnd {
    match end {
        End::Exit(0) => CheckEnd::Passed,
        End::Exit(_) | End::OutOfDisk(_) => CheckEnd::Failed,
        End::Timeout => CheckEnd::Timeout,
        End::OutOfMemory => CheckEnd::OutOfMemory,
    }
}

pub(super) fn exit_code(end: End) -> Option<i32> {
    match end {
        End::Exit(code) => Some(code),
        End::Timeout | End::OutOfMemory | End::OutOfDisk(_) => None,
    }
}

/// Failed tests say the most about why a check didn't pass, so they come before its exit code.
fn problem_if_must_pass(
    report: &CountedReport,
    exit_problem: Option<String>,
    min_tests: usize,
) -> Option<String> {
    if let Some(problem) = report.as_ref().ok().and_then(failed_tests) {
        return Some(problem);
    }
    if exit_problem.is_some() {
        return exit_problem;
    }
    match report {
        Err(problem) => Some(problem.clone()),
        Ok(Tests { passed: 0, .. }) => Some("no test passed".into()),
        Ok(Tests { passed, .. }) if *passed < min_tests => Some(format!(
            "only {passed} of the {min_tests} tests in `min_tests` passed"
        )),
        Ok(_) => None,
    }
}

fn failed_tests(tests: &Tests) -> Option<String> {
    let first = tests.failures.first().map_or("a test", |test| &test.name);
    match tests.failed + tests.errors {
        0 => None,
        1 => Some(format!("{first} failed")),
        count => Some(format!("{first} and {} more failed", count - 1)),
    }
}

/// Judges a check with `expect: fail`. A test that can't even be loaded fails for the wrong reason.
fn problem_if_must_fail(report: &CountedReport, min_tests: usize) -> Option<String> {
    let tests = match report {
        Ok(tests) => tests,
        Err(problem) => return Some(problem.clone()),
    };
    let ran = tests.passed + tests.failed;
    if tests.errors > 0 {
        let problem = "a test ended in an error or its file could not load, but the tests must run \
                       and fail";
        Some(problem.into())
    } else if tests.failed == 0 {
        Some("no test failed, but one must until the work that it tests is done".into())
    } else if ran < min_tests {
        Some(format!(
            "only {ran} of the {min_tests} tests in `min_tests` ran"
        ))
    } else {
        None
    }
}

/// Tests that once had to fail must pass now. They may not be skipped or gone.
fn problem_if_tests_are_lost(earlier: &Tests, now: &Tests) -> Option<String> {
    for test in &earlier.failures {
        if !now.passes.contains(&test.full_name()) {
            let name = &test.name;
            return Some(format!(
                "{name}, which failed when it was written, is skipped or gone"
            ));
        }
    }
    let written = earlier.passed + earlier.failed;
    let passed = now.passed;
    if passed < written {
        return Some(format!(
            "only {passed} of the {written} tests that were written passed"
        ));
    }
    None
}
