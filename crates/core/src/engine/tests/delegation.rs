//! Shows what becomes of the plan of a node that delegates.

use super::story::Story;
use crate::record::Fault;

const LEAD: &str = "
    nodes:
      lead: {owns: [x, y], delegate: true, contract: {checks: has x}}";

const ONE_CHILD: &str = "nodes: {x: {task: t, owns: x, attempts: 1, contract: {checks: x is 1}}}";

const TWO_CHILDREN: &str = "nodes: {
    x: {task: t, owns: x, contract: {checks: x is 1}},
    y: {task: t, owns: y, contract: {checks: y is 1}}}";

#[test]
fn the_nodes_of_a_plan_are_set_to_work() {
    let mut story = Story::started(LEAD);
    story.delegates("lead", TWO_CHILDREN);
    assert_eq!(story.effects(), ["call lead", "call lead/x", "call lead/y"]);
}

#[test]
fn the_gate_of_the_lead_checks_the_work_of_its_children() {
    let mut story = Story::started(LEAD);
    story.delegates("lead", ONE_CHILD);
    story.effects();

    story.succeeds("lead/x");
    assert_eq!(story.effects(), ["gate lead/x", "gate lead", "publish"]);
}

#[test]
fn a_plan_that_takes_more_than_the_lead_owns_is_a_failed_attempt() {
    let mut story = Story::started(LEAD);
    story.delegates("lead", &ONE_CHILD.replace("owns: x", "owns: z"));
    assert!(matches!(
        story.call("lead").faults[..],
        [Fault::Plan { .. }]
    ));
    assert_eq!(story.call("lead").attempts_left, 2);
}

#[test]
fn the_lead_plans_again_when_its_gate_fails() {
    let mut story = Story::new(LEAD);
    story.edit("has x", "has y");
    story.run();
    story.delegates("lead", ONE_CHILD);
    story.succeeds("lead/x");
    assert!(matches!(
        story.call("lead").faults[..],
        [Fault::Check { .. }]
    ));
}

#[test]
fn a_child_that_stays_the_same_in_a_new_plan_keeps_its_work() {
    let mut story = Story::new(LEAD);
    story.edit("has x", "has y");
    story.run();
    story.delegates("lead", ONE_CHILD);
    story.succeeds("lead/x");
    story.effects();

    story.delegates("lead", TWO_CHILDREN);
    assert_eq!(story.effects(), ["call lead/y"]);
}

#[test]
fn a_rejected_child_blocks_its_lead() {
    let mut story = Story::started(LEAD);
    story.delegates("lead", ONE_CHILD);
    story.fails("lead/x");
    assert_eq!(story.node_status("lead"), "blocked: needs lead/x");
}

#[test]
fn a_lead_whose_plan_is_rejected_hears_which_children_failed() {
    let mut story = Story::started(LEAD);
    story.delegates("lead", ONE_CHILD);
    story.fails("lead/x");
    story.reject("lead");
    assert_eq!(story.call("lead").children[0].0.as_str(), "lead/x");
}

#[test]
fn a_rejected_child_gets_fresh_attempts_under_a_new_plan() {
    let mut story = Story::started(LEAD);
    story.delegates("lead", ONE_CHILD);
    story.fails("lead/x");
    story.reject("lead");
    story.delegates("lead", &format!("{ONE_CHILD} # again"));
    assert_eq!(story.call("lead/x").attempts_left, 1);
}

#[test]
fn no_child_starts_before_its_plan_is_approved() {
    let mut story = Story::new(LEAD);
    story.edit("delegate: true,", "delegate: true, approval: true,");
    story.run();
    story.delegates("lead", ONE_CHILD);
    assert_eq!(story.effects(), ["call lead"]);
    assert_eq!(story.status(), "paused: lead: its plan waits for approval");

    story.approve("lead");
    assert_eq!(story.effects(), ["call lead/x"]);
}

#[test]
fn the_children_of_a_rejected_plan_are_stopped() {
    let mut story = Story::started(LEAD);
    story.delegates("lead", ONE_CHILD);
    story.effects();

    story.reject("lead");
    assert_eq!(story.effects(), ["stop call lead/x"]);
}

#[test]
fn the_plan_that_was_rejected_is_not_grafted_again() {
    let mut story = Story::started(LEAD);
    story.delegates("lead", ONE_CHILD);
    story.succeeds("lead/x");
    story.reject("lead");
    story.delegates("lead", ONE_CHILD);
    assert_eq!(story.call("lead").faults, [Fault::Refused]);
}

#[test]
fn the_budget_of_a_lead_covers_its_children() {
    let mut story = Story::new(LEAD);
    story.edit("delegate: true,", "delegate: true, budget: {calls: 1},");
    story.run();
    story.delegates("lead", TWO_CHILDREN);
    assert_eq!(
        story.node_status("lead/y"),
        "waiting: the budget of lead is spent (1 of 1 calls)"
    );
}
