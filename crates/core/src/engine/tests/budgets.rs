//! Shows when a budget keeps an agent from starting, and when it stops one.

use super::A_BESIDE_B;
use super::story::{Story, start_of};
use crate::engine::{Event, JobOutcome};
use crate::record::{Cause, GoalState, Session, Usage};

const ONE_DOLLAR: &str = "
    budget: {usd: 1}
    nodes:
      a: {owns: a, contract: {checks: has a}}";

/// Claude tells its cost only at the end, so it is given an allowance.
const TWO_CLAUDES: &str = "
    budget: {usd: 6}
    nodes:
      a: {owns: a, agent: claude, contract: {checks: has a}}
      b: {owns: b, agent: claude, contract: {checks: has b}}";

#[test]
fn a_spent_budget_pauses_the_goal() {
    let mut story = Story::started(ONE_DOLLAR);
    spend(&mut story, "a", 1.0);
    story.fails("a");
    assert_eq!(
        story.status(),
        "paused: a: the goal's budget is spent ($1.00 of $1.00)"
    );
}

#[test]
fn a_higher_budget_lets_the_goal_go_on() {
    let mut story = Story::started(ONE_DOLLAR);
    spend(&mut story, "a", 1.0);
    story.fails("a");
    story.effects();

    story.edit("usd: 1", "usd: 2");
    story.run();
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn an_agent_that_spends_the_budget_is_stopped_once() {
    let mut story = Story::started(ONE_DOLLAR);
    spend(&mut story, "a", 0.5);
    assert_eq!(story.effects(), ["call a"]);

    spend(&mut story, "a", 1.0);
    spend(&mut story, "a", 1.5);
    assert_eq!(story.effects(), ["stop call a"]);
}

#[test]
fn work_that_a_budget_cut_short_is_continued_with_no_attempt_used() {
    let mut story = Story::started(ONE_DOLLAR);
    spend(&mut story, "a", 1.0);
    let work = story.attempt("a", "a", 1).into();
    story.end_call(
        "a",
        JobOutcome::Unfinished {
            work,
            trouble: None,
        },
    );

    story.edit("usd: 1", "usd: 2");
    story.run();
    assert_eq!(start_of(story.call("a")), Some(1));
    assert_eq!(story.call("a").attempts_left, 3);
}

#[test]
fn finished_work_is_verified_though_the_budget_is_spent() {
    let mut story = Story::started(ONE_DOLLAR);
    spend(&mut story, "a", 1.0);
    story.succeeds("a");
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn a_call_counts_from_its_start() {
    let mut story = Story::new(A_BESIDE_B);
    story.edit("nodes:", "budget: {calls: 1}\nnodes:");
    story.run();
    assert_eq!(story.effects(), ["call a"]);
    assert_eq!(story.node("b").status.cause, Some(Cause::Budget));
}

#[test]
fn the_last_call_that_a_budget_allows_may_finish() {
    let mut story = Story::new(ONE_DOLLAR);
    story.edit("usd: 1", "calls: 1");
    story.run();
    spend(&mut story, "a", 1.0);
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn the_budget_of_a_node_stops_no_other_node() {
    let mut story = Story::new(A_BESIDE_B);
    story.edit("owns: a,", "owns: a, budget: {usd: 1},");
    story.run();
    spend(&mut story, "b", 5.0);
    spend(&mut story, "a", 1.0);
    assert_eq!(story.effects(), ["call a", "call b", "stop call a"]);
}

#[test]
fn agents_that_run_side_by_side_share_what_is_left() {
    let story = Story::started(TWO_CLAUDES);
    assert_eq!(story.call("a").call_budget.allowance, Some(3.0));
    assert_eq!(story.call("b").call_budget.allowance, Some(3.0));
}

#[test]
fn an_agent_that_runs_alone_may_spend_all_that_is_left() {
    let mut story = Story::new(TWO_CLAUDES);
    story.edit("owns: b,", "owns: b, needs: a,");
    story.run();
    assert_eq!(story.call("a").call_budget.allowance, Some(6.0));
}

#[test]
fn an_agent_that_can_be_stopped_gets_no_allowance() {
    let story = Story::started(ONE_DOLLAR);
    assert_eq!(story.call("a").call_budget.allowance, None);
}

#[test]
fn a_budget_starts_again_after_a_landing() {
    let mut story = Story::started(ONE_DOLLAR);
    spend(&mut story, "a", 1.0);
    story.succeeds("a");
    story.land();
    story.effects();

    story.edit("owns: a,", "owns: a, task: other,");
    story.run();
    assert_eq!(story.effects(), ["call a"]);
}

#[test]
fn the_next_call_on_a_task_continues_the_conversation() {
    let mut story = Story::started(TWO_CLAUDES);
    let session = Some(Session {
        id: "first".into(),
        ..Session::default()
    });
    let mut charge = story.call("a").call_budget.charge.clone();
    charge.session = session.clone();
    story.send(Event::Charged(charge.into()));
    story.fails("a");
    assert_eq!(story.call("a").call_budget.charge.session, session);
}

/// The node's running agent reports what it has cost so far.
fn spend(story: &mut Story, node: &str, usd: f64) {
    let mut charge = story.call(node).call_budget.charge.clone();
    charge.usage = Usage {
        usd: Some(usd),
        calls: 1,
        ..Usage::default()
    };
    story.send(Event::Charged(charge.into()));
}
