//! What a report, a graph and a timeline say of a real run.

use serde_json::json;

use crate::harness::*;

/// The formats of a report that are written for a person.
const READABLE_FORMATS: [&str; 3] = ["text", "markdown", "html"];

/// Runs three nodes. `tax` needs `rates` and passes at its second attempt, and `z` takes turns
/// with it.
fn accepted() -> Repo {
    let repo = Repo::new();
    let tax = json!({
        "agent": "taxer",
        "needs": "rates",
        "owns": "tax",
        "inputs": "README.md",
        "contract": {"checks": {"name": "sum", "run": "echo got $(cat tax); grep -q 2 tax"}},
    });
    let agents = json!({
        "taxer": "echo $GATEWORK_ATTEMPT > tax",
        "rater": "echo $GATEWORK_NODE > rates",
        "other": "touch other",
    });
    repo.commit_with_agents(
        agents,
        json!({
            "nodes": {
                "rates": node_making("rates", "rater"),
                "tax": tax,
                "z": with_keys(node_making("other", "other"), json!({"owns": ["other", "tax"]})),
            },
        }),
    );
    repo.run(0);
    repo
}

#[test]
fn a_report_says_what_changed_between_attempts() {
    let repo = accepted();
    let history = &repo.json("report p tax", 0)["nodes"][0]["history"];
    assert_eq!(history[0]["failed_check"]["output"], "got 1\n");
    assert_eq!(history[0]["delta"], json!(null));
    assert_eq!(
        history[1]["delta"],
        "diff --git a/tax b/tax\n--- a/tax\n+++ b/tax\n@@ -1 +1 @@\n-1\n+2\n"
    );
    for format in READABLE_FORMATS {
        let parts = ["How attempt 1 failed", "got 1", "What attempt 2 changed"];
        assert_contains(
            &repo.cli(&format!("report p tax --format {format}"), 0).out,
            &parts,
        );
    }
}

#[test]
fn a_report_says_what_a_node_consumed() {
    let repo = accepted();
    for format in READABLE_FORMATS {
        let parts = ["the work of rates"];
        assert_contains(
            &repo.cli(&format!("report p tax --format {format}"), 0).out,
            &parts,
        );
    }
}

#[test]
fn a_report_says_what_would_make_the_work_stale() {
    let repo = accepted();
    for format in READABLE_FORMATS {
        let parts = ["a change to README.md, tax, rates; its task"];
        assert_contains(
            &repo.cli(&format!("report p tax --format {format}"), 0).out,
            &parts,
        );
        assert_contains(
            &repo.cli(&format!("report p --format {format}"), 0).out,
            &["3 checks passed", "a change to any file"],
        );
    }
}

#[test]
fn the_graph_has_both_kinds_of_edge() {
    let repo = accepted();
    let edges = json!([
        {"first": "rates", "then": "tax", "kind": "needs", "path": null},
        {"first": "tax", "then": "z", "kind": "serialized", "path": "tax"},
    ]);
    assert_eq!(repo.http("GET /v1/goals/p/graph", "").body["edges"], edges);
}

#[test]
fn the_timeline_has_the_critical_path() {
    let repo = accepted();
    let timeline = repo.http("GET /v1/goals/p/timeline", "").body;
    assert_eq!(timeline["critical_path"], json!(["rates", "tax", "z"]));
}

#[test]
fn the_timeline_has_each_phase_of_a_node() {
    let repo = accepted();
    let timeline = repo.http("GET /v1/goals/p/timeline", "").body;
    let mut kinds: Vec<_> = timeline["nodes"]["tax"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|span| span["kind"].as_str())
        .filter(|kind| *kind != "turn")
        .collect();
    kinds.dedup();
    assert_eq!(kinds, ["upstream", "agent", "gate", "agent", "gate"]);
}

#[test]
fn a_report_of_stale_work_says_that_it_is_out_of_date() {
    let repo = accepted();
    repo.commit("echo more >> README.md");
    assert_contains(
        &repo.cli("report p tax", 0).out,
        &[
            "Was verified",
            "Bring it up to date: gatework retry p",
            "Measured on inputs that have since changed",
        ],
    );
}

#[test]
fn a_report_stays_whole_when_gc_frees_the_superseded_attempts() {
    let repo = accepted();
    repo.cli("land p", 0);
    repo.cli("gc", 0);
    assert_contains(&repo.cli("report p tax", 0).out, &["sum: passed"]);
}

#[test]
fn an_attempt_keeps_its_own_result_when_its_artifact_fails_on_new_inputs() {
    let repo = Repo::new();
    repo.commit("echo 2 > wanted");
    let node = json!({
        "agent": "counter",
        "owns": "count",
        "inputs": "wanted",
        "contract": {"checks": "echo got $(cat count), not $(cat wanted); cmp -s count wanted"},
    });
    repo.commit_with_agents(
        json!({"counter": "echo $GATEWORK_ATTEMPT > count"}),
        json!({"nodes": {"a": node}}),
    );
    repo.run(0);
    repo.commit("echo 3 > wanted");
    repo.run(0);
    let report = repo.cli("report p a", 0).out;
    assert_contains(&report, &["How attempt 1 failed", "got 1, not 2"]);
    assert!(!report.contains("How attempt 2 failed"), "{report}");
}
