//! Shows what becomes of a person's commits on a goal's branch.

use super::story::{Story, approval, start_of};
use super::{A_THEN_B, ONE_NODE, ONE_NODE_WITH_APPROVAL};
use crate::engine::Event;
use crate::record::GoalState;

const A_IS_ONE: &str = "
    nodes:
      a: {owns: a, contract: {checks: a is 1}}";

fn adoption(story: &mut Story, file: &str, number: u32) -> Event {
    let adoption = story
        .repository
        .commit_by_hand(&story.goal, &"a".into(), file, number);
    Event::Adopt(adoption.into())
}

fn commit(story: &mut Story, file: &str, number: u32) {
    let event = adoption(story, file, number);
    story.send(event);
}

#[test]
fn a_commit_makes_the_goal_stale_until_a_gate_has_seen_it() {
    let mut story = Story::accepted(ONE_NODE);
    commit(&mut story, "a", 2);
    assert_eq!(
        story.status(),
        "stale: Ada has committed on gatework/goal, and that isn't verified yet"
    );
    story.refresh();
    assert_eq!(story.effects(), ["gate a", "publish"]);
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn older_work_does_not_stand_in_for_a_commit_that_fails() {
    let mut story = Story::accepted(A_IS_ONE);
    commit(&mut story, "a", 2);
    story.refresh();
    assert_eq!(story.effects(), ["gate a"]);
    assert_eq!(story.state(), GoalState::Stale);
}

#[test]
fn an_agent_goes_on_from_a_commit_that_fails() {
    let mut story = Story::accepted(A_IS_ONE);
    commit(&mut story, "a", 2);
    story.run();
    assert_eq!(start_of(story.call("a")), Some(2));
}

#[test]
fn a_person_may_change_a_file_that_no_node_owns() {
    let mut story = Story::accepted(ONE_NODE);
    commit(&mut story, "stray", 1);
    story.refresh();
    assert_eq!(story.published_files(), ["a", "readme", "stray"]);
}

#[test]
fn a_commit_to_a_protected_file_waits_for_approval() {
    let mut story =
        Story::accepted("nodes:\n  a: {owns: a, contract: {checks: has a, protect: readme}}");
    commit(&mut story, "readme", 2);
    story.refresh();
    assert_eq!(story.state(), GoalState::Paused);
}

#[test]
fn the_nodes_that_need_the_edited_work_are_verified_again() {
    let mut story = Story::accepted(A_THEN_B);
    commit(&mut story, "a", 2);
    story.refresh();
    assert!(story.effects().contains(&"gate b".to_string()));
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn an_approval_does_not_pass_over_newer_commits() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    story.approve("a");
    commit(&mut story, "a", 2);
    assert_eq!(
        story.refusal(approval("a")),
        "Ada has committed on goal since; `gatework retry goal` verifies that first"
    );
}

#[test]
fn commits_that_were_compared_with_older_work_are_refused() {
    let mut story = Story::accepted(ONE_NODE);
    let outdated = adoption(&mut story, "a", 2);
    story.reject("a");
    assert_eq!(story.refusal(outdated), "goal is at work");
}
