//! Nodes whose agents give a plan.

use serde_json::{Value, json};

use crate::harness::*;

const LEAD: &str = "touch scribble; cp $S/plan-$GATEWORK_ATTEMPT $GATEWORK_PLAN";
const WORKER: &str = "mkdir -p src; echo $GATEWORK_ATTEMPT > src/${GATEWORK_NODE##*/}";

/// Returns a node for a plan, which makes the file `src/NAME`.
fn child(name: &str) -> Value {
    with_keys(
        node_making(&format!("src/{name}"), "worker"),
        json!({"task": "Make it."}),
    )
}

/// Sets the plan that the lead gives at this attempt.
fn write_plan(repo: &Repo, attempt: usize, nodes: Value) {
    std::fs::write(
        repo.scratch.join(format!("plan-{attempt}")),
        json!({"nodes": nodes}).to_string(),
    )
    .unwrap();
}

/// Commits the node `all`, which delegates and needs `src/x` and `src/y`. `more` has other keys.
fn commit_lead(repo: &Repo, worker: &str, more: Value) {
    let node = json!({
        "agent": "lead",
        "delegate": true,
        "owns": "src",
        "contract": {"checks": "ls src/x src/y"},
    });
    repo.commit_with_agents(
        json!({"lead": LEAD, "worker": worker}),
        json!({"concurrency": 1, "nodes": {"all": with_keys(node, more)}}),
    );
}

/// Commits a lead that plans `x`, and `y` after it. Both run `worker`.
fn project(worker: &str) -> Repo {
    let repo = Repo::new();
    write_plan(
        &repo,
        1,
        json!({"x": child("x"), "y": with_keys(child("y"), json!({"needs": "x"}))}),
    );
    commit_lead(&repo, worker, json!({}));
    repo
}

fn accepted() -> Repo {
    let repo = project(WORKER);
    repo.run(0);
    repo
}

/// Commits a lead that needs approval, and whose first plan is wrong.
fn project_with_approval() -> Repo {
    let repo = Repo::new();
    write_plan(&repo, 1, json!({"wrong": child("wrong")}));
    write_plan(&repo, 2, json!({"x": child("x"), "y": child("y")}));
    commit_lead(&repo, WORKER, json!({"approval": true}));
    repo
}

/// Commits a lead with three calls to spend, whose child keeps touching a protected file.
fn project_with_a_stubborn_child() -> Repo {
    let repo = Repo::new();
    write_plan(
        &repo,
        1,
        json!({"x": with_keys(child("x"), json!({"owns": "src"}))}),
    );
    let contract = json!({"checks": "ls src/x", "protect": "src/test"});
    commit_lead(
        &repo,
        "mkdir -p src; touch src/x src/test",
        json!({"contract": contract, "budget": {"calls": 3}}),
    );
    repo
}

#[test]
fn a_plan_survives_a_restart() {
    let repo = project(&format!("{HOLD}; {WORKER}"));
    repo.submit_until_held();
    repo.kill_daemon();
    assert_eq!(repo.json("status p", 0)["nodes"]["all/y"]["parent"], "all");
    repo.release();
    assert_eq!(
        states_of(&repo.json("wait p", 0)),
        "accepted: all accepted, all/x accepted, all/y accepted"
    );
    assert_eq!(repo.take_calls().matches("lead").count(), 1);
}

#[test]
fn a_leads_brief_says_how_to_give_a_plan() {
    let repo = accepted();
    assert_contains(
        &repo.brief("lead", 1),
        &["$GATEWORK_PLAN", "accepted alone", "nodes:"],
    );
}

#[test]
fn the_report_shows_the_plan() {
    let repo = accepted();
    assert_contains(
        &repo.cli("report p", 0).out,
        &["Its plan", "Make it.", "dropped: scribble"],
    );
}

#[test]
fn the_work_of_a_lead_is_only_that_of_its_children() {
    let repo = accepted();
    assert_contains(&repo.cli("diff p all", 0).out, &["src/x", "src/y"]);
    assert_eq!(
        repo.sh("git diff --name-only main gatework/p | xargs"),
        "src/x src/y"
    );
}

#[test]
fn a_plan_outlasts_changed_inputs() {
    let repo = accepted();
    repo.take_calls();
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
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_plan_outlasts_its_landing() {
    let repo = accepted();
    repo.take_calls();
    repo.commit("echo more >> README.md");
    repo.run(0);
    repo.cli("land p", 0);
    repo.cli("gc", 0);
    repo.run(0);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_plan_that_breaks_a_rule_fails_the_attempt() {
    let repo = Repo::new();
    let broken = |more| json!({"x": with_keys(child("x"), more)});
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
    for (index, (nodes, _)) in plans.iter().enumerate() {
        write_plan(&repo, index + 1, nodes.clone());
    }
    commit_lead(&repo, WORKER, json!({"attempts": plans.len()}));
    assert_eq!(states_of(&repo.run(1)), "rejected: all rejected");
    let history = &repo.json("report p", 0)["nodes"][0]["history"];
    for (index, (_, reason)) in plans.iter().enumerate() {
        assert_contains(&history[index]["failure"], &[reason]);
    }
    assert_contains(
        &repo.brief("lead", 2),
        &["doesn't own README.md", "Your last plan"],
    );
    assert!(!repo.take_calls().contains("worker"));
}

#[test]
fn children_that_fail_the_parents_contract_get_a_new_plan_that_keeps_their_work() {
    let repo = Repo::new();
    write_plan(&repo, 1, json!({"x": child("x")}));
    write_plan(&repo, 2, json!({"x": child("x"), "y": child("y")}));
    commit_lead(&repo, WORKER, json!({}));
    assert_eq!(repo.run(0)["nodes"]["all"]["usage"]["calls"], 4);
    assert_eq!(repo.take_calls(), "lead lead worker worker");
    assert_contains(
        &repo.brief("lead", 2),
        &["What failed", "src/y", "Your earlier plan"],
    );
}

#[test]
fn a_lead_hears_why_a_child_was_rejected() {
    let repo = Repo::new();
    let checked = |check| {
        with_keys(
            child("x"),
            json!({"attempts": 1, "contract": {"checks": check}}),
        )
    };
    write_plan(&repo, 1, json!({"x": checked("echo no-way; false")}));
    write_plan(&repo, 2, json!({"x": checked("grep 2 src/x")}));
    commit_lead(&repo, WORKER, json!({"contract": {"checks": "ls src/x"}}));
    assert_contains(&repo.cli("run p.yaml", 1).out, &["gatework reject p all"]);
    repo.cli("reject p all --reason Again", 0);
    repo.cli("wait p", 0);
    assert_contains(&repo.brief("lead", 2), &["What failed in all/x", "no-way"]);
}

#[test]
fn children_cannot_touch_what_the_parent_protects() {
    let repo = project_with_a_stubborn_child();
    repo.run(4);
    assert_contains(&repo.brief("worker", 2), &["src/test (protected)"]);
}

#[test]
fn children_spend_the_parents_budget() {
    let repo = project_with_a_stubborn_child();
    assert_eq!(
        states_of(&repo.run(4)),
        "paused: all waiting, all/x waiting"
    );
    assert_eq!(repo.take_calls(), "lead worker worker");
}

#[test]
fn with_approval_no_child_starts_on_a_plan_that_a_person_rejects() {
    let repo = project_with_approval();
    assert_contains(
        &repo.cli("run p.yaml", 4).out,
        &["its plan waits for approval", "src/wrong"],
    );
    repo.cli("reject p all --reason Wrong-files", 0);
    repo.cli("wait p", 4);
    assert_contains(&repo.brief("lead", 2), &["Wrong-files"]);
    assert_eq!(repo.take_calls(), "lead lead");
}

#[test]
fn the_work_of_an_approved_plan_needs_approval_too() {
    let repo = project_with_approval();
    repo.run(4);
    repo.cli("reject p all --reason Wrong-files", 0);
    repo.cli("wait p", 4);
    repo.cli("daemon stop", 0);
    repo.cli("approve p all", 0);
    assert_eq!(
        states_of(&repo.json("wait p", 4)),
        "paused: all paused, all/x accepted, all/y accepted"
    );
    repo.cli("approve p all", 0);
    repo.cli("wait p", 0);
}

#[test]
fn plans_nest_three_levels_at_most() {
    let repo = Repo::new();
    write_plan(
        &repo,
        1,
        json!({
            "x": with_keys(child("x"), json!({"agent": "lead", "delegate": true, "attempts": 2})),
        }),
    );
    write_plan(&repo, 2, json!({"x": child("x")}));
    commit_lead(&repo, WORKER, json!({"contract": {"checks": "ls src/x"}}));
    assert_eq!(
        states_of(&repo.run(0)),
        "accepted: all accepted, all/x accepted, all/x/x accepted, all/x/x/x accepted"
    );
    assert_contains(&repo.brief("lead", 2), &["3 levels at most"]);
}

mod slow {
    use super::*;
    use crate::harness::scenarios::set_up_real_agents;
    use crate::harness::scripted_model::{Reply, shell};

    #[test]
    fn the_librarys_pipeline_takes_any_objective() {
        let planned = concat!(
            r#"echo 'nodes: {x: {task: Write x., owns: x, contract: {checks: test -e x}}}' > "#,
            r#"$GATEWORK_PLAN"#
        );
        let mut repo = Repo::new();
        let model = set_up_real_agents(
            &mut repo,
            &[shell(planned), Reply::Done, shell("touch x"), Reply::Done],
        );
        repo.sh(&format!(
            "mkdir contracts; sed /^sandbox/d '{}' > p.yaml",
            project_file("pipelines/delegate.yaml").display()
        ));
        repo.commit("echo 'checks: test -e x' > contracts/pytest.yaml");
        assert_contains(
            &repo.cli("run p.yaml --objective Make-an-x --id p", 4).out,
            &["its plan waits for approval"],
        );
        assert_eq!(model.billed(), 2);
        for code in [4, 0] {
            repo.cli("approve p all", 0);
            repo.cli("wait p", code);
        }
        assert_contains(&model.requests()[2], &["Make-an-x", "Write x."]);
    }
}
