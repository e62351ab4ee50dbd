//! Shows what a goal does once the user's agents have spent all that they may today.

use super::story::Story;
use crate::engine::{Event, JobOutcome};
use crate::record::{Cause, GoalState};

const ONE_NODE: &str = "nodes: {a: {owns: a, contract: {checks: has a}}}";

fn at_the_limit() -> Story {
    let mut story = Story::started(ONE_NODE);
    story.send(Event::DailyLimitReached("it is spent".into()));
    story
}

#[test]
fn the_goal_pauses_as_for_a_budget() {
    let mut story = at_the_limit();
    story.end_call("a", JobOutcome::Interrupted);
    assert_eq!(story.state(), GoalState::Paused);
    assert_eq!(story.node("a").status.cause, Some(Cause::Budget));
}

#[test]
fn the_next_run_calls_again_with_no_attempt_used() {
    let mut story = at_the_limit();
    story.end_call("a", JobOutcome::Interrupted);
    story.run();
    assert_eq!(story.call("a").attempts_left, 3);
}

#[test]
fn finished_work_is_still_verified() {
    let mut story = at_the_limit();
    story.succeeds("a");
    assert_eq!(story.state(), GoalState::Accepted);
}
