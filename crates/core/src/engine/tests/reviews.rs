//! Shows when reviewers are asked, and what their opinions do.

use super::NOTHING;
use super::story::Story;
use crate::engine::fakes::opinion;
use crate::engine::{Event, Work};
use crate::record::{GoalState, NodeState};

const ONE_REVIEW: &str = "
    nodes:
      a: {owns: a, contract: {checks: [has a, {review: judge, rubric: tidy}]}}";

const TWO_REVIEWS: &str = "
    nodes:
      a:
        owns: a
        contract:
          checks: [has a, {review: judge, rubric: tidy}, {review: critic, rubric: safe}]";

#[test]
fn a_reviewer_is_asked_after_the_commands_have_passed() {
    let mut story = Story::started(ONE_REVIEW);
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "gate a", "judge reviews a"]);
    assert_eq!(story.node_state("a"), NodeState::Verifying);

    story.passes_review("judge reviews a");
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn no_reviewer_is_asked_about_work_whose_commands_fail() {
    let mut story = Story::new(ONE_REVIEW);
    story.edit("has a", "a is 2");
    story.run();
    story.writes("a", "a", 1);
    assert_eq!(story.effects(), ["call a", "gate a", "call a"]);
}

#[test]
fn reviewers_run_side_by_side() {
    let mut story = Story::started(TWO_REVIEWS);
    story.effects();
    story.succeeds("a");
    assert_eq!(
        story.effects(),
        ["gate a", "judge reviews a", "critic reviews a"]
    );
}

#[test]
fn the_owner_hears_all_the_reviews_at_once() {
    let mut story = Story::after_first_attempts(TWO_REVIEWS);
    story.fails_review("judge reviews a");
    assert_eq!(story.effects(), NOTHING);

    story.passes_review("critic reviews a");
    assert_eq!(story.call("a").faults[0].opinions().len(), 2);
}

#[test]
fn a_reviewer_is_not_asked_again_about_the_same_patch_on_a_new_base() {
    let mut story = Story::after_first_attempts(ONE_REVIEW);
    story.passes_review("judge reviews a");
    story.effects();

    story.commit("news", 1);
    story.run();
    assert_eq!(story.effects(), ["gate a", "publish"]);
}

#[test]
fn a_failed_review_stands_for_the_same_patch() {
    let mut story = Story::after_first_attempts(ONE_REVIEW);
    story.fails_review("judge reviews a");
    story.succeeds("a");
    assert_eq!(story.effects(), ["call a", "call a"]);
}

#[test]
fn a_new_rubric_asks_the_reviewer_again() {
    let mut story = Story::after_first_attempts(ONE_REVIEW);
    story.passes_review("judge reviews a");
    story.effects();

    story.edit("tidy", "short");
    story.run();
    assert_eq!(story.effects(), ["gate a", "judge reviews a"]);
}

#[test]
fn a_reviewer_goes_on_when_the_base_moves() {
    let mut story = Story::after_first_attempts(ONE_REVIEW);
    story.commit("news", 1);
    story.run();
    story.passes_review("judge reviews a");
    assert_eq!(story.effects(), ["gate a", "publish"]);
}

#[test]
fn an_opinion_that_outlived_its_daemon_is_used() {
    let mut story = Story::after_first_attempts(ONE_REVIEW);
    let Work::Review(order) = &story.job("judge reviews a").work else {
        unreachable!()
    };
    let key = order.key;
    story.crash();

    story.send(Event::Reviewed(key, opinion(true)));
    story.send(Event::Resume);
    assert_eq!(story.effects(), ["publish"]);
}
