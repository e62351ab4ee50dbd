//! Shows which goals are watched for changes, and when `--watch` runs one again.

use super::story::{Story, note_read};
use super::{ONE_NODE, ONE_NODE_WITH_APPROVAL};
use crate::engine::{Event, needs_watching, watch_reruns};

const ONE_ATTEMPT_AT_B: &str = "
    nodes:
      a: {owns: a, contract: {checks: has a}}
      b: {owns: b, attempts: 1, contract: {checks: has b}}";

#[test]
fn a_watch_runs_a_stale_goal_again() {
    let mut story = watched_and_accepted();
    story.commit("news", 1);
    assert!(reruns(&mut story));
}

#[test]
fn a_goal_without_a_watch_stays_stale() {
    let mut story = Story::accepted(ONE_NODE);
    story.commit("news", 1);
    assert!(!reruns(&mut story));
}

#[test]
fn a_watch_leaves_a_current_goal_alone() {
    let mut story = watched_and_accepted();
    story.edit("nodes:", "nodes: # a comment");
    assert!(!reruns(&mut story));
}

#[test]
fn a_watch_waits_while_the_pipeline_is_broken() {
    let mut story = watched_and_accepted();
    story.commit("news", 1);
    let mut update = story.staleness_update();
    update.pipeline_error = Some("a syntax error".into());
    story.send(Event::StalenessUpdated(update.into()));
    let last_plan = story.repository.plan_of(&story.goal);
    assert!(!story.with_report(|report| watch_reruns(report, &last_plan)));
}

#[test]
fn a_watch_follows_a_refresh_that_needs_an_agent() {
    let mut story = watched_and_accepted();
    story.edit("has a", "a is 2");
    story.refresh();
    assert!(reruns(&mut story));
}

#[test]
fn a_watch_follows_the_decision_of_a_person() {
    let mut story = watched(ONE_NODE);
    story.succeeds_with("a", |attempt| note_read(attempt, "style", None));
    story.decide("style", "rpc");
    assert!(reruns(&mut story));
}

#[test]
fn a_watch_follows_a_higher_budget() {
    let mut story = watched(&ONE_NODE.replace("owns: a,", "owns: a, budget: {calls: 0},"));
    assert!(!reruns(&mut story));

    story.edit("calls: 0", "calls: 1");
    assert!(reruns(&mut story));
}

#[test]
fn a_watch_runs_a_rejected_goal_for_a_new_contract() {
    let mut story = watched_and_rejected();
    story.edit("has b", "b is 1");
    assert!(reruns(&mut story));
}

#[test]
fn a_watch_does_not_run_a_rejected_goal_for_a_comment() {
    let mut story = watched_and_rejected();
    story.edit("nodes:", "nodes: # a comment");
    assert!(!reruns(&mut story));
}

#[test]
fn a_watch_runs_a_rejected_goal_when_a_new_base_makes_a_node_stale() {
    let mut story = watched_and_rejected();
    story.commit("news", 1);
    assert!(reruns(&mut story));
}

#[test]
fn a_watch_does_not_run_a_paused_goal_for_a_new_base_alone() {
    let mut story = watched(ONE_NODE_WITH_APPROVAL);
    story.succeeds("a");
    story.commit("news", 1);
    assert!(!reruns(&mut story));
}

#[test]
fn an_accepted_goal_needs_watching_even_without_a_watch() {
    assert!(needs_watching(Story::accepted(ONE_NODE).record()));
}

#[test]
fn a_landed_goal_needs_no_watching() {
    let mut story = watched_and_accepted();
    story.land();
    assert!(!needs_watching(story.record()));
}

#[test]
fn a_rejected_goal_needs_watching_only_with_a_watch() {
    let mut goal = watched_and_rejected().record().clone();
    assert!(needs_watching(&goal));

    goal.origin.watch = false;
    assert!(!needs_watching(&goal));
}

fn reruns(story: &mut Story) -> bool {
    story.update_staleness();
    let last_plan = story.repository.plan_of(&story.goal);
    story.with_report(|report| watch_reruns(report, &last_plan))
}

fn watched(pipeline: &str) -> Story {
    let mut story = Story::new(pipeline);
    story.origin.watch = true;
    story.run();
    story
}

fn watched_and_accepted() -> Story {
    let mut story = watched(ONE_NODE);
    story.succeeds("a");
    story
}

fn watched_and_rejected() -> Story {
    let mut story = watched(ONE_ATTEMPT_AT_B);
    story.succeeds("a");
    story.fails("b");
    story
}
