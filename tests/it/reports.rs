//! What a report, a graph and a timeline say of a real run.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_report_says_what_changed_between_attempts_what_was_consumed_and_what_would_make_it_stale() {
    let repo = Repo::new();
    let tax = json!({"agent": "taxer", "needs": "rates", "owns": "tax", "inputs": "README.md", "contract": {"checks": {"name": "sum", "run": "echo got $(cat tax); grep -q 2 tax"}}});
    let agents = json!({"taxer": "echo $GATEWORK_ATTEMPT > tax", "rater": "echo $GATEWORK_NODE > rates", "other": "touch other"});
    repo.cast(agents, json!({"nodes": {"rates": making("rates", "rater"), "tax": tax, "z": with(making("other", "other"), json!({"owns": ["other", "tax"]}))}}));
    repo.run(0);
    let history = &repo.json("report p tax", 0)["nodes"][0]["history"];
    assert_eq!(
        (&history[0]["failed_check"]["output"], &history[0]["delta"]),
        (&json!("got 1\n"), &json!(null))
    );
    assert_eq!(
        history[1]["delta"],
        "diff --git a/tax b/tax\n--- a/tax\n+++ b/tax\n@@ -1 +1 @@\n-1\n+2\n"
    );
    for format in ["text", "markdown", "html"] {
        let parts = [
            "How attempt 1 failed",
            "got 1",
            "What attempt 2 changed",
            "the work of rates",
            "a change to README.md, tax, rates; its task",
        ];
        has(
            &repo.cli(&format!("report p tax --format {format}"), 0).out,
            &parts,
        );
        has(
            &repo.cli(&format!("report p --format {format}"), 0).out,
            &["3 checks passed", "a change to any file"],
        );
    }

    let edges = json!([{"first": "rates", "then": "tax", "kind": "needs", "path": null}, {"first": "tax", "then": "z", "kind": "serialized", "path": "tax"}]);
    assert_eq!(repo.http("GET /v1/goals/p/graph", "").1["edges"], edges);
    let timeline = repo.http("GET /v1/goals/p/timeline", "").1;
    assert_eq!(timeline["critical_path"], json!(["rates", "tax", "z"]));
    let mut kinds = Vec::from_iter(
        timeline["nodes"]["tax"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|span| span["kind"].as_str())
            .filter(|kind| *kind != "turn"),
    );
    kinds.dedup();
    assert_eq!(kinds, ["upstream", "agent", "gate", "agent", "gate"]);

    repo.commit("echo more >> README.md");
    has(
        &repo.cli("report p tax", 0).out,
        &[
            "Was verified",
            "Bring it up to date: gatework retry p",
            "Measured on inputs that have since changed",
        ],
    );
    repo.sh("git reset -q --hard HEAD^");

    // What superseded attempts left may go, and the report stays whole.
    repo.cli("land p", 0);
    repo.cli("gc", 0);
    has(&repo.cli("report p tax", 0).out, &["sum: passed"]);
}
