//! Shows how the work of all nodes is put together and verified again.

use super::story::Story;
use super::{A_BESIDE_B, NOTHING};
use crate::engine::{JobOutcome, Work};
use crate::record::NodeState;

const WITH_ASSEMBLY_CONTRACT: &str = "
    nodes:
      a: {owns: a, contract: {checks: has a}}
      b: {owns: b, contract: {checks: has b}}
    assembly: {contract: {checks: has readme}}";

#[test]
fn each_contract_is_checked_again_on_the_assembled_tree() {
    let mut story = Story::started(A_BESIDE_B);
    story.succeeds("a");
    story.effects();

    story.succeeds("b");
    assert_eq!(
        story.effects(),
        ["gate b", "gate a assembled", "gate b assembled", "publish"]
    );
    assert_eq!(story.published_files(), ["a", "b", "readme"]);
}

#[test]
fn a_contract_whose_view_is_unchanged_is_not_checked_again() {
    let mut story = Story::new(A_BESIDE_B);
    story.edit("owns: a,", "owns: a, inputs: [],");
    story.run();
    story.succeeds("a");
    story.effects();

    story.succeeds("b");
    assert_eq!(story.effects(), ["gate b", "gate b assembled", "publish"]);
}

#[test]
fn nothing_is_assembled_while_a_node_is_rejected() {
    let mut story = Story::new(A_BESIDE_B);
    story.edit("owns: b,", "owns: b, attempts: 1,");
    story.run();
    story.succeeds("a");
    story.fails("b");
    assert_eq!(story.effects(), ["call a", "call b", "gate a"]);
    assert_eq!(story.record().verified, None);
}

#[test]
fn the_contract_of_the_assembly_is_checked_last() {
    let mut story = assembling(WITH_ASSEMBLY_CONTRACT);
    assert_eq!(story.status(), "running: verifying the assembled tree");
    story.finish_gate("gate b assembled");
    assert_eq!(story.effects(), NOTHING);

    story.finish_gate("gate a assembled");
    assert_eq!(story.effects(), ["gate assembly"]);
}

#[test]
fn the_failure_that_counts_is_the_first_in_the_order_of_the_plan() {
    let mut story = assembling(
        "
        nodes:
          a: {owns: a, contract: {checks: lacks b}}
          b: {owns: b, contract: {checks: lacks a}}",
    );
    story.finish_gate("gate b assembled");
    assert_eq!(story.effects(), NOTHING);

    story.finish_gate("gate a assembled");
    assert_eq!(
        story.status(),
        "running: once assembled, a's check `lacks b`: failed"
    );
}

#[test]
fn an_error_in_a_gate_of_the_assembly_blames_no_node() {
    let mut story = assembling(A_BESIDE_B);
    story.finish_gate("gate a assembled");
    story.end_job("gate b assembled", JobOutcome::Trouble("no engine".into()));
    assert_eq!(story.status(), "error: no engine");
    assert_eq!(story.node_state("b"), NodeState::Accepted);
}

#[test]
fn the_reviewer_of_the_assembly_gets_the_whole_change() {
    let mut story = Story::new(WITH_ASSEMBLY_CONTRACT);
    story.edit("has readme", "[has readme, {review: judge, rubric: tidy}]");
    story.run();
    story.succeeds("a");
    story.succeeds("b");
    let Work::Review(order) = &story.job("judge reviews assembly").work else {
        unreachable!()
    };
    assert_eq!(order.changes.len(), 2);
}

#[test]
fn the_same_work_gives_the_same_commit() {
    let mut story = Story::accepted(A_BESIDE_B);
    let verified = story.record().verified.clone();
    story.run();
    assert_eq!(story.record().verified, verified);
}

/// Begins a story in which `a` and `b` are accepted, and their gates on the assembled tree are running.
fn assembling(pipeline: &str) -> Story {
    let mut story = Story::started(pipeline);
    story.succeeds("a");
    story.holds_gates = true;
    story.succeeds("b");
    story.finish_gate("gate b");
    story.effects();
    story
}
