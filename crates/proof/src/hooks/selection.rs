//! Writes the files that tell the hooks which tests to run. A runner may run more than was asked.

use std::collections::{BTreeMap, BTreeSet};

use crate::results::{Runner, TestResult};

/// Each file travels as an argument, and Linux limits those to 128 KiB.
const MAX_BYTES: usize = 60 << 10;

/// Returns each file's name and text. There are none if every test has to run.
pub fn files(tests: &[TestResult]) -> Vec<(&'static str, String)> {
    let of = |runners: &[Runner]| -> Vec<&TestResult> {
        tests
            .iter()
            .filter(|test| runners.contains(&test.runner))
            .collect()
    };
    let mut names_by_file = BTreeMap::<&str, BTreeSet<&str>>::new();
    for test in tests {
        names_by_file
            .entry(&test.suite)
            .or_default()
            .insert(&test.name);
    }
    let rust = of(&[Runner::Cargo, Runner::Rustdoc, Runner::Nextest]);
    let go = of(&[Runner::Go]);
    let mut files = vec![
        (
            "only-tests.json",
            serde_json::json!(names_by_file).to_string(),
        ),
        (
            "only-rust-names",
            lines(rust.iter().map(|test| rust_filter(test))),
        ),
        ("only-cargo-targets", lines(cargo_targets(&rust))),
        ("only-go-names", any_name_of(&go)),
        (
            "only-go-packages",
            lines(go.iter().map(|test| test.suite.clone())),
        ),
        (
            "only-node-names",
            lines(node_patterns(&of(&[Runner::Node]))),
        ),
        ("only-ctest-names", any_name_of(&of(&[Runner::Ctest]))),
    ];
    files.retain(|(_, text)| !text.is_empty());
    let is_too_long = files.iter().any(|(_, text)| text.len() > MAX_BYTES);
    let has_odd_name = tests.iter().any(|test| test.id().contains(['\n', '\0']));
    if is_too_long || has_odd_name || !of(&[Runner::Junit]).is_empty() {
        return Vec::new();
    }
    files
}

/// libtest runs each test whose name holds a filter. A filter for a doc test can have no space.
fn rust_filter(test: &TestResult) -> String {
    if test.runner != Runner::Rustdoc {
        let mut path = test.groups.clone();
        path.push(test.function_name().into());
        return path.join("::");
    }
    let item = test.function_name().split_whitespace().last();
    item.unwrap_or(&test.suite).into()
}

/// Names the programs to build, which spares linking the others. `--doc` goes with no other target.
fn cargo_targets(tests: &[&TestResult]) -> Vec<String> {
    let target_of = |test: &&TestResult| match test.target.as_str() {
        "" if test.runner == Runner::Rustdoc => Some("--doc".to_string()),
        "src/lib.rs" => Some("--lib".into()),
        "src/main.rs" => Some("--bins".into()),
        // A program's name has `_` where its target's has `-`, so only the path tells the target.
        path => {
            let name = path.strip_prefix("tests/")?;
            let name = name.strip_suffix("/main.rs").or(name.strip_suffix(".rs"))?;
            (name.replace('-', "_") == test.suite).then(|| format!("--test={name}"))
        }
    };
    let targets: Option<BTreeSet<String>> = tests.iter().map(target_of).collect();
    match targets {
        Some(targets) if targets.len() == 1 || !targets.contains("--doc") => {
            Vec::from_iter(targets)
        }
        _ => Vec::new(),
    }
}

/// A subtest runs only if the tests around it match too.
fn node_patterns(tests: &[&TestResult]) -> Vec<String> {
    let names = tests
        .iter()
        .flat_map(|test| test.groups.iter().chain([&test.name]));
    names
        .map(|name| format!("^{}$", regex::escape(name)))
        .collect()
}

fn any_name_of(tests: &[&TestResult]) -> String {
    let patterns: BTreeSet<_> = tests.iter().map(|test| regex::escape(&test.name)).collect();
    if patterns.is_empty() {
        return String::new();
    }
    format!("^({})$", Vec::from_iter(patterns).join("|"))
}

fn lines(values: impl IntoIterator<Item = String>) -> String {
    let distinct: BTreeSet<String> = values.into_iter().collect();
    distinct.into_iter().map(|value| value + "\n").collect()
}
