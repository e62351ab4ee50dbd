//! The Agent Client Protocol, against a scripted agent that is built on the protocol's own SDK.

use serde_json::{Value, json};

use crate::harness::*;

fn repo(turns: &str, agent: Value) -> Repo {
    let repo = Repo::new();
    std::fs::write(repo.scratch.join("turns"), turns).unwrap();
    let run = [
        installed("bin/python3"),
        project_file("tests/agents/scripted_acp.py")
            .display()
            .to_string(),
    ];
    let agent = with(
        json!({"use": "acp", "run": run, "env": {"S": repo.scratch, "PYTHONPATH": installed("")}}),
        agent,
    );
    let node = json!({"agent": "scripted", "task": "Write a.", "owns": "a", "attempts": 2, "contract": {"checks": "grep good a"}});
    repo.commit_json(&json!({"agents": {"scripted": agent}, "nodes": {"a": node}}));
    repo
}

#[test]
fn a_repair_loads_the_session_and_its_running_totals_count_once() {
    let repo = repo(
        "echo bad > a\nlimited\necho good > a",
        json!({"model": "large"}),
    );
    let usage = &repo.run(0)["usage"];
    assert_eq!(
        [
            &usage["input_tokens"],
            &usage["output_tokens"],
            &usage["usd"]
        ],
        [&json!(200), &json!(20), &json!(0.5)]
    );
    assert_eq!(
        repo.sh("xargs < $S/heard"),
        "new brain large load one brain large load one brain large"
    );
    has(&repo.sh("cat $S/prompt"), &["Write a.", "What failed"]);
    has(
        &repo.sh("cat $S/servers"),
        &["bin/gatework", "['mcp']", "GATEWORK_TOKEN"],
    );
    let log = repo.cli("logs p a", 0).out;
    has(&log, &["I will run it.\nRun echo good > a\n", "backs off"]);
    assert!(!log.contains("replayed"), "{log}");
    repo.assert_clean();
}

#[test]
fn a_session_that_is_gone_starts_afresh() {
    let repo = repo("echo bad > a\necho good > a", json!({}));
    repo.sh("touch $S/forget");
    assert_eq!(repo.run(0)["usage"]["usd"], 0.5);
    assert_eq!(repo.sh("xargs < $S/heard"), "new load one new");
}

#[test]
fn a_missing_login_uses_no_attempt_but_a_crash_and_a_hang_do() {
    let repo = repo("logged out\ncrash\nhang", json!({"silence": "12s"}));
    has(&repo.run(3)["reason"], &["login was refused"]);
    has(&repo.run(1)["reason"], &["silent for 12s"]);
    has(
        &repo.json("report p", 0)["nodes"][0]["history"][0]["failure"],
        &["in the middle of its turn"],
    );
    has(&repo.sh("cat $S/heard"), &["cancel"]);
    repo.assert_clean();
}
