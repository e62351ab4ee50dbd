//! The rule "honest runner": a test that is planted to fail is reported as failed.

use std::collections::BTreeMap;

use anyhow::Result;
use bstr::ByteSlice;

use super::files::Located;
use super::{Edit, Finding, Prover, Side, Trial, TrialRun};
use crate::results::{Outcome, Runner, TestResult};
use crate::source::{FailurePlace, Plant, Replacement};

const MAX_PLANTS: usize = 4;
/// At most this many tests are looked at as a place for a plant.
const MAX_HOSTS: usize = 40;

/// A plant, with the test that it stands beside.
struct Planting<'a> {
    host: &'a TestResult,
    located: Located,
    plant: Plant,
}

#[derive(PartialEq)]
enum Report {
    Failed,
    NotFailed,
    Absent,
}

impl<'a> Prover<'a, '_> {
    /// Returns a finding only if the runner is dishonest.
    pub(super) fn try_runner(&mut self, green: &[&'a TestResult]) -> Result<Option<Finding>> {
        let mut plantings = self.choose_plantings(green)?;
        if plantings.is_empty() {
            plantings = self.choose_plantings(&self.tests_near_change()?)?;
        }
        if plantings.is_empty() {
            self.add_risk("no failing test could be planted, so nothing shows that the runner reports failures");
            return Ok(None);
        }
        let trial = trial_of(&plantings, Side::Work, FailurePlace::Last);
        let mut run = self.run(trial.clone())?;
        if plantings
            .iter()
            .any(|planting| planting.report_in(&run) != Report::Failed)
            && !has_not_built(&run)
        {
            run = self.run(trial.whole())?;
        }
        let Some(suspect) = plantings
            .into_iter()
            .find(|planting| planting.report_in(&run) != Report::Failed)
        else {
            return Ok(None);
        };
        let report = suspect.report_in(&run);
        let host = suspect.host;
        if !(report == Report::Absent && has_not_built(&run))
            && self.fails_on_input(suspect, report)?
        {
            return Ok(Some(Finding::DishonestRunner {
                test: self.name_of(host),
            }));
        }
        self.add_risk("a test that was planted to fail didn't work here, so nothing shows that the runner reports failures");
        Ok(None)
    }

    /// Takes each kind of assertion once in each file.
    fn choose_plantings(&self, hosts: &[&'a TestResult]) -> Result<Vec<Planting<'a>>> {
        let mut plantings: Vec<Planting> = Vec::new();
        for host in hosts.iter().take(MAX_HOSTS) {
            let Some(located) = self.files.locate(Side::Work, host)? else {
                continue;
            };
            for plant in located.file.plants_for(located.definition()) {
                let is_alike = |other: &Planting| {
                    other.located.path == located.path && other.plant.failure == plant.failure
                };
                if plantings.len() < MAX_PLANTS && !plantings.iter().any(is_alike) {
                    plantings.push(Planting {
                        host,
                        located: located.clone(),
                        plant,
                    });
                }
            }
        }
        Ok(plantings)
    }

    /// Lists the tests that pass, starting with those whose files have changed or name a changed file.
    fn tests_near_change(&self) -> Result<Vec<&'a TestResult>> {
        let work = self.comparison.work;
        let mut tests = Vec::new();
        for path in self.files.trees.changed_paths() {
            tests.extend(self.files.results_in(Side::Work, path, work)?);
            let stem = path
                .rsplit('/')
                .next()
                .and_then(|file| file.split('.').next());
            let stem = stem.filter(|stem| !stem.is_empty());
            tests.extend(
                work.iter()
                    .filter(|test| stem.is_some_and(|stem| test.suite.contains(stem))),
            );
        }
        tests.extend(work);
        tests.retain(|test| test.has_passed() && test.runner != Runner::Rustdoc);
        Ok(tests)
    }

    /// Plants the same assertion in the input. If it isn't reported there either, the plant is at fault.
    fn fails_on_input(&mut self, suspect: Planting<'a>, report: Report) -> Result<bool> {
        let input = self.comparison.input.iter();
        let mut hosts: Vec<&TestResult> = input
            .filter(|test| test.outcome.has_run() && test.check == suspect.host.check)
            .collect();
        hosts.sort_by_key(|test| {
            (
                test.key() != suspect.host.key(),
                test.suite != suspect.host.suite,
            )
        });
        for host in hosts.into_iter().take(MAX_HOSTS) {
            let Some(located) = self.files.locate(Side::Input, host)? else {
                continue;
            };
            // A check may run only the tests that it names in one file, and all those of another.
            let is_comparable = report != Report::Absent || located.path == suspect.located.path;
            if !is_comparable || !located.file.text.contains_str(&suspect.plant.failure.needs) {
                continue;
            }
            let Some(plant) = located.file.plants_for(located.definition()).pop() else {
                continue;
            };
            let plant = Plant {
                failure: suspect.plant.failure,
                ..plant
            };
            let control = [Planting {
                host,
                located,
                plant,
            }];
            let run = self.run(trial_of(&control, Side::Input, FailurePlace::First))?;
            return Ok(control[0].report_in(&run) == Report::Failed);
        }
        Ok(false)
    }
}

impl Planting<'_> {
    /// Returns the result that the plant would have, so that it can be selected.
    fn as_result(&self) -> TestResult {
        let mut result = self.host.clone();
        result.case.clear();
        match result.groups.last_mut() {
            Some(group) if *group == self.located.definition().name && result.name != *group => {
                *group = self.plant.name.clone()
            }
            _ => result.name = self.plant.name.clone(),
        }
        result
    }

    /// The subtests of a plant may well pass, so only the plant's own results count.
    fn report_in(&self, run: &TrialRun) -> Report {
        let name = &self.plant.name;
        let is_own = |result: &&TestResult| match result.runner {
            Runner::Go => result.name == *name && result.case.is_empty(),
            Runner::Cargo | Runner::Nextest => result.name == *name || result.groups.contains(name),
            _ => result.name.contains(name),
        };
        let outcomes: Vec<Outcome> = run
            .results
            .iter()
            .filter(is_own)
            .map(|result| result.outcome)
            .collect();
        if outcomes.is_empty() {
            Report::Absent
        } else if outcomes.iter().any(|outcome| outcome.is_failure()) {
            Report::Failed
        } else {
            Report::NotFailed
        }
    }
}

fn trial_of(plantings: &[Planting], side: Side, place: FailurePlace) -> Trial {
    let mut by_path = BTreeMap::<&str, (&Located, Vec<Replacement>)>::new();
    for Planting { located, plant, .. } in plantings {
        let (_, replacements) = by_path
            .entry(&located.path)
            .or_insert((located, Vec::new()));
        replacements.extend(
            located
                .file
                .plant(located.definition(), plant, place)
                .unwrap_or_default(),
        );
    }
    let as_edit = |(path, (located, replacements)): (&str, (&Located, _))| {
        (
            path.to_string(),
            Edit::Write(located.file.with(replacements)),
        )
    };
    let expected: Vec<TestResult> = plantings.iter().map(Planting::as_result).collect();
    let title = match side {
        Side::Work => "a test that is planted to fail",
        Side::Input => "the same planted test, on the input",
    };
    Trial {
        side,
        edits: by_path.into_iter().map(as_edit).collect(),
        ..Trial::new(title, &expected)
    }
}

/// A test program of Rust that ends early has been built, and has only failed to report.
fn has_not_built(run: &TrialRun) -> bool {
    let mut results = run.results.iter();
    let is_not_built =
        |result: &TestResult| result.outcome == Outcome::NotLoaded && !result.has_ended_early();
    run.results.is_empty() || run.was_cut_short || results.any(is_not_built)
}
