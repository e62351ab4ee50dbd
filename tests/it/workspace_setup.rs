//! A node's `setup`, which runs in the workspace before the agent.

use crate::harness::*;

/// The keys of a node whose `setup` adds one file and edits another.
const MESSY_SETUP: &str = "attempts: 1\n    setup: touch tool; echo touched >> README.md";

#[test]
fn what_setup_writes_for_the_agent_is_nobodys_work() {
    let repo = Repo::new();
    repo.commit_one_node(
        "cat tool >> a",
        "test $(wc -l < a) = 2 -a ! -e tool",
        "setup: echo ready > tool; echo touched >> README.md",
    );
    repo.run(0);
    assert_eq!(repo.sh("git diff --name-only main gatework/p"), "a");
}

#[test]
fn an_agent_may_undo_what_setup_wrote() {
    let repo = Repo::new();
    repo.commit_one_node(
        "git clean -qf; git restore .; echo tidy > a",
        "grep tidy a",
        MESSY_SETUP,
    );
    repo.run(0);
    assert_eq!(repo.sh("git diff --name-only main gatework/p"), "a");
}

#[test]
fn an_agents_own_edit_of_a_file_that_setup_changed_is_its_work() {
    let repo = Repo::new();
    repo.commit_one_node(
        "git restore .; tr a-z A-Z < README.md > a; cp a README.md",
        "grep -v tidy a",
        MESSY_SETUP,
    );
    assert_contains(&repo.run(1)["reason"], &["README.md (not owned)"]);
}

#[test]
fn a_setup_that_fails_calls_no_agent() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "true", "setup: echo no-network; false");
    assert_contains(
        &repo.run(3)["reason"],
        &["`setup` exited with 1", "no-network"],
    );
    assert_eq!(repo.take_calls(), "");
}
