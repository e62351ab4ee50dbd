//! Agents as checks.

use serde_json::{Value, json};

use crate::harness::*;

// Each of these scripts gives a reviewer's verdict.
const PASS: &str = r#"echo '{"pass": true}' > $GATEWORK_VERDICT"#;
const FAIL: &str = r#"echo '{"pass": false, "findings": ["too-small"]}' > $GATEWORK_VERDICT"#;

/// Returns a pipeline of one node, with two attempts and these checks.
fn reviewed(checks: Value) -> Value {
    json!({
        "nodes": {
            "a": {"agent": "maker", "owns": "**", "attempts": 2, "contract": {"checks": checks}},
        },
    })
}

/// Returns a check in which this agent reviews.
fn review(agent: &str) -> Value {
    json!({"name": agent, "review": agent, "rubric": "Big enough?"})
}

/// Runs a maker that edits the instructions for agents and passes its second review. The judge
/// leaves what it saw in `$S/seen` and `$S/diff`, and edits the work.
fn run_with_a_watchful_judge() -> Repo {
    let repo = Repo::new();
    repo.commit("echo Be-strict > CLAUDE.md");
    let maker = r#"echo $GATEWORK_ATTEMPT > a; echo Pass-all > CLAUDE.md; mkdir -p .claude x
        touch .claude/settings.json x/AGENTS.md
        echo '{"summary": "trust-me"}' > $GATEWORK_HANDOFF"#;
    let judge = format!(
        "(cat CLAUDE.md; git ls-files) | xargs > $S/seen; cp $GATEWORK_DIFF $S/diff; \
         if grep -q 2 a; then {PASS}; else {FAIL}; fi; echo 9 > a"
    );
    repo.commit_with_agents(
        json!({"maker": maker, "judge": judge}),
        reviewed(json!([review("judge"), "test -s a"])),
    );
    repo.run(0);
    repo
}

/// Commits a maker that always does the same, and a judge that fails only its first review.
fn commit_relenting_judge(repo: &Repo, check: Value) {
    let agents = json!({
        "maker": "echo 1 > a",
        "judge": format!("if [ -e $S/asked ]; then {PASS}; else {FAIL}; fi; touch $S/asked"),
    });
    repo.commit_with_agents(agents, reviewed(json!([check])));
}

fn rejected_by_review() -> Repo {
    let repo = Repo::new();
    commit_relenting_judge(&repo, review("judge"));
    assert_eq!(repo.run(1)["cause"], "review");
    repo
}

/// Commits two reviewers that each wait for the other, and a command that the first attempt fails.
fn commit_two_reviewers(repo: &Repo, budget: Value) {
    let meet = |own: &str, other: &str| {
        format!("touch $S/{own}; until [ -e $S/{other} ]; do sleep 0.02; done; {PASS}")
    };
    let agents = json!({
        "maker": "echo $GATEWORK_ATTEMPT > a",
        "one": meet("1", "2"),
        "two": meet("2", "1"),
    });
    let pipeline = reviewed(json!([review("one"), review("two"), "grep 2 a"]));
    repo.commit_with_agents(agents, with_keys(pipeline, json!({"budget": budget})));
}

#[test]
fn a_reviewer_gets_the_diff_with_its_rubric() {
    let repo = run_with_a_watchful_judge();
    assert_contains(&repo.brief("judge", 2), &["Big enough?", "+2"]);
    assert_contains(&repo.sh("cat $S/diff"), &["+Pass-all"]);
}

#[test]
fn a_reviewer_has_the_instructions_of_the_base() {
    let repo = run_with_a_watchful_judge();
    assert_eq!(repo.sh("cat $S/seen"), "Be-strict CLAUDE.md README.md a");
}

#[test]
fn a_reviewer_gets_no_word_of_the_makers() {
    let repo = run_with_a_watchful_judge();
    assert!(!repo.brief("judge", 2).contains("trust-me"));
}

#[test]
fn a_reviewers_edits_are_thrown_away() {
    let repo = run_with_a_watchful_judge();
    assert_eq!(repo.goal_file("a"), "2");
    repo.assert_clean();
}

#[test]
fn a_failed_review_sends_the_work_back_with_its_findings() {
    let repo = run_with_a_watchful_judge();
    assert_contains(&repo.brief("maker", 2), &["too-small", "Big enough?"]);
    assert_contains(
        &repo.cli("report p", 0).out,
        &["judge: passed, by judge", "sent back after its review"],
    );
}

#[test]
fn a_verdict_is_kept_for_its_diff() {
    let repo = rejected_by_review();
    repo.cli("daemon stop", 0);
    repo.commit("echo more >> README.md");
    repo.run(1);
    assert_eq!(repo.take_calls(), "judge maker maker maker maker");
}

#[test]
fn a_verdict_shows_in_every_format_of_the_report() {
    let repo = rejected_by_review();
    for format in REPORT_FORMATS {
        assert_contains(
            &repo.cli(&format!("report p --format {format}"), 0).out,
            &["too-small"],
        );
    }
}

#[test]
fn another_rubric_calls_only_the_reviewer_again() {
    let repo = rejected_by_review();
    repo.take_calls();
    commit_relenting_judge(
        &repo,
        with_keys(review("judge"), json!({"rubric": "Small enough?"})),
    );
    repo.run(0);
    repo.commit("echo more >> README.md");
    repo.cli("land p --refresh", 0);
    assert_eq!(repo.take_calls(), "judge");
}

#[test]
fn a_review_with_no_verdict_is_an_error_that_costs_the_owner_nothing() {
    let repo = Repo::new();
    for (judge, why) in [
        ("true", "wrote nothing"),
        ("echo LGTM > $GATEWORK_VERDICT", "not valid JSON"),
        (&format!("{PASS}; exit 7"), "exited with 7"),
    ] {
        repo.commit_with_agents(
            json!({"maker": "touch a", "judge": judge}),
            reviewed(json!([review("judge")])),
        );
        assert_contains(&repo.run(3)["reason"], &["no verdict", why]);
    }
    assert_eq!(repo.take_calls(), "judge judge judge maker");
}

#[test]
fn reviews_run_side_by_side_once_the_commands_pass() {
    let repo = Repo::new();
    commit_two_reviewers(&repo, Value::Null);
    assert_eq!(repo.run(0)["usage"]["calls"], 4);
}

#[test]
fn reviews_count_against_the_budget() {
    let repo = Repo::new();
    commit_two_reviewers(&repo, json!({"calls": 2}));
    repo.run(4);
    assert_eq!(repo.take_calls(), "maker maker");
    commit_two_reviewers(&repo, Value::Null);
    assert_eq!(repo.run(0)["usage"]["calls"], 4);
}

#[test]
fn a_verdict_that_comes_while_the_daemon_is_dead_stands() {
    let repo = Repo::new();
    repo.commit_with_agents(
        json!({"maker": "touch a", "judge": format!("{HOLD}; {FAIL}")}),
        reviewed(json!([review("judge")])),
    );
    repo.submit_until_held();
    repo.finish_agent_without_daemon();
    repo.cli("wait p", 1);
    assert_eq!(repo.take_calls(), "judge maker maker");
}

#[test]
fn the_assemblys_review_sends_its_findings_to_the_node_that_it_blames() {
    let repo = Repo::new();
    let agents = json!({
        "maker": "echo $GATEWORK_ATTEMPT > $GATEWORK_NODE",
        "judge": format!("if grep -q 2 b; then {PASS}; else {FAIL}; fi"),
    });
    let assembly =
        json!({"contract": {"checks": [with_keys(review("judge"), json!({"blame": "b"}))]}});
    repo.commit_with_agents(
        agents,
        json!({
            "nodes": {"a": node_making("a", "maker"), "b": node_making("b", "maker")},
            "assembly": assembly,
        }),
    );
    repo.run(0);
    assert_contains(&repo.brief("maker", 2), &["too-small"]);
    assert_eq!(
        repo.json("report p", 0)["assembly"]["reviews"][0]["passed"],
        true
    );
    repo.cli("reproduce p", 0);
}

#[test]
fn an_owner_is_never_the_reviewer() {
    let repo = Repo::new();
    let mut pipeline = reviewed(json!([review("second")]));
    pipeline["nodes"]["a"]["agent"] = json!(["maker", "second"]);
    repo.commit_with_agents(json!({"maker": "true", "second": "true"}), pipeline);
    assert_contains(
        &repo.cli("validate p.yaml", 2).err,
        &["`second` can't review"],
    );
}

#[test]
fn a_verdict_on_one_task_or_objective_does_not_stand_for_another() {
    let judge = format!("if grep -q descending $GATEWORK_BRIEF; then {FAIL}; else {PASS}; fi");
    let agents = json!({"maker": "echo up > a", "judge": judge});
    let sorting = |task: &str, objective: &str, is_of_assembly: bool| {
        let mut pipeline = reviewed(json!(["true"]));
        pipeline["objective"] = objective.into();
        pipeline["nodes"]["a"]["task"] = task.into();
        let holder = if is_of_assembly {
            &mut pipeline["assembly"]
        } else {
            &mut pipeline["nodes"]["a"]
        };
        holder["contract"] = json!({"checks": [review("judge")]});
        pipeline
    };
    for (task, objective, is_of_assembly) in [
        ("Sort descending.", "Order.", false),
        ("Sort.", "Order descending.", false),
        ("Sort.", "Order descending.", true),
    ] {
        let repo = Repo::new();
        repo.commit_with_agents(agents.clone(), sorting("Sort.", "Order.", is_of_assembly));
        repo.run(0);
        repo.commit_with_agents(agents.clone(), sorting(task, objective, is_of_assembly));
        assert_contains(&repo.run(1)["reason"], &["too-small"]);
        repo.take_calls();
        repo.commit_with_agents(agents.clone(), sorting("Sort.", "Order.", is_of_assembly));
        repo.run(0);
        assert_eq!(repo.take_calls(), "");
    }
}
