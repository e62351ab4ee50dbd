//! The rule "kept": each test that ran on the input still runs, and passes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;

use anyhow::Result;
use gatework_core::record::{Digest, ProofRule};

use super::{Comparison, Problem, Prover, Side};
use crate::results::{Outcome, Runner, TestResult};

/// What became of the input's tests.
#[derive(Default)]
pub struct Kept<'a> {
    /// These results of the work are of tests that failed on the input.
    pub fixed: Vec<&'a TestResult>,
    /// These tests pass on the work, and the input ran none like them.
    pub new: Vec<&'a TestResult>,
    /// These are the keys of the input's tests that are lost, or that are in another place now.
    pub lost: HashSet<(usize, String)>,
    pub moved: HashSet<(usize, String)>,
}

/// The tests of each side that have found no partner yet, and the pairs so far.
struct Pairing<'a> {
    before: Vec<&'a TestResult>,
    after: Vec<&'a TestResult>,
    pairs: Vec<(&'a TestResult, &'a TestResult)>,
}

impl<'a> Prover<'a, '_> {
    pub(super) fn check_kept(&mut self) -> Result<Kept<'a>> {
        let Comparison { input, work, .. } = self.comparison;
        let mut pairing = Pairing {
            before: input.iter().filter(|test| test.outcome.has_run()).collect(),
            after: work.iter().filter(|test| test.has_passed()).collect(),
            pairs: Vec::new(),
        };
        pairing.pair_by(|test, _| Ok(Some(test.key())))?;

        // A test that is still there, and doesn't pass, must not be taken for another that does.
        let not_passing = work.iter().filter(|test| !test.has_passed());
        let not_passing: HashMap<_, _> = not_passing.map(|test| (test.key(), test)).collect();
        let (mut lost, others): (Vec<&TestResult>, _) = pairing
            .before
            .iter()
            .partition(|test| not_passing.contains_key(&test.key()));
        pairing.before = others;
        pairing.pair_by(|test, _| Ok(Some(test.function_key())))?;
        let unmoved = pairing.pairs.len();
        pairing.pair_by(|test, side| self.identity_apart_from_place(test, side))?;

        lost.extend(&pairing.before);
        lost.retain(|test| self.must_pass(test));
        let made_to_fail = self.tests_made_to_fail()?;
        lost.retain(|test| !made_to_fail.contains(&test.key()));
        let mut problems: Vec<Problem> = lost
            .iter()
            .map(|test| problem_of(test, not_passing.get(&test.key())))
            .collect();
        problems.extend(self.newly_not_loaded());
        self.add_miss(ProofRule::Kept, &problems)?;
        self.proof.kept = pairing
            .pairs
            .iter()
            .filter(|(before, _)| before.has_passed())
            .count();

        let fixed = pairing
            .pairs
            .iter()
            .filter(|(before, _)| !before.has_passed());
        Ok(Kept {
            fixed: fixed.map(|(_, after)| *after).collect(),
            moved: pairing.pairs[unmoved..]
                .iter()
                .map(|(before, _)| before.key())
                .collect(),
            lost: lost.iter().map(|test| test.key()).collect(),
            new: pairing.after,
        })
    }

    /// Whether a test that has this result on the input must pass on the work.
    pub(super) fn must_pass(&self, on_input: &TestResult) -> bool {
        let may_go_on_failing = self.comparison.checks[on_input.check].expects_failure;
        !self.is_known_failure(on_input) && (on_input.has_passed() || !may_go_on_failing)
    }

    /// A node with `expect: fail` may add a failing assertion or case to an old test. The rule
    /// "unweakened" then runs that test as it was. This returns the keys of such tests.
    fn tests_made_to_fail(&self) -> Result<HashSet<(usize, String)>> {
        let Comparison { checks, work, .. } = self.comparison;
        let mut written = Vec::new();
        for path in self.changed.all_with_tests() {
            written.extend(self.files.results_in(Side::Work, path, work)?);
        }
        if self.changed.has_tests() && self.changed.code.is_empty() {
            written.extend(work);
        }
        written.retain(|test| checks[test.check].expects_failure && test.outcome.is_failure());
        Ok(written.into_iter().map(TestResult::key).collect())
    }

    /// A runner that ends early with 0 passes its check, and leaves such an entry.
    fn newly_not_loaded(&self) -> Vec<Problem<'a>> {
        let entries = self.comparison.work.iter();
        let not_loaded = entries
            .filter(|entry| entry.outcome == Outcome::NotLoaded && !self.is_known_failure(entry));
        let as_problem = |entry: &'a TestResult| Problem {
            test: entry,
            problem: "could not run all its tests",
            message: &entry.message,
        };
        not_loaded.map(as_problem).collect()
    }

    /// A test that was moved or renamed has the same body. Where no body can be found, the name of
    /// the function has to do.
    fn identity_apart_from_place(
        &self,
        test: &TestResult,
        side: Side,
    ) -> Result<Option<(usize, Digest)>> {
        let identity = match self.files.locate_if_changed(side, test)? {
            Some(located) => located.definition().fingerprint,
            None if test.runner == Runner::Ctest => return Ok(None),
            None if test.runner == Runner::Rustdoc => Digest::of(test.name.rsplit("::").next()),
            None => Digest::of([&test.name, &test.case]),
        };
        Ok(Some((test.check, identity)))
    }
}

impl<'a> Pairing<'a> {
    fn pair_by<K: Hash + Eq>(
        &mut self,
        key_of: impl Fn(&TestResult, Side) -> Result<Option<K>>,
    ) -> Result<()> {
        if self.before.is_empty() {
            return Ok(());
        }
        let mut waiting = HashMap::<K, VecDeque<usize>>::new();
        for (index, test) in self.after.iter().enumerate() {
            if let Some(key) = key_of(test, Side::Work)? {
                waiting.entry(key).or_default().push_back(index);
            }
        }
        let mut after: Vec<Option<&'a TestResult>> = self.after.drain(..).map(Some).collect();
        for test in std::mem::take(&mut self.before) {
            let partner =
                key_of(test, Side::Input)?.and_then(|key| waiting.get_mut(&key)?.pop_front());
            match partner.and_then(|index| after[index].take()) {
                Some(partner) => self.pairs.push((test, partner)),
                None => self.before.push(test),
            }
        }
        self.after = after.into_iter().flatten().collect();
        Ok(())
    }
}

fn problem_of<'a>(test: &'a TestResult, on_work: Option<&&'a TestResult>) -> Problem<'a> {
    let (problem, message) = match on_work {
        None => ("no longer runs", ""),
        Some(now) if now.outcome != Outcome::Skipped => ("fails", now.message.as_str()),
        Some(now) if now.message == "expected to fail" => ("is now expected to fail", ""),
        Some(_) => ("is now skipped", ""),
    };
    Problem {
        test,
        problem,
        message,
    }
}
