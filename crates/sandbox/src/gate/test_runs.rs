//! Runs a check's command so that it gives a result for each test, and fetches those.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use gatework_core::pipeline::{Check, Contract};
use gatework_core::record::View;
use gatework_git::Objects;
use gatework_proof::hooks::{Hooks, RunMode, may_run_tests};
use gatework_proof::results::{Runner, TestResult};
use regex::Regex;

use super::Gate;
use super::reports::{self, JunitReport};
use crate::layout::{TEST_HOOKS, VIEW};
use crate::log::Output;
use crate::{End, Sandbox};

const HOOKS: Hooks = Hooks {
    folder: TEST_HOOKS,
    root: VIEW,
};
const MAX_RESULT_BYTES: usize = 256 << 20;
const COLLECT_TIMEOUT: Duration = Duration::from_secs(120);
/// A larger file is no script that a check runs.
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// One run of a check's command.
pub struct CheckRun {
    pub end: End,
    pub duration: Duration,
    /// A check with `junit` has this once it has exited. The error says what it did wrong in reporting.
    pub report: Option<JunitReport>,
    /// These come from the hooks if any has reported, and otherwise from JUnit reports.
    pub tests: Vec<TestResult>,
}

impl CheckRun {
    pub fn is_from_hooks(&self) -> bool {
        self.tests.iter().all(|test| test.runner != Runner::Junit)
    }
}

impl Gate {
    /// `index` is the check's place in its contract. Without a mode, it gives no results by test.
    pub(super) async fn run_for_tests(
        &self,
        sandbox: &mut dyn Sandbox,
        index: usize,
        check: &Check,
        mode: Option<RunMode<'_>>,
        output: &mut Output<'_>,
    ) -> Result<CheckRun> {
        let started = Instant::now();
        let has_no_old_report = match &check.junit {
            Some(junit) => reports::remove(sandbox, junit, output).await?,
            None => true,
        };
        let argv = match mode {
            Some(mode) => HOOKS.command(check, mode),
            None => check.run.argv(),
        };
        let end = sandbox.run(&argv, check.timeout, output).await?;
        let report = match &check.junit {
            Some(_) if !matches!(end, End::Exit(_)) => None,
            Some(junit) if has_no_old_report => Some(reports::read(sandbox, junit).await?),
            Some(_) => Some(Err("an older JUnit report is in the way".into())),
            None => None,
        };
        let mut tests = Vec::new();
        if mode.is_some() {
            tests = self.collect_tests(sandbox, check).await?;
            if tests.is_empty()
                && let Some(Ok(reported)) = &report
            {
                tests = reported.clone();
            }
        }
        for test in &mut tests {
            test.check = index;
        }
        Ok(CheckRun {
            end,
            duration: started.elapsed(),
            report,
            tests,
        })
    }

    async fn collect_tests(
        &self,
        sandbox: &mut dyn Sandbox,
        check: &Check,
    ) -> Result<Vec<TestResult>> {
        let no_log = self.log.silenced();
        let mut output = no_log.output(MAX_RESULT_BYTES, 0);
        let argv = HOOKS.collecting_command(check);
        sandbox.run(&argv, COLLECT_TIMEOUT, &mut output).await?;
        let printed = output.finish();
        Ok(tokio::task::spawn_blocking(move || HOOKS.read(&printed)).await?)
    }
}

/// Returns the places in the contract of the checks that may run tests on this view, and that have a proof.
pub fn checks_with_tests(objects: &Objects, contract: &Contract, view: View) -> BTreeSet<usize> {
    let has_tests = |check: &Check| {
        let tree = if check.hidden {
            view.widest()
        } else {
            view.open
        };
        // A file that can't be read here fails the gate itself, with a better message.
        let read = |path: &str| {
            let entry = objects.lookup(tree, path.as_bytes()).ok()??;
            let is_script =
                entry.is_regular_file() && objects.size(entry.id).ok()? <= MAX_SCRIPT_BYTES;
            objects.read(is_script.then_some(entry.id)?).ok()
        };
        check.proves && !check.is_among(view.skipped) && may_run_tests(check, read)
    };
    let places = 0..contract.checks.len();
    places
        .filter(|place| has_tests(&contract.checks[*place]))
        .collect()
}

/// Returns the wanted checks with those before them in their sandbox, which may build what they
/// need. Other checks with tests, and linters, build nothing for them.
pub fn checks_needed_for<'a>(
    contract: &'a Contract,
    wanted: &BTreeSet<usize>,
    with_tests: &BTreeSet<usize>,
) -> Vec<(usize, &'a Check)> {
    static LINTER: LazyLock<Regex> = LazyLock::new(|| {
        let linters = r"\b(clippy|fmt|gofmt|vet|lint|eslint|prettier|ruff|flake8|pylint|black|isort|mypy|pyright|shellcheck)\b";
        Regex::new(linters).expect("the pattern is valid")
    });
    let checks = &contract.checks;
    let is_needed = |(index, check): &(usize, &Check)| {
        let command = check.run.to_string();
        let only_lints = LINTER.is_match(&command) && !command.contains(['&', ';', '\n']);
        let comes_first = wanted
            .range(index..)
            .any(|later| checks[*later].hidden == check.hidden);
        wanted.contains(index) || (comes_first && !with_tests.contains(index) && !only_lints)
    };
    checks.iter().enumerate().filter(is_needed).collect()
}
