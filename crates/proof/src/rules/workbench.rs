//! What the rules need from their caller: the files on each side, and a place to run tests.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use crate::results::{Outcome, TestResult};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Input,
    Work,
}

/// The files of the input and of the work, with the hidden ones.
pub trait Trees {
    /// Lists the paths of all files on one side, in order.
    fn paths(&self, side: Side) -> &[String];

    /// Lists the paths at which the two sides differ.
    fn changed_paths(&self) -> &[String];

    fn read(&self, side: Side, path: &str) -> Result<Option<Vec<u8>>>;
}

pub trait Workbench {
    /// Runs the checks that have the trial's tests. An error means that it could not check.
    fn run(&mut self, trial: &Trial) -> Result<TrialRun>;
}

/// One run of some tests, on files that are made for it.
#[derive(Clone, Debug)]
pub struct Trial {
    /// This says in the log what the run is for.
    pub title: String,
    /// The files are those of this side, with the edits.
    pub side: Side,
    pub edits: BTreeMap<String, Edit>,
    /// The checks that gave these results are run.
    pub tests: Vec<TestResult>,
    /// Those checks run all their tests, in a sandbox that no other trial has used.
    pub is_whole: bool,
    /// Without this, each check has its own limit.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    /// The file is as on this side, or is absent if it is absent there.
    TakeFrom(Side),
    Write(Vec<u8>),
}

#[derive(Default)]
pub struct TrialRun {
    pub results: Vec<TestResult>,
    /// A check ran out of time or of memory.
    pub was_cut_short: bool,
    pub duration: Duration,
}

impl Trial {
    /// Makes a trial of some tests on the work as it is.
    pub(super) fn new<'a>(
        title: impl Into<String>,
        tests: impl IntoIterator<Item = &'a TestResult>,
    ) -> Self {
        Self {
            title: title.into(),
            side: Side::Work,
            edits: BTreeMap::new(),
            tests: tests.into_iter().cloned().collect(),
            is_whole: false,
            timeout: None,
        }
    }

    pub(super) fn whole(self) -> Self {
        Self {
            is_whole: true,
            ..self
        }
    }
}

impl TrialRun {
    /// Returns the worst outcome of a test. If its id has changed since, that of its function stands in.
    pub(super) fn outcome_of(&self, test: &TestResult) -> Option<Outcome> {
        let worst = |is_same: &dyn Fn(&TestResult) -> bool| {
            let same = self.results.iter().filter(|result| is_same(result));
            same.map(|result| result.outcome).max()
        };
        let is_in_same_suite =
            |result: &TestResult| result.check == test.check && result.suite == test.suite;
        let has_same_id = |result: &TestResult| {
            result.name == test.name
                && result.case == test.case
                && result.groups == test.groups
                && is_in_same_suite(result)
        };
        worst(&has_same_id).or_else(|| {
            let function = test.function_key();
            worst(&|result| is_in_same_suite(result) && result.function_key() == function)
        })
    }

    pub(super) fn has_passed(&self, test: &TestResult) -> bool {
        self.outcome_of(test) == Some(Outcome::Passed)
    }

    /// Whether some tests could not run at all, as when the files don't build.
    pub(super) fn is_incomplete(&self) -> bool {
        let mut results = self.results.iter();
        self.results.is_empty()
            || self.was_cut_short
            || results.any(|result| result.outcome == Outcome::NotLoaded)
    }
}
