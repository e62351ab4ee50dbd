//! Removes a check's old JUnit reports before it runs, and fetches the new ones afterwards.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use gatework_core::pipeline::glob::PathSet;
use gatework_git::show_path;
use gatework_proof::results::{TestResult, junit};

use crate::log::Output;
use crate::shell::words;
use crate::{Content, End, Sandbox, Wanted};

/// This limit is for all the reports of one check together.
const MAX_REPORT_BYTES: u64 = 64 << 20;
const REMOVE_TIMEOUT: Duration = Duration::from_secs(60);
const PATHS_PER_REMOVAL: usize = 100;

/// The tests of a check, or what the check did wrong in reporting them.
pub type JunitReport = Result<Vec<TestResult>, String>;

/// Removes whatever could be mistaken for this run's report. Returns false if something stays.
pub async fn remove(
    sandbox: &mut dyn Sandbox,
    junit: &PathSet,
    output: &mut Output<'_>,
) -> Result<bool> {
    let old = fetch(sandbox, junit, 0).await?;
    if old.is_empty() {
        return Ok(true);
    }
    let paths: Result<Vec<_>, _> = old.into_keys().map(String::from_utf8).collect();
    let Ok(paths) = paths else {
        return Ok(false);
    };
    for batch in paths.chunks(PATHS_PER_REMOVAL) {
        let argv = [&words(&["rm", "-f", "--"]), batch].concat();
        if sandbox.run(&argv, REMOVE_TIMEOUT, output).await? != End::Exit(0) {
            return Ok(false);
        }
    }
    // `rm` can't be trusted: it is found by the check's PATH, which may lead into the view.
    Ok(fetch(sandbox, junit, 0).await?.is_empty())
}

pub async fn read(sandbox: &mut dyn Sandbox, junit: &PathSet) -> Result<JunitReport> {
    let files = fetch(sandbox, junit, MAX_REPORT_BYTES).await?;
    if files.is_empty() {
        let patterns = junit.patterns().join(", ");
        return Ok(Err(format!("it wrote no JUnit report at {patterns}")));
    }
    Ok(tokio::task::spawn_blocking(move || read_tests(files)).await?)
}

fn read_tests(files: BTreeMap<Vec<u8>, Content>) -> JunitReport {
    let mut tests = Vec::new();
    let mut has_junit = false;
    let mut other_xml = None;
    for (path, content) in files {
        let added = match content {
            Content::Bytes(bytes) => junit::read(&bytes),
            Content::OverBudget => {
                let limit = MAX_REPORT_BYTES >> 20;
                Err(format!("is too large: the limit is {limit} MiB"))
            }
            Content::NotAFile => Err("is not a regular file".into()),
        };
        match added.map_err(|problem| format!("the JUnit report {} {problem}", show_path(&path)))? {
            Some(reported) => {
                has_junit = true;
                tests.extend(reported);
            }
            None => other_xml = Some(path),
        }
    }
    if !has_junit && let Some(path) = other_xml {
        let path = show_path(&path);
        return Err(format!("the JUnit report {path} has no test suite"));
    }
    Ok(tests)
}

/// Fetches the files that may be reports, by path. With a budget of zero, it only lists them.
async fn fetch(
    sandbox: &mut dyn Sandbox,
    junit: &PathSet,
    budget: u64,
) -> Result<BTreeMap<Vec<u8>, Content>> {
    let roots: BTreeSet<_> = junit
        .include
        .iter()
        .map(|glob| (glob.literal_prefix(), glob.is_literal()))
        .collect();
    let mut found = BTreeMap::new();
    for (root, is_literal) in roots {
        let wanted = report_filter(junit.clone(), root.clone(), is_literal);
        for file in sandbox.fetch(&root, wanted, budget).await? {
            found.insert(file.path, file.content);
        }
    }
    Ok(found)
}

/// A pattern without a wildcard may name a folder of reports, which often holds other files too.
/// Only the `.xml` files below it are taken.
fn report_filter(junit: PathSet, root: String, is_literal: bool) -> Wanted {
    Arc::new(move |path| {
        junit.matches(path) && (!is_literal || path == root.as_bytes() || path.ends_with(b".xml"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SUMMARY: &str = "<failsafe-summary><errors>0</errors></failsafe-summary>";

    fn count(files: &[(&str, &str)]) -> JunitReport {
        let files = files.iter().map(|(path, text)| {
            let content = Content::Bytes(text.as_bytes().into());
            (path.as_bytes().into(), content)
        });
        read_tests(files.collect())
    }

    #[test]
    fn another_tools_summary_beside_a_report_is_passed_over() {
        let report = "<testsuite><testcase name='a'/></testsuite>";
        let tests = count(&[("a.xml", report), ("summary.xml", SUMMARY)]).unwrap();
        assert_eq!(tests.len(), 1);
    }

    #[test]
    fn another_tools_summary_alone_is_no_report() {
        assert_eq!(
            count(&[("summary.xml", SUMMARY)]).unwrap_err(),
            "the JUnit report summary.xml has no test suite"
        );
    }
}
