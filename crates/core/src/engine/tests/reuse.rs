//! Shows when recorded artifacts and verdicts save an agent or a gate.

use super::story::Story;
use super::{A_BESIDE_B, A_THEN_B, ONE_NODE};
use crate::record::{Fault, Tally};

#[test]
fn a_second_run_does_no_work() {
    let mut story = Story::accepted(A_THEN_B);
    story.run();
    assert_eq!(story.effects(), ["publish"]);
    let tally = Tally {
        calls: 0,
        gates: 0,
        reused_calls: 2,
        reused_gates: 3,
    };
    assert_eq!(story.record().tally, tally);
}

#[test]
fn an_edited_contract_is_tried_on_the_recorded_artifact() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "a is 1");
    story.run();
    assert_eq!(story.effects(), ["gate a", "publish"]);
    assert_eq!(story.node("a").calls_saved, 1);
}

#[test]
fn the_agent_is_called_when_the_recorded_artifact_fails() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "a is 2");
    story.run();
    assert_eq!(story.effects(), ["gate a", "call a"]);
}

#[test]
fn an_older_artifact_is_tried_when_the_last_one_fails() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "a is 2");
    story.run();
    story.writes("a", "a", 2);
    story.effects();

    story.edit("a is 2", "a is 1");
    story.run();
    assert_eq!(story.effects(), ["gate a", "gate a", "publish"]);
    assert_eq!(story.node("a").head, Some(1));
}

#[test]
fn an_artifact_for_another_task_is_not_tried() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("owns: a,", "owns: a, task: other,");
    story.run();
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn an_artifact_is_verified_again_on_a_new_base() {
    let mut story = Story::accepted(ONE_NODE);
    story.commit("news", 1);
    story.run();
    assert_eq!(story.effects(), ["gate a", "publish"]);
    assert_eq!(story.published_files(), ["a", "news", "readme"]);
}

#[test]
fn a_change_outside_the_view_needs_no_gate() {
    let mut story = Story::accepted(
        "
        nodes:
          a: {owns: a, inputs: [], contract: {checks: has a}}",
    );
    story.commit("news", 1);
    story.run();
    assert_eq!(story.effects(), ["publish"]);
}

#[test]
fn an_artifact_that_conflicts_with_the_base_goes_back_to_the_agent() {
    let mut story = Story::accepted(ONE_NODE);
    story.commit("a", 2);
    story.run();
    assert_eq!(story.effects(), ["call a"]);
    assert!(matches!(
        story.call("a").faults[..],
        [Fault::Conflict { .. }]
    ));
}

#[test]
fn a_pass_does_not_hold_for_other_tools() {
    let mut story = Story::accepted(ONE_NODE);
    story.upgrade_tools();
    story.run();
    assert_eq!(story.effects(), ["gate a", "publish"]);
}

#[test]
fn a_failure_holds_for_one_run_only() {
    let mut story = Story::started(
        "
        nodes:
          a: {owns: a, attempts: 1, contract: {checks: a is 2}}",
    );
    story.writes("a", "a", 1);
    story.effects();

    story.run();
    assert_eq!(story.effects(), ["gate a", "call a"]);
}

#[test]
fn the_same_files_are_not_put_to_the_gate_twice_in_a_run() {
    let mut story = Story::started(
        "
        nodes:
          a: {owns: a, contract: {checks: a is 2}}",
    );
    story.writes("a", "a", 1);
    story.effects();

    story.writes("a", "a", 1);
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn on_stale_redo_calls_the_agent_for_new_inputs() {
    let mut story = Story::accepted(
        "
        nodes:
          a: {owns: a, on_stale: redo, contract: {checks: has a}}",
    );
    story.commit("news", 1);
    story.run();
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn on_stale_redo_keeps_work_whose_inputs_are_the_same() {
    let mut story = Story::accepted(
        "
        nodes:
          a: {owns: a, on_stale: redo, contract: {checks: has a}}",
    );
    story.run();
    assert_eq!(story.effects(), ["publish"]);
}

#[test]
fn a_node_that_comes_back_to_the_pipeline_has_its_artifact_still() {
    let mut story = Story::accepted(A_BESIDE_B);
    story.edit("b: {", "# b: {");
    story.run();
    assert_eq!(story.published_files(), ["a", "readme"]);
    story.effects();

    story.edit("# b: {", "b: {");
    story.run();
    assert_eq!(story.effects(), ["publish"]);
    assert_eq!(story.published_files(), ["a", "b", "readme"]);
}
