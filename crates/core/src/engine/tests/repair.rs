//! Shows how a failure of the assembly is traced to a node, and how that node fixes it.

use super::story::{Story, start_of};
use super::{B_BREAKS_A, NOTHING};
use crate::record::{GoalState, NodeState};

const FOUR_NODES: &str = "
    nodes:
      a: {owns: a, inputs: [], contract: {checks: has a}}
      b: {owns: b, inputs: [], contract: {checks: has b}}
      c: {owns: c, inputs: [], contract: {checks: has c}}
      d: {owns: d, inputs: [], contract: {checks: has d}}
    assembly: {contract: {checks: [lacks c]}}";

#[test]
fn the_node_whose_work_breaks_a_check_is_asked_for_a_fix() {
    let story = Story::after_first_attempts(B_BREAKS_A);
    assert_eq!(story.input_files("b"), ["a", "b", "readme"]);
    assert_eq!(
        story.node_status("b"),
        "running: once assembled, a's check `b implies fix`: failed"
    );
}

#[test]
fn a_fix_that_cures_is_published_after_the_artifacts() {
    let mut story = Story::after_first_attempts(B_BREAKS_A);
    story.writes("b", "fix", 1);
    assert_eq!(story.state(), GoalState::Accepted);
    assert_eq!(story.published_files(), ["a", "b", "fix", "readme"]);
}

#[test]
fn the_culprit_is_found_by_bisection() {
    let mut story = all_but_last_gate(FOUR_NODES);
    story.finish_gate("gate d");
    // The gates are on all the work, on the base, with `a` and `b`, and with `c` too.
    let mut expected = vec!["gate assembly"; 4];
    expected.extend(["remember c", "fix c"]);
    assert_eq!(story.effects(), expected);
}

#[test]
fn bisection_runs_no_check_after_the_one_that_failed() {
    let mut story = all_but_last_gate(&FOUR_NODES.replace("lacks c", "lacks c, has readme"));
    story.finish_gate("gate d");
    assert_eq!(story.effects()[1..4], ["gate assembly up to check 0"; 3]);
}

#[test]
fn blame_names_the_culprit_with_no_bisection() {
    let mut story = all_but_last_gate(&FOUR_NODES.replace("lacks c", "{run: lacks c, blame: a}"));
    story.finish_gate("gate d");
    assert_eq!(story.effects(), ["gate assembly", "remember a", "fix a"]);
}

#[test]
fn with_the_memory_off_no_culprit_is_remembered() {
    let pipeline = FOUR_NODES.replace("lacks c", "{run: lacks c, blame: a}");
    let mut story = all_but_last_gate(&format!("{pipeline}\n    memory: off"));
    story.finish_gate("gate d");
    assert_eq!(story.effects(), ["gate assembly", "fix a"]);
}

#[test]
fn a_check_that_fails_on_the_base_rejects_the_goal() {
    let story = Story::after_first_attempts(&FOUR_NODES.replace("lacks c", "lacks readme"));
    assert_eq!(
        story.status(),
        "rejected: the assembly's check `lacks readme`: failed"
    );
}

#[test]
fn a_failed_review_of_the_assembly_is_not_bisected() {
    let checks = "has readme, {review: judge, rubric: tidy}";
    let mut story = Story::after_first_attempts(&FOUR_NODES.replace("lacks c", checks));
    story.fails_review("judge reviews assembly");
    assert_eq!(story.effects(), NOTHING);
    assert_eq!(story.state(), GoalState::Rejected);
}

#[test]
fn a_failed_review_of_the_assembly_goes_to_the_node_that_it_blames() {
    let checks = "has readme, {review: judge, rubric: tidy, blame: b}";
    let mut story = Story::after_first_attempts(&FOUR_NODES.replace("lacks c", checks));
    story.fails_review("judge reviews assembly");
    assert_eq!(story.effects(), ["fix b"]);
}

#[test]
fn a_fix_that_does_not_cure_is_replaced_by_the_next() {
    let mut story = Story::after_first_attempts(B_BREAKS_A);
    story.writes("b", "b", 2);
    assert_eq!(start_of(story.call("b")), Some(2));

    story.writes("b", "fix", 1);
    let fixes = &story.record().fixes;
    assert_eq!(fixes.len(), 1);
    assert_eq!(fixes[0].attempt, 3);
}

#[test]
fn fixes_use_up_the_attempts_of_the_culprit() {
    let mut story = Story::after_first_attempts(B_BREAKS_A);
    story.fails("b");
    story.fails("b");
    assert_eq!(story.node_state("b"), NodeState::Rejected);
    assert_eq!(story.state(), GoalState::Rejected);
}

#[test]
fn a_fix_is_kept_for_the_next_run() {
    let mut story = Story::after_first_attempts(B_BREAKS_A);
    story.writes("b", "fix", 1);
    story.effects();

    story.run();
    assert_eq!(story.effects(), ["publish"]);
}

#[test]
fn a_fix_is_dropped_when_its_node_is_redone() {
    let mut story = Story::after_first_attempts(B_BREAKS_A);
    story.writes("b", "fix", 1);
    story.edit("has b", "b is 2");
    story.run();
    story.writes("b", "b", 2);
    assert_eq!(story.record().fixes, []);
}

#[test]
fn a_fix_is_reviewed_as_the_work_of_its_node_was() {
    let pipeline = B_BREAKS_A.replace("has b", "[has b, {review: judge, rubric: tidy}]");
    let mut story = Story::after_first_attempts(&pipeline);
    story.passes_review("judge reviews b");
    story.writes("b", "fix", 1);
    story.effects();

    story.fails_review("judge reviews b");
    assert_eq!(story.effects(), ["fix b"]);
}

#[test]
fn a_fix_that_cures_waits_for_approval() {
    let mut story = paused_for_fix();
    assert_eq!(
        story.node_status("b"),
        "paused: its fix of the assembly waits for approval"
    );

    story.approve("b");
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn rejecting_a_fix_keeps_the_own_work_of_its_node() {
    let mut story = paused_for_fix();
    story.reject("b");
    assert_eq!(story.call("b").call.repair.unwrap().over, 1);
    assert_eq!(story.record().fixes, []);
}

/// Begins a story in which only the gate of `d` is left before the assembly.
fn all_but_last_gate(pipeline: &str) -> Story {
    let mut story = Story::started(pipeline);
    for node in ["a", "b", "c"] {
        story.succeeds(node);
    }
    story.holds_gates = true;
    story.succeeds("d");
    story.holds_gates = false;
    story.effects();
    story
}

fn paused_for_fix() -> Story {
    let pipeline = B_BREAKS_A.replace("b: {", "b: {approval: true, ");
    let mut story = Story::after_first_attempts(&pipeline);
    story.approve("b");
    story.writes("b", "fix", 1);
    story
}
