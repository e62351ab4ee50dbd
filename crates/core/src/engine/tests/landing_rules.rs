//! Shows which goals may land, and what `land` does about a stale one.

use super::story::Story;
use super::{ONE_NODE, ONE_NODE_WITH_APPROVAL};
use crate::engine::{JobOutcome, LandingAttempt, LandingStep};

#[test]
fn an_accepted_goal_is_fast_forwarded() {
    let mut story = Story::accepted(ONE_NODE);
    let step = next_step(&mut story, &mut LandingAttempt::new(false));
    assert_eq!(step, LandingStep::FastForward);
}

#[test]
fn a_landed_goal_is_only_landed_again() {
    let mut story = Story::accepted(ONE_NODE);
    story.land();
    let step = LandingAttempt::new(false).next_step(story.record(), None);
    assert_eq!(step, LandingStep::LandAgain);
}

#[test]
fn a_paused_goal_is_refused() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    let step = next_step(&mut story, &mut LandingAttempt::new(true));
    assert_eq!(
        step,
        refuse(
            "goal is paused (a: waits for approval); only an accepted goal lands, and `gatework status goal` says how to decide"
        )
    );
}

#[test]
fn a_stale_goal_is_refused_without_refresh() {
    let mut story = Story::accepted(ONE_NODE);
    story.commit("news", 1);
    let step = next_step(&mut story, &mut LandingAttempt::new(false));
    assert_eq!(
        step,
        refuse("goal is stale (a: it changed); `--refresh` verifies it again first")
    );
}

#[test]
fn a_stale_goal_lands_after_a_refresh_that_passes() {
    let mut story = Story::accepted(ONE_NODE);
    let mut attempt = LandingAttempt::new(true);
    story.commit("news", 1);
    assert_eq!(next_step(&mut story, &mut attempt), LandingStep::Refresh);

    story.refresh();
    assert_eq!(
        next_step(&mut story, &mut attempt),
        LandingStep::FastForward
    );
}

#[test]
fn a_goal_that_a_refresh_leaves_stale_needs_an_agent() {
    let mut story = Story::accepted(ONE_NODE);
    let mut attempt = LandingAttempt::new(true);
    story.edit("has a", "a is 2");
    next_step(&mut story, &mut attempt);
    story.refresh();
    assert_eq!(
        next_step(&mut story, &mut attempt),
        refuse(
            "goal needs an agent (a: check `a is 2`: failed); `gatework retry goal` calls it, and `gatework edit goal` lets you do the work"
        )
    );
}

#[test]
fn a_refresh_that_has_failed_is_not_advised_again() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "a is 2");
    story.update_staleness();
    story.refresh();
    assert_eq!(
        next_step(&mut story, &mut LandingAttempt::new(false)),
        refuse(
            "goal needs an agent (a: check `a is 2`: failed); `gatework retry goal` calls it, and `gatework edit goal` lets you do the work"
        )
    );
}

#[test]
fn only_a_landing_with_refresh_waits_for_a_running_goal() {
    let story = Story::started(ONE_NODE);
    let step = |may_refresh| LandingAttempt::new(may_refresh).next_step(story.record(), None);
    assert_eq!(step(true), LandingStep::Wait);
    assert_eq!(
        step(false),
        refuse("goal is running; only an accepted goal lands")
    );
}

#[test]
fn an_error_in_the_refresh_fails_the_landing() {
    let mut story = Story::accepted(ONE_NODE);
    let mut attempt = LandingAttempt::new(true);
    story.commit("news", 1);
    next_step(&mut story, &mut attempt);
    story.holds_gates = true;
    story.refresh();
    story.end_job("gate a", JobOutcome::Trouble("no engine".into()));
    assert_eq!(
        next_step(&mut story, &mut attempt),
        LandingStep::Fail("goal could not be verified again (a: no engine)".into())
    );
}

#[test]
fn a_goal_that_cannot_run_is_not_refreshed() {
    let mut story = Story::accepted(ONE_NODE);
    story.commit("news", 1);
    story.update_staleness();
    let step = LandingAttempt::new(true).next_step(story.record(), None);
    assert_eq!(step, refuse("goal is stale (a: it changed)"));
}

#[test]
fn a_base_that_keeps_moving_gets_five_refreshes() {
    let mut story = Story::accepted(ONE_NODE);
    let mut attempt = LandingAttempt::new(true);
    for number in 1..=5 {
        story.commit("news", number);
        assert_eq!(next_step(&mut story, &mut attempt), LandingStep::Refresh);
        story.refresh();
    }
    story.commit("news", 6);
    assert_eq!(
        next_step(&mut story, &mut attempt),
        refuse("goal is stale (a: it changed)")
    );
}

#[test]
fn a_fast_forward_is_not_tried_for_ever() {
    let mut story = Story::accepted(ONE_NODE);
    let mut attempt = LandingAttempt::new(true);
    let last_step = (0..100)
        .map(|_| next_step(&mut story, &mut attempt))
        .find(|step| *step != LandingStep::FastForward);
    assert_eq!(
        last_step,
        Some(refuse("goal was not landed: its base keeps moving"))
    );
}

fn next_step(story: &mut Story, attempt: &mut LandingAttempt) -> LandingStep {
    story.update_staleness();
    let inputs = story.inputs();
    attempt.next_step(story.record(), Some(&inputs))
}

fn refuse(reason: &str) -> LandingStep {
    LandingStep::Refuse(reason.into())
}
