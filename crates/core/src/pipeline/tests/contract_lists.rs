//! A list of contracts, read as one.

use std::process::Command;
use std::sync::Arc;

use super::{HEAD, read, rendered};
use crate::pipeline::Contract;

fn pipeline_with(list: &str) -> String {
    format!("{HEAD}nodes: {{a: {{owns: a, contract: {list}}}}}")
}

fn combined(list: &str) -> Arc<Contract> {
    read(&pipeline_with(list)).unwrap().nodes[0]
        .contract
        .clone()
}

/// Returns what a command prints with the contract's variables, and whether it succeeds.
fn run(contract: &Contract, argv: &[String]) -> (String, bool) {
    let mut command = Command::new(&argv[0]);
    let output = command
        .args(&argv[1..])
        .envs(&contract.sandbox.env)
        .output()
        .unwrap();
    (
        String::from_utf8(output.stdout).unwrap(),
        output.status.success(),
    )
}

#[test]
fn checks_keep_their_order_and_get_distinct_names() {
    let contract = combined(
        "[{checks: [{name: h, run: a, hidden: true}, {name: t, run: b}]}, {checks: [{name: t, run: c}, d]}]",
    );
    let names: Vec<_> = contract.checks.iter().map(|check| &check.name).collect();
    assert_eq!(names, ["1: t", "2: t", "d", "h"]);
}

#[test]
fn each_check_has_the_variables_of_its_own_contract() {
    let part = |name: &str| {
        format!(
            r#"{{sandbox: {{env: {{V: "{name}'s", PATH: "/{name}:/bin"}}}}, checks: 'echo $V ${{PATH%%:*}}'}}"#
        )
    };
    let contract = combined(&format!("[{}, {}]", part("a"), part("b")));
    let printed = contract
        .checks
        .iter()
        .map(|check| run(&contract, &check.run.argv()).0);
    assert_eq!(printed.collect::<String>(), "a's /a\nb's /b\n");
}

#[test]
fn a_prepare_that_fails_fails_the_shared_one() {
    let contract = combined(
        "[{sandbox: {prepare: 'set -e; false; echo a'}, checks: a}, {sandbox: {prepare: 'false; echo b'}, checks: b}]",
    );
    let prepare = contract.sandbox.prepare.as_ref().unwrap();
    assert_eq!(run(&contract, &prepare.run.argv()), ("b\n".into(), false));
}

#[test]
fn one_contract_cannot_lift_what_another_protects() {
    let contract =
        combined("[{protect: [a, '!a/x', '!a/y'], checks: a}, {protect: a/x, checks: b}]");
    assert!(contract.protect.matches(b"a/x"));
    assert!(!contract.protect.matches(b"a/y"));
}

#[test]
fn a_contract_is_skipped_only_for_work_that_others_cover() {
    let contract =
        combined("[{checks: lint}, {covers: api, checks: api}, {covers: web, checks: web}]");
    for (changed, expected) in [
        ("web/a", "lint web"),
        ("web/a README.md", "lint web"),
        ("web/a api/a", "lint api web"),
        ("web/a shared/a", "lint api web"),
        ("README.md", "lint api web"),
        ("", "lint api web"),
    ] {
        let paths: Vec<Vec<u8>> = changed.split_whitespace().map(Into::into).collect();
        let skipped = contract.skipped_for(&paths, |path| path.ends_with(b".md"));
        let checks = contract
            .checks
            .iter()
            .filter(|check| !check.is_among(skipped));
        let names: Vec<&str> = checks.map(|check| check.name.as_str()).collect();
        assert_eq!(names.join(" "), expected, "{changed}");
    }
}

#[test]
fn contracts_with_different_images_are_refused() {
    let list = "[{sandbox: {image: a}, checks: a}, {checks: b}]";
    let mistake = rendered(read(&pipeline_with(list)).err().unwrap());
    assert!(mistake.contains("differ in its `image`"), "{mistake}");
}
