//! What is allowed, but probably isn't what the author wants.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use serde::Serialize;

use super::{Overlap, Plan, overlap};
use crate::pipeline::glob::{PathSet, Pattern};

/// Files that decide how tests are found, built or judged.
const STEERING: &[&str] = &[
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
/// Those that steer a run by merely being added, each with a word of the commands that they steer.
const ADDABLE: &[(&str, &str)] = &[
    ("conftest.py", "pytest"),
    ("pytest.ini", "pytest"),
    ("sitecustomize.py", "py"),
    ("build.rs", "cargo"),
    (".cargo/config.toml", "cargo"),
    ("package.json", "npm"),
    (".npmrc", "npm"),
];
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

#[derive(Debug, Serialize)]
pub struct Advice {
    pub kind: &'static str,
    pub message: String,
}

pub fn steers_tests(path: &str) -> bool {
    STEERING.iter().any(|name| is_named(path, name))
}

pub fn is_test(path: &str) -> bool {
    let words = path.split(['/', '_', '.', '-']);
    words.into_iter().any(|word| {
        matches!(word, "test" | "tests" | "spec" | "specs")
            || word.ends_with("Test")
            || word.ends_with("Tests")
    })
}

fn is_named(path: &str, name: &str) -> bool {
    path.strip_suffix(name)
        .is_some_and(|folder| folder.is_empty() || folder.ends_with('/'))
}

/// `files` are the base's. Without them, nothing is said about patterns that match none.
pub fn advise(plan: &Plan, files: Option<&[String]>) -> Vec<Advice> {
    let kinds = [
        ("lock_file", shared_manifests(plan)),
        (
            "steering",
            unprotected_steering(plan, files.unwrap_or_default()),
        ),
        (
            "unmatched",
            files
                .map(|files| unmatched(plan, files))
                .unwrap_or_default(),
        ),
        (
            "committed_output",
            committed_outputs(plan, files.unwrap_or_default()),
        ),
        ("no_parallelism", no_parallelism(plan)),
    ];
    kinds
        .into_iter()
        .flat_map(|(kind, messages)| {
            messages
                .into_iter()
                .take(MAX_OF_A_KIND)
                .map(move |message| Advice { kind, message })
        })
        .collect()
}

fn shared_manifests(plan: &Plan) -> Vec<String> {
    let mut sharers = BTreeMap::<&str, IndexSet<usize>>::new();
    for pair in &plan.graph.serialized {
        let is_manifest = |path: &&str| {
            path.ends_with(".lock") || MANIFESTS.iter().any(|name| is_named(path, name))
        };
        if let Some(path) = pair.path.as_deref().filter(is_manifest) {
            sharers
                .entry(path)
                .or_default()
                .extend([pair.first, pair.then]);
        }
    }
    let messages = sharers.iter().map(|(path, nodes)| {
        format!("{path} makes {} nodes take turns; let one node own the manifests and lock files, and the others need it", nodes.len())
    });
    messages.collect()
}

fn unprotected_steering(plan: &Plan, files: &[String]) -> Vec<String> {
    let existing = Vec::from_iter(files.iter().filter(|path| steers_tests(path)));
    let messages = plan.nodes.iter().enumerate().filter_map(|(index, node)| {
        let commands = String::from_iter(node.contract.checks.iter().map(|check| check.run.to_string()));
        let mut paths = IndexSet::<String>::from_iter(existing.iter().filter(|path| node.owns.matches(path.as_bytes())).map(ToString::to_string));
        for glob in node.owns.include.iter() {
            let head = Vec::from_iter(glob.literal_head()).join("/");
            let is_file = glob.is_literal() && head.rsplit('/').next().is_some_and(|name| name.get(1..).is_some_and(|rest| rest.contains('.')));
            let addable = ADDABLE.iter().filter(|(name, word)| {
                // Only pytest looks in every folder.
                !is_file && commands.contains(word) && (head.is_empty() || *name == "conftest.py")
            });
            paths.extend(addable.map(|(name, _)| if head.is_empty() { name.to_string() } else { format!("{head}/{name}") }));
            paths.extend(steers_tests(&head).then_some(head));
        }
        let rules = (!paths.is_empty()).then(|| plan.rules(index, false))?;
        let open = Vec::from_iter(paths.into_iter().filter(|path| rules.breach(path.as_bytes()).is_none()).take(5));
        (!open.is_empty()).then(|| format!("`{}` can write {}, which can steer its own checks; `protect` what it needn't change", node.name, open.join(", ")))
    });
    messages.take(MAX_OF_A_KIND).collect()
}

fn unmatched(plan: &Plan, files: &[String]) -> Vec<String> {
    let inputs = plan
        .nodes
        .iter()
        .filter_map(|node| Some(("inputs", node.inputs.as_ref()?)));
    let contracts = plan
        .subjects()
        .map(|subject| plan.contract(subject))
        .flat_map(|contract| {
            let prepared = contract
                .sandbox
                .prepare
                .iter()
                .map(|recipe| ("prepare.inputs", &recipe.inputs));
            [("protect", &contract.protect), ("hidden", &contract.hidden)]
                .into_iter()
                .chain(prepared)
        });
    let globs = IndexSet::<_>::from_iter(
        inputs
            .chain(contracts)
            .flat_map(|(key, set)| set.include.iter().map(move |glob| (key, glob))),
    );
    let messages = globs.into_iter().filter_map(|(key, glob)| {
        let (text, head) = (glob.to_string(), Vec::from_iter(glob.literal_head()).join("/"));
        let set = PathSet::from_iter(Pattern::parse(&text));
        let mut near = files[files.partition_point(|file| *file < head)..].iter().take_while(|file| file.starts_with(&head));
        // Protecting such a file is meant to keep it from being added.
        let is_guard = key == "protect" && steers_tests(&text);
        let is_written = || key != "hidden" && plan.nodes.iter().enumerate().any(|(index, node)| {
            matches!(overlap(&set, &node.owns), Overlap::At(path) if plan.rules(index, false).breach(path.as_bytes()).is_none())
        });
        let is_fine = is_guard || near.any(|file| set.matches(file.as_bytes())) || is_written();
        (!is_fine).then(|| format!("the `{key}` pattern {text} matches nothing in the base, and nothing that a node can write"))
    });
    messages.take(MAX_OF_A_KIND).collect()
}

fn committed_outputs(plan: &Plan, files: &[String]) -> Vec<String> {
    let committed = files
        .iter()
        .filter(|path| plan.is_output(path.as_bytes()))
        .take(MAX_OF_A_KIND);
    committed.map(|path| format!("{path} is committed but is also an output, so no change to it is, and other gates don't see it")).collect()
}

fn no_parallelism(plan: &Plan) -> Vec<String> {
    let is_chain = plan.nodes.len() > 1
        && (1..plan.nodes.len()).all(|index| plan.graph.are_ordered(index - 1, index));
    // Here the split is the point: one node's work judges or informs the next.
    let has_purpose = plan.nodes.iter().any(|node| {
        !node.outputs.is_empty()
            || node
                .contract
                .checks
                .iter()
                .any(|check| check.expects_failure)
    });
    let message = "this graph has no parallelism, since no two nodes can run at once; one node would be cheaper";
    Vec::from_iter((is_chain && !has_purpose).then(|| message.into()))
}
