//! Usage, budgets, taking over, backing off and `stats`.

use serde_json::{Value, json};

use crate::harness::*;

const SPEND: &str =
    r#"echo '{"input_tokens": 100, "output_tokens": 10, "usd": 0.4}' > $GATEWORK_USAGE"#;

fn chain(repo: &Repo, budget: Value) {
    let nodes = json!({"a": making("a", "payer"), "b": with(making("b", "payer"), json!({"needs": "a"})), "c": with(making("c", "payer"), json!({"needs": "b"}))});
    repo.cast(
        json!({"payer": format!("{SPEND}; touch $GATEWORK_NODE")}),
        json!({"budget": budget, "nodes": nodes}),
    );
}

#[test]
fn each_kind_of_budget_stops_the_next_agent_and_a_larger_one_carries_on() {
    for budget in [
        json!({"usd": 0.8}),
        json!({"tokens": 111}),
        json!({"calls": 2}),
    ] {
        let repo = Repo::new();
        chain(&repo, budget);
        let goal = repo.run(4);
        assert_eq!(states(&goal), "paused: a accepted, b accepted, c waiting");
        has(&goal["reason"], &["budget"]);
        has(&repo.cli("run p.yaml", 4).out, &["$0.80", "Raise `budget`"]);
        assert_eq!(repo.calls(), "payer payer");
        chain(&repo, json!({"usd": 5}));
        let goal = repo.run(0);
        assert_eq!(
            [
                &goal["usage"]["usd"],
                &goal["nodes"]["c"]["usage"]["usd"],
                &goal["agents"]["payer"]["usd"]
            ],
            [1.2, 0.4, 1.2]
        );
        assert_eq!(repo.calls(), "payer");
    }
}

#[test]
fn a_running_agent_is_stopped_at_its_nodes_budget_and_keeps_its_work_and_its_attempt() {
    for budget in [json!({"usd": 0.3}), json!({"time": "1s"})] {
        let repo = Repo::new();
        let agents = json!({"slow": format!("[ ! -e a ] || exit 0; echo half > a; {SPEND}; sleep 600"), "other": "touch b"});
        let pipeline = |budget| json!({"nodes": {"a": with(making("a", "slow"), json!({"budget": budget, "attempts": 1})), "b": making("b", "other")}});
        repo.cast(agents.clone(), pipeline(budget));
        let goal = repo.run(4);
        assert_eq!(states(&goal), "paused: a waiting, b accepted");
        assert_eq!(
            [
                &goal["usage"]["usd"],
                &goal["usage"]["partial"],
                &goal["nodes"]["b"]["usage"]["usd"]
            ],
            [&json!(0.4), &json!(true), &Value::Null]
        );
        repo.assert_clean();
        repo.cli("gc", 0);
        repo.cast(agents, pipeline(Value::Null));
        repo.run(0);
        assert_eq!(repo.result("a"), "half");
    }
}

#[test]
fn agents_side_by_side_cannot_slip_past_a_budget_of_calls() {
    let repo = Repo::new();
    let nodes = Value::from_iter(["a", "b", "c", "d"].map(|name| (name, making(name, "maker"))));
    repo.cast(
        json!({"maker": "touch $GATEWORK_NODE"}),
        json!({"budget": {"calls": 2}, "nodes": nodes}),
    );
    repo.run(4);
    assert_eq!(repo.calls(), "maker maker");
}

#[test]
fn the_cost_of_an_agent_that_ends_while_the_daemon_is_dead_counts_once() {
    let repo = Repo::new();
    repo.cast(
        json!({"payer": format!("{HOLD}; {SPEND}; touch a")}),
        json!({"nodes": {"a": making("a", "payer")}}),
    );
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    repo.kill_daemon();
    repo.release();
    until("the agent to end", || repo.survivors().is_empty());
    let usage = &repo.json("wait p", 0)["usage"];
    assert_eq!((&usage["usd"], &usage["calls"]), (&json!(0.4), &json!(1)));
}

#[test]
fn the_next_agent_takes_over_and_stats_count_only_what_was_accepted() {
    let repo = Repo::new();
    let agents = json!({"cheap": format!("{SPEND}; echo bad > $GATEWORK_NODE"), "strong": format!("{SPEND}; echo good > $GATEWORK_NODE")});
    let hard = json!({"agent": ["cheap", "strong"], "attempts": 2, "owns": "a", "contract": {"checks": "grep good a"}});
    repo.cast(
        agents,
        json!({"nodes": {"a": hard, "b": with(making("b", "cheap"), json!({"inputs": []}))}}),
    );
    assert_eq!(repo.run(0)["nodes"]["a"]["agent"], "strong");
    has(&repo.brief("strong", 3), &["grep good a", "What failed"]);
    // The second attempt left the same files, and so the same failure.
    assert_eq!(repo.cli("logs p a", 0).out.matches("── gate\n").count(), 2);
    repo.commit("echo more >> README.md");
    repo.run(0);
    assert_eq!(repo.calls(), "cheap cheap cheap strong");

    let stats = repo.json("stats", 0);
    let figures = |of: &Value| {
        let keys = [
            "accepted",
            "first_passes",
            "first_attempts",
            "usd_per_accepted",
            "calls_saved",
        ];
        Value::from_iter(
            keys.iter()
                .map(|key| of[key].clone())
                .chain([of["rejected"]["usd"].clone()]),
        )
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
    repo.cli("land p", 0);
    repo.cli("gc", 0);
    assert_eq!(repo.json("stats", 0), stats);
    has(&repo.cli("stats", 0).out, &["50% of 2", "$1.20"]);
}

#[test]
fn a_script_that_is_silent_too_long_is_stopped() {
    let repo = Repo::new();
    repo.cast(
        json!({"quiet": {"run": "echo begun; sleep 600", "silence": "1s"}}),
        json!({"nodes": {"a": with(making("a", "quiet"), json!({"attempts": 1}))}}),
    );
    has(&repo.run(1)["reason"], &["silent for 1s"]);
    repo.assert_clean();
}
