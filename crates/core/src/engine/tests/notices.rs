//! Shows when `notify` is due, and which changes are news to those who watch a goal.

use super::story::Story;
use super::{A_THEN_B, ONE_NODE};
use crate::engine::{Effect, Event};
use crate::record::Row;

const NOTIFIES: &str = "
    notify: ring
    nodes:
      a: {owns: a, approval: true, contract: {checks: has a}}";

#[test]
fn each_pause_or_end_of_a_run_is_one_notice() {
    let mut story = Story::started(NOTIFIES);
    assert_eq!(story.record().notices, 0);
    story.succeeds("a");
    assert_eq!(story.record().notices, 1);
    story.approve("a");
    assert_eq!(story.record().notices, 2);
}

#[test]
fn going_stale_is_no_notice() {
    let mut story = Story::after_first_attempts(NOTIFIES);
    story.approve("a");
    story.commit("news", 1);
    story.update_staleness();
    assert_eq!(story.record().notices, 2);
}

#[test]
fn a_pipeline_without_notify_has_no_notices() {
    assert_eq!(Story::accepted(ONE_NODE).record().notices, 0);
}

#[test]
fn a_notice_that_was_given_is_recorded_without_loading_the_goal() {
    let mut story = Story::after_first_attempts(NOTIFIES);
    let effects = story
        .repository
        .step(&mut story.engine, &story.goal, Event::Notified(1));
    assert!(!story.engine.has(&story.goal));
    story.carry_out(effects.unwrap());
    assert_eq!(story.record().notified, 1);
}

#[test]
fn the_news_of_a_goal_comes_after_that_of_its_nodes() {
    let mut story = Story::new(A_THEN_B);
    let run = Event::Run(story.next_run().into());
    let mut news = Vec::new();
    for effect in story.engine.step(&story.goal, run, 0).unwrap() {
        match effect {
            Effect::Save {
                row: Row::Node(name, _),
                news: true,
                ..
            } => news.push(name.to_string()),
            Effect::Save {
                row: Row::Goal(goal),
                news: true,
                ..
            } => news.push(goal.id.to_string()),
            _ => {}
        }
    }
    assert_eq!(news, ["a", "b", "goal"]);
}
