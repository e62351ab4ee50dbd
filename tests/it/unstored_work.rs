//! Work that was paid for outlasts any error in storing it, however its call ended.

use serde_json::{Value, json};

use crate::harness::*;

const SPEND: &str = r#"echo '{"usd": 0.4}' > $GATEWORK_USAGE"#;

/// Commits a node whose file `a` can't be stored until `allow_storing` is called. The agent writes
/// half of it and then runs `first`. Called on that half, it writes the rest.
fn unable_to_store(repo: &Repo, first: &str, more: Value) {
    let script = format!("if [ -e a ]; then echo rest >> a; else echo half > a; {first}; fi");
    let node = with_keys(node_making("a", "a"), json!({"attempts": 1}));
    repo.commit_with_agents(
        json!({"a": script}),
        json!({"nodes": {"a": with_keys(node, more)}}),
    );
    repo.sh("echo 'a filter=x' > .git/info/attributes; \
        git config filter.x.clean 'echo try >> $S/tries; false'");
}

fn allow_storing(repo: &Repo) {
    repo.sh("rm .git/info/attributes");
}

fn assert_kept(goal: &Value) {
    assert_eq!(states_of(goal), "error: a error");
    assert_contains(&goal["reason"], &["can't store the agent's work"]);
    assert_eq!(goal["nodes"]["a"]["attempts"], 0);
}

/// Runs an agent that its budget stops after half of its work.
fn stopped_by_a_budget() -> Repo {
    let repo = Repo::new();
    let first = format!("{SPEND}; sleep 600");
    unable_to_store(&repo, &first, json!({"budget": {"usd": 0.3}}));
    assert_kept(&repo.run(3));
    repo
}

#[test]
fn storing_is_tried_once_in_each_run() {
    let repo = stopped_by_a_budget();
    assert_kept(&repo.run(3));
    assert_eq!(repo.sh("xargs < $S/tries"), "try try");
}

#[test]
fn work_that_a_budget_stopped_outlasts_the_daemon() {
    let repo = stopped_by_a_budget();
    repo.run(3);
    repo.cli("daemon stop", 0);

    let first = format!("{SPEND}; sleep 600");
    unable_to_store(&repo, &first, json!({}));
    allow_storing(&repo);
    repo.cli("gc", 0);
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "half\nrest");
}

#[test]
fn work_that_ended_with_a_question_is_kept() {
    let repo = Repo::new();
    unable_to_store(&repo, "gatework board ask Colour?", json!({}));
    assert_kept(&repo.run(3));
    allow_storing(&repo);
    assert_contains(&repo.run(4)["reason"], &["asks: Colour?"]);
    repo.cli("board answer a Teal", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.goal_file("a"), "half\nrest");
}

/// Commits a stand-in for Claude Code, which writes half of `a` and then runs `first`.
fn commit_fake_claude(repo: &Repo, first: &str) {
    let start = r#"{"type":"system","subtype":"init","session_id":"s"}"#;
    let end =
        r#"{"type":"result","subtype":"success","is_error":false,"result":"","session_id":"s"}"#;
    let program = format!(
        "#!/bin/sh\necho '{start}'\nif [ -e a ]; then echo rest >> a; echo '{end}'; \
         else echo half > a; {first}; fi\n"
    );
    unable_to_store(repo, "true", json!({}));
    std::fs::write(repo.root.join("agent"), program).unwrap();
    repo.sh("chmod +x agent");
    repo.commit_json(&json!({
        "agents": {"a": {"use": "claude", "run": ["./agent"], "env": {"S": repo.scratch}}},
        "nodes": {"a": with_keys(node_making("a", "a"), json!({"task": "Do it.", "attempts": 1}))},
    }));
}

#[test]
fn a_cancel_keeps_the_interrupted_work() {
    let repo = Repo::new();
    commit_fake_claude(&repo, HOLD);
    repo.submit_until_held();
    repo.cli("cancel p", 0);
    wait_until("the cancel to end", || {
        repo.status("p") == "cancelled: a cancelled"
    });
    allow_storing(&repo);
    repo.release();
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "half\nrest");
}

#[test]
fn work_is_kept_when_the_agent_is_in_trouble_too() {
    let repo = Repo::new();
    let refusal = concat!(
        r#"{"type":"result","subtype":"success","is_error":true,"api_error_status":401,"#,
        r#""result":"Invalid API key","session_id":"s"}"#
    );
    commit_fake_claude(&repo, &format!("echo '{refusal}'; exit 1"));
    let goal = repo.run(3);
    assert_kept(&goal);
    assert_contains(&goal["reason"], &["Invalid API key"]);
    allow_storing(&repo);
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "half\nrest");
}

#[test]
fn a_cancel_ends_though_a_filter_hangs() {
    let repo = Repo::new();
    unable_to_store(&repo, "true", json!({}));
    repo.sh(&format!("git config filter.x.clean '{HOLD}'"));
    repo.submit_until_held();
    repo.cli("cancel p", 0);
    wait_until("the cancel to end", || {
        repo.status("p") == "cancelled: a cancelled"
    });
    allow_storing(&repo);
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "half");
    assert_eq!(repo.take_calls(), "a");
}
