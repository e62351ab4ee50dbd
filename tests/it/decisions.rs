//! Decisions on the board: when they bind, and what a change to one costs.

use serde_json::{Value, json};

use crate::harness::*;

/// Commits three nodes. `a` runs `architect`, may decide `style`, and has the keys of `more`.
/// `b` copies that decision into its file, and `c` has nothing to do with it.
fn commit_decider(repo: &Repo, architect: &str, more: Value) {
    let agents = json!({
        "architect": architect,
        "builder": "gatework board decision style > b",
        "apart": "touch c",
    });
    let nodes = json!({
        "a": with_keys(node_making("a", "architect"), with_keys(json!({"decides": "style"}), more)),
        "b": with_keys(node_making("b", "builder"), json!({"needs": "a"})),
        "c": node_making("c", "apart"),
    });
    repo.commit_with_agents(agents, json!({"nodes": nodes}));
}

/// Runs a goal in which `a` decides that the style is `rest`. Its calls are then forgotten.
fn decided() -> Repo {
    let repo = Repo::new();
    commit_decider(
        &repo,
        "gatework board decide style rest --why simple; touch a",
        json!({}),
    );
    repo.run(0);
    repo.take_calls();
    repo
}

/// Like `decided`, after a person has changed the style to `grpc`.
fn overruled() -> Repo {
    let repo = decided();
    repo.cli("board decide style grpc", 0);
    repo
}

/// Runs a goal until the work of `a`, with its decision, waits for approval.
fn proposed() -> Repo {
    let repo = Repo::new();
    commit_decider(
        &repo,
        "gatework board decide style v$GATEWORK_ATTEMPT; touch a",
        json!({"approval": true}),
    );
    repo.run(4);
    repo
}

#[test]
fn a_decision_is_in_the_brief_of_a_later_node() {
    let repo = decided();
    assert_contains(
        &repo.brief("builder", 1),
        &["`style` is decided, by a", "rest", "simple"],
    );
}

#[test]
fn a_person_who_overrules_a_node_is_told_so() {
    let repo = decided();
    assert_contains(
        &repo.cli("board decide style grpc", 0).out,
        &["a chose otherwise", "gatework reject"],
    );
}

#[test]
fn a_changed_decision_makes_only_its_readers_stale() {
    let repo = overruled();
    assert_eq!(repo.status("p"), "stale: a accepted, b stale, c accepted");
    assert_contains(
        &repo.cli("why p b", 0).out,
        &["the decision `style` changed", "was: rest", "now: grpc"],
    );
}

#[test]
fn a_changed_decision_needs_the_agent_of_its_reader() {
    let repo = overruled();
    assert_eq!(
        repo.json("plan p.yaml", 0)["nodes"]["b"]["would_run"],
        "agent"
    );
    repo.cli("land p --refresh", 1);
    repo.run(0);
    assert_eq!(repo.goal_file("b"), "grpc");
    assert_eq!(repo.take_calls(), "builder");
    assert_contains(
        &repo.brief("builder", 2),
        &["Bring your earlier work up to date", "by a person"],
    );
}

#[test]
fn a_decision_that_is_changed_back_costs_nothing() {
    let repo = overruled();
    repo.run(0);
    repo.take_calls();
    repo.cli("board decide style rest --goal p", 0);
    repo.run(0);
    assert_eq!(repo.goal_file("b"), "rest");
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn the_report_says_who_decided() {
    let repo = overruled();
    repo.run(0);
    repo.cli("board decide style rest --goal p", 0);
    repo.run(0);
    assert_contains(
        &repo.cli("report p", 0).out,
        &["Decisions", "style is rest, by a person"],
    );
}

#[test]
fn the_log_of_the_board_says_who_read_which_version() {
    let repo = overruled();
    repo.run(0);
    assert_contains(
        &repo.cli("board log", 0).out,
        &[
            "a (attempt 1) decides style: rest",
            "b (attempt 2) reads decision style v2",
        ],
    );
}

#[test]
fn a_decision_binds_only_once_its_work_is_accepted() {
    let repo = proposed();
    repo.cli("board decision style", 1);
    assert_contains(&repo.cli("report p a", 0).out, &["style is v1"]);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.cli("board decision style", 0).out, "v1\n");
}

#[test]
fn a_nodes_decision_never_replaces_a_persons() {
    let repo = proposed();
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    repo.cli("board decide style mine", 0);
    repo.cli("reject p a --reason Again", 0);
    repo.cli("wait p", 4);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.goal_file("b"), "mine");
}

#[test]
fn a_decision_in_mid_run_sends_its_readers_back_at_no_cost_in_attempts() {
    let repo = Repo::new();
    let reader = format!("gatework board decision style > b || echo guess > b; {HOLD}");
    let agents = json!({
        "reader": reader,
        "late": "until [ -e $S/bind ]; do sleep 0.02; done; gatework board decide size 9; touch a",
        "early": "gatework board decision size > c || :",
    });
    let nodes = json!({
        "a": with_keys(node_making("a", "late"), json!({"decides": "size"})),
        "b": with_keys(node_making("b", "reader"), json!({"attempts": 1})),
        "c": node_making("c", "early"),
    });
    repo.commit_with_agents(agents, json!({"nodes": nodes}));
    repo.submit_until_held();
    wait_until("the early reader", || {
        repo.status("p").contains("c accepted")
    });
    repo.cli("board decide style rest", 0);
    repo.sh("touch $S/go $S/bind");
    repo.cli("wait p", 0);
    assert_eq!(repo.goal_file("b"), "rest");
    assert_eq!(repo.goal_file("c"), "9");
    assert_eq!(repo.take_calls(), "early early late reader reader");
}

#[test]
fn decisions_that_keep_undoing_each_other_come_to_an_end() {
    let repo = Repo::new();
    let contrary = |own: &str, other: &str| {
        format!(
            "gatework board decision {other}; gatework board decide {own} $GATEWORK_ATTEMPT; \
             touch {own}"
        )
    };
    let nodes = Value::from_iter(["a", "b"].map(|name| {
        (
            name,
            with_keys(node_making(name, name), json!({"decides": name})),
        )
    }));
    repo.commit_with_agents(
        json!({"a": contrary("a", "b"), "b": contrary("b", "a")}),
        json!({"nodes": nodes}),
    );
    let reason = repo.run(3)["reason"].to_string();
    assert_contains(&reason, &["keep undoing each other"]);
    assert!(
        reason.contains("settle `a`") || reason.contains("settle `b`"),
        "{reason}"
    );
}

#[test]
fn a_watched_goal_runs_again_for_a_decision() {
    let repo = Repo::new();
    commit_decider(
        &repo,
        "gatework board decide style rest; touch a",
        json!({}),
    );
    repo.cli("run p.yaml --watch", 0);
    repo.cli("board decide style grpc", 0);
    wait_until("the new result", || repo.goal_file("b") == "grpc");
}

#[test]
fn two_nodes_cannot_decide_one_key() {
    let repo = Repo::new();
    let nodes = Value::from_iter(["a", "b"].map(|name| {
        (
            name,
            with_keys(node_making(name, "maker"), json!({"decides": "style"})),
        )
    }));
    repo.commit_with_agents(json!({"maker": "true"}), json!({"nodes": nodes}));
    assert_contains(
        &repo.cli("validate p.yaml", 2).err,
        &["only one node may decide `style`"],
    );
}
