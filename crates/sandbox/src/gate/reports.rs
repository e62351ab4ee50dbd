//! A check's JUnit reports: cleared before it runs, fetched after, and judged with its exit code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::junit;
use crate::log::Output;
use crate::{Content, End, Sandbox, Wanted};
use gatework_core::pipeline::glob::PathSet;
use gatework_core::record::Tests;
use gatework_git::show_path;

/// For all the reports of one check together.
const MAX_REPORT_BYTES: u64 = 64 << 20;

/// Removes whatever could pass for this run's report. False if something stays.
pub async fn remove(
    sandbox: &mut dyn Sandbox,
    junit: &PathSet,
    output: &mut Output<'_>,
) -> Result<bool> {
    let old = fetch(sandbox, junit, 0).await?;
    let paths = old.keys().map(|path| String::from_utf8(path.clone()));
    let Ok(paths) = paths.collect::<Result<Vec<_>, _>>() else {
        return Ok(false);
    };
    for batch in paths.chunks(100) {
        let argv = [&["rm", "-f", "--"].map(String::from), batch].concat();
        if sandbox.run(&argv, Duration::from_secs(60), output).await? != End::Exit(0) {
            return Ok(false);
        }
    }
    // `rm` is found by the check's PATH, which may lead into the view.
    Ok(old.is_empty() || fetch(sandbox, junit, 0).await?.is_empty())
}

/// The inner error is the check's fault.
pub async fn read(sandbox: &mut dyn Sandbox, junit: &PathSet) -> Result<Result<Tests, String>> {
    let reports = fetch(sandbox, junit, MAX_REPORT_BYTES).await?;
    if reports.is_empty() {
        return Ok(Err(format!(
            "it wrote no JUnit report at {}",
            junit.patterns().join(", ")
        )));
    }
    let count = move || {
        let mut tests = Tests::default();
        for (path, content) in reports {
            let added = match content {
                Content::Bytes(bytes) => junit::add(&mut tests, &bytes),
                Content::OverBudget => Err(format!(
                    "is too large: the limit is {} MiB",
                    MAX_REPORT_BYTES >> 20
                )),
                Content::NotAFile => Err("is not a regular file".into()),
            };
            added.map_err(|problem| format!("the JUnit report {} {problem}", show_path(&path)))?;
        }
        Ok(tests)
    };
    Ok(tokio::task::spawn_blocking(count).await?)
}

async fn fetch(
    sandbox: &mut dyn Sandbox,
    junit: &PathSet,
    budget: u64,
) -> Result<BTreeMap<Vec<u8>, Content>> {
    let heads = BTreeSet::from_iter(junit.include.iter().map(|glob| {
        (
            Vec::from_iter(glob.literal_head()).join("/"),
            glob.is_literal(),
        )
    }));
    let mut found = BTreeMap::new();
    for (head, is_literal) in &heads {
        let (set, named, is_literal) = (junit.clone(), head.clone().into_bytes(), *is_literal);
        // A folder of reports often holds other files too.
        let wanted: Wanted = Arc::new(move |path| {
            set.matches(path) && (!is_literal || path == named || path.ends_with(b".xml"))
        });
        let files = sandbox.fetch(head, wanted, budget).await?;
        found.extend(files.into_iter().map(|file| (file.path, file.content)));
    }
    Ok(found)
}

/// Why a check that exited didn't pass, if it didn't. Failed tests say the most, so they come first.
pub fn problem(
    report: Option<&Result<Tests, String>>,
    bad_exit: Option<String>,
    min_tests: usize,
) -> Option<String> {
    match report {
        Some(Ok(tests)) if tests.failed + tests.errors > 0 => {
            let first = tests.failures.first().map_or("a test", |test| &test.name);
            Some(match tests.failed + tests.errors - 1 {
                0 => format!("{first} failed"),
                more => format!("{first} and {more} more failed"),
            })
        }
        _ if bad_exit.is_some() => bad_exit,
        Some(Err(problem)) => Some(problem.clone()),
        Some(Ok(Tests { passed: 0, .. })) => Some("no test passed".into()),
        Some(Ok(tests)) if tests.passed < min_tests => Some(format!(
            "only {} of the {min_tests} tests in `min_tests` passed",
            tests.passed
        )),
        _ => None,
    }
}

/// For `expect: fail`. A test that can't even be loaded fails for the wrong reason.
pub fn problem_failing(report: &Result<Tests, String>, min_tests: usize) -> Option<String> {
    match report {
        Err(problem) => Some(problem.clone()),
        Ok(Tests { errors: 1.., .. }) => {
            Some("a test ended in an error, but the tests must run and fail".into())
        }
        Ok(Tests { failed: 0, .. }) => {
            Some("no test failed, but one must until the work that it tests is done".into())
        }
        Ok(tests) if tests.passed + tests.failed < min_tests => Some(format!(
            "only {} of the {min_tests} tests in `min_tests` ran",
            tests.passed + tests.failed
        )),
        Ok(_) => None,
    }
}

/// Tests that once failed must pass now, not be skipped or gone.
pub fn problem_mending(red: &Tests, now: &Tests) -> Option<String> {
    let lost = red
        .failures
        .iter()
        .find(|test| !now.passes.contains(&test.full_name()));
    let lost = lost.map(|test| {
        format!(
            "{}, which failed when it was written, is skipped or gone",
            test.name
        )
    });
    let written = red.passed + red.failed;
    lost.or((now.passed < written).then(|| {
        format!(
            "only {} of the {written} tests that were written passed",
            now.passed
        )
    }))
}
