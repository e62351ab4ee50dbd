//! Shows how a node uses up its attempts, who takes over, and when it gets fresh ones.

use super::story::{Story, start_of};
use super::{NOTHING, ONE_NODE};
use crate::engine::{Event, FreshAttempts, JobOutcome};
use crate::record::{Cause, Fault, GoalState, Handoff};

const TWO_ATTEMPTS: &str = "
    nodes:
      a: {owns: a, attempts: 2, contract: {checks: a is 1}}";

const TWO_NODES_WITH_ONE_ATTEMPT: &str = "
    nodes:
      a: {owns: a, attempts: 1, contract: {checks: has a}}
      b: {owns: b, attempts: 1, contract: {checks: has b}}";

const REQUIRES_HANDOFF: &str = "
    nodes:
      a: {owns: a, contract: {checks: has a, handoff: required}}";

#[test]
fn the_next_attempt_goes_on_from_the_one_that_failed() {
    let mut story = Story::started(TWO_ATTEMPTS);
    story.writes("a", "a", 2);
    assert_eq!(story.call("a").call.attempt, 2);
    assert_eq!(start_of(story.call("a")), Some(1));
}

#[test]
fn the_next_attempt_is_told_what_failed() {
    let mut story = Story::started(TWO_ATTEMPTS);
    story.writes("a", "a", 2);
    assert!(matches!(story.call("a").faults[..], [Fault::Check { .. }]));
    assert_eq!(story.node_status("a"), "running: check `a is 1`: failed");
}

#[test]
fn the_work_of_an_agent_that_failed_gets_no_gate() {
    let mut story = Story::started(TWO_ATTEMPTS);
    story.fails("a");
    assert_eq!(story.effects(), ["call a", "call a"]);
}

#[test]
fn work_on_a_path_that_is_not_owned_gets_no_gate() {
    let mut story = Story::started(TWO_ATTEMPTS);
    story.writes("a", "readme", 2);
    assert_eq!(story.effects(), ["call a", "call a"]);
    assert_eq!(story.node("a").status.cause, Some(Cause::Ownership));
}

#[test]
fn work_without_a_required_handoff_gets_no_gate() {
    let mut story = Story::started(REQUIRES_HANDOFF);
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "call a"]);
    assert_eq!(story.node("a").status.cause, Some(Cause::Handoff));
}

#[test]
fn work_with_a_required_handoff_is_accepted() {
    let mut story = Story::started(REQUIRES_HANDOFF);
    story.succeeds_with("a", |attempt| attempt.handoff = Some(Handoff::default()));
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn a_node_that_is_out_of_attempts_is_rejected() {
    let mut story = Story::started(TWO_ATTEMPTS);
    story.writes("a", "a", 2);
    story.writes("a", "a", 3);
    assert_eq!(story.node_status("a"), "rejected: check `a is 1`: failed");
    assert_eq!(story.state(), GoalState::Rejected);
}

#[test]
fn the_next_agent_takes_over_with_attempts_of_its_own() {
    let mut story = Story::started(
        "
        nodes:
          a: {owns: a, agent: [coder, senior], attempts: 2, contract: {checks: has a}}",
    );
    let mut agents = Vec::new();
    while story.state() == GoalState::Running {
        agents.push(story.call("a").call.agent.clone());
        story.fails("a");
    }
    assert_eq!(agents, ["coder", "coder", "senior", "senior"]);
}

#[test]
fn an_interrupted_call_uses_no_attempt() {
    let mut story = Story::started(TWO_ATTEMPTS);
    story.end_call("a", JobOutcome::Interrupted);
    assert_eq!(story.call("a").attempts_left, 2);
    assert_eq!(story.call("a").call.serial, 2);
}

#[test]
fn a_new_run_gives_a_rejected_node_fresh_attempts() {
    let mut story = Story::started(TWO_ATTEMPTS);
    story.fails("a");
    story.fails("a");
    story.run();
    assert_eq!(story.call("a").attempts_left, 2);
    assert_eq!(story.call("a").call.attempt, 3);
}

#[test]
fn a_run_without_fresh_attempts_leaves_a_node_rejected() {
    let mut story = Story::started(TWO_ATTEMPTS);
    story.fails("a");
    story.fails("a");
    story.effects();

    story.run_with(|run| run.fresh = FreshAttempts::None);
    assert_eq!(story.effects(), NOTHING);
    assert_eq!(story.state(), GoalState::Rejected);
}

#[test]
fn a_retry_gives_fresh_attempts_to_the_named_node_only() {
    let mut story = Story::started(TWO_NODES_WITH_ONE_ATTEMPT);
    story.fails("a");
    story.fails("b");
    story.effects();

    story.run_with(|run| run.fresh = FreshAttempts::Only("b".into()));
    assert_eq!(story.effects(), ["call b"]);
}

#[test]
fn a_retry_of_an_accepted_node_is_refused() {
    let mut story = Story::accepted(ONE_NODE);
    let mut run = story.next_run();
    run.fresh = FreshAttempts::Only("a".into());
    assert_eq!(
        story.refusal(Event::Run(run.into())),
        "a is accepted; to send it back to its owner, use `gatework reject`"
    );
}

#[test]
fn attempts_at_another_task_do_not_count() {
    let mut story = Story::started(TWO_ATTEMPTS);
    story.fails("a");
    story.fails("a");
    story.edit("owns: a,", "owns: a, task: other,");
    story.run_with(|run| run.fresh = FreshAttempts::None);
    assert_eq!(story.call("a").attempts_left, 2);
}

#[test]
fn work_that_has_gone_stale_starts_with_fresh_attempts() {
    let mut story = Story::started(TWO_ATTEMPTS);
    story.fails("a");
    story.succeeds("a");
    story.edit("a is 1", "a is 2");
    story.run_with(|run| run.fresh = FreshAttempts::None);
    assert_eq!(story.call("a").attempts_left, 2);
}

#[test]
fn the_assembly_goes_on_once_the_agent_of_a_removed_node_has_stopped() {
    let mut story = Story::started(TWO_NODES_WITH_ONE_ATTEMPT);
    story.succeeds("a");
    story.edit("b: {owns: b, attempts: 1, contract: {checks: has b}}", "");
    story.run();
    assert_eq!(story.state(), GoalState::Running);

    story.end_call("b", JobOutcome::Interrupted);
    assert_eq!(story.state(), GoalState::Accepted);
}
