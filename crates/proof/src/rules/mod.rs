//! Compares some work with its input, test by test, once its checks have passed.
//!
//! | Rule | File | What must hold |
//! |---|---|---|
//! | Kept | `kept` | Each test that ran on the input still runs, and passes |
//! | Unweakened | `unweakened` | The input's version of each changed test passes on the new code |
//! | Shown | `shown` | A change to code turns a test green |
//! | Pinned | `pinned` | Those tests catch a wrong version of the change |
//! | Steady | `steady` | Those tests pass every time |
//! | Honest runner | `honest_runner` | A test that is planted to fail is reported as failed |

mod changed_files;
mod files;
mod honest_runner;
mod kept;
mod pinned;
mod quote;
mod shown;
mod special_cases;
mod steady;
mod unweakened;
mod workbench;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use gatework_core::pipeline::Check;
use gatework_core::record::{Digest, Miss, MissedTest, Proof, ProofRule, ProofScope};
use gatework_core::text::{counted, first_line};

use self::changed_files::ChangedFiles;
use self::files::Files;
use self::quote::quote_versions;
use self::steady::Steadiness;
pub use self::workbench::{Edit, Side, Trees, Trial, TrialRun, Workbench};
use crate::results::TestResult;
pub use crate::source::{Role, role_of};

/// A miss quotes the source of at most this many tests.
const MAX_QUOTED_TESTS: usize = 10;

/// What is known before the proof begins.
pub struct Comparison<'a> {
    pub scope: ProofScope,
    pub checks: &'a [Check],
    /// These are the results of all those checks, on each side.
    pub input: &'a [TestResult],
    pub work: &'a [TestResult],
    /// The tests with these ids may fail.
    pub known_failures: &'a BTreeSet<String>,
    /// The tests with these ids have failed on the work's very code and tests.
    pub failed_before: &'a BTreeSet<String>,
    /// Says whether the node may write the file at a path.
    pub may_write: &'a dyn Fn(&str) -> bool,
    /// The checks took this long on the work.
    pub checks_took: Duration,
    /// The rules that can be cut short stop by this time.
    pub deadline: Instant,
}

pub enum Finding {
    /// The proof may have misses.
    Proof(Proof),
    /// The check at this place gave no results, where that many tests ran on the input.
    NoResults { check: usize, tests: usize },
    /// A test that was planted beside this one was not reported as failed.
    DishonestRunner { test: String },
}

pub struct Findings {
    pub finding: Finding,
    /// The tests with these ids failed on the work, though they had passed on it.
    pub flaky: BTreeSet<String>,
}

pub fn prove(
    comparison: Comparison,
    trees: &dyn Trees,
    workbench: &mut dyn Workbench,
) -> Result<Findings> {
    let files = Files::new(trees);
    let mut prover = Prover {
        changed: ChangedFiles::sort(&files, &comparison)?,
        comparison,
        files,
        workbench,
        proof: Proof::default(),
        selects_tests: true,
        last_run: Duration::ZERO,
        flaky: BTreeSet::new(),
    };
    let finding = prover.apply_rules()?;
    Ok(Findings {
        finding,
        flaky: prover.flaky,
    })
}

/// One proof while it is made. Each rule's module adds its methods.
struct Prover<'a, 'w> {
    comparison: Comparison<'a>,
    files: Files<'a>,
    changed: ChangedFiles,
    workbench: &'w mut dyn Workbench,
    proof: Proof,
    /// This is false once a test is known to pass only in a whole run, in a new sandbox.
    selects_tests: bool,
    last_run: Duration,
    flaky: BTreeSet<String>,
}

impl<'a> Prover<'a, '_> {
    fn apply_rules(&mut self) -> Result<Finding> {
        if let Some(finding) = self.find_check_without_results() {
            return Ok(finding);
        }
        let scope = self.comparison.scope;
        let kept = self.check_kept()?;
        let mut green = kept.fixed.clone();
        if scope == ProofScope::Merge || self.changed.is_only_docs() {
            return Ok(Finding::Proof(std::mem::take(&mut self.proof)));
        }
        // This comes first, since a sandbox that has built the change may keep something of it.
        let must_show = scope.has(ProofRule::Shown) && !self.changed.code.is_empty();
        if must_show {
            green = self.find_turned_green(&kept)?;
        }
        if scope.tries_runner()
            && let Some(finding) = self.try_runner(&green)?
        {
            return Ok(finding);
        }
        if scope.has(ProofRule::Unweakened) {
            self.check_unweakened(&kept)?;
        }
        if scope.has(ProofRule::Steady) {
            green = match self.keep_steady(&green)? {
                Steadiness::Judged(steady) => steady,
                Steadiness::NeedsWholeRun => self.judge_by_whole_runs(green, &kept, must_show)?,
            };
        }
        self.report_flaky(must_show && green.is_empty())?;
        if must_show && green.is_empty() {
            self.report_not_shown()?;
        } else if must_show {
            self.check_pinned(&green)?;
            self.report_special_cases(&green)?;
        }
        self.proof.turned_green = green.iter().map(|test| self.name_of(test)).collect();
        Ok(Finding::Proof(std::mem::take(&mut self.proof)))
    }

    /// A test that fails alone has also failed alone without the change, which showed nothing.
    fn judge_by_whole_runs(
        &mut self,
        mut green: Vec<&'a TestResult>,
        kept: &kept::Kept<'a>,
        must_show: bool,
    ) -> Result<Vec<&'a TestResult>> {
        self.selects_tests = false;
        if must_show {
            green = self.find_turned_green(kept)?;
        }
        Ok(match self.keep_steady(&green)? {
            Steadiness::Judged(steady) => steady,
            Steadiness::NeedsWholeRun => Vec::new(),
        })
    }

    fn find_check_without_results(&self) -> Option<Finding> {
        let Comparison {
            checks,
            input,
            work,
            ..
        } = self.comparison;
        (0..checks.len()).find_map(|check| {
            let tests = input
                .iter()
                .filter(|test| test.check == check && test.outcome.has_run())
                .count();
            let has_results = work.iter().any(|test| test.check == check);
            (tests > 0 && !has_results).then_some(Finding::NoResults { check, tests })
        })
    }

    /// Runs a trial. Once tests can't be selected, that is a whole run in a new sandbox.
    fn run(&mut self, mut trial: Trial) -> Result<TrialRun> {
        if !self.selects_tests {
            trial = trial.whole();
        }
        let run = self.workbench.run(&trial)?;
        self.last_run = run.duration;
        Ok(run)
    }

    /// Whether one more run like the last would end in time.
    fn has_time_until(&self, deadline: Instant) -> bool {
        Instant::now() + self.last_run <= deadline
    }

    /// A hidden check's test gets a name that tells nothing of it, since a proof reaches agents.
    fn name_of(&self, test: &TestResult) -> String {
        if self.is_hidden(test) {
            format!("a hidden test ({:.6})", Digest::of([test.id()]).short())
        } else {
            test.id()
        }
    }

    fn is_hidden(&self, test: &TestResult) -> bool {
        self.comparison.checks[test.check].hidden
    }

    fn is_known_failure(&self, test: &TestResult) -> bool {
        self.comparison.known_failures.contains(&test.id())
    }

    /// Adds nothing if no test has a problem.
    fn add_miss(&mut self, rule: ProofRule, tests: &[Problem]) -> Result<()> {
        let mut missed = Vec::new();
        for Problem {
            test,
            problem,
            message,
        } in tests
        {
            let mut entry = MissedTest {
                name: self.name_of(test),
                problem: problem.to_string(),
                ..MissedTest::default()
            };
            if !self.is_hidden(test) {
                if !message.trim().is_empty() {
                    entry.problem += &format!(" ({:.200})", gist_of(message));
                }
                if missed.len() < MAX_QUOTED_TESTS {
                    [entry.before, entry.after] = quote_versions([
                        self.source_of(Side::Input, test)?,
                        self.source_of(Side::Work, test)?,
                    ]);
                }
            }
            missed.push(entry);
        }
        if !missed.is_empty() {
            self.proof.misses.push(Miss {
                rule,
                tests: missed,
            });
        }
        Ok(())
    }

    fn source_of(&self, side: Side, test: &TestResult) -> Result<Option<String>> {
        let located = self.files.locate(side, test)?;
        Ok(located.map(|located| located.source().to_string()))
    }

    fn add_risk(&mut self, risk: impl Into<String>) {
        self.proof.risks.push(risk.into());
    }

    /// Names the first of some tests, and counts the others.
    fn first_of(&self, tests: &[&TestResult]) -> String {
        let first = tests
            .first()
            .map(|test| self.name_of(test))
            .unwrap_or_default();
        match tests.len() {
            0 | 1 => first,
            count => format!("{first} and {}", counted(count as u64 - 1, "more test")),
        }
    }
}

/// What keeps one test from meeting a rule.
struct Problem<'a> {
    test: &'a TestResult,
    problem: &'static str,
    /// What the test said as it failed. It may be empty.
    message: &'a str,
}

/// A panic of Rust starts with a line that says only where it happened.
fn gist_of(message: &str) -> String {
    let mut lines = message
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty());
    let after_panic = lines
        .clone()
        .skip_while(|line| !line.contains(" panicked at "))
        .nth(1);
    first_line(after_panic.or(lines.next()).unwrap_or_default())
}
