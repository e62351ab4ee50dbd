//! Shows when a goal may rest on a gate that another goal has passed.

use std::sync::Arc;

use super::ONE_NODE;
use super::story::Story;
use crate::engine::{GateOrder, Work};
use crate::plan::{Plan, Subject};
use crate::record::{Digest, Evidence, Fault, GoalState, Toolchain};

const WITH_IMAGE: &str = "
    sandbox: {image: any}
    nodes:
      a: {owns: a, contract: {checks: has a}}";

#[test]
fn the_same_work_in_another_goal_runs_no_gate() {
    let mut story = Story::accepted(ONE_NODE);
    story.add_other_goal(ONE_NODE);
    story.run();
    story.succeeds("a");
    assert_eq!(story.state(), GoalState::Accepted);
    assert_eq!(story.repository.gates_run, 1);
}

#[test]
fn a_shared_verdict_counts_as_reused() {
    let mut story = Story::accepted(ONE_NODE);
    story.add_other_goal(ONE_NODE);
    story.run();
    story.succeeds("a");
    assert_eq!(story.record().tally.gates, 0);
    assert_eq!(story.record().tally.reused_gates, 1);
}

#[test]
fn the_copy_of_a_shared_verdict_names_the_node_that_takes_it() {
    let mut story = Story::accepted(ONE_NODE);
    story.add_other_goal(&ONE_NODE.replace("a: {", "z: {"));
    story.run();
    story.fails("z");
    story.writes("z", "a", 1);
    assert_eq!(
        story.history().verdicts[0].artifact_of,
        Some(("z".into(), 2))
    );
}

#[test]
fn a_pass_with_the_same_tools_is_shared() {
    assert!(PassedGate::new(ONE_NODE).is_shared());
}

#[test]
fn a_pass_with_the_same_image_is_shared() {
    assert!(PassedGate::new(WITH_IMAGE).is_shared());
}

#[test]
fn a_failure_is_not_shared() {
    let mut gate = PassedGate::new(ONE_NODE);
    gate.evidence.verdict.fault = Some(Fault::Refused);
    assert!(!gate.is_shared());
}

#[test]
fn a_pass_for_another_key_is_not_shared() {
    let mut gate = PassedGate::new(ONE_NODE);
    gate.evidence.verdict.key = Digest::of(["another"]);
    assert!(!gate.is_shared());
}

#[test]
fn a_pass_is_not_shared_with_tests_that_must_turn_green() {
    let mut gate = PassedGate::new(ONE_NODE);
    gate.order.subject = Subject::Green(0);
    assert!(!gate.is_shared());
}

#[test]
fn a_pass_with_changed_inputs_of_prepare_is_not_shared() {
    let mut gate = PassedGate::new(ONE_NODE);
    gate.evidence.ran_in.changed_inputs = vec!["Cargo.lock".into()];
    assert!(!gate.is_shared());
}

#[test]
fn a_pass_with_other_programs_is_not_shared() {
    let mut gate = PassedGate::new(ONE_NODE);
    gate.evidence.verdict.toolchain = toolchain(&[(Toolchain::PROGRAMS, "older")]);
    assert!(!gate.is_shared());
}

#[test]
fn a_pass_with_a_further_part_in_its_toolchain_is_not_shared() {
    let mut gate = PassedGate::new(ONE_NODE);
    gate.evidence.verdict.toolchain = toolchain(&[(Toolchain::PROGRAMS, "0"), ("service db", "0")]);
    assert!(!gate.is_shared());
}

#[test]
fn a_pass_with_another_image_is_not_shared() {
    let mut gate = PassedGate::new(WITH_IMAGE);
    gate.evidence.verdict.image = Some("older".into());
    assert!(!gate.is_shared());
}

#[test]
fn nothing_is_shared_while_the_image_is_unknown() {
    let mut gate = PassedGate::new(WITH_IMAGE);
    gate.order.toolchain = toolchain(&[(Toolchain::PROGRAMS, "0")]);
    assert!(!gate.is_shared());
}

#[test]
fn nothing_is_shared_while_the_whole_toolchain_is_unknown() {
    let mut gate = PassedGate::new(ONE_NODE);
    gate.order.toolchain = Toolchain::default();
    gate.evidence.verdict.toolchain = Toolchain::default();
    assert!(!gate.is_shared());
}

/// The order for a gate, with the evidence that this very gate has passed.
struct PassedGate {
    plan: Arc<Plan>,
    order: GateOrder,
    evidence: Evidence,
}

impl PassedGate {
    fn new(pipeline: &str) -> Self {
        let mut story = Story::started(pipeline);
        story.holds_gates = true;
        story.succeeds("a");
        let Work::Gate(order) = &story.job("gate a").work else {
            unreachable!()
        };
        let order = GateOrder::clone(order);
        let plan = story.repository.plan_of(&story.goal);
        let evidence = story.repository.run_gate(&plan, &order);
        Self {
            plan,
            order,
            evidence,
        }
    }

    fn is_shared(&self) -> bool {
        self.order
            .adopt(&self.plan, self.evidence.clone())
            .is_some()
    }
}

fn toolchain(parts: &[(&str, &str)]) -> Toolchain {
    let parts = parts.iter();
    parts
        .map(|(part, id)| (part.to_string(), id.to_string()))
        .collect()
}
