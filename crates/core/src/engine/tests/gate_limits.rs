//! Shows how many gates run at once, on this machine and in a cluster.

use super::story::{LOCAL_GATES, Story};
use super::{A_BESIDE_B, ONE_NODE};

const FIVE_NODES: &str = "
    concurrency: 5
    nodes:
      a: {owns: a, contract: {checks: has a}}
      b: {owns: b, contract: {checks: has b}}
      c: {owns: c, contract: {checks: has c}}
      d: {owns: d, contract: {checks: has d}}
      e: {owns: e, contract: {checks: has e}}";

#[test]
fn a_gate_waits_for_room_on_this_machine() {
    let mut story = Story::accepted(FIVE_NODES);
    start_all_gates(&mut story);
    assert_eq!(story.effects().len(), LOCAL_GATES);

    story.finish_gate("gate a");
    assert_eq!(story.effects(), ["gate c"]);
}

#[test]
fn all_goals_share_the_room_on_this_machine() {
    let mut story = Story::accepted(A_BESIDE_B);
    start_all_gates(&mut story);
    story.add_other_goal(ONE_NODE);
    story.run();
    story.succeeds("a");
    assert_eq!(story.effects(), ["gate a", "gate b", "other: call a"]);

    story.switch_to("goal");
    story.finish_gate("gate a");
    assert_eq!(story.effects(), ["other: gate a"]);
}

#[test]
fn gates_in_a_cluster_are_limited_by_the_concurrency_of_their_goal() {
    let mut story = Story::accepted(FIVE_NODES);
    story.edit(
        "nodes:",
        "sandbox: {engine: kubernetes, image: any}\nnodes:",
    );
    start_all_gates(&mut story);
    assert_eq!(story.effects().len(), 5);
}

#[test]
fn four_gates_may_run_in_a_cluster_however_low_the_concurrency_is() {
    let mut story = Story::accepted(FIVE_NODES);
    story.edit(
        "concurrency: 5",
        "concurrency: 1\nsandbox: {engine: kubernetes, image: any}",
    );
    start_all_gates(&mut story);
    assert_eq!(story.effects().len(), 4);
}

#[test]
fn engine_auto_counts_as_a_cluster_for_a_goal_that_is_placed_on_one() {
    let mut story = Story::accepted(FIVE_NODES);
    story.engine.set_auto_engine_remote(&story.goal, true);
    start_all_gates(&mut story);
    assert_eq!(story.effects().len(), 5);
}

#[test]
fn nodes_with_the_same_question_share_one_gate() {
    let mut story = Story::accepted(
        "
        nodes:
          a: {owns: a, contract: {checks: has readme}}
          b: {owns: b, contract: {checks: has readme}}",
    );
    // Both artifacts are in the new base, so both nodes have the same view.
    story.commit("a", 1);
    story.commit("b", 1);
    start_all_gates(&mut story);
    assert_eq!(story.effects(), ["gate a"]);
}

/// Runs the goal on a new base, where every node needs its gate, and keeps those gates running.
fn start_all_gates(story: &mut Story) {
    story.holds_gates = true;
    story.commit("news", 1);
    story.run();
}
