//! The rule "steady": the tests that turned green pass every time.

use std::time::Instant;

use anyhow::Result;
use gatework_core::record::ProofRule;

use super::{Problem, Prover, Trial};
use crate::results::TestResult;

const RERUNS: usize = 5;
/// A test that fails this often in a row is taken to need a whole run, rather than to be flaky.
const FAILURES_IN_A_ROW: usize = 4;

pub enum Steadiness<'a> {
    /// These tests never failed on the work.
    Judged(Vec<&'a TestResult>),
    /// A test fails whenever it runs alone, or a second time in one sandbox.
    NeedsWholeRun,
}

impl<'a> Prover<'a, '_> {
    pub(super) fn keep_steady(&mut self, green: &[&'a TestResult]) -> Result<Steadiness<'a>> {
        let failed_before = green
            .iter()
            .map(|test| test.id())
            .filter(|id| self.comparison.failed_before.contains(id));
        self.flaky.extend(failed_before);
        let mut steady = green.to_vec();
        steady.retain(|test| !self.flaky.contains(&test.id()));

        // The other half of the time is for the wrong versions.
        let now = Instant::now();
        let deadline = now + self.comparison.deadline.saturating_duration_since(now) / 2;
        for rerun in 0..RERUNS {
            if steady.is_empty() {
                break;
            }
            if !self.has_time_until(if rerun == 0 {
                self.comparison.deadline
            } else {
                deadline
            }) {
                self.add_risk(format!("there was time for only {rerun} of {RERUNS} reruns of the tests that turned green"));
                break;
            }
            let failing = self.failing_again(&steady)?;
            if self.selects_tests && !self.all_pass_soon(&failing)? {
                return Ok(Steadiness::NeedsWholeRun);
            }
            self.flaky.extend(failing.iter().map(|test| test.id()));
            steady.retain(|test| !self.flaky.contains(&test.id()));
        }
        Ok(Steadiness::Judged(steady))
    }

    /// A flaky test shows nothing. That is a miss only if no other test shows the change.
    pub(super) fn report_flaky(&mut self, is_miss: bool) -> Result<()> {
        let work = self.comparison.work.iter();
        let flaky: Vec<&TestResult> = work
            .filter(|test| self.flaky.contains(&test.id()))
            .collect();
        if is_miss {
            let as_problem = |test| Problem {
                test,
                problem: "both fails and passes on the same code",
                message: "",
            };
            let problems: Vec<Problem> = flaky.into_iter().map(as_problem).collect();
            return self.add_miss(ProofRule::Steady, &problems);
        }
        if !flaky.is_empty() {
            self.add_risk(format!(
                "{} both failed and passed on the same code",
                self.first_of(&flaky)
            ));
        }
        Ok(())
    }

    fn failing_again(&mut self, tests: &[&'a TestResult]) -> Result<Vec<&'a TestResult>> {
        let run = self.run(Trial::new(
            "the tests that turned green, once more",
            tests.iter().copied(),
        ))?;
        Ok(tests
            .iter()
            .copied()
            .filter(|test| !run.has_passed(test))
            .collect())
    }

    /// Takes tests that have just failed, and says whether each passes in one of the next few runs.
    fn all_pass_soon(&mut self, failing: &[&'a TestResult]) -> Result<bool> {
        let mut failing = failing.to_vec();
        for _ in 1..FAILURES_IN_A_ROW {
            if !failing.is_empty() {
                failing = self.failing_again(&failing)?;
            }
        }
        Ok(failing.is_empty())
    }
}
