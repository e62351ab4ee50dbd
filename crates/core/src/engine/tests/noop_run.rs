//! Shows when a no-op run may stand in for a real one.

use super::story::Story;
use super::{A_THEN_B, NOTHING, ONE_NODE, ONE_NODE_WITH_APPROVAL};
use crate::engine::{Event, NoopRun};

#[test]
fn a_noop_run_counts_what_a_real_run_would_reuse() {
    let mut story = Story::accepted(A_THEN_B);
    let event = noop_event(&mut story);
    story.send(event);
    assert_eq!(story.effects(), NOTHING);
    let tally = story.record().tally;

    story.run();
    assert_eq!(story.record().tally, tally);
}

#[test]
fn a_noop_run_takes_a_new_watch_setting() {
    let mut story = Story::accepted(ONE_NODE);
    story.origin.watch = true;
    let event = noop_event(&mut story);
    story.send(event);
    assert!(story.record().origin.watch);
}

#[test]
fn a_noop_run_notifies_as_a_real_run_does() {
    let mut story = Story::accepted(&format!("{ONE_NODE}\n    notify: ring"));
    let event = noop_event(&mut story);
    story.send(event);
    assert_eq!(story.record().notices, 2);
}

#[test]
fn new_tools_need_a_real_run() {
    let mut story = Story::accepted(ONE_NODE);
    story.upgrade_tools();
    assert!(noop_run(&mut story).is_none());
}

#[test]
fn an_edit_that_makes_nothing_stale_still_needs_a_real_run_to_record_it() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("nodes:", "nodes: # a comment");
    assert!(noop_run(&mut story).is_none());
}

#[test]
fn another_base_ref_needs_a_real_run() {
    let mut story = Story::accepted(ONE_NODE);
    story.origin.base_ref = Some("refs/heads/other".into());
    assert!(noop_run(&mut story).is_none());
}

#[test]
fn a_branch_that_was_moved_needs_a_real_run() {
    let mut story = Story::accepted(ONE_NODE);
    story
        .repository
        .branches
        .insert(story.goal.clone(), story.base.commit);
    assert!(noop_run(&mut story).is_none());
}

#[test]
fn reverted_work_needs_a_real_run() {
    let mut story = Story::accepted(ONE_NODE);
    let origin = story.origin.clone();
    let tip = story.repository.branches.get(&story.goal).copied();
    let noop_run = story.with_report(|report| NoopRun::new(report, &["a".into()], origin, tip));
    assert!(noop_run.is_none());
}

#[test]
fn a_goal_that_is_not_accepted_needs_a_real_run() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    assert!(noop_run(&mut story).is_none());
}

#[test]
fn a_noop_run_is_refused_once_the_goal_has_moved_on() {
    let mut story = Story::accepted(ONE_NODE);
    let event = noop_event(&mut story);
    story.decide("style", "rpc");
    assert_eq!(
        story.refusal(event),
        "the goal has moved on since it was surveyed"
    );
}

fn noop_run(story: &mut Story) -> Option<NoopRun> {
    let origin = story.origin.clone();
    let branch_tip = story.repository.branches.get(&story.goal).copied();
    story.with_report(|report| NoopRun::new(report, &[], origin, branch_tip))
}

fn noop_event(story: &mut Story) -> Event {
    Event::NoopRun(noop_run(story).unwrap().into())
}
