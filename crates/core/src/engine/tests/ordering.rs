//! Shows in which order nodes work, and what a failure does to the nodes after it.

use super::story::Story;
use super::{A_BESIDE_B, A_THEN_B, NOTHING, ONE_NODE};
use crate::engine::JobOutcome;
use crate::record::{GoalState, NodeState};

const TWO_OWNERS_OF_ONE_FILE: &str = "
    nodes:
      a: {owns: [a, shared], attempts: 1, contract: {checks: has a}}
      b: {owns: [b, shared], contract: {checks: has b}}";

#[test]
fn work_goes_from_the_agent_through_the_gate_to_the_branch() {
    let mut story = Story::started(ONE_NODE);
    assert_eq!(story.effects(), ["call a"]);
    assert_eq!(story.node_state("a"), NodeState::Running);

    story.succeeds("a");
    assert_eq!(story.effects(), ["gate a", "publish"]);
    assert_eq!(story.state(), GoalState::Accepted);
    assert_eq!(story.published_files(), ["a", "readme"]);
}

#[test]
fn independent_nodes_start_together() {
    let mut story = Story::started(A_BESIDE_B);
    assert_eq!(story.effects(), ["call a", "call b"]);
}

#[test]
fn a_node_starts_once_what_it_needs_is_accepted() {
    let mut story = Story::started(A_THEN_B);
    assert_eq!(story.effects(), ["call a"]);
    assert_eq!(story.node_status("b"), "waiting: waits for a");

    story.succeeds("a");
    assert_eq!(story.effects(), ["gate a", "call b"]);
}

#[test]
fn a_node_starts_from_the_work_of_everything_upstream() {
    let mut story = Story::started(
        "
        nodes:
          a: {owns: a, contract: {checks: has a}}
          b: {owns: b, contract: {checks: has b}}
          c: {owns: c, needs: [a, b], contract: {checks: has c}}",
    );
    story.succeeds("a");
    story.succeeds("b");
    assert_eq!(story.input_files("c"), ["a", "b", "readme"]);
    assert_eq!(story.call("c").upstream.len(), 2);
}

#[test]
fn a_node_does_not_get_the_work_of_one_that_is_not_upstream() {
    let mut story = Story::started(A_BESIDE_B);
    story.succeeds("a");
    story.fails("b");
    assert_eq!(story.input_files("b"), ["readme"]);
}

#[test]
fn a_rejected_node_blocks_all_that_needs_it() {
    let mut story = Story::started(
        "
        nodes:
          a: {owns: a, attempts: 1, contract: {checks: has a}}
          b: {owns: b, needs: a, contract: {checks: has b}}
          c: {owns: c, needs: b, contract: {checks: has c}}",
    );
    story.fails("a");
    assert_eq!(story.node_status("b"), "blocked: needs a");
    assert_eq!(story.node_status("c"), "blocked: needs b");
    assert_eq!(story.status(), "rejected: a: the agent exited with 1");
}

#[test]
fn two_owners_of_one_file_take_turns() {
    let mut story = Story::started(TWO_OWNERS_OF_ONE_FILE);
    assert_eq!(story.effects(), ["call a"]);

    story.succeeds("a");
    assert_eq!(story.input_files("b"), ["a", "readme"]);
}

#[test]
fn the_second_owner_of_a_file_does_without_a_first_one_that_is_rejected() {
    let mut story = Story::started(TWO_OWNERS_OF_ONE_FILE);
    story.fails("a");
    assert_eq!(story.input_files("b"), ["readme"]);
}

#[test]
fn a_node_that_is_sent_back_waits_for_an_agent_further_down() {
    let mut story = Story::started(A_THEN_B);
    story.succeeds("a");
    story.effects();

    story.reject("a");
    assert_eq!(story.effects(), NOTHING);

    story.succeeds("b");
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn an_agent_is_stopped_when_its_task_is_edited() {
    let mut story = Story::started(A_BESIDE_B);
    story.effects();

    story.edit("owns: a,", "owns: a, task: other,");
    story.run();
    assert_eq!(story.effects(), ["stop call a"]);

    story.end_call("a", JobOutcome::Interrupted);
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn an_agent_goes_on_when_only_its_contract_is_edited() {
    let mut story = Story::started(ONE_NODE);
    story.effects();

    story.edit("has a", "a is 1");
    story.run();
    story.succeeds("a");
    assert_eq!(story.effects(), ["gate a", "publish"]);
}

#[test]
fn the_same_request_joins_the_run_that_is_under_way() {
    let mut story = Story::started(ONE_NODE);
    story.run();
    assert_eq!(story.effects(), ["call a"]);
    assert_eq!(story.record().run, 1);
}
