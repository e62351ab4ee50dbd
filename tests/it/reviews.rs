//! Agents as checks.

use serde_json::{Value, json};

use crate::harness::*;

const PASS: &str = r#"echo '{"pass": true}' > $GATEWORK_VERDICT"#;
const FAIL: &str = r#"echo '{"pass": false, "findings": ["too-small"]}' > $GATEWORK_VERDICT"#;

fn reviewed(checks: Value) -> Value {
    json!({"nodes": {"a": {"agent": "maker", "owns": "**", "attempts": 2, "contract": {"checks": checks}}}})
}

fn review(agent: &str) -> Value {
    json!({"name": agent, "review": agent, "rubric": "Big enough?"})
}

#[test]
fn a_reviewer_gets_the_diff_and_the_bases_instructions_but_no_word_of_the_producers() {
    let repo = Repo::new();
    repo.commit("echo Be-strict > CLAUDE.md");
    let maker = r#"echo $GATEWORK_ATTEMPT > a; echo Pass-all > CLAUDE.md; mkdir -p .claude x; touch .claude/settings.json x/AGENTS.md
        echo '{"summary": "trust-me"}' > $GATEWORK_HANDOFF"#;
    let judge = format!(
        "(cat CLAUDE.md; git ls-files) | xargs > $S/seen; cp $GATEWORK_DIFF $S/diff; if grep -q 2 a; then {PASS}; else {FAIL}; fi; echo 9 > a"
    );
    repo.cast(
        json!({"maker": maker, "judge": judge}),
        reviewed(json!([review("judge"), "test -s a"])),
    );
    repo.run(0);
    assert_eq!(
        (repo.result("a"), repo.sh("cat $S/seen")),
        ("2".into(), "Be-strict CLAUDE.md README.md a".into())
    );
    has(&repo.brief("maker", 2), &["too-small", "Big enough?"]);
    has(&repo.brief("judge", 2), &["Big enough?", "+2"]);
    assert!(!repo.brief("judge", 2).contains("trust-me"));
    has(&repo.sh("cat $S/diff"), &["+Pass-all"]);
    has(
        &repo.cli("report p", 0).out,
        &["judge: passed, by judge", "sent back after its review"],
    );
    repo.assert_clean();
}

#[test]
fn a_verdict_is_kept_for_its_diff_and_rubric_and_shows_in_every_form() {
    let repo = Repo::new();
    let agents = json!({"maker": "echo 1 > a", "judge": format!("if [ -e $S/asked ]; then {PASS}; else {FAIL}; fi; touch $S/asked")});
    repo.cast(agents.clone(), reviewed(json!([review("judge")])));
    assert_eq!(repo.run(1)["cause"], "review");
    repo.cli("daemon stop", 0);
    repo.commit("echo more >> README.md");
    repo.run(1);
    assert_eq!(repo.calls(), "judge maker maker maker maker");
    for format in ["text", "markdown", "html", "junit", "json"] {
        has(
            &repo.cli(&format!("report p --format {format}"), 0).out,
            &["too-small"],
        );
    }
    repo.cast(
        agents,
        reviewed(json!([with(
            review("judge"),
            json!({"rubric": "Small enough?"})
        )])),
    );
    repo.run(0);
    repo.commit("echo more >> README.md");
    repo.cli("land p --refresh", 0);
    assert_eq!(repo.calls(), "judge");
}

#[test]
fn no_verdict_is_no_pass_and_costs_the_owner_nothing() {
    let repo = Repo::new();
    for (judge, why) in [
        ("true", "wrote nothing"),
        ("echo LGTM > $GATEWORK_VERDICT", "not valid JSON"),
        (&format!("{PASS}; exit 7"), "exited with 7"),
    ] {
        repo.cast(
            json!({"maker": "touch a", "judge": judge}),
            reviewed(json!([review("judge")])),
        );
        has(&repo.run(3)["reason"], &["no verdict", why]);
    }
    assert_eq!(repo.calls(), "judge judge judge maker");
}

#[test]
fn reviews_follow_the_commands_run_side_by_side_and_count_against_the_budget() {
    let repo = Repo::new();
    let meet = |own: &str, other: &str| {
        format!("touch $S/{own}; until [ -e $S/{other} ]; do sleep 0.02; done; {PASS}")
    };
    let agents = json!({"maker": "echo $GATEWORK_ATTEMPT > a", "one": meet("1", "2"), "two": meet("2", "1")});
    let pipeline = reviewed(json!([review("one"), review("two"), "grep 2 a"]));
    repo.cast(
        agents.clone(),
        with(pipeline.clone(), json!({"budget": {"calls": 2}})),
    );
    repo.run(4);
    assert_eq!(repo.calls(), "maker maker");
    repo.cast(agents, pipeline);
    assert_eq!(repo.run(0)["usage"]["calls"], 4);
}

#[test]
fn a_verdict_that_comes_while_the_daemon_is_dead_stands() {
    let repo = Repo::new();
    repo.cast(
        json!({"maker": "touch a", "judge": format!("{HOLD}; {FAIL}")}),
        reviewed(json!([review("judge")])),
    );
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    repo.kill_daemon();
    repo.release();
    until("the reviewer to end", || repo.survivors().is_empty());
    repo.cli("wait p", 1);
    assert_eq!(repo.calls(), "judge maker maker");
}

#[test]
fn the_assemblys_review_sends_its_findings_to_the_node_that_it_blames() {
    let repo = Repo::new();
    let agents = json!({"maker": "echo $GATEWORK_ATTEMPT > $GATEWORK_NODE", "judge": format!("if grep -q 2 b; then {PASS}; else {FAIL}; fi")});
    let assembly = json!({"contract": {"checks": [with(review("judge"), json!({"blame": "b"}))]}});
    repo.cast(agents, json!({"nodes": {"a": making("a", "maker"), "b": making("b", "maker")}, "assembly": assembly}));
    repo.run(0);
    has(&repo.brief("maker", 2), &["too-small"]);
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
    repo.cast(json!({"maker": "true", "second": "true"}), pipeline);
    has(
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
        repo.cast(agents.clone(), sorting("Sort.", "Order.", is_of_assembly));
        repo.run(0);
        repo.cast(agents.clone(), sorting(task, objective, is_of_assembly));
        has(&repo.run(1)["reason"], &["too-small"]);
        repo.calls();
        repo.cast(agents.clone(), sorting("Sort.", "Order.", is_of_assembly));
        repo.run(0);
        assert_eq!(repo.calls(), "");
    }
}
