//! The rule "unweakened": the input's version of each changed test, helper, fixture and snapshot
//! passes on the new code.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use bstr::ByteSlice;
use gatework_core::record::ProofRule;
use regex::Regex;

use super::kept::Kept;
use super::{Edit, Problem, Prover, Side, Trial, TrialRun};
use crate::results::{Outcome, TestResult, pattern};
use crate::source::{Language, Role, role_of};

const TITLE: &str = "the input's tests, on the new code";
/// If the checks take no longer than this, all the input's tests are run whenever that could matter.
const QUICK_SUITE: Duration = Duration::from_secs(5);

/// Finds a line of a file of tests that runs as the file is loaded, and may alter other files' tests.
static PATCH: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^\S+[.\[]\S+\s*=[^=]|^(setattr|func init|func TestMain)\(|^\S*patch.*\.start\(|autouse",
    )
});

/// Which of the input's tests a change to tests can have weakened.
enum Reach<'a> {
    These(Vec<&'a TestResult>),
    All,
}

impl<'a> Prover<'a, '_> {
    pub(super) fn check_unweakened(&mut self, kept: &Kept<'a>) -> Result<()> {
        let input = self.comparison.input;
        let (tests, is_whole) = match self.reach_of_changed_tests()? {
            Reach::These(tests) if tests.is_empty() => return Ok(()),
            Reach::These(tests) => (tests, false),
            Reach::All => (input.iter().collect(), true),
        };
        let mut trial = Trial {
            edits: self.edits_back_to_old_tests()?,
            is_whole,
            ..Trial::new(TITLE, tests.iter().copied())
        };
        let mut run = self.run(trial.clone())?;
        if !self.problems_in(&run, &tests, kept).is_empty() {
            // A test may be flaky, or pass only after others, or only in a new sandbox.
            trial = trial.whole();
            run = self.run(trial.clone())?;
        }
        if run.is_incomplete() && !self.problems_in(&run, &tests, kept).is_empty() {
            // The work's settings may name a new file, without which nothing builds.
            let edits = trial.edits.len();
            trial
                .edits
                .retain(|path, _| self.files.exists(Side::Input, path));
            if trial.edits.len() < edits {
                let with_new_files = self.run(trial)?;
                if !with_new_files.is_incomplete() {
                    run = with_new_files;
                }
            }
        }
        let problems = self.problems_in(&run, &tests, kept);
        self.add_miss(ProofRule::Unweakened, &problems)
    }

    fn edits_back_to_old_tests(&self) -> Result<BTreeMap<String, Edit>> {
        let mut edits = BTreeMap::new();
        for path in &self.changed.tests {
            edits.insert(path.clone(), Edit::TakeFrom(Side::Input));
        }
        for path in &self.changed.embedded_tests {
            if let Some(old) = self.files.source(Side::Input, path)?
                && let Some(new) = self.files.source(Side::Work, path)?
            {
                edits.insert(path.clone(), Edit::Write(new.with_tests_of(&old)));
            }
        }
        Ok(edits)
    }

    fn reach_of_changed_tests(&self) -> Result<Reach<'a>> {
        let input = self.comparison.input;
        if !self.changed.has_tests() {
            return Ok(Reach::These(Vec::new()));
        }
        if self.may_patch_other_tests()? {
            return Ok(Reach::All);
        }
        // Nothing tells which tests could not be loaded.
        if input
            .iter()
            .any(|test| test.outcome == Outcome::NotLoaded && self.must_pass(test))
        {
            return Ok(Reach::All);
        }
        // A new file, such as a fixture, may be what made one of these pass.
        let mut tests: Vec<&TestResult> = input
            .iter()
            .filter(|test| test.outcome.is_failure())
            .collect();
        for path in self.changed.all_with_tests() {
            let own = self.files.results_in(Side::Input, path, input)?;
            if !self.files.exists(Side::Input, path) {
                let is_helper = self
                    .files
                    .results_in(Side::Work, path, self.comparison.work)?
                    .is_empty();
                if is_helper && Language::of(path).is_some() {
                    return Ok(Reach::All);
                }
            } else if own.is_empty() && !self.gained_its_first_tests(path)? {
                return Ok(Reach::All);
            } else {
                tests.extend(own);
                tests.extend(self.tests_that_may_import(path)?);
            }
        }
        tests.retain(|test| test.outcome.has_run());
        Ok(Reach::These(tests))
    }

    /// Where tests share a process, one file can patch what the tests of another call.
    fn may_patch_other_tests(&self) -> Result<bool> {
        if self.changed.code.is_empty() {
            return Ok(false);
        }
        let trees = self.files.trees;
        for path in &self.changed.tests {
            if matches!(Language::of(path), None | Some(Language::Rust)) {
                continue;
            }
            let old = trees.read(Side::Input, path)?.unwrap_or_default();
            let new = trees.read(Side::Work, path)?.unwrap_or_default();
            let is_new_patch =
                |line: &[u8]| PATCH.is_match(&line.to_str_lossy()) && !old.contains_str(line);
            if self.comparison.checks_took <= QUICK_SUITE || new.lines().any(is_new_patch) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn gained_its_first_tests(&self, path: &str) -> Result<bool> {
        let is_embedded = self
            .changed
            .embedded_tests
            .iter()
            .any(|other| other == path);
        let old = self
            .files
            .trees
            .read(Side::Input, path)?
            .unwrap_or_default();
        Ok(is_embedded && !old.contains_str("cfg(test)"))
    }

    /// A file of tests may hold helpers for other files. In Go, its whole package shares them.
    fn tests_that_may_import(&self, path: &str) -> Result<Vec<&'a TestResult>> {
        let (folder, file) = path.rsplit_once('/').unwrap_or(("", path));
        let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
        let language = Language::of(path);
        let mut tests = Vec::new();
        if role_of(path) != Role::Test {
            return Ok(tests);
        }
        for other in self.files.trees.paths(Side::Input) {
            if other == path || Language::of(other) != language || role_of(other) != Role::Test {
                continue;
            }
            let may_import = match language {
                Some(Language::Go) => {
                    other.rsplit_once('/').map_or("", |(folder, _)| folder) == folder
                }
                _ => imports(
                    &self
                        .files
                        .trees
                        .read(Side::Input, other)?
                        .unwrap_or_default(),
                    stem,
                ),
            };
            if may_import {
                tests.extend(
                    self.files
                        .results_in(Side::Input, other, self.comparison.input)?,
                );
            }
        }
        Ok(tests)
    }

    /// A test that the rule "kept" has named is not named again.
    fn problems_in<'r>(
        &self,
        run: &'r TrialRun,
        wanted: &[&'r TestResult],
        kept: &Kept,
    ) -> Vec<Problem<'r>> {
        let on_input: HashMap<_, _> = self
            .comparison
            .input
            .iter()
            .map(|test| (test.key(), test))
            .collect();
        let mut named: HashSet<_> = kept.lost.clone();
        let mut problems = Vec::new();
        for result in run
            .results
            .iter()
            .filter(|result| result.outcome.is_failure())
        {
            let must_pass = match on_input.get(&result.key()) {
                Some(before) => before.outcome != Outcome::Skipped && self.must_pass(before),
                None => !self.is_known_failure(result),
            };
            if must_pass && result.outcome != Outcome::NotLoaded && named.insert(result.key()) {
                let problem = "fails on the new code, as it was written before";
                problems.push(Problem {
                    test: result,
                    problem,
                    message: &result.message,
                });
            }
        }
        let why_not = run
            .results
            .iter()
            .find(|result| result.outcome == Outcome::NotLoaded);
        let reported = run.results.iter().filter(|result| result.outcome.has_run());
        let reported: HashSet<_> = reported.map(TestResult::function_key).collect();
        for test in wanted
            .iter()
            .filter(|test| test.outcome != Outcome::Skipped && self.must_pass(test))
        {
            let is_missing = match test.outcome {
                Outcome::NotLoaded => run.results.iter().any(|result| result.key() == test.key()),
                _ => {
                    !reported.contains(&test.function_key())
                        && (why_not.is_some() || !kept.moved.contains(&test.key()))
                }
            };
            if is_missing && named.insert(test.key()) {
                problems.push(Problem {
                    test,
                    problem: "can't run on the new code, as it was written before",
                    message: why_not.map_or("", |entry| &entry.message),
                });
            }
        }
        problems
    }
}

fn imports(text: &[u8], module: &str) -> bool {
    let is_import = |line: &[u8]| {
        ["import", "require", "from ", "use "]
            .iter()
            .any(|word| line.contains_str(word))
    };
    text.lines()
        .any(|line| line.contains_str(module) && is_import(line))
}
