//! `report --format in-toto`, which states what the gates have found of a commit and its tree.

use serde_json::{Value, json};

use crate::harness::{Repo, assert_contains};

fn statement(repo: &Repo, command: &str, code: i32) -> Value {
    serde_json::from_str(&repo.cli(&format!("{command} --format in-toto"), code).out).unwrap()
}

#[test]
fn an_accepted_goal_has_a_statement_about_its_commit_and_its_tree() {
    let repo = Repo::with_accepted_goal();
    let statement = statement(&repo, "report p", 0);
    assert_eq!(statement["_type"], "https://in-toto.io/Statement/v1");
    assert_eq!(
        statement["predicateType"],
        "https://in-toto.io/attestation/test-result/v0.1"
    );
    let digest = json!({
        "gitCommit": repo.sh("git rev-parse gatework/p"),
        "gitTree": repo.sh("git rev-parse 'gatework/p^{tree}'"),
    });
    assert_eq!(statement["subject"][0]["digest"], digest);
    assert_eq!(statement["predicate"]["result"], "PASSED");
    assert_eq!(statement["predicate"]["passedTests"], json!(["a: true"]));
    assert_contains(&repo.cli("report p a --format in-toto", 0).out, &["PASSED"]);
}

#[test]
fn a_goal_keeps_its_statement_while_its_base_moves_until_a_gate_fails() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "test ! -e other", "");
    let commit = repo.run(0)["commit"].clone();
    repo.commit("touch other");
    let statement = statement(&repo, "report p", 0);
    assert_eq!(statement["subject"][0]["digest"]["gitCommit"], commit);
    assert_eq!(statement["predicate"]["result"], "PASSED");
    repo.cli("land p --refresh", 1);
    assert_contains(
        &repo.cli("report p --format in-toto", 1).err,
        &["p is stale"],
    );
}

#[test]
fn files_that_fail_and_are_not_committed_have_one_about_their_tree_alone() {
    let repo = Repo::new();
    repo.commit("echo 'defaults: {contract: {checks: test ! -e bad}}' > gatework.yaml");
    repo.sh("touch bad");
    let statement = statement(&repo, "verify", 1);
    assert_eq!(statement["predicate"]["result"], "FAILED");
    let tree = repo.sh("git add bad; git write-tree");
    assert_eq!(statement["subject"][0]["digest"], json!({"gitTree": tree}));
}
