//! Stands in for a test runner and for the rules of the proof.
//!
//! The check `tests` runs each file whose name starts with `test`. Such a test fails if its file holds
//! 0, and passes otherwise. A file named `forged` makes the runner dishonest.

use std::collections::BTreeSet;

use super::{FakeFiles, FakeTrees};
use crate::plan::{Plan, Subject};
use crate::record::{Fault, Miss, MissedTest, Proof, ProofRule, ProofScope, View};

pub const TESTS_CHECK: &str = "tests";

pub fn runs_tests(plan: &Plan, subject: Subject) -> bool {
    let mut checks = plan.contract(subject).checks.iter();
    checks.any(|check| check.proves && check.run.to_string() == TESTS_CHECK)
}

/// Lists the tests that fail, apart from the known failures.
pub fn failing_tests(plan: &Plan, files: &FakeFiles) -> Vec<String> {
    let failing = tests_of(files).into_iter().filter(|test| files[*test] == 0);
    failing
        .filter(|test| !plan.known_failures.contains(*test))
        .cloned()
        .collect()
}

/// Applies the rules "kept" and "shown", and tries the runner.
pub fn prove(
    trees: &FakeTrees,
    input: View,
    work: View,
    scope: ProofScope,
) -> Result<Proof, Fault> {
    let before = trees.get(input.widest());
    let after = trees.get(work.widest());
    if scope.tries_runner() && after.contains_key("forged") {
        return Err(Fault::DishonestRunner {
            test: "test".into(),
        });
    }
    let has_passed_before = |test: &&String| before.get(*test).is_some_and(|number| *number != 0);
    let (kept, turned_green): (Vec<_>, Vec<_>) =
        tests_of(after).into_iter().partition(has_passed_before);
    let as_lost = |name: &&String| MissedTest {
        name: name.to_string(),
        problem: "no longer runs".into(),
        ..MissedTest::default()
    };
    let lost: Vec<MissedTest> = tests_of(before)
        .difference(&tests_of(after))
        .map(as_lost)
        .collect();
    let mut misses = Vec::new();
    if !lost.is_empty() {
        misses.push(Miss {
            rule: ProofRule::Kept,
            tests: lost,
        });
    }
    if scope.has(ProofRule::Shown) && turned_green.is_empty() {
        misses.push(Miss {
            rule: ProofRule::Shown,
            tests: Vec::new(),
        });
    }
    Ok(Proof {
        kept: kept.len(),
        turned_green: turned_green.into_iter().cloned().collect(),
        misses,
        ..Proof::default()
    })
}

pub fn is_proven(trees: &FakeTrees, input: View, work: View) -> bool {
    prove(trees, input, work, ProofScope::Change).is_ok_and(|proof| proof.is_complete())
}

fn tests_of(files: &FakeFiles) -> BTreeSet<&String> {
    files
        .keys()
        .filter(|name| name.starts_with("test"))
        .collect()
}
