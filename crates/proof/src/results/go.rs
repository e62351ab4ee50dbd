//! Reads the events of `go test -json`.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::{MAX_MESSAGE_BYTES, Outcome, Runner, TestResult};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Event {
    action: String,
    package: String,
    test: String,
    output: String,
}

pub fn read(text: &str) -> Vec<TestResult> {
    let mut results = Vec::new();
    let mut outputs = HashMap::<(String, String), String>::new();
    let mut has_failed_test = HashSet::new();
    let mut has_panicked = HashSet::new();
    for line in text.lines() {
        let Ok(event) = serde_json::from_str::<Event>(line) else {
            // Before Go 1.24, a package that doesn't build gets a plain line.
            if let Some(rest) = line.strip_prefix("FAIL\t")
                && let Some((package, why)) = rest.split_once(' ')
            {
                results.push(result(package, "", Outcome::NotLoaded, why.into()));
            }
            continue;
        };
        let Event { package, test, .. } = &event;
        let output = outputs.entry((package.clone(), test.clone())).or_default();
        let outcome = match event.action.as_str() {
            "pass" => Outcome::Passed,
            "skip" => Outcome::Skipped,
            "fail" => Outcome::Failed,
            _ => {
                if event.output.starts_with("panic: ") {
                    has_panicked.insert(package.clone());
                }
                let is_frame = ["=== ", "--- "]
                    .iter()
                    .any(|start| event.output.trim_start().starts_with(start));
                if !is_frame && output.len() < MAX_MESSAGE_BYTES {
                    *output += &event.output;
                }
                continue;
            }
        };
        let message = std::mem::take(output);
        if !test.is_empty() {
            if outcome == Outcome::Failed {
                has_failed_test.insert(package.clone());
            }
            results.push(result(package, test, outcome, message));
        } else if outcome == Outcome::Failed
            && (has_panicked.contains(package) || !has_failed_test.contains(package))
        {
            // A panic ends the package's program, so its later tests never ran.
            results.push(result(package, "", Outcome::NotLoaded, message));
        }
    }
    results
}

fn result(package: &str, test: &str, outcome: Outcome, message: String) -> TestResult {
    let (name, case) = test.split_at(test.find('/').unwrap_or(test.len()));
    TestResult {
        runner: Runner::Go,
        suite: package.into(),
        name: name.into(),
        case: case.into(),
        outcome,
        message: if outcome.is_failure() {
            message
        } else {
            String::new()
        },
        ..TestResult::default()
    }
}
