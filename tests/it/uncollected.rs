//! Work that was paid for outlasts any error in storing it, however its call ended.

use serde_json::{Value, json};

use crate::harness::*;

const SPEND: &str = r#"echo '{"usd": 0.4}' > $GATEWORK_USAGE"#;

/// Nothing can be stored for the file `a` until `mend` is called. The agent writes half of it and
/// then runs `first`. Called on that half, it writes the rest.
fn unable_to_store(repo: &Repo, first: &str, more: Value) {
    let script = format!("if [ -e a ]; then echo rest >> a; else echo half > a; {first}; fi");
    let node = with(making("a", "a"), json!({"attempts": 1}));
    repo.cast(
        json!({"a": script}),
        json!({"nodes": {"a": with(node, more)}}),
    );
    repo.sh("echo 'a filter=x' > .git/info/attributes; git config filter.x.clean 'echo try >> $S/tries; false'");
}

fn mend(repo: &Repo) {
    repo.sh("rm .git/info/attributes");
}

fn assert_kept(goal: &Value) {
    assert_eq!(states(goal), "error: a error");
    has(&goal["reason"], &["can't store the agent's work"]);
    assert_eq!(goal["nodes"]["a"]["attempts"], 0);
}

#[test]
fn work_that_a_budget_stopped_is_tried_once_in_each_run_and_outlasts_the_daemon() {
    let repo = Repo::new();
    let first = format!("{SPEND}; sleep 600");
    unable_to_store(&repo, &first, json!({"budget": {"usd": 0.3}}));
    assert_kept(&repo.run(3));
    assert_kept(&repo.run(3));
    assert_eq!(repo.sh("xargs < $S/tries"), "try try");
    repo.cli("daemon stop", 0);

    unable_to_store(&repo, &first, json!({}));
    mend(&repo);
    repo.cli("gc", 0);
    repo.run(0);
    assert_eq!(repo.result("a"), "half\nrest");
}

#[test]
fn work_that_ended_with_a_question_is_kept() {
    let repo = Repo::new();
    unable_to_store(&repo, "gatework board ask Colour?", json!({}));
    assert_kept(&repo.run(3));
    mend(&repo);
    has(&repo.run(4)["reason"], &["asks: Colour?"]);
    repo.cli("board answer a Teal", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.result("a"), "half\nrest");
}

/// A stand-in for Claude Code, which writes half of `a` and then runs `first`.
fn conversing(repo: &Repo, first: &str) {
    let start = r#"{"type":"system","subtype":"init","session_id":"s"}"#;
    let end =
        r#"{"type":"result","subtype":"success","is_error":false,"result":"","session_id":"s"}"#;
    let program = format!(
        "#!/bin/sh\necho '{start}'\nif [ -e a ]; then echo rest >> a; echo '{end}'; else echo half > a; {first}; fi\n"
    );
    unable_to_store(repo, "true", json!({}));
    std::fs::write(repo.root.join("agent"), program).unwrap();
    repo.sh("chmod +x agent");
    repo.commit_json(&json!({
        "agents": {"a": {"use": "claude", "run": ["./agent"], "env": {"S": repo.scratch}}},
        "nodes": {"a": with(making("a", "a"), json!({"task": "Do it.", "attempts": 1}))},
    }));
}

#[test]
fn a_cancel_ends_and_keeps_the_interrupted_work() {
    let repo = Repo::new();
    conversing(&repo, HOLD);
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    repo.cli("cancel p", 0);
    until("the cancel to end", || {
        repo.status("p") == "cancelled: a cancelled"
    });
    mend(&repo);
    repo.release();
    repo.run(0);
    assert_eq!(repo.result("a"), "half\nrest");
}

#[test]
fn work_is_kept_when_the_agent_is_in_trouble_too() {
    let repo = Repo::new();
    let refusal = r#"{"type":"result","subtype":"success","is_error":true,"api_error_status":401,"result":"Invalid API key","session_id":"s"}"#;
    conversing(&repo, &format!("echo '{refusal}'; exit 1"));
    let goal = repo.run(3);
    assert_kept(&goal);
    has(&goal["reason"], &["Invalid API key"]);
    mend(&repo);
    repo.run(0);
    assert_eq!(repo.result("a"), "half\nrest");
}

#[test]
fn a_cancel_ends_though_a_filter_hangs() {
    let repo = Repo::new();
    unable_to_store(&repo, "true", json!({}));
    repo.sh(&format!("git config filter.x.clean '{HOLD}'"));
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    repo.cli("cancel p", 0);
    until("the cancel to end", || {
        repo.status("p") == "cancelled: a cancelled"
    });
    mend(&repo);
    repo.run(0);
    assert_eq!(repo.result("a"), "half");
    assert_eq!(repo.calls(), "a");
}
