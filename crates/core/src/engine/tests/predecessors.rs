//! Shows what a goal gets from the goal that it comes after.

use super::story::{Story, approval};
use super::{NOTHING, ONE_NODE, ONE_NODE_WITH_APPROVAL};
use crate::engine::{Event, Predecessor, landing_waits_for};
use crate::record::{Base, Cause, GoalState, Status};

#[test]
fn a_goal_builds_on_the_verified_commit_of_its_predecessor() {
    let story = Story::accepted(ONE_NODE);
    let verified = story.record().verified.as_ref().unwrap();
    let base = Base {
        commit: verified.commit,
        tree: verified.tree,
    };
    assert_eq!(Predecessor::of(story.record()), Predecessor::Verified(base));
}

#[test]
fn a_goal_builds_on_its_own_base_once_its_predecessor_has_landed() {
    let mut story = Story::accepted(ONE_NODE);
    story.land();
    assert_eq!(Predecessor::of(story.record()), Predecessor::Landed);
}

#[test]
fn a_goal_waits_in_the_state_of_an_unfinished_predecessor() {
    let story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    let reason = "it comes after goal, which is paused";
    let status = Status::because(GoalState::Paused, Cause::After, reason);
    assert_eq!(
        Predecessor::of(story.record()),
        Predecessor::NotReady(status)
    );
}

#[test]
fn a_cancelled_predecessor_rejects_the_goal() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    story.send(Event::Cancel);
    let reason = "it comes after goal, which is cancelled";
    let status = Status::because(GoalState::Rejected, Cause::After, reason);
    assert_eq!(
        Predecessor::of(story.record()),
        Predecessor::NotReady(status)
    );
}

#[test]
fn a_goal_that_waits_for_its_predecessor_starts_nothing() {
    let mut story = waiting_for_predecessor();
    story.send(Event::Resume);
    assert_eq!(story.effects(), NOTHING);
    assert_eq!(
        story.status(),
        "running: it comes after goal, which is running"
    );
}

#[test]
fn nothing_can_be_decided_in_a_goal_that_waits_for_its_predecessor() {
    let mut story = waiting_for_predecessor();
    assert_eq!(story.refusal(approval("a")), "other waits for another goal");
}

#[test]
fn a_goal_that_waited_starts_with_a_run_that_is_not_held() {
    let mut story = waiting_for_predecessor();
    story.run();
    assert_eq!(story.effects(), ["other: call a"]);
}

#[test]
fn a_goal_lands_only_after_its_predecessor() {
    let mut story = waiting_for_predecessor();
    let later = story.record().clone();
    story.switch_to("goal");
    story.succeeds("a");
    assert_eq!(
        landing_waits_for(&later, story.record()).as_deref(),
        Some("other comes after goal; land that first")
    );

    story.land();
    assert_eq!(landing_waits_for(&later, story.record()), None);
}

/// Begins a story about the goal `other`, which comes after a goal that is still running.
fn waiting_for_predecessor() -> Story {
    let mut story = Story::started(ONE_NODE);
    let Predecessor::NotReady(status) = Predecessor::of(story.record()) else {
        unreachable!()
    };
    story.effects();
    story.add_other_goal(ONE_NODE);
    story.run_with(|run| run.inputs.hold = Some(status));
    story
}
