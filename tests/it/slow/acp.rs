//! The Agent Client Protocol, against a scripted agent that is built on the protocol's own SDK.

use serde_json::{Value, json};

use crate::harness::*;

/// Commits one node whose agent takes a line of `turns` for each prompt. `agent` has more keys.
fn project(turns: &str, agent: Value) -> Repo {
    let repo = Repo::new();
    std::fs::write(repo.scratch.join("turns"), turns).unwrap();
    let run = [
        installed_path("bin/python3"),
        project_file("tests/agents/scripted_acp.py")
            .display()
            .to_string(),
    ];
    let agent = with_keys(
        json!({
            "use": "acp",
            "run": run,
        "access": {"read": test_agent_folders()},
            "env": {"S": repo.scratch, "PYTHONPATH": installed_path("")},
        }),
        agent,
    );
    let node = json!({
        "agent": "scripted",
        "task": "Write a.",
        "owns": "a",
        "attempts": 2,
        "contract": {"checks": "grep good a"},
    });
    repo.commit_json(&json!({"agents": {"scripted": agent}, "nodes": {"a": node}}));
    repo
}

/// The first attempt fails its check, and the second meets a rate limit before it passes.
fn project_with_a_repair() -> Repo {
    project(
        "echo bad > a\nlimited\necho good > a",
        json!({"model": "large"}),
    )
}

#[test]
fn a_repair_loads_the_earlier_session() {
    let repo = project_with_a_repair();
    repo.run(0);
    assert_eq!(
        repo.sh("xargs < $S/heard"),
        "new brain large load one brain large load one brain large"
    );
    assert_contains(&repo.sh("cat $S/prompt"), &["Write a.", "What failed"]);
    repo.assert_clean();
}

#[test]
fn each_turn_of_a_session_counts_once() {
    let repo = project_with_a_repair();
    let usage = &repo.run(0)["usage"];
    assert_eq!(usage["input_tokens"], 200);
    assert_eq!(usage["output_tokens"], 20);
    assert_eq!(usage["usd"], 0.5);
}

#[test]
fn the_agent_is_given_the_mcp_server() {
    let repo = project("echo good > a", json!({}));
    repo.run(0);
    assert_contains(
        &repo.sh("cat $S/servers"),
        &["bin/gatework", "['mcp']", "GATEWORK_TOKEN"],
    );
}

#[test]
fn the_log_has_what_happened_without_the_replayed_history() {
    let repo = project_with_a_repair();
    repo.run(0);
    let log = repo.cli("logs p a", 0).out;
    assert_contains(&log, &["I will run it.\nRun echo good > a\n", "backs off"]);
    assert!(!log.contains("replayed"), "{log}");
}

#[test]
fn a_session_that_is_gone_starts_afresh() {
    let repo = project("echo bad > a\necho good > a", json!({}));
    repo.sh("touch $S/forget");
    assert_eq!(repo.run(0)["usage"]["usd"], 0.5);
    assert_eq!(repo.sh("xargs < $S/heard"), "new load one new");
}

#[test]
fn only_the_agents_own_failures_use_an_attempt() {
    let repo = project("logged out\ncrash\nhang", json!({"silence": "12s"}));
    assert_contains(&repo.run(3)["reason"], &["login was refused"]);
    assert_contains(&repo.run(1)["reason"], &["silent for 12s"]);
    assert_contains(
        &repo.json("report p", 0)["nodes"][0]["history"][0]["failure"],
        &["in the middle of its turn"],
    );
    assert_contains(&repo.sh("cat $S/heard"), &["cancel"]);
    repo.assert_clean();
}
