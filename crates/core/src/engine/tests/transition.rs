//! Shows what the one function that changes a node's status keeps in step, and what it refuses.

use super::story::Story;
use super::{A_THEN_B, ONE_NODE, ONE_NODE_WITH_APPROVAL};
use crate::engine::transition::{Transition, transition};
use crate::record::{Cause, Digest, NodeRecord, NodeState, Status};

#[test]
fn a_pause_for_approval_records_its_patch() {
    let mut record = NodeRecord::default();
    let patch = Digest::of(["patch"]);
    transition(
        &mut record,
        Transition::AwaitApproval {
            patch,
            cause: Cause::Approval,
            reason: "waits".into(),
        },
    );
    assert_eq!(
        record.status,
        Status::because(NodeState::Paused, Cause::Approval, "waits")
    );
    assert_eq!(record.pending, Some(patch));
}

#[test]
fn any_other_status_ends_the_wait_for_approval() {
    let mut record = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL)
        .node("a")
        .clone();
    transition(&mut record, to(NodeState::Waiting));
    assert_eq!(record.pending, None);
}

#[test]
fn a_running_node_keeps_the_reason_why_its_agent_is_needed() {
    let mut record = running_node();
    let waiting = Status::because(NodeState::Waiting, Cause::CheckFailed, "it failed");
    transition(&mut record, Transition::To(waiting));
    transition(&mut record, Transition::StartAgent);
    assert_eq!(
        record.status,
        Status::because(NodeState::Running, Cause::CheckFailed, "it failed")
    );
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "a running node has a recorded call")]
fn running_needs_a_recorded_call() {
    transition(&mut NodeRecord::default(), Transition::StartAgent);
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "only a waiting node starts its agent")]
fn a_running_node_starts_no_second_agent() {
    transition(&mut running_node(), Transition::StartAgent);
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "an accepted node has an acceptance")]
fn accepted_needs_an_acceptance() {
    transition(&mut NodeRecord::default(), to(NodeState::Accepted));
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "a paused node has a pending patch or a question")]
fn paused_needs_something_to_wait_for() {
    let status = Status::because(NodeState::Paused, Cause::Approval, "waits");
    transition(&mut NodeRecord::default(), Transition::To(status));
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "has a cause")]
fn rejected_needs_a_cause() {
    transition(&mut NodeRecord::default(), to(NodeState::Rejected));
}

#[test]
fn a_node_that_goes_back_to_work_ends_a_pause_downstream() {
    let mut story =
        Story::after_first_attempts(&A_THEN_B.replace("owns: b,", "owns: b, approval: true,"));
    story.reject("a");
    assert_eq!(story.node_state("b"), NodeState::Waiting);
    assert_eq!(story.node("b").pending, None);
}

#[test]
fn a_node_that_goes_back_to_work_ends_a_block_downstream() {
    let mut story = Story::started(&A_THEN_B.replace("owns: a,", "owns: a, attempts: 1,"));
    story.fails("a");
    story.run();
    assert_eq!(story.node_state("b"), NodeState::Waiting);
}

#[test]
fn a_node_that_works_on_a_fix_leaves_those_downstream_accepted() {
    let story = Story::after_first_attempts(
        "
        nodes:
          a: {owns: a, contract: {checks: has a}}
          b: {owns: b, needs: a, contract: {checks: has b}}
        assembly: {contract: {checks: lacks a}}",
    );
    assert_eq!(story.node_state("a"), NodeState::Running);
    assert_eq!(story.node_state("b"), NodeState::Accepted);
}

fn to(state: NodeState) -> Transition {
    Transition::To(Status::plain(state))
}

fn running_node() -> NodeRecord {
    Story::started(ONE_NODE).node("a").clone()
}
