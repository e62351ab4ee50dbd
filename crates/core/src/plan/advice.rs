//! Points out what a pipeline is allowed to do, but what its author probably doesn't want.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::Serialize;

use super::{Overlap, Plan, overlap};
use crate::pipeline::Node;
use crate::pipeline::glob::{Glob, PathSet, Pattern};

/// Files that decide how tests are found, built or judged.
const TEST_CONFIG_FILES: &[&str] = &[
    "conftest.py",
    "sitecustomize.py",
    "usercustomize.py",
    "pytest.ini",
    "tox.ini",
    "setup.cfg",
    "pyproject.toml",
    "package.json",
    ".npmrc",
    "jest.config.js",
    "jest.config.ts",
    "vitest.config.js",
    "vitest.config.ts",
    ".mocharc.json",
    "Cargo.toml",
    "build.rs",
    ".cargo/config.toml",
    ".config/nextest.toml",
    "rust-toolchain.toml",
    "Makefile",
    "pom.xml",
    "build.gradle",
    "build.gradle.kts",
];
/// These files change a run by merely being added. Each comes with a word that is found in the
/// commands that it affects.
const AUTO_LOADED_FILES: &[(&str, &str)] = &[
    ("conftest.py", "pytest"),
    ("pytest.ini", "pytest"),
    ("sitecustomize.py", "py"),
    ("build.rs", "cargo"),
    (".cargo/config.toml", "cargo"),
    ("package.json", "npm"),
    (".npmrc", "npm"),
];
/// A module with one of these names would be loaded in place of pytest's own.
pub const NAMES_OF_PYTEST: &[&str] = &["pytest", "pytest.py", "_pytest", "pluggy", "pluggy.py"];
const MANIFESTS: &[&str] = &[
    "package-lock.json",
    "pnpm-lock.yaml",
    "go.sum",
    "go.mod",
    "requirements.txt",
    "Cargo.toml",
    "package.json",
    "pyproject.toml",
];
const MAX_OF_A_KIND: usize = 10;
const MAX_PATHS_IN_MESSAGE: usize = 5;

#[derive(Debug, Serialize)]
pub struct Advice {
    pub kind: &'static str,
    pub message: String,
}

/// `files` are the base's paths, sorted. Without them, nothing is said about patterns that match
/// no file.
pub fn advise(plan: &Plan, files: Option<&[String]>) -> Vec<Advice> {
    let mut advice = Vec::new();
    let mut add = |kind, messages: Vec<String>| {
        for message in messages {
            advice.push(Advice { kind, message });
        }
    };
    add("lock_file", shared_manifests(plan));
    add(
        "steering",
        unprotected_test_config(plan, files.unwrap_or_default()),
    );
    if let Some(files) = files {
        add("unmatched", unmatched_patterns(plan, files));
        add("committed_output", committed_outputs(plan, files));
    }
    add("no_parallelism", no_parallelism(plan));
    advice
}

/// Whether the file at this path decides how tests are found, built or judged.
pub fn steers_tests(path: &str) -> bool {
    TEST_CONFIG_FILES.iter().any(|name| has_name(path, name))
}

/// Guesses from its path whether a file holds tests. The guess only leads to a warning, so it takes
/// names that the proof's `role_of` calls code, such as `src/parser_test.rs`.
pub fn is_test(path: &str) -> bool {
    path.split(['/', '_', '.', '-']).any(|word| {
        matches!(word, "test" | "tests" | "spec" | "specs")
            || word.ends_with("Test")
            || word.ends_with("Tests")
    })
}

fn has_name(path: &str, name: &str) -> bool {
    path.strip_suffix(name)
        .is_some_and(|folder| folder.is_empty() || folder.ends_with('/'))
}

fn replaces_pytest(path: &str) -> bool {
    NAMES_OF_PYTEST.iter().any(|name| has_name(path, name))
}

fn is_manifest(path: &str) -> bool {
    path.ends_with(".lock") || MANIFESTS.iter().any(|name| has_name(path, name))
}

fn shared_manifests(plan: &Plan) -> Vec<String> {
    let mut owners = BTreeMap::<&str, IndexSet<usize>>::new();
    for pair in &plan.graph.serialized {
        if let Some(path) = &pair.path
            && is_manifest(path)
        {
            owners
                .entry(path)
                .or_default()
                .extend([pair.first, pair.then]);
        }
    }
    let messages = owners.iter().map(|(path, nodes)| {
        format!(
            "{path} makes {} nodes take turns; let one node own the manifests and lock files, and \
             the others need it",
            nodes.len()
        )
    });
    messages.take(MAX_OF_A_KIND).collect()
}

fn unprotected_test_config(plan: &Plan, files: &[String]) -> Vec<String> {
    let existing: Vec<_> = files.iter().filter(|path| steers_tests(path)).collect();
    let messages = plan.nodes.iter().enumerate().filter_map(|(index, node)| {
        let owned = owned_test_config(node, &existing);
        if owned.is_empty() {
            return None;
        }
        let rules = plan.rules(index, false);
        let writable: Vec<_> = owned
            .into_iter()
            .filter(|path| rules.breach(path.as_bytes()).is_none() && !plan.needs_approval_of(path.as_bytes(), None))
            .take(MAX_PATHS_IN_MESSAGE)
            .collect();
        if writable.is_empty() {
            return None;
        }
        Some(format!(
            "`{}` can write {}, which can steer its own checks; list them under `approval` or `protect`",
            node.name,
            writable.join(", ")
        ))
    });
    messages.take(MAX_OF_A_KIND).collect()
}

/// Returns the files that configure tests and that the node owns, whether they exist or not.
fn owned_test_config(node: &Node, existing: &[&String]) -> IndexSet<String> {
    let checks = node.contract.checks.iter();
    let commands: String = checks.map(|check| check.run.to_string()).collect();
    let mut paths: IndexSet<_> = existing
        .iter()
        .filter(|path| node.owns.matches(path.as_bytes()))
        .map(ToString::to_string)
        .collect();
    for glob in node.owns.include.iter() {
        let prefix = glob.literal_prefix();
        let is_one_file = glob.is_literal() && has_extension(&prefix);
        if !is_one_file {
            paths.extend(auto_loaded_files(&prefix, &commands));
        }
        if steers_tests(&prefix) {
            paths.insert(prefix);
        }
    }
    paths
}

fn has_extension(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or_default();
    name.get(1..).is_some_and(|rest| rest.contains('.'))
}

/// Returns the files that the commands would load if they were added to this folder. The root is
/// the empty path.
pub fn auto_loaded_files(folder: &str, commands: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for &(name, word) in AUTO_LOADED_FILES {
        if !commands.contains(word) {
            continue;
        }
        if folder.is_empty() {
            paths.push(name.to_string());
        } else if name == "conftest.py" {
            // Only pytest looks in every folder.
            paths.push(format!("{folder}/{name}"));
        }
    }
    paths
}

fn unmatched_patterns(plan: &Plan, files: &[String]) -> Vec<String> {
    let mut messages = Vec::new();
    for (key, glob) in globs_that_should_match(plan) {
        let text = glob.to_string();
        let set: PathSet = Pattern::parse(&text).into_iter().collect();
        // Protecting a file that configures tests is meant to keep it from being added.
        let is_useful = (key == "protect" && (steers_tests(&text) || replaces_pytest(&text)))
            || matches_any_file(&set, &glob.literal_prefix(), files)
            || (key != "hidden" && can_be_written(plan, &set));
        if !is_useful {
            messages.push(format!(
                "the `{key}` pattern {text} matches nothing in the base, and nothing that a node \
                 can write"
            ));
        }
        if messages.len() == MAX_OF_A_KIND {
            break;
        }
    }
    messages
}

/// Returns each distinct glob that is meant to name existing files, with the key that it is under.
fn globs_that_should_match(plan: &Plan) -> IndexSet<(&'static str, &Glob)> {
    let mut sets = Vec::new();
    for node in &plan.nodes {
        if let Some(inputs) = &node.inputs {
            sets.push(("inputs", inputs));
        }
    }
    for subject in plan.subjects() {
        let contract = plan.contract(subject);
        sets.push(("protect", &contract.protect));
        sets.push(("hidden", &contract.hidden));
        if let Some(prepare) = &contract.sandbox.prepare {
            sets.push(("prepare.inputs", &prepare.inputs));
        }
    }
    sets.into_iter()
        .flat_map(|(key, set)| set.include.iter().map(move |glob| (key, glob)))
        .collect()
}

/// Only the files that start with the prefix are tried.
fn matches_any_file(set: &PathSet, prefix: &str, sorted_files: &[String]) -> bool {
    let first = sorted_files.partition_point(|file| file.as_str() < prefix);
    sorted_files[first..]
        .iter()
        .take_while(|file| file.starts_with(prefix))
        .any(|file| set.matches(file.as_bytes()))
}

fn can_be_written(plan: &Plan, set: &PathSet) -> bool {
    plan.nodes.iter().enumerate().any(|(index, node)| {
        let Overlap::At(path) = overlap(set, &node.owns) else {
            return false;
        };
        plan.rules(index, false).breach(path.as_bytes()).is_none()
    })
}

fn committed_outputs(plan: &Plan, files: &[String]) -> Vec<String> {
    let outputs = files.iter().filter(|path| plan.is_output(path.as_bytes()));
    let messages = outputs.map(|path| {
        format!(
            "{path} is committed but is also an output, so no change to it is, and other gates \
             don't see it"
        )
    });
    messages.take(MAX_OF_A_KIND).collect()
}

fn no_parallelism(plan: &Plan) -> Vec<String> {
    let count = plan.nodes.len();
    let is_chain = count > 1 && (1..count).all(|index| plan.graph.are_ordered(index - 1, index));
    // A chain has a purpose if one node's work judges or informs the next.
    let has_purpose = plan
        .nodes
        .iter()
        .any(|node| !node.outputs.is_empty() || node.contract.expects_failure());
    if !is_chain || has_purpose {
        return Vec::new();
    }
    let message = "this graph has no parallelism, since no two nodes can run at once; one node \
                   would be cheaper";
    vec![message.into()]
}
