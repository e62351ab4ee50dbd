//! Shows what later runs make of work that has landed.

use super::story::{Story, rejection, start_of};
use super::{A_BESIDE_B, B_BREAKS_A, ONE_NODE};
use crate::engine::Event;
use crate::record::GoalState;

#[test]
fn only_a_goal_with_a_verified_commit_lands() {
    let mut story = Story::started(ONE_NODE);
    assert_eq!(story.refusal(Event::Landed(None)), "goal is running");
}

#[test]
fn landed_work_counts_as_part_of_the_base() {
    let mut story = Story::accepted(ONE_NODE);
    story.land();
    story.commit("a", 2);
    story.run();
    assert_eq!(story.effects(), ["gate a", "publish"]);
    assert!(
        story
            .record()
            .verified
            .as_ref()
            .unwrap()
            .change()
            .is_empty()
    );
}

#[test]
fn an_agent_does_not_start_from_work_that_has_landed() {
    let mut story = Story::accepted(ONE_NODE);
    story.land();
    story.edit("has a", "a is 2");
    story.run();
    assert_eq!(start_of(story.call("a")), None);
}

#[test]
fn landed_work_needs_no_approval() {
    let mut story = Story::accepted(ONE_NODE);
    story.land();
    story.edit("owns: a,", "owns: a, approval: true,");
    story.run();
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn the_work_of_a_landed_goal_cannot_be_rejected() {
    let mut story = Story::accepted(ONE_NODE);
    story.land();
    assert_eq!(story.refusal(rejection("a")), "goal has landed");
}

#[test]
fn a_landing_ends_the_fixes_of_its_goal() {
    let mut story = Story::after_first_attempts(B_BREAKS_A);
    story.writes("b", "fix", 1);
    story.land();
    assert_eq!(story.record().fixes, []);
}

#[test]
fn work_that_was_reverted_is_done_again() {
    let mut story = Story::accepted(ONE_NODE);
    let old_base = story.base;
    story.land();
    story.base = old_base;
    story.run_with(|run| run.reverted = vec!["a".into()]);
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn a_partial_landing_counts_for_the_named_nodes_only() {
    let mut story = Story::accepted(A_BESIDE_B);
    story.send(Event::PartlyLanded(vec!["a".into()]));
    assert_eq!(story.node("a").landed, Some(1));
    assert_eq!(story.node("b").landed, None);
}
