//! Shows when work gets a proof, and where it goes if the tests don't prove it. `fakes::proof` says
//! what the check `tests` does.

use super::ONE_NODE;
use super::story::Story;
use crate::engine::JobOutcome;
use crate::record::{Cause, Fault, GoalState, Handoff, NodeState};

const TESTED: &str = "
    nodes:
      a: {owns: '**', contract: {checks: tests}}";

/// The node `b` runs no tests itself, and can delete one that `a` relies on.
const B_MAY_LOSE_A_TEST: &str = "
    nodes:
      a: {owns: [code, test2], contract: {checks: tests}}
      b: {owns: [b, test1], contract: {checks: has b}}";

/// Each edit writes a number into a file, or deletes the file.
type Edits<'a> = &'a [(&'a str, Option<u32>)];

const WITH_A_TEST: Edits = &[("code", Some(1)), ("test2", Some(1))];
const WITHOUT_A_TEST: Edits = &[("code", Some(1))];
const LOSING_A_TEST: Edits = &[("code", Some(1)), ("test1", None), ("test2", Some(1))];

/// The base has one test, which fails if `test1` is 0.
fn started(pipeline: &str, test1: u32) -> Story {
    let mut story = Story::new(pipeline);
    story.commit("test1", test1);
    story.run();
    story
}

fn hands_in(story: &mut Story, node: &str, edits: Edits, needs_review: Option<&str>) {
    let call = story.call(node).call.clone();
    let mut files = story.repository.trees.get(call.input).clone();
    for (file, number) in edits {
        match number {
            Some(number) => files.insert(file.to_string(), *number),
            None => files.remove(*file),
        };
    }
    let mut attempt = story.repository.attempt(&call, files);
    attempt.handoff = Some(Handoff {
        needs_review: needs_review.map(String::from),
        ..Handoff::default()
    });
    story.end_call(node, JobOutcome::Attempt(attempt.into()));
}

/// Begins a story after the first attempt of `a`, with only the effects of that attempt to look at.
fn after(pipeline: &str, edits: Edits, needs_review: Option<&str>) -> Story {
    let mut story = started(pipeline, 1);
    story.effects();
    hands_in(&mut story, "a", edits, needs_review);
    story
}

#[test]
fn the_tests_of_the_base_run_before_the_agent() {
    let mut story = started(TESTED, 0);
    assert_eq!(story.effects(), ["input a", "call a"]);
    assert_eq!(story.call("a").failing, ["test1"]);
}

#[test]
fn the_tests_of_a_later_input_run_while_the_agent_works() {
    let mut story = Story::started(
        "
        nodes:
          first: {owns: first, contract: {checks: has first}}
          a: {needs: first, owns: [code, test2], contract: {checks: tests}}",
    );
    story.holds_gates = true;
    story.succeeds("first");
    story.effects();
    story.finish_gate("gate first");
    assert_eq!(story.effects(), ["input a", "call a"]);
}

#[test]
fn a_node_without_tests_pays_for_no_proof() {
    let mut story = Story::started(ONE_NODE);
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "gate a", "publish"]);
}

#[test]
fn a_check_with_its_proof_off_pays_for_none() {
    let mut story =
        Story::started("nodes: {a: {owns: a, contract: {checks: {run: tests, proof: off}}}}");
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "gate a", "publish"]);
    let risks = &story.node("a").acceptance.as_ref().unwrap().risks;
    assert_eq!(risks, &["the check `tests` has `proof: off`"]);
}

#[test]
fn proven_work_is_accepted() {
    let mut story = after(TESTED, WITH_A_TEST, None);
    assert_eq!(story.effects(), ["gate a", "prove a as change", "publish"]);
    assert_eq!(story.record().tally.gates, 1);
}

#[test]
fn unproven_work_goes_back_to_its_agent() {
    let story = after(TESTED, LOSING_A_TEST, None);
    let faults = &story.call("a").faults;
    assert_eq!(faults[0].to_string(), "unproven: test1 no longer runs");
}

#[test]
fn work_that_is_still_unproven_waits_for_a_person() {
    let mut story = after(TESTED, LOSING_A_TEST, None);
    hands_in(&mut story, "a", LOSING_A_TEST, None);
    assert_eq!(story.status(), "paused: a: unproven: test1 no longer runs");
    assert_eq!(story.record().status.cause, Some(Cause::Unproven));
}

#[test]
fn an_agent_that_explains_is_not_called_again() {
    let story = after(TESTED, LOSING_A_TEST, Some("The test is obsolete."));
    assert_eq!(story.state(), GoalState::Paused);
}

#[test]
fn an_explanation_holds_up_no_proven_work() {
    let story = after(TESTED, WITH_A_TEST, Some("Have a look."));
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn unproven_work_on_the_last_attempt_waits_for_a_person() {
    let story = after(
        &TESTED.replace("owns:", "attempts: 1, owns:"),
        WITHOUT_A_TEST,
        None,
    );
    assert_eq!(story.state(), GoalState::Paused);
}

#[test]
fn a_failure_after_unproven_work_uses_the_attempts_that_are_left() {
    let mut story = after(TESTED, WITHOUT_A_TEST, None);
    hands_in(&mut story, "a", &[("test2", Some(0))], None);
    assert_eq!(story.call("a").call.attempt, 3);
}

#[test]
fn an_approval_accepts_unproven_work() {
    let mut story = after(TESTED, LOSING_A_TEST, Some("The test is obsolete."));
    story.effects();
    story.approve("a");
    assert_eq!(story.effects(), ["publish"]);
}

#[test]
fn no_reviewer_is_paid_for_work_that_goes_back() {
    let pipeline = TESTED.replace(
        "checks: tests",
        "checks: [tests, {review: judge, rubric: good}]",
    );
    let mut story = after(&pipeline, WITHOUT_A_TEST, None);
    assert_eq!(story.effects(), ["gate a", "prove a as change", "call a"]);
}

#[test]
fn a_refactor_needs_no_new_test() {
    let story = after(
        &TESTED.replace("owns:", "kind: refactor, owns:"),
        WITHOUT_A_TEST,
        None,
    );
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn naming_the_kind_afterwards_calls_no_agent() {
    let mut story = after(TESTED, WITHOUT_A_TEST, Some("It is a refactor."));
    story.edit("owns:", "kind: refactor, owns:");
    story.effects();
    story.run();
    assert_eq!(
        story.effects(),
        ["gate a", "prove a as refactor", "publish"]
    );
}

#[test]
fn a_dishonest_runner_fails_the_attempt_whatever_the_agent_says() {
    let pipeline = TESTED.replace("owns:", "attempts: 1, owns:");
    let story = after(
        &pipeline,
        &[("forged", Some(1)), ("test2", Some(1))],
        Some("It is fine."),
    );
    assert_eq!(story.state(), GoalState::Rejected);
    assert_eq!(story.record().status.cause, Some(Cause::DishonestRunner));
}

#[test]
fn work_on_a_new_base_has_only_to_keep_its_tests() {
    let mut story = after(TESTED, WITH_A_TEST, None);
    story.commit("test3", 1);
    story.effects();
    story.refresh();
    assert_eq!(story.effects(), ["gate a", "prove a as merge", "publish"]);
    let proof = story
        .node("a")
        .acceptance
        .as_ref()
        .unwrap()
        .proof
        .clone()
        .unwrap();
    assert_eq!((proof.kept, proof.turned_green.len()), (2, 1));
}

#[test]
fn an_approval_of_a_lost_test_holds_on_a_new_base() {
    let mut story = after(TESTED, LOSING_A_TEST, Some("The test is obsolete."));
    story.approve("a");
    story.commit("news", 1);
    story.refresh();
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn an_old_failure_alone_is_still_the_agents_to_fix() {
    let mut story = started(TESTED, 0);
    hands_in(&mut story, "a", WITH_A_TEST, None);
    assert!(story.call("a").faults[0].is_old_failure());
}

#[test]
fn an_agent_that_disowns_an_old_failure_is_not_called_again() {
    let mut story = started(TESTED, 0);
    hands_in(
        &mut story,
        "a",
        WITH_A_TEST,
        Some("That test is none of my task."),
    );
    assert_eq!(
        story.status(),
        "rejected: a: check `tests`: failed, as before this work"
    );
}

#[test]
fn an_agent_can_disown_no_failure_of_its_own() {
    let mut story = started(TESTED, 0);
    hands_in(
        &mut story,
        "a",
        &[("test2", Some(0))],
        Some("Those tests are none of my task."),
    );
    assert!(!story.call("a").faults[0].is_old_failure());
}

#[test]
fn a_change_to_a_path_under_approval_waits_for_a_person() {
    let mut story = Story::started("nodes: {a: {owns: a, contract: {approval: a, checks: has a}}}");
    story.succeeds("a");
    assert_eq!(
        story.status(),
        "paused: a: its change to a waits for approval"
    );
}

#[test]
fn a_change_beside_a_path_under_approval_needs_no_person() {
    let mut story =
        Story::started("nodes: {a: {owns: '**', contract: {approval: b, checks: has a}}}");
    story.succeeds("a");
    assert_eq!(story.state(), GoalState::Accepted);
}

fn after_b_lost_a_test(needs_review: Option<&str>) -> Story {
    let mut story = after(B_MAY_LOSE_A_TEST, WITH_A_TEST, None);
    hands_in(
        &mut story,
        "b",
        &[("b", Some(1)), ("test1", None)],
        needs_review,
    );
    story
}

#[test]
fn a_test_that_the_assembly_loses_goes_back_to_the_node_that_lost_it() {
    let story = after_b_lost_a_test(None);
    let order = story.call("b");
    assert!(matches!(order.faults[0], Fault::Assembly { .. }));
    assert_eq!(order.faults[0].misses()[0].tests[0].name, "test1");
}

#[test]
fn a_fix_that_brings_the_test_back_completes_the_assembly() {
    let mut story = after_b_lost_a_test(None);
    hands_in(&mut story, "b", &[("test1", Some(1))], None);
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn a_person_may_approve_a_test_that_the_assembly_loses() {
    let mut story = after_b_lost_a_test(Some("The test is obsolete."));
    assert_eq!(story.node_state("b"), NodeState::Paused);
    story.approve("b");
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn a_person_is_asked_once_about_a_test_that_two_contracts_run() {
    let pipeline = B_MAY_LOSE_A_TEST.replace("checks: has b", "checks: tests");
    let mut story = after(&pipeline, WITH_A_TEST, None);
    hands_in(
        &mut story,
        "b",
        &[("test1", None)],
        Some("The test is obsolete."),
    );
    story.approve("b");
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn a_lead_answers_for_what_its_children_have_done() {
    let mut story = started(&TESTED.replace("owns:", "delegate: true, owns:"), 1);
    story.delegates(
        "a",
        "nodes: {code: {task: work, owns: code, contract: {checks: has code}}}",
    );
    story.succeeds("a/code");
    assert_eq!(story.node("a").status.cause, Some(Cause::Unproven));
}
