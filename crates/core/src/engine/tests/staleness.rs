//! Shows each way in which accepted work goes stale, and the statuses that follow from it.

use super::story::{Story, note_read};
use super::{A_BESIDE_B, A_THEN_B, B_BREAKS_A, ONE_NODE, ONE_NODE_WITH_APPROVAL};
use crate::engine::{Difference, Event, JobOutcome, NodeFreshness, Staleness, StalenessUpdate};
use crate::plan::Subject;
use crate::record::{Cause, Fault, GoalState, NodeState, Outdated, Status};

const NARROW_VIEWS: &str = "
    nodes:
      a: {owns: a, inputs: [], contract: {checks: has a}}
      b: {owns: b, inputs: [news], contract: {checks: has b}}";

#[test]
fn a_goal_that_has_just_been_accepted_is_current() {
    assert!(Story::accepted(A_THEN_B).staleness().is_current);
}

#[test]
fn a_setting_that_bears_on_no_verdict_makes_nothing_stale() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("owns: a,", "owns: a, attempts: 9, agent: senior,");
    assert!(story.staleness().is_current);
}

#[test]
fn a_new_task_is_a_difference() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("owns: a,", "owns: a, task: other,");
    assert!(matches!(
        differences(&mut story, 0)[..],
        [Difference::Task { .. }]
    ));
}

#[test]
fn a_new_contract_is_a_difference() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "a is 1");
    assert!(matches!(
        differences(&mut story, 0)[..],
        [Difference::Contract { .. }]
    ));
}

#[test]
fn a_new_sandbox_is_a_difference() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("nodes:", "sandbox: {network: true}\nnodes:");
    assert!(matches!(
        differences(&mut story, 0)[..],
        [Difference::Sandbox { .. }]
    ));
}

#[test]
fn a_new_tool_is_a_difference() {
    let mut story = Story::accepted(ONE_NODE);
    story.upgrade_tools();
    assert!(matches!(
        differences(&mut story, 0)[..],
        [Difference::Tool(_)]
    ));
}

#[test]
fn a_new_file_in_the_view_is_a_difference() {
    let mut story = Story::accepted(ONE_NODE);
    story.commit("news", 1);
    assert!(matches!(
        differences(&mut story, 0)[..],
        [Difference::View { .. }]
    ));
}

#[test]
fn a_conflict_with_the_base_is_a_difference() {
    let mut story = Story::accepted(ONE_NODE);
    story.commit("a", 2);
    assert!(matches!(
        differences(&mut story, 0)[..],
        [Difference::Unfit(Fault::Conflict { .. })]
    ));
}

#[test]
fn a_changed_decision_is_a_difference() {
    let mut story = Story::started(ONE_NODE);
    story.succeeds_with("a", |attempt| note_read(attempt, "style", None));
    story.decide("style", "rpc");
    assert!(matches!(
        differences(&mut story, 0)[..],
        [Difference::Board(Outdated::Decision { .. })]
    ));
}

#[test]
fn a_missing_approval_is_a_difference() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("owns: a,", "owns: a, approval: true,");
    assert_eq!(differences(&mut story, 0), [Difference::Approval]);
}

#[test]
fn a_stale_node_upstream_is_a_difference() {
    let mut story = Story::accepted(A_THEN_B);
    story.edit("has a", "a is 1");
    assert_eq!(differences(&mut story, 1), [Difference::Upstream(0)]);
}

#[test]
fn a_rejected_node_has_failed() {
    let mut story = Story::started(&ONE_NODE.replace("owns: a,", "owns: a, attempts: 1,"));
    story.fails("a");
    assert_eq!(story.staleness().nodes, [NodeFreshness::Failed]);
}

#[test]
fn a_node_that_waits_for_approval_is_unfinished() {
    let mut story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    assert_eq!(story.staleness().nodes, [NodeFreshness::Unfinished]);
}

#[test]
fn the_short_cut_skips_a_node_that_no_moved_path_concerns() {
    let mut story = Story::accepted(NARROW_VIEWS);
    let old_change = story.node("a").acceptance.as_ref().unwrap().change;
    story.commit("news", 1);
    let inputs = story.inputs();
    let moved = [b"news".to_vec()];
    let quick = story
        .repository
        .staleness(&story.goal, &inputs, Some(&moved));
    assert_eq!(quick.nodes[0], NodeFreshness::Fresh(old_change));
    assert!(quick.agrees_with(&story.staleness()));
}

#[test]
fn the_short_cut_is_ruled_out_by_an_edited_pipeline() {
    let mut story = Story::accepted(ONE_NODE);
    assert!(Staleness::may_skip_nodes(&story.inputs(), story.record()));

    story.edit("has a", "a is 1");
    assert!(!Staleness::may_skip_nodes(&story.inputs(), story.record()));
}

#[test]
fn a_running_goal_is_not_examined() {
    assert!(!Staleness::applies_to(Story::started(ONE_NODE).record()));
}

#[test]
fn a_stale_goal_names_its_first_stale_node() {
    let mut story = Story::accepted(A_THEN_B);
    story.edit("has a", "a is 1");
    story.update_staleness();
    assert_eq!(story.status(), "stale: a: it changed");
    assert_eq!(story.node("a").status.cause, Some(Cause::Changed));
    assert_eq!(story.node("b").status.cause, Some(Cause::Upstream));
}

#[test]
fn undoing_an_edit_makes_the_goal_accepted_again() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "a is 1");
    story.update_staleness();
    story.edit("a is 1", "has a");
    story.update_staleness();
    assert_eq!(story.state(), GoalState::Accepted);
    assert_eq!(story.node_state("a"), NodeState::Accepted);
}

#[test]
fn a_moved_base_makes_the_goal_stale_though_no_node_is() {
    let mut story = Story::accepted(NARROW_VIEWS);
    story.commit("unread", 1);
    story.update_staleness();
    assert_eq!(story.record().status.cause, Some(Cause::BaseMoved));
    assert_eq!(story.node_state("a"), NodeState::Accepted);
}

#[test]
fn a_new_node_makes_the_goal_stale() {
    let mut story = Story::accepted(&A_BESIDE_B.replace("b: {", "# b: {"));
    story.edit("# b: {", "b: {");
    story.update_staleness();
    assert_eq!(story.status(), "stale: the node b is new");
}

#[test]
fn a_removed_node_makes_the_goal_stale() {
    let mut story = Story::accepted(A_BESIDE_B);
    story.edit("b: {", "# b: {");
    story.update_staleness();
    assert_eq!(
        story.status(),
        "stale: the pipeline or its assembly has changed"
    );
}

#[test]
fn a_new_tool_of_the_assembly_makes_the_goal_stale() {
    let mut story = Story::accepted(
        "
        nodes:
          a: {owns: a, contract: {checks: has a}}
        assembly: {contract: {checks: has a, sandbox: {network: true}}}",
    );
    let mut inputs = story.inputs();
    let sandbox = inputs.plan.spec_hashes(Subject::Assembly).sandbox;
    story.upgrade_tools();
    let upgraded = story.inputs().toolchains[&sandbox].clone();
    inputs.toolchains.insert(sandbox, upgraded);
    let staleness = story.repository.staleness(&story.goal, &inputs, None);
    assert!(matches!(staleness.nodes[..], [NodeFreshness::Fresh(_)]));
    assert!(!staleness.is_current);
}

#[test]
fn a_changed_decision_that_a_fix_read_makes_the_goal_stale() {
    let mut story = Story::after_first_attempts(B_BREAKS_A);
    let mut fix = story.attempt("b", "fix", 1);
    note_read(&mut fix, "style", None);
    story.end_call("b", JobOutcome::Attempt(fix.into()));
    story.decide("style", "rpc");
    story.update_staleness();
    assert_eq!(
        story.status(),
        "stale: its assembly, or what a fix of that read on the board, has changed"
    );
}

#[test]
fn what_a_refresh_found_is_kept_while_the_inputs_are_the_same() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "a is 2");
    story.refresh();
    story.update_staleness();
    assert_eq!(story.status(), "stale: a: check `a is 2`: failed");
}

#[test]
fn an_update_from_before_the_last_run_is_ignored() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "a is 1");
    let update = story.staleness_update();
    story.run();
    story.send(Event::StalenessUpdated(update.into()));
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn the_update_of_a_current_goal_changes_nothing() {
    let mut story = Story::accepted(A_THEN_B);
    assert!(!story.staleness_update().changes(story.record()));
}

#[test]
fn a_goal_whose_base_is_gone_is_stale() {
    let story = Story::accepted(ONE_NODE);
    let update = StalenessUpdate::for_missing_base(story.record(), "main is gone".into());
    let status = Status::because(GoalState::Stale, Cause::BaseGone, "main is gone");
    assert_eq!(update.unwrap().goal, status);
}

#[test]
fn a_goal_with_no_commit_does_not_mind_that_its_base_is_gone() {
    let story = Story::after_first_attempts(ONE_NODE_WITH_APPROVAL);
    let update = StalenessUpdate::for_missing_base(story.record(), "main is gone".into());
    assert_eq!(update, None);
}

fn differences(story: &mut Story, index: usize) -> Vec<Difference> {
    let mut staleness = story.staleness();
    assert!(!staleness.is_current);
    match staleness.nodes.remove(index) {
        NodeFreshness::Stale(differences) => differences,
        other => panic!("the node is {other:?}"),
    }
}
