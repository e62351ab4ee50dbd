//! Shows what `plan` says that a run would do.

use super::story::Story;
use super::{A_BESIDE_B, A_THEN_B, ONE_NODE, ONE_NODE_WITH_APPROVAL};
use crate::engine::fakes::FakeLookups;
use crate::engine::{Event, WouldRun, forecast};

#[test]
fn a_current_goal_would_do_nothing() {
    let mut story = Story::accepted(A_THEN_B);
    assert_eq!(
        would_run(&mut story),
        [WouldRun::Nothing, WouldRun::Nothing]
    );
}

#[test]
fn a_new_task_would_call_the_agent() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("owns: a,", "owns: a, task: other,");
    assert_eq!(would_run(&mut story), [WouldRun::Agent]);
}

#[test]
fn a_new_contract_would_run_the_gate_first() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "a is 2");
    assert_eq!(would_run(&mut story), [WouldRun::Gate]);
}

#[test]
fn a_node_with_an_artifact_depends_on_what_happens_upstream() {
    let mut story = Story::accepted(A_THEN_B);
    story.edit("has a", "a is 2");
    assert_eq!(would_run(&mut story), [WouldRun::Gate, WouldRun::Upstream]);
}

#[test]
fn a_node_with_no_artifact_would_call_its_agent_whatever_happens_upstream() {
    let mut story = Story::accepted(A_THEN_B);
    story.edit("has a", "a is 2");
    story.edit("owns: b,", "owns: b, task: other,");
    assert_eq!(would_run(&mut story), [WouldRun::Gate, WouldRun::Agent]);
}

#[test]
fn a_node_that_would_wait_for_a_slot_would_call_its_agent() {
    let mut story = Story::accepted(A_BESIDE_B);
    story.edit("nodes:", "concurrency: 1\nnodes:");
    story.commit("a", 2);
    story.commit("b", 2);
    assert_eq!(would_run(&mut story), [WouldRun::Agent, WouldRun::Agent]);
}

#[test]
fn a_paused_node_would_wait_for_approval() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    assert_eq!(would_run(&mut story), [WouldRun::Approval]);
}

#[test]
fn a_node_with_a_spent_budget_would_wait_for_more() {
    let mut story = Story::started(&ONE_NODE.replace("owns: a,", "owns: a, budget: {calls: 0},"));
    assert_eq!(would_run(&mut story), [WouldRun::Budget]);
}

#[test]
fn a_call_that_is_still_to_be_collected_would_go_to_the_gate() {
    let mut story = Story::started(ONE_NODE);
    story.crash();
    assert_eq!(would_run(&mut story), [WouldRun::Gate]);
}

#[test]
fn a_gate_that_another_goal_has_passed_would_not_run() {
    let mut story = Story::accepted(ONE_NODE);
    story.commit("news", 1);
    story.add_other_goal(ONE_NODE);
    story.run();
    story.succeeds("a");

    story.switch_to("goal");
    assert_eq!(would_run(&mut story), [WouldRun::Nothing]);
}

fn would_run(story: &mut Story) -> Vec<WouldRun> {
    let run = story.next_run();
    let history = story.history().clone();
    let stored_plan = story.repository.plan_of(&story.goal);
    let mut lookups = FakeLookups {
        repository: &mut story.repository,
        plan: run.inputs.plan.clone(),
    };
    let events = vec![Event::Run(run.into())];
    let Ok(would_run) = forecast(history, stored_plan, events, &mut lookups);
    would_run
}
