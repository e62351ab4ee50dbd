//! Shows who works on a node while an agent's subscription allows no call.

use super::story::Story;
use crate::engine::{Event, Handover, JobOutcome};
use crate::record::Millis;

const TWO_AGENTS: &str = "
    nodes:
      a: {owns: a, agent: [coder, senior], attempts: 2, contract: {checks: has a}}";
const FAR_AHEAD: Millis = Millis::MAX / 2;

fn end_at_limit(story: &mut Story, until: Millis) {
    let agent = story.call("a").call.agent.clone();
    story.send(Event::UsageLimited { agent, until });
    story.end_call("a", JobOutcome::Interrupted);
}

#[test]
fn the_next_agent_takes_over_with_no_attempt_used() {
    let mut story = Story::started(TWO_AGENTS);
    end_at_limit(&mut story, FAR_AHEAD);
    assert_eq!(story.call("a").call.agent, "senior");
    assert_eq!(story.call("a").attempts_left, 4);
}

#[test]
fn where_all_are_limited_the_one_that_is_free_soonest_waits() {
    let mut story = Story::started(TWO_AGENTS);
    end_at_limit(&mut story, FAR_AHEAD);
    end_at_limit(&mut story, FAR_AHEAD + 1);
    let known_limit = Some(FAR_AHEAD);
    assert_eq!(story.call("a").call.agent, "coder");
    assert_eq!(story.call("a").handover, Some(Handover { known_limit }));
}

#[test]
fn a_limit_that_has_ended_is_forgotten() {
    let mut story = Story::started(TWO_AGENTS);
    end_at_limit(&mut story, 0);
    assert_eq!(story.call("a").call.agent, "coder");
}

#[test]
fn the_last_agent_has_nobody_to_hand_over_to() {
    let mut story = Story::started(TWO_AGENTS);
    story.fails("a");
    story.fails("a");
    assert_eq!(story.call("a").handover, None);
}
