//! Holds what a gate measured, and draws the conclusions from it.

use std::collections::BTreeSet;

use gatework_core::pipeline::{Check, Contract};
use gatework_core::record::{CheckEnd, CheckResult, Extent, Fault, SandboxFacts};
use gatework_proof::results::TestResult;

/// What a gate measured.
pub struct Checked {
    pub facts: SandboxFacts,
    /// There is one result for each check that ran, in order.
    pub results: Vec<CheckResult>,
    /// These are the places in the contract of those checks.
    pub places: Vec<usize>,
    /// If this is set, no check ran, and the one result is that of `prepare`.
    pub failed_to_prepare: bool,
    /// These are the places in the contract of the checks that may run tests.
    pub checks_with_tests: BTreeSet<usize>,
    /// These are the results by test that those checks gave.
    pub tests: Vec<TestResult>,
}

impl Checked {
    pub(super) fn new(facts: SandboxFacts) -> Self {
        Self {
            facts,
            results: Vec::new(),
            places: Vec::new(),
            failed_to_prepare: false,
            checks_with_tests: BTreeSet::new(),
            tests: Vec::new(),
        }
    }

    /// Whether no more checks need to run. A run on a node's input goes on past failures.
    pub(super) fn is_decided(&self, extent: Extent) -> bool {
        !matches!(extent, Extent::Before | Extent::Input) && self.first_failure().is_some()
    }

    /// Says why the gate didn't pass, if it didn't. `evidence` is the id of the gate's record.
    pub fn fault(&self, contract: &Contract, extent: Extent, evidence: &str) -> Option<Fault> {
        if extent == Extent::Before && !self.failed_to_prepare {
            return self.vacuous_check(contract, evidence);
        }
        let result = &self.results[self.first_failure()?];
        let index = self.failed_check().unwrap_or_default();
        Some(Fault::Check {
            evidence: evidence.into(),
            index,
            name: result.name.clone(),
            hidden: result.hidden,
            end: result.end,
            problem: result.problem.clone().unwrap_or_default(),
            failed_before: false,
        })
    }

    /// Returns how often the check that failed allows the gate to be run again.
    pub fn retries(&self, contract: &Contract) -> u32 {
        self.failed_check()
            .map_or(0, |place| contract.checks[place].retries)
    }

    /// Counts the tests that passed in all checks. It returns None rather than zero.
    pub fn tests_passed(&self) -> Option<usize> {
        let reports = self.results.iter().flat_map(|result| &result.tests);
        match reports.map(|tests| tests.passed).sum() {
            0 => None,
            passed => Some(passed),
        }
    }

    /// Returns the place in the contract of the first check that didn't pass.
    pub fn failed_check(&self) -> Option<usize> {
        self.places.get(self.first_failure()?).copied()
    }

    /// Returns each check that ran, with its result.
    pub fn by_check<'a>(
        &'a self,
        contract: &'a Contract,
    ) -> impl Iterator<Item = (&'a Check, &'a CheckResult)> {
        let checks = self.places.iter().map(|place| &contract.checks[*place]);
        checks.zip(&self.results)
    }

    /// Returns the place among the results of the first one that is no pass.
    fn first_failure(&self) -> Option<usize> {
        self.results
            .iter()
            .position(|result| result.end != CheckEnd::Passed)
    }

    /// A `fails_before` check that passes without the change shows nothing about the change.
    fn vacuous_check(&self, contract: &Contract, evidence: &str) -> Option<Fault> {
        for (check, result) in self.by_check(contract) {
            if check.fails_before && result.end == CheckEnd::Passed {
                return Some(Fault::Vacuous {
                    evidence: evidence.into(),
                    name: check.name.clone(),
                });
            }
        }
        None
    }
}
