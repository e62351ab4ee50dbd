//! Shows what a person's approval and rejection do.

use super::story::{Story, approval, rejection};
use super::{A_THEN_B, ONE_NODE, ONE_NODE_WITH_APPROVAL};
use crate::engine::Event;
use crate::record::{Digest, Fault, GoalState, NodeState};

#[test]
fn work_that_needs_approval_pauses_after_its_gate() {
    let mut story = Story::started(ONE_NODE_WITH_APPROVAL);
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "gate a"]);
    assert_eq!(story.status(), "paused: a: waits for approval");
}

#[test]
fn an_approval_needs_no_second_gate() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    story.approve("a");
    assert_eq!(story.effects(), ["publish"]);
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn nothing_builds_on_work_that_waits_for_approval() {
    let mut story = Story::new(A_THEN_B);
    story.edit("owns: a,", "owns: a, approval: true,");
    story.run();
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "gate a"]);

    story.approve("a");
    assert_eq!(story.effects(), ["call b"]);
}

#[test]
fn a_paused_node_behind_a_stale_one_waits_while_its_upstream_is_redone() {
    let mut story = Story::after_first_attempts(
        "
        nodes:
          a: {owns: a, contract: {checks: has a}}
          b: {owns: b, needs: a, contract: {checks: has b}}
          c: {owns: c, needs: b, approval: true, contract: {checks: has c}}",
    );
    story.edit("has a", "a is 2");
    story.update_staleness();
    assert_eq!(story.node_state("b"), NodeState::Stale);

    story.run();
    assert_eq!(story.node_status("c"), "waiting: waits for b");

    story.writes("a", "a", 2);
    assert_eq!(story.status(), "paused: c: waits for approval");
}

#[test]
fn an_approval_holds_for_the_same_patch_on_a_new_base() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    story.approve("a");
    story.commit("news", 1);
    story.run();
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn another_patch_needs_another_approval() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    story.approve("a");
    story.edit("has a", "a is 2");
    story.run();
    story.writes("a", "a", 2);
    assert_eq!(story.state(), GoalState::Paused);
}

#[test]
fn an_approval_that_names_another_patch_is_refused() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    let event = Event::Approve {
        node: "a".into(),
        patch: Some(Digest::of(["another"])),
    };
    assert_eq!(
        story.refusal(event),
        "a now waits with another change than the one you approved"
    );
}

#[test]
fn a_node_that_is_not_paused_cannot_be_approved() {
    let mut story = Story::started(ONE_NODE_WITH_APPROVAL);
    assert_eq!(
        story.refusal(approval("a")),
        "a is running, and has no change for you to approve"
    );
}

#[test]
fn an_unknown_node_cannot_be_approved() {
    let mut story = Story::started(ONE_NODE);
    assert_eq!(story.refusal(approval("z")), "goal has no node z");
}

#[test]
fn a_rejection_goes_to_the_agent_with_its_reason() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    story.reject("a");
    assert_eq!(story.effects(), ["call a"]);
    assert_eq!(story.call("a").objection.as_deref(), Some("not like that"));
}

#[test]
fn a_rejection_gives_fresh_attempts() {
    let mut story = Story::started(ONE_NODE_WITH_APPROVAL);
    story.fails("a");
    story.succeeds("a");
    story.reject("a");
    assert_eq!(story.call("a").attempts_left, 3);
}

#[test]
fn a_rejection_of_accepted_work_begins_a_new_run() {
    let mut story = Story::accepted(ONE_NODE);
    story.reject("a");
    assert_eq!(story.record().run, 2);
}

#[test]
fn a_rejection_makes_the_work_downstream_stale() {
    let mut story = Story::accepted(A_THEN_B);
    story.reject("a");
    assert_eq!(story.node_status("b"), "stale: waits for a");
}

#[test]
fn the_patch_that_was_rejected_is_not_accepted_again() {
    let mut story = Story::accepted(ONE_NODE);
    story.reject("a");
    story.succeeds("a");
    assert_eq!(story.call("a").faults, [Fault::Refused]);
}

#[test]
fn with_approval_the_person_is_asked_again_about_the_patch_that_was_rejected() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    story.reject("a");
    story.succeeds("a");
    assert_eq!(story.state(), GoalState::Paused);
}

#[test]
fn the_objection_ends_when_new_work_is_accepted() {
    let mut story = Story::accepted(ONE_NODE);
    story.reject("a");
    story.writes("a", "a", 2);
    assert_eq!(story.node("a").objection, None);
}

#[test]
fn work_that_has_not_passed_its_gate_cannot_be_rejected() {
    let mut story = Story::started(ONE_NODE);
    assert_eq!(
        story.refusal(rejection("a")),
        "a is running; only work that passed its gate can be rejected"
    );
}
