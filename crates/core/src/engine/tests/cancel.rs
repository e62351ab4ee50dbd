//! Shows what cancelling a goal does, and what halting the engine does.

use super::story::{Story, approval, rejection};
use super::{A_BESIDE_B, A_THEN_B, NOTHING, ONE_NODE, ONE_NODE_WITH_APPROVAL};
use crate::engine::{Event, JobOutcome};
use crate::record::{GoalState, NodeState};

#[test]
fn a_goal_is_cancelled_once_its_jobs_have_stopped() {
    let mut story = Story::started(ONE_NODE);
    story.send(Event::Cancel);
    assert_eq!(story.effects(), ["call a", "stop call a"]);
    assert_eq!(story.status(), "running: cancelling");

    story.end_call("a", JobOutcome::Interrupted);
    assert_eq!(story.status(), "cancelled: cancelled by a person");
    assert_eq!(story.node_state("a"), NodeState::Cancelled);
}

#[test]
fn accepted_nodes_stay_accepted() {
    let mut story = Story::started(A_THEN_B);
    story.succeeds("a");
    story.send(Event::Cancel);
    story.end_call("b", JobOutcome::Interrupted);
    assert_eq!(story.node_state("a"), NodeState::Accepted);
}

#[test]
fn work_that_finishes_during_a_cancel_is_kept_for_the_next_run() {
    let mut story = Story::started(ONE_NODE);
    story.send(Event::Cancel);
    story.effects();
    story.succeeds("a");
    assert_eq!(story.effects(), NOTHING);

    story.run();
    assert_eq!(story.effects(), ["gate a", "publish"]);
}

#[test]
fn a_cancelled_node_no_longer_waits_for_approval() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    story.send(Event::Cancel);
    assert_eq!(
        story.refusal(approval("a")),
        "a is cancelled, and has no change for you to approve"
    );
}

#[test]
fn nothing_can_be_decided_during_a_cancel() {
    let mut story = Story::started(A_BESIDE_B);
    story.succeeds("a");
    story.send(Event::Cancel);
    assert_eq!(story.refusal(rejection("a")), "goal is being cancelled");
}

#[test]
fn cancelling_an_accepted_goal_closes_it_and_keeps_its_work() {
    let mut story = Story::accepted(ONE_NODE);
    story.send(Event::Cancel);
    assert_eq!(story.state(), GoalState::Cancelled);
    story.run_with(|_| {});
    assert_eq!(story.state(), GoalState::Accepted);
    assert_eq!(story.record().tally.calls, 0);
}

#[test]
fn a_landed_goal_cannot_be_cancelled() {
    let mut story = Story::accepted(ONE_NODE);
    story.send(Event::Landed(None));
    assert_eq!(
        story.refusal(Event::Cancel),
        "goal is landed, so there is nothing to cancel"
    );
}

#[test]
fn cancelling_a_watched_and_accepted_goal_only_ends_its_watch() {
    let mut story = Story::accepted(ONE_NODE);
    story.run_with(|run| run.origin.watch = true);
    story.send(Event::Cancel);
    assert_eq!(story.state(), GoalState::Accepted);
    assert!(!story.record().origin.watch);
}

#[test]
fn a_cancel_outlives_a_crash() {
    let mut story = Story::started(ONE_NODE);
    story.send(Event::Cancel);
    story.crash();
    story.send(Event::Resume);
    assert_eq!(story.state(), GoalState::Cancelled);
}

#[test]
fn a_halted_engine_records_outcomes_but_starts_nothing() {
    let mut story = Story::started(ONE_NODE);
    let effects = story.engine.halt();
    story.carry_out(effects);
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "stop call a"]);
    assert_eq!(story.node("a").attempts, 1);
    assert_eq!(story.state(), GoalState::Running);
}
