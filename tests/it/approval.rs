//! `approve`, `reject`, `retry` and `cancel`.

use crate::harness::scenarios::commit_collision;
use crate::harness::*;

/// Commits a node that needs approval, and whose every attempt makes another change.
fn project() -> Repo {
    let repo = Repo::new();
    repo.commit_one_node(
        "echo $GATEWORK_ATTEMPT > a",
        "test -s a",
        "approval: true\n    attempts: 1",
    );
    repo
}

/// Runs `project`, and approves its first change.
fn approved() -> Repo {
    let repo = project();
    repo.run(4);
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    repo
}

/// Runs two nodes, `a` and `b`, that each fail their one attempt and would pass a second.
fn two_rejected_nodes() -> Repo {
    let repo = Repo::new();
    let node = |name: &str| {
        let keys = format!("owns: {name}, attempts: 1, contract: {{checks: grep -qx 2 {name}}}");
        scripted_node(name, &format!("echo $GATEWORK_ATTEMPT > {name}"), &keys)
    };
    repo.commit_pipeline(&format!("nodes:\n{}{}", node("a"), node("b")));
    repo.run(1);
    repo
}

/// Starts a goal whose agent ignores SIGTERM and leaves a process behind.
fn stubborn_agent_at_work() -> Repo {
    let repo = Repo::new();
    repo.commit_one_node(
        &format!("trap '' TERM; {LEAVE_A_PROCESS} {HOLD}; touch a"),
        "true",
        "attempts: 1",
    );
    repo.submit_until_held();
    repo
}

#[test]
fn work_that_waits_for_approval_cannot_land() {
    let repo = project();
    repo.run(4);
    repo.cli("land p", 1);
}

#[test]
fn the_reason_for_a_rejection_reaches_the_agent() {
    let repo = project();
    repo.run(4);
    repo.cli("reject p a --reason bigger-please", 0);
    repo.cli("wait p", 4);
    assert_contains(&repo.brief("a", 2), &["bigger-please"]);
}

#[test]
fn an_approval_of_an_earlier_change_is_refused() {
    let repo = project();
    let first = repo.run(4)["nodes"]["a"]["pending"].clone();
    repo.cli("reject p a --reason bigger-please", 0);
    repo.cli("wait p", 4);
    assert_eq!(
        repo.http(
            "POST /v1/goals/p/approve",
            &format!(r#"{{"node": "a", "pending": {first}}}"#)
        )
        .status,
        409
    );
}

#[test]
fn a_paused_goal_whose_upstream_work_is_stale_advises_a_retry_first() {
    let repo = Repo::new();
    let first = scripted_node("a", "touch a", "owns: a, contract: {checks: test -f a}");
    let keys = "owns: b, needs: a, approval: true, contract: {checks: test -f b}";
    let second = scripted_node("b", "touch b", keys);
    repo.commit_pipeline(&format!("nodes:\n{first}{second}"));
    repo.run(4);
    let advice = "First bring it up to date: gatework retry p";
    assert!(!repo.cli("status p", 0).out.contains(advice));

    repo.commit("touch news");
    assert_contains(&repo.cli("status p", 0).out, &[advice]);

    repo.cli("retry p", 0);
    assert!(!repo.cli("wait p", 4).out.contains(advice));
}

#[test]
fn a_pending_approval_outlasts_the_daemon() {
    let repo = project();
    repo.run(4);
    repo.cli("reject p a --reason bigger-please", 0);
    repo.cli("wait p", 4);
    repo.kill_daemon();
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
}

#[test]
fn accepted_work_cannot_be_approved_again() {
    approved().cli("approve p a", 1);
}

#[test]
fn an_approval_follows_its_change_onto_new_inputs() {
    let repo = approved();
    repo.commit("echo more >> README.md");
    repo.run(0);
}

#[test]
fn another_change_needs_another_approval() {
    let repo = approved();
    repo.sh("echo 'objective: More.' >> p.yaml");
    repo.run(4);
    assert_contains(&repo.cli("diff p a", 0).out, &["+2"]);
}

#[test]
fn no_decision_stands_in_for_a_gate() {
    let repo = Repo::new();
    repo.commit_one_node("touch a", "false", "approval: true\n    attempts: 1");
    repo.run(1);
    assert_contains(
        &repo.cli("approve p a", 1).err,
        &["a is rejected, and has no change for you to approve"],
    );
    repo.cli("reject p a --reason No", 1);
}

#[test]
fn a_fix_needs_its_nodes_approval_too() {
    let repo = Repo::new();
    commit_collision(
        &repo,
        "echo peace $GATEWORK_ATTEMPT > culprit",
        "approval: true",
    );
    repo.run(4);
    repo.cli("approve p culprit", 0);
    repo.cli("wait p", 4);
    assert_contains(&repo.cli("diff p culprit", 0).out, &["+peace 2"]);
    repo.cli("reject p culprit --reason not-like-that", 0);
    repo.cli("wait p", 4);
    assert_contains(
        &repo.brief("culprit", 3),
        &["not-like-that", "The assembly failed"],
    );
    repo.cli("approve p culprit", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.goal_file("culprit"), "peace 3");
}

#[test]
fn retry_gives_fresh_attempts_to_the_named_node_only() {
    let repo = two_rejected_nodes();
    repo.cli("retry p a", 0);
    assert_eq!(
        states_of(&repo.json("wait p", 1)),
        "rejected: a accepted, b rejected"
    );
}

#[test]
fn retry_refuses_an_accepted_node() {
    let repo = two_rejected_nodes();
    repo.cli("retry p a", 0);
    repo.cli("wait p", 1);
    repo.cli("retry p a", 1);
}

#[test]
fn retry_of_a_goal_calls_only_its_rejected_nodes() {
    let repo = two_rejected_nodes();
    repo.cli("retry p a", 0);
    repo.cli("wait p", 1);
    repo.cli("retry p", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.take_calls(), "a a b b");
}

#[test]
fn cancel_ends_every_process_of_the_goal() {
    let repo = stubborn_agent_at_work();
    assert_eq!(
        states_of(&repo.json("cancel p", 0)),
        "cancelled: a cancelled"
    );
    repo.assert_clean();
    repo.cli("wait p", 1);
}

#[test]
fn cancel_uses_no_attempt() {
    let repo = Repo::new();
    repo.commit_one_node(&format!("{HOLD}; touch a"), "true", "attempts: 1");
    repo.submit_until_held();
    repo.cli("cancel p", 0);
    repo.release();
    assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 1);
}

#[test]
fn cancel_closes_an_accepted_goal_until_it_is_retried() {
    let repo = Repo::with_accepted_goal();
    assert_eq!(repo.json("cancel p", 0)["state"], "cancelled");
    repo.cli("land p", 1);
    repo.cli("retry p", 0);
    assert_eq!(repo.json("wait p", 0)["tally"]["calls"], 0);
    repo.cli("land p", 0);
    repo.cli("cancel p", 1);
}

#[test]
fn the_change_that_a_person_rejected_is_not_accepted_again() {
    let repo = Repo::new();
    repo.commit_one_node("echo $((GATEWORK_ATTEMPT / 4)) > a", "true", "attempts: 2");
    repo.run(0);
    repo.cli("reject p a --reason No", 0);
    let goal = repo.json("wait p", 1);
    assert_eq!(
        goal["reason"],
        "a: the change is still the one that a person rejected"
    );
    assert_eq!(goal["tally"]["calls"], 2);
    repo.run(0);
    assert_eq!(repo.goal_file("a"), "1");
}

#[test]
fn a_reason_for_rejecting_stays_in_later_briefs_and_in_the_report() {
    let repo = Repo::new();
    repo.commit_one_node("echo $GATEWORK_ATTEMPT > a", "true", "");
    repo.run(0);
    for reason in ["keep-the-name", "use-tabs"] {
        repo.cli(&format!("reject p --reason {reason}"), 0);
        repo.cli("wait p", 0);
    }
    assert_contains(&repo.brief("a", 3), &["keep-the-name", "use-tabs"]);
    assert_contains(&repo.cli("report p", 0).out, &["keep-the-name", "use-tabs"]);
}
