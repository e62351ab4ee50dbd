//! Shows that a check with `fails_before` must fail without the node's work.

use super::story::Story;
use crate::record::{Cause, NodeState};

const FAILS_BEFORE: &str = "
    nodes:
      a: {owns: a, contract: {checks: [{run: has a, fails_before: true}]}}";

#[test]
fn the_check_runs_on_the_input_before_any_agent_is_called() {
    let mut story = Story::started(FAILS_BEFORE);
    assert_eq!(story.effects(), ["gate a before", "call a"]);
}

#[test]
fn a_check_that_passes_without_the_work_rejects_the_node() {
    let mut story = Story::new(FAILS_BEFORE);
    story.commit("a", 1);
    story.run();
    assert_eq!(story.effects(), ["gate a before"]);
    assert_eq!(story.node_state("a"), NodeState::Rejected);
    assert_eq!(story.node("a").status.cause, Some(Cause::FailsBefore));
}

#[test]
fn the_check_is_not_repeated_for_each_attempt() {
    let mut story = Story::started(FAILS_BEFORE);
    story.effects();
    story.fails("a");
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn the_check_is_not_made_once_the_node_has_an_artifact() {
    let mut story = Story::accepted(FAILS_BEFORE);
    story.commit("a", 2);
    story.run();
    assert_eq!(story.effects(), ["call a"]);
}
