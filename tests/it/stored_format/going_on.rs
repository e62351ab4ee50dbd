//! Each stored goal goes on from where it was left, and no agent is paid twice.

use serde_json::json;

use super::{MAIN, format_1};
use crate::harness::*;

/// Lands a goal, and asserts that the checkout then has these files and no other change.
#[track_caller]
fn assert_lands(repo: &Repo, goal: &str, files: &[(&str, &str)]) {
    assert_eq!(
        repo.json(&format!("land {goal} --refresh"), 0)["state"],
        "landed"
    );
    for (path, text) in files {
        assert_eq!(repo.sh(&format!("cat {path}")), *text);
    }
    assert_eq!(repo.sh("git status --porcelain"), "");
}

/// Asserts that every goal with verified work reproduces.
#[track_caller]
fn assert_all_reproduce(repo: &Repo) {
    for goal in ["landed", "accepted", "reviewed", "delegated"] {
        assert_eq!(
            repo.json(&format!("reproduce {goal}"), 0)["reproduced"],
            true,
            "{goal}"
        );
    }
}

#[test]
fn verified_goals_reproduce_with_no_call() {
    let repo = format_1();
    assert_all_reproduce(&repo);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn gc_takes_nothing_that_a_goal_needs() {
    let repo = format_1();
    // Objects are collected only while no goal is at work.
    repo.cli("wait stopped", 0);
    repo.cli("wait killed", 0);
    assert_eq!(repo.take_calls(), "second second third third");
    let freed = repo.json("gc", 0);
    assert_eq!(freed["notes"], json!([]));
    assert_ne!(freed["objects"]["count"], 0);
    repo.cli("daemon stop", 0);

    assert_all_reproduce(&repo);
    assert_eq!(repo.json("status", 0)["total"], 9);
    assert_contains(&repo.cli("diff rejected export", 0).out, &["+a;b"]);
    assert_eq!(
        repo.cli("board --goal accepted fetch rates --select /vat", 0)
            .out
            .trim(),
        "19"
    );
    repo.cli("approve approval release", 0);
    repo.cli("wait approval", 0);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_landed_goal_runs_again_with_no_call() {
    let repo = format_1();
    repo.cli("run pipelines/landed.yaml", 0);
    assert_eq!(repo.take_calls(), "");
    assert_eq!(repo.sh("git rev-parse gatework/landed"), MAIN);
}

#[test]
fn an_accepted_goal_lands_with_no_call() {
    let repo = format_1();
    repo.cli("run pipelines/accepted.yaml", 0);
    assert_lands(
        &repo,
        "accepted",
        &[("design", "design is done"), ("prices", "euro 19")],
    );
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn a_stored_review_is_not_asked_for_again() {
    let repo = format_1();
    repo.cli("run pipelines/reviewed.yaml", 0);
    assert_lands(&repo, "reviewed", &[("terms", "terms is done")]);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn stored_results_are_merged_onto_a_new_base_with_no_call() {
    let repo = format_1();
    repo.commit("echo 'A larger shop.' > README.md");
    for goal in ["accepted", "reviewed", "delegated"] {
        assert_eq!(repo.json(&format!("status {goal}"), 0)["state"], "stale");
        repo.cli(&format!("run pipelines/{goal}.yaml"), 0);
        repo.cli(&format!("land {goal}"), 0);
        assert_eq!(repo.take_calls(), "", "{goal}");
    }
    assert_eq!(
        repo.sh("cat README.md prices terms catalog/books"),
        "A larger shop.\neuro 19\nterms is done\ncatalog/books is done"
    );
}

#[test]
fn a_changed_decision_calls_only_the_agent_that_had_read_it() {
    let repo = format_1();
    repo.cli("board --goal accepted decide currency new-euro", 0);
    repo.cli("run pipelines/accepted.yaml", 0);
    assert_lands(&repo, "accepted", &[("prices", "new-euro 19")]);
    assert_eq!(repo.take_calls(), "prices");
}

#[test]
fn work_that_waits_for_approval_lands_with_no_call() {
    let repo = format_1();
    repo.cli("approve approval release", 0);
    repo.cli("wait approval", 0);
    assert_lands(&repo, "approval", &[("release", "release is done")]);
    assert_eq!(repo.take_calls(), "");
}

#[test]
fn an_agent_that_asked_goes_on_from_its_earlier_work_with_the_answer() {
    let repo = format_1();
    repo.cli("board --goal question answer schedule Lisbon", 0);
    repo.cli("wait question", 0);
    assert_contains(&repo.brief("schedule", 1), &["Which time zone?", "Lisbon"]);
    assert_lands(
        &repo,
        "question",
        &[("schedule", "We open at nine.\nThe time zone is settled.")],
    );
    assert_eq!(repo.take_calls(), "schedule");
}

#[test]
fn a_retry_calls_no_agent_whose_work_was_accepted() {
    let repo = format_1();
    repo.cli("retry rejected", 0);
    repo.cli("wait rejected", 0);
    assert_contains(&repo.brief("export", 3), &["no comma in a;b"]);
    assert_lands(
        &repo,
        "rejected",
        &[("stock", "stock is done"), ("export", "a,b")],
    );
    assert_eq!(repo.take_calls(), "export manual");
}

#[test]
fn an_interrupted_goal_goes_on_from_the_node_that_was_cut_off() {
    for goal in ["stopped", "killed"] {
        let repo = format_1();
        let finished = repo.json(&format!("wait {goal}"), 0);
        assert_eq!(finished["nodes"]["second"]["attempts"], 1, "{goal}");
        let second = "second has begun\nsecond is done";
        assert_lands(
            &repo,
            goal,
            &[("first", "first is done"), ("second", second)],
        );
        assert_eq!(repo.take_calls(), "second third", "{goal}");
    }
}
