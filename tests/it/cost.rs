//! Usage, budgets, taking over, backing off and `stats`.

use serde_json::{Value, json};

use crate::harness::*;

const SPEND: &str =
    r#"echo '{"input_tokens": 100, "output_tokens": 10, "usd": 0.4}' > $GATEWORK_USAGE"#;

/// Commits three nodes in a row, each of which costs 40 cents and 110 tokens.
fn commit_chain(repo: &Repo, budget: Value) {
    let nodes = json!({
        "a": node_making("a", "payer"),
        "b": with_keys(node_making("b", "payer"), json!({"needs": "a"})),
        "c": with_keys(node_making("c", "payer"), json!({"needs": "b"})),
    });
    repo.commit_with_agents(
        json!({"payer": format!("{SPEND}; touch $GATEWORK_NODE")}),
        json!({"budget": budget, "nodes": nodes}),
    );
}

/// Commits a node that the agent `cheap` fails twice and `strong` then passes, and a node that
/// `cheap` passes.
fn project_with_a_fallback() -> Repo {
    let repo = Repo::new();
    let agents = json!({
        "cheap": format!("{SPEND}; echo bad > $GATEWORK_NODE"),
        "strong": format!("{SPEND}; echo good > $GATEWORK_NODE"),
    });
    let hard = json!({
        "agent": ["cheap", "strong"],
        "attempts": 2,
        "owns": "a",
        "contract": {"checks": "grep good a"},
    });
    repo.commit_with_agents(
        agents,
        json!({
            "nodes": {"a": hard, "b": with_keys(node_making("b", "cheap"), json!({"inputs": []}))},
        }),
    );
    repo
}

/// Runs `project_with_a_fallback`, and then runs it again on a new base.
fn run_twice_with_a_fallback() -> Repo {
    let repo = project_with_a_fallback();
    repo.run(0);
    repo.commit("echo more >> README.md");
    repo.run(0);
    repo
}

/// Commits a node under this budget, whose agent spends 40 cents on half of its work and hangs.
fn commit_slow_spender(repo: &Repo, budget: Value) {
    let agents = json!({
        "slow": format!("[ ! -e a ] || exit 0; echo half > a; {SPEND}; sleep 600"),
        "other": "touch b",
    });
    let nodes = json!({
        "a": with_keys(node_making("a", "slow"), json!({"budget": budget, "attempts": 1})),
        "b": node_making("b", "other"),
    });
    repo.commit_with_agents(agents, json!({"nodes": nodes}));
}

#[test]
fn each_kind_of_budget_stops_the_next_agent() {
    for budget in [
        json!({"usd": 0.8}),
        json!({"tokens": 111}),
        json!({"calls": 2}),
    ] {
        let repo = Repo::new();
        commit_chain(&repo, budget);
        let goal = repo.run(4);
        assert_eq!(
            states_of(&goal),
            "paused: a accepted, b accepted, c waiting"
        );
        assert_contains(&goal["reason"], &["budget"]);
        assert_contains(&repo.cli("run p.yaml", 4).out, &["$0.80", "Raise `budget`"]);
        assert_eq!(repo.take_calls(), "payer payer");
    }
}

#[test]
fn a_larger_budget_carries_on_where_the_goal_stopped() {
    for budget in [
        json!({"usd": 0.8}),
        json!({"tokens": 111}),
        json!({"calls": 2}),
    ] {
        let repo = Repo::new();
        commit_chain(&repo, budget);
        repo.run(4);
        repo.take_calls();
        commit_chain(&repo, json!({"usd": 5}));
        let goal = repo.run(0);
        assert_eq!(goal["usage"]["usd"], 1.2);
        assert_eq!(goal["nodes"]["c"]["usage"]["usd"], 0.4);
        assert_eq!(goal["agents"]["payer"]["usd"], 1.2);
        assert_eq!(repo.take_calls(), "payer");
    }
}

#[test]
fn a_running_agent_is_stopped_at_its_nodes_budget() {
    for budget in [json!({"usd": 0.3}), json!({"time": "1s"})] {
        let repo = Repo::new();
        commit_slow_spender(&repo, budget);
        let goal = repo.run(4);
        assert_eq!(states_of(&goal), "paused: a waiting, b accepted");
        assert_eq!(goal["usage"]["usd"], 0.4);
        assert_eq!(goal["usage"]["partial"], true);
        assert_eq!(goal["nodes"]["b"]["usage"]["usd"], Value::Null);
        repo.assert_clean();
    }
}

#[test]
fn an_agent_that_a_budget_stopped_goes_on_with_its_attempt() {
    for budget in [json!({"usd": 0.3}), json!({"time": "1s"})] {
        let repo = Repo::new();
        commit_slow_spender(&repo, budget);
        repo.run(4);
        repo.cli("gc", 0);
        commit_slow_spender(&repo, Value::Null);
        repo.run(0);
        assert_eq!(repo.goal_file("a"), "half");
    }
}

#[test]
fn agents_side_by_side_cannot_slip_past_a_budget_of_calls() {
    let repo = Repo::new();
    let nodes =
        Value::from_iter(["a", "b", "c", "d"].map(|name| (name, node_making(name, "maker"))));
    repo.commit_with_agents(
        json!({"maker": "touch $GATEWORK_NODE"}),
        json!({"budget": {"calls": 2}, "nodes": nodes}),
    );
    repo.run(4);
    assert_eq!(repo.take_calls(), "maker maker");
}

#[test]
fn the_cost_of_an_agent_that_ends_while_the_daemon_is_dead_counts_once() {
    let repo = Repo::new();
    repo.commit_with_agents(
        json!({"payer": format!("{HOLD}; {SPEND}; touch a")}),
        json!({"nodes": {"a": node_making("a", "payer")}}),
    );
    repo.submit_until_held();
    repo.finish_agent_without_daemon();
    let usage = &repo.json("wait p", 0)["usage"];
    assert_eq!(usage["usd"], 0.4);
    assert_eq!(usage["calls"], 1);
}

#[test]
fn the_next_agent_takes_over_when_the_first_has_no_attempt_left() {
    let repo = project_with_a_fallback();
    assert_eq!(repo.run(0)["nodes"]["a"]["agent"], "strong");
    assert_contains(&repo.brief("strong", 3), &["grep good a", "What failed"]);
}

#[test]
fn an_attempt_that_leaves_the_same_files_runs_no_gate() {
    let repo = project_with_a_fallback();
    repo.run(0);
    // Three attempts were made, and the second left the files of the first.
    assert_eq!(repo.cli("logs p a", 0).out.matches("── gate\n").count(), 2);
}

#[test]
fn work_that_another_agent_took_over_is_not_paid_for_again() {
    let repo = run_twice_with_a_fallback();
    assert_eq!(repo.take_calls(), "cheap cheap cheap strong");
}

#[test]
fn stats_count_only_what_was_accepted() {
    let repo = run_twice_with_a_fallback();
    let stats = repo.json("stats", 0);
    let figures = |of: &Value| {
        let keys = [
            "accepted",
            "first_passes",
            "first_attempts",
            "usd_per_accepted",
            "calls_saved",
        ];
        let mut figures: Vec<_> = keys.iter().map(|key| of[key].clone()).collect();
        figures.push(of["rejected"]["usd"].clone());
        Value::from(figures)
    };
    assert_eq!(
        figures(&stats["agents"]["cheap"]),
        json!([1, 1, 2, 1.2, 0, 0.8])
    );
    assert_eq!(
        figures(&stats["agents"]["strong"]),
        json!([1, 1, 1, 0.4, 1, null])
    );
    assert_eq!(
        figures(&stats["pipelines"]["p.yaml"]),
        json!([2, 1, 2, 0.8, 1, 0.8])
    );
    assert_contains(&repo.cli("stats", 0).out, &["50% of 2", "$1.20"]);
}

#[test]
fn stats_outlast_gc() {
    let repo = run_twice_with_a_fallback();
    let stats = repo.json("stats", 0);
    repo.cli("land p", 0);
    repo.cli("gc", 0);
    assert_eq!(repo.json("stats", 0), stats);
}

#[test]
fn a_script_that_is_silent_too_long_is_stopped() {
    let repo = Repo::new();
    repo.commit_with_agents(
        json!({"quiet": {"run": "echo begun; sleep 600", "silence": "1s"}}),
        json!({"nodes": {"a": with_keys(node_making("a", "quiet"), json!({"attempts": 1}))}}),
    );
    assert_contains(&repo.run(1)["reason"], &["silent for 1s"]);
    repo.assert_clean();
}
