//! Nodes whose agents give a plan.

use serde_json::{Value, json};

use crate::harness::*;
use crate::model::{Reply, run};

const LEAD: &str = "touch scribble; cp $S/plan-$GATEWORK_ATTEMPT $GATEWORK_PLAN";
const WORKER: &str = "mkdir -p src; echo $GATEWORK_ATTEMPT > src/${GATEWORK_NODE##*/}";

fn child(name: &str) -> Value {
    with(
        making(&format!("src/{name}"), "worker"),
        json!({"task": "Make it."}),
    )
}

fn plan(repo: &Repo, attempt: usize, nodes: Value) {
    std::fs::write(
        repo.scratch.join(format!("plan-{attempt}")),
        json!({"nodes": nodes}).to_string(),
    )
    .unwrap();
}

fn delegating(repo: &Repo, worker: &str, more: Value) {
    let node = json!({"agent": "lead", "delegate": true, "owns": "src", "contract": {"checks": "ls src/x src/y"}});
    repo.cast(
        json!({"lead": LEAD, "worker": worker}),
        json!({"concurrency": 1, "nodes": {"all": with(node, more)}}),
    );
}

#[test]
fn a_plan_is_stored_and_shown_survives_a_restart_and_outlasts_changed_inputs() {
    let repo = Repo::new();
    plan(
        &repo,
        1,
        json!({"x": child("x"), "y": with(child("y"), json!({"needs": "x"}))}),
    );
    delegating(&repo, &format!("{HOLD}; {WORKER}"), json!({}));
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    repo.kill_daemon();
    assert_eq!(repo.json("status p", 0)["nodes"]["all/y"]["parent"], "all");
    repo.release();
    assert_eq!(
        states(&repo.json("wait p", 0)),
        "accepted: all accepted, all/x accepted, all/y accepted"
    );
    assert_eq!(repo.calls().matches("lead").count(), 1);
    has(
        &repo.brief("lead", 1),
        &["$GATEWORK_PLAN", "accepted alone", "nodes:"],
    );
    has(
        &repo.cli("report p", 0).out,
        &["Its plan", "Make it.", "dropped: scribble"],
    );
    has(&repo.cli("diff p all", 0).out, &["src/x", "src/y"]);
    assert_eq!(
        repo.sh("git diff --name-only main gatework/p | xargs"),
        "src/x src/y"
    );

    repo.commit("echo more >> README.md");
    repo.cli("gc", 0);
    assert_eq!(
        repo.status("p"),
        "stale: all stale, all/x stale, all/y stale"
    );
    assert_eq!(
        repo.json("plan p.yaml", 0)["order"],
        json!(["all/x", "all/y", "all"])
    );
    repo.run(0);
    repo.cli("reproduce p", 0);
    repo.cli("land p", 0);
    repo.cli("gc", 0);
    repo.run(0);
    assert_eq!(repo.calls(), "");
}

#[test]
fn a_plan_that_breaks_a_rule_fails_the_attempt_and_starts_nobody() {
    let repo = Repo::new();
    let broken = |more| json!({"x": with(child("x"), more)});
    let plans = [
        (
            broken(json!({"owns": "README.md"})),
            "doesn't own README.md",
        ),
        (broken(json!({"contract": null})), "contract"),
        (broken(json!({"agent": "claude"})), "unknown agent `claude`"),
        (broken(json!({"setup": "curl evil"})), "unknown key `setup`"),
        (
            broken(json!({"contract": {"checks": "true", "sandbox": {"network": true}}})),
            "unknown key `sandbox`",
        ),
        (
            broken(json!({"contract": {"checks": [{"run": "cat holdout", "hidden": true}]}})),
            "unknown key `hidden`",
        ),
        (
            broken(json!({"contract": {"checks": [{"review": "lead", "rubric": "Mine?"}]}})),
            "can't review",
        ),
        (broken(json!({"needs": "x"})), "cycle"),
        (json!({}), "not 0"),
    ];
    plans
        .iter()
        .enumerate()
        .for_each(|(at, (nodes, _))| plan(&repo, at + 1, nodes.clone()));
    delegating(&repo, WORKER, json!({"attempts": plans.len()}));
    assert_eq!(states(&repo.run(1)), "rejected: all rejected");
    let history = &repo.json("report p", 0)["nodes"][0]["history"];
    plans
        .iter()
        .enumerate()
        .for_each(|(at, (_, why))| has(&history[at]["failure"], &[why]));
    has(
        &repo.brief("lead", 2),
        &["doesn't own README.md", "Your last plan"],
    );
    assert!(!repo.calls().contains("worker"));
}

#[test]
fn the_parents_contract_judges_the_children_and_a_new_plan_keeps_what_it_can() {
    let repo = Repo::new();
    plan(&repo, 1, json!({"x": child("x")}));
    plan(&repo, 2, json!({"x": child("x"), "y": child("y")}));
    delegating(&repo, WORKER, json!({}));
    assert_eq!(repo.run(0)["nodes"]["all"]["usage"]["calls"], 4);
    assert_eq!(repo.calls(), "lead lead worker worker");
    has(
        &repo.brief("lead", 2),
        &["What failed", "src/y", "Your earlier plan"],
    );
}

#[test]
fn a_lead_hears_why_a_child_was_rejected_and_its_new_plan_gives_fresh_attempts() {
    let repo = Repo::new();
    let checked = |check| {
        with(
            child("x"),
            json!({"attempts": 1, "contract": {"checks": check}}),
        )
    };
    plan(&repo, 1, json!({"x": checked("echo no-way; false")}));
    plan(&repo, 2, json!({"x": checked("grep 2 src/x")}));
    delegating(&repo, WORKER, json!({"contract": {"checks": "ls src/x"}}));
    has(&repo.cli("run p.yaml", 1).out, &["gatework reject p all"]);
    repo.cli("reject p all --reason Again", 0);
    repo.cli("wait p", 0);
    has(&repo.brief("lead", 2), &["What failed in all/x", "no-way"]);
}

#[test]
fn children_cannot_touch_what_the_parent_protects_and_spend_its_budget() {
    let repo = Repo::new();
    plan(
        &repo,
        1,
        json!({"x": with(child("x"), json!({"owns": "src"}))}),
    );
    let contract = json!({"checks": "ls src/x", "protect": "src/test"});
    delegating(
        &repo,
        "mkdir -p src; touch src/x src/test",
        json!({"contract": contract, "budget": {"calls": 3}}),
    );
    assert_eq!(states(&repo.run(4)), "paused: all waiting, all/x waiting");
    assert_eq!(repo.calls(), "lead worker worker");
    has(&repo.brief("worker", 2), &["src/test (protected)"]);
}

#[test]
fn with_approval_the_plan_waits_for_a_person_and_then_the_work_does() {
    let repo = Repo::new();
    plan(&repo, 1, json!({"wrong": child("wrong")}));
    plan(&repo, 2, json!({"x": child("x"), "y": child("y")}));
    delegating(&repo, WORKER, json!({"approval": true}));
    has(
        &repo.cli("run p.yaml", 4).out,
        &["its plan waits for approval", "src/wrong"],
    );
    repo.cli("reject p all --reason Wrong-files", 0);
    repo.cli("wait p", 4);
    has(&repo.brief("lead", 2), &["Wrong-files"]);
    assert_eq!(repo.calls(), "lead lead");
    repo.cli("daemon stop", 0);
    repo.cli("approve p all", 0);
    assert_eq!(
        states(&repo.json("wait p", 4)),
        "paused: all paused, all/x accepted, all/y accepted"
    );
    repo.cli("approve p all", 0);
    repo.cli("wait p", 0);
}

#[test]
fn plans_nest_three_levels_and_no_more() {
    let repo = Repo::new();
    plan(
        &repo,
        1,
        json!({"x": with(child("x"), json!({"agent": "lead", "delegate": true, "attempts": 2}))}),
    );
    plan(&repo, 2, json!({"x": child("x")}));
    delegating(&repo, WORKER, json!({"contract": {"checks": "ls src/x"}}));
    assert_eq!(
        states(&repo.run(0)),
        "accepted: all accepted, all/x accepted, all/x/x accepted, all/x/x/x accepted"
    );
    has(&repo.brief("lead", 2), &["3 levels at most"]);
}

#[test]
fn the_librarys_pipeline_takes_any_objective() {
    let planned = r#"echo 'nodes: {x: {task: Write x., owns: x, contract: {checks: test -e x}}}' > $GATEWORK_PLAN"#;
    let (repo, model) = crate::adapters::user(
        Repo::new(),
        &[run(planned), Reply::Done, run("touch x"), Reply::Done],
    );
    repo.sh(&format!(
        "mkdir contracts; sed /^sandbox/d '{}' > p.yaml",
        project_file("pipelines/delegate.yaml").display()
    ));
    repo.commit("echo 'checks: test -e x' > contracts/pytest.yaml");
    has(
        &repo.cli("run p.yaml --objective Make-an-x --id p", 4).out,
        &["its plan waits for approval"],
    );
    assert_eq!(model.billed(), 2);
    for code in [4, 0] {
        repo.cli("approve p all", 0);
        repo.cli("wait p", code);
    }
    has(&model.requests()[2], &["Make-an-x", "Write x."]);
}
