//! The rule "shown": a change to code turns a test green.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use gatework_core::record::{Miss, ProofRule};

use super::kept::Kept;
use super::{Edit, Prover, Side, Trial};
use crate::results::TestResult;
use crate::source::{Language, Role, role_of};

const TITLE: &str = "the new and changed tests, without the change to code";
/// The change may fix an endless loop. So a test fails without it if it takes half as long again as
/// all the checks did, and this much more.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(10);

impl<'a> Prover<'a, '_> {
    /// Returns the tests that pass on the work, and not on its tests with the input's code.
    pub(super) fn find_turned_green(&mut self, kept: &Kept<'a>) -> Result<Vec<&'a TestResult>> {
        let (edited, unedited) = self.tests_in_changed_files(kept)?;
        let mut likely = kept.fixed.clone();
        likely.extend(kept.new.iter().chain(&edited));
        let mut seen = HashSet::new();
        likely.retain(|test| seen.insert(std::ptr::from_ref(*test)));

        let mut green = self.failing_without_change(&likely, false)?;
        if !self.changed.has_tests() && !self.changed.has_settings {
            // Those files were the input's, on which these tests had failed.
            let passed_now = kept
                .fixed
                .iter()
                .filter(|test| !green.iter().any(|other| std::ptr::eq(*other, **test)));
            self.flaky.extend(passed_now.map(|test| test.id()));
        }
        // A table of cases, a fixture or a snapshot changes a test whose own text is the same.
        if green.is_empty() && self.changed.has_tests() {
            let has_helper = self.has_changed_helper()?;
            let all = self.comparison.work.iter().filter(|test| test.has_passed());
            let others: Vec<&TestResult> = if has_helper { all.collect() } else { unedited };
            green = self.failing_without_change(&others, has_helper)?;
        }
        Ok(green)
    }

    /// Unless another miss says why there is no such test, this is one.
    pub(super) fn report_not_shown(&mut self) -> Result<()> {
        if !self.may_write_tests()? {
            self.add_risk("no test fails without the change, and the node may write none");
        } else if !self
            .proof
            .misses
            .iter()
            .any(|miss| miss.rule == ProofRule::Steady)
        {
            let miss = Miss {
                rule: ProofRule::Shown,
                tests: Vec::new(),
            };
            self.proof.misses.push(miss);
        }
        Ok(())
    }

    /// Whether the node may change a file that holds tests, or add one beside it.
    pub(super) fn may_write_tests(&self) -> Result<bool> {
        let may_write = self.comparison.may_write;
        if self.changed.has_tests() {
            return Ok(true);
        }
        let mut has_any = false;
        for path in self.files.trees.paths(Side::Work) {
            let may_hold_tests =
                role_of(path) == Role::Test || Language::of(path) == Some(Language::Rust);
            if !may_hold_tests
                || self
                    .files
                    .results_in(Side::Work, path, self.comparison.work)?
                    .is_empty()
            {
                continue;
            }
            has_any = true;
            let (folder, file) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            let siblings = [
                format!("{folder}new_{file}"),
                format!("{folder}{}", file.replacen('.', "_new.", 1)),
            ];
            let is_free = |sibling: &String| may_write(sibling) && role_of(sibling) == Role::Test;
            if may_write(path) || siblings.iter().any(is_free) {
                return Ok(true);
            }
        }
        Ok(!has_any && may_write("tests/test_new"))
    }

    fn failing_without_change(
        &mut self,
        tests: &[&'a TestResult],
        is_whole: bool,
    ) -> Result<Vec<&'a TestResult>> {
        if tests.is_empty() {
            return Ok(Vec::new());
        }
        let run = self.run(Trial {
            edits: self.edits_back_to_old_code()?,
            is_whole,
            timeout: Some(self.comparison.checks_took * 3 / 2 + TIMEOUT_MARGIN),
            ..Trial::new(TITLE, tests.iter().copied())
        })?;
        Ok(tests
            .iter()
            .copied()
            .filter(|test| !run.has_passed(test))
            .collect())
    }

    fn edits_back_to_old_code(&self) -> Result<BTreeMap<String, Edit>> {
        let mut edits = BTreeMap::new();
        for path in &self.changed.code {
            let mut edit = Edit::TakeFrom(Side::Input);
            if self.changed.embedded_tests.contains(path)
                && let Some(old) = self.files.source(Side::Input, path)?
                && let Some(new) = self.files.source(Side::Work, path)?
            {
                edit = Edit::Write(old.with_tests_of(&new));
            }
            edits.insert(path.clone(), edit);
        }
        Ok(edits)
    }

    /// Returns the old tests that pass in changed files: those whose own text has changed, and the others.
    fn tests_in_changed_files(
        &self,
        kept: &Kept<'a>,
    ) -> Result<(Vec<&'a TestResult>, Vec<&'a TestResult>)> {
        let is_new: HashSet<_> = kept
            .new
            .iter()
            .map(|test| std::ptr::from_ref(*test))
            .collect();
        let mut edited = Vec::new();
        let mut unedited = Vec::new();
        for path in self.changed.all_with_tests() {
            for test in self
                .files
                .results_in(Side::Work, path, self.comparison.work)?
            {
                if !test.has_passed() || is_new.contains(&std::ptr::from_ref(test)) {
                    continue;
                }
                if self.has_new_text(test)? {
                    edited.push(test);
                } else {
                    unedited.push(test);
                }
            }
        }
        Ok((edited, unedited))
    }

    fn has_new_text(&self, test: &TestResult) -> Result<bool> {
        let Some(now) = self.files.locate_if_changed(Side::Work, test)? else {
            return Ok(false);
        };
        let before = self.files.locate_if_changed(Side::Input, test)?;
        Ok(before
            .is_some_and(|before| before.definition().fingerprint != now.definition().fingerprint))
    }

    fn has_changed_helper(&self) -> Result<bool> {
        for path in self
            .changed
            .tests
            .iter()
            .filter(|path| self.files.exists(Side::Work, path))
        {
            if self
                .files
                .results_in(Side::Work, path, self.comparison.work)?
                .is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
