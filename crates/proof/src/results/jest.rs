//! Reads the JSON report of Jest, which Vitest writes too.

use serde::Deserialize;

use super::{Outcome, Runner, TestResult};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Report {
    test_results: Vec<File>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    name: String,
    status: String,
    message: Option<String>,
    assertion_results: Vec<Test>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Test {
    ancestor_titles: Vec<String>,
    title: String,
    status: String,
    failure_messages: Option<Vec<String>>,
    location: Option<Location>,
}

#[derive(Deserialize)]
struct Location {
    line: usize,
}

/// `root` is where the view was, since the report has whole paths.
pub fn read(text: &str, runner: Runner, root: &str) -> Vec<TestResult> {
    let report: Report = serde_json::from_str(text).unwrap_or_default();
    let mut results = Vec::new();
    for file in report.test_results {
        let path = file.name.strip_prefix(&format!("{root}/"));
        let of_file = TestResult {
            runner,
            suite: path.unwrap_or(&file.name).into(),
            ..TestResult::default()
        };
        let has_failed_test = file
            .assertion_results
            .iter()
            .any(|test| test.status == "failed");
        for test in file.assertion_results {
            results.push(TestResult {
                groups: test.ancestor_titles,
                name: test.title,
                line: test.location.map(|location| location.line),
                outcome: match test.status.as_str() {
                    "passed" => Outcome::Passed,
                    "failed" => Outcome::Failed,
                    _ => Outcome::Skipped,
                },
                message: test.failure_messages.unwrap_or_default().join("\n"),
                ..of_file.clone()
            });
        }
        if file.status == "failed" && !has_failed_test {
            results.push(TestResult {
                outcome: Outcome::NotLoaded,
                message: file.message.unwrap_or_default(),
                ..of_file
            });
        }
    }
    results
}
