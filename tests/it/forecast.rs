//! `plan` says what `run` then does. The engine's simulation holds the two together at large.

use crate::harness::*;

/// Returns what `plan` says would run for the node `a`.
fn would_run(repo: &Repo) -> String {
    repo.json("plan p.yaml", 0)["nodes"]["a"]["would_run"]
        .as_str()
        .unwrap()
        .into()
}

#[test]
fn landed_work_goes_to_the_gate_even_with_redo() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "on_stale: redo");
    repo.run(0);
    repo.cli("land p", 0);
    repo.commit("echo more >> README.md");
    assert_eq!(would_run(&repo), "gate");
    repo.run(0);
    assert_eq!(repo.take_calls(), "a");
}

#[test]
fn an_older_artifact_that_fits_spares_the_agent() {
    let repo = Repo::new();
    repo.commit("echo one > a");
    repo.commit_one_node("sed -i 's/$/!/' a", "true", "");
    repo.run(0);
    repo.commit("echo two > a");
    assert_eq!(would_run(&repo), "agent");
    repo.run(0);
    repo.commit("echo one > a");
    assert_eq!(would_run(&repo), "nothing");
    repo.run(0);
    assert_eq!(repo.take_calls(), "a a");
}

#[test]
fn a_spent_budget_calls_nobody() {
    let repo = Repo::new();
    repo.commit_one_node("exit 1", "true", "\nbudget: {calls: 1}");
    repo.run(4);
    assert_eq!(would_run(&repo), "approval");
    assert_contains(
        &repo.cli("plan p.yaml", 0).out,
        &["waits for a larger budget"],
    );
    repo.run(4);
    assert_eq!(repo.take_calls(), "a");
}
