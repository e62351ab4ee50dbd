//! `approve`, `reject`, `retry` and `cancel`.

use crate::harness::*;

#[test]
fn an_approval_is_of_one_change_and_follows_it_onto_new_inputs() {
    let repo = Repo::new();
    repo.one_node(
        "echo $GATEWORK_ATTEMPT > a",
        "test -s a",
        "approval: true\n    attempts: 1",
    );
    let first = repo.run(4)["nodes"]["a"]["pending"].clone();
    repo.cli("land p", 1);
    repo.cli("reject p a --reason bigger-please", 0);
    repo.cli("wait p", 4);
    has(&repo.brief("a", 2), &["bigger-please"]);
    assert_eq!(
        repo.http(
            "POST /v1/goals/p/approve",
            &format!(r#"{{"node": "a", "pending": {first}}}"#)
        )
        .0,
        409
    );
    repo.kill_daemon();
    repo.cli("approve p a", 0);
    repo.cli("wait p", 0);
    repo.cli("approve p a", 1);

    repo.commit("echo more >> README.md");
    repo.run(0);
    repo.sh("echo 'objective: More.' >> p.yaml");
    repo.run(4);
    has(&repo.cli("diff p a", 0).out, &["+3"]);
}

#[test]
fn no_decision_stands_in_for_a_gate() {
    let repo = Repo::new();
    repo.one_node("touch a", "false", "approval: true\n    attempts: 1");
    repo.run(1);
    has(
        &repo.cli("approve p a", 1).err,
        &["a is rejected, not waiting for approval"],
    );
    repo.cli("reject p a --reason No", 1);
}

#[test]
fn a_fix_needs_its_nodes_approval_too() {
    let repo = Repo::new();
    crate::assembly::collision(
        &repo,
        "echo peace $GATEWORK_ATTEMPT > culprit",
        "approval: true",
    );
    repo.run(4);
    repo.cli("approve p culprit", 0);
    repo.cli("wait p", 4);
    has(&repo.cli("diff p culprit", 0).out, &["+peace 2"]);
    repo.cli("reject p culprit --reason not-like-that", 0);
    repo.cli("wait p", 4);
    has(
        &repo.brief("culprit", 3),
        &["not-like-that", "The assembly failed"],
    );
    repo.cli("approve p culprit", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.result("culprit"), "peace 3");
}

#[test]
fn retry_gives_fresh_attempts_to_the_named_node_only() {
    let repo = Repo::new();
    let node = |name| {
        format!(
            "  {name}:\n    script: echo $GATEWORK_ATTEMPT > {name}\n    owns: {name}\n    attempts: 1\n    contract: {{checks: grep -qx 2 {name}}}\n"
        )
    };
    repo.pipeline(&format!("nodes:\n{}{}", node("a"), node("b")));
    repo.run(1);
    repo.cli("retry p a", 0);
    assert_eq!(
        states(&repo.json("wait p", 1)),
        "rejected: a accepted, b rejected"
    );
    repo.cli("retry p a", 1);
    repo.cli("retry p", 0);
    repo.cli("wait p", 0);
    assert_eq!(repo.calls(), "a a b b");
}

#[test]
fn cancel_ends_everything_uses_no_attempt_and_can_be_carried_on_from() {
    let repo = Repo::new();
    repo.one_node(
        &format!("trap '' TERM; {LINGER} {HOLD}; touch a"),
        "true",
        "attempts: 1",
    );
    repo.cli("submit p.yaml", 0);
    repo.until_held();
    assert_eq!(states(&repo.json("cancel p", 0)), "cancelled: a cancelled");
    repo.assert_clean();
    repo.cli("wait p", 1);
    repo.release();
    assert_eq!(repo.run(0)["nodes"]["a"]["attempts"], 1);
    repo.cli("cancel p", 1);
}

#[test]
fn the_change_that_a_person_rejected_is_not_accepted_again() {
    let repo = Repo::new();
    repo.one_node("echo $((GATEWORK_ATTEMPT / 4)) > a", "true", "attempts: 2");
    repo.run(0);
    repo.cli("reject p a --reason No", 0);
    let goal = repo.json("wait p", 1);
    assert_eq!(
        (&goal["reason"], &goal["tally"]["calls"]),
        (
            &"a: the change is still the one that a person rejected".into(),
            &2.into()
        )
    );
    repo.run(0);
    assert_eq!(repo.result("a"), "1");
}
