//! Shows how a goal goes on after a crash, after an error, and after it was parked.

use super::story::{Story, start_of};
use super::{A_BESIDE_B, NOTHING, ONE_NODE};
use crate::engine::{Event, JobOutcome};
use crate::record::{Cause, GoalState, NodeState, Status};

#[test]
fn the_work_of_an_agent_that_outlived_its_daemon_is_collected() {
    let mut story = Story::started(ONE_NODE);
    let attempt = story.attempt("a", "a", 1);
    story.crash();

    story.send(Event::Resume);
    story.end_job("collect a", JobOutcome::Attempt(attempt.into()));
    assert_eq!(story.effects(), ["collect a", "gate a", "publish"]);
}

#[test]
fn an_agent_that_died_with_its_daemon_is_called_again() {
    let mut story = Story::started(ONE_NODE);
    story.crash();

    story.send(Event::Resume);
    story.end_job("collect a", JobOutcome::Interrupted);
    assert_eq!(story.effects(), ["collect a", "call a"]);
}

#[test]
fn a_gate_that_died_with_its_daemon_runs_again() {
    let mut story = Story::started(ONE_NODE);
    story.holds_gates = true;
    story.succeeds("a");
    story.crash();

    story.send(Event::Resume);
    assert_eq!(story.effects(), ["gate a"]);
}

#[test]
fn an_error_of_the_environment_is_not_tried_again_by_itself() {
    let mut story = Story::started(ONE_NODE);
    story.end_call("a", JobOutcome::Trouble("no key".into()));
    assert_eq!(story.effects(), ["call a"]);
    assert_eq!(story.status(), "error: a: no key");
}

#[test]
fn resuming_tries_an_error_again_with_no_attempt_used() {
    let mut story = Story::started(ONE_NODE);
    story.end_call("a", JobOutcome::Trouble("no key".into()));
    story.send(Event::Resume);
    assert_eq!(story.call("a").attempts_left, 3);
}

#[test]
fn an_error_counts_for_more_than_a_rejection() {
    let mut story = Story::new(A_BESIDE_B);
    story.edit("owns: a,", "owns: a, attempts: 1,");
    story.run();
    story.fails("a");
    story.end_call("b", JobOutcome::Trouble("no key".into()));
    assert_eq!(story.status(), "error: b: no key");
}

#[test]
fn work_that_could_not_be_stored_is_collected_on_resuming() {
    let mut story = Story::started(ONE_NODE);
    story.end_call("a", JobOutcome::Uncollected("a full disk".into()));
    story.send(Event::Resume);
    assert_eq!(story.effects(), ["call a", "collect a"]);
}

#[test]
fn an_interrupted_script_starts_afresh() {
    let mut story = Story::started(ONE_NODE);
    interrupt(&mut story, "a");
    assert_eq!(start_of(story.call("a")), None);
}

#[test]
fn an_interrupted_model_goes_on_with_its_work() {
    let mut story = Story::started(&ONE_NODE.replace("owns: a,", "owns: a, agent: claude,"));
    interrupt(&mut story, "a");
    assert_eq!(start_of(story.call("a")), Some(1));
}

#[test]
fn resuming_does_nothing_to_a_goal_that_has_ended() {
    let mut story = Story::accepted(ONE_NODE);
    story.send(Event::Resume);
    assert_eq!(story.effects(), NOTHING);
}

#[test]
fn a_parked_goal_shows_no_node_at_work() {
    let mut story = Story::started(ONE_NODE);
    story.crash();
    story.send(park());
    assert_eq!(story.status(), "paused: it needs a client");
    assert_eq!(story.node_state("a"), NodeState::Waiting);
}

#[test]
fn a_parked_goal_goes_on_when_it_is_resumed() {
    let mut story = Story::started(ONE_NODE);
    story.crash();
    story.send(park());
    assert_eq!(story.effects(), NOTHING);

    story.send(Event::Resume);
    assert_eq!(story.effects(), ["collect a"]);
}

#[test]
fn a_goal_that_is_at_work_is_not_parked() {
    let mut story = Story::started(ONE_NODE);
    story.send(park());
    assert_eq!(story.state(), GoalState::Running);
}

fn park() -> Event {
    Event::Park(Status::because(
        GoalState::Paused,
        Cause::Client,
        "it needs a client",
    ))
}

fn interrupt(story: &mut Story, node: &str) {
    let work = story.attempt(node, node, 1).into();
    story.end_call(
        node,
        JobOutcome::Unfinished {
            work,
            trouble: None,
        },
    );
}
