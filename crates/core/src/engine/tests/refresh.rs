//! Shows that a refresh verifies again, but pays for no agent and no reviewer.

use super::story::Story;
use super::{A_BESIDE_B, ONE_NODE};
use crate::record::{GoalState, NodeState};

#[test]
fn a_refresh_accepts_work_that_still_passes() {
    let mut story = Story::accepted(ONE_NODE);
    story.commit("news", 1);
    story.refresh();
    assert_eq!(story.effects(), ["gate a", "publish"]);
    assert_eq!(story.state(), GoalState::Accepted);
}

#[test]
fn a_refresh_leaves_work_that_fails_stale() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "a is 2");
    story.refresh();
    assert_eq!(story.effects(), ["gate a"]);
    assert_eq!(story.status(), "stale: a: check `a is 2`: failed");
}

#[test]
fn a_refresh_leaves_a_new_task_stale() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("owns: a,", "owns: a, task: other,");
    story.refresh();
    assert_eq!(story.status(), "stale: a: it needs its agent");
}

#[test]
fn a_refresh_asks_no_reviewer() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "[has a, {review: judge, rubric: tidy}]");
    story.refresh();
    assert_eq!(story.status(), "stale: a: it needs the reviewer `judge`");
}

#[test]
fn a_refresh_asks_for_no_fix() {
    let mut story = Story::accepted(A_BESIDE_B);
    story.edit("has a", "lacks b");
    story.refresh();
    assert_eq!(
        story.status(),
        "stale: b: once assembled, a's check `lacks b`: failed"
    );
}

#[test]
fn a_failed_assembly_with_no_culprit_leaves_a_refreshed_goal_stale() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit(
        "nodes:",
        "assembly: {contract: {checks: lacks readme}}\nnodes:",
    );
    story.refresh();
    assert_eq!(story.state(), GoalState::Stale);
}

#[test]
fn a_run_after_a_refresh_calls_the_agent() {
    let mut story = Story::accepted(ONE_NODE);
    story.edit("has a", "a is 2");
    story.refresh();
    story.run();
    assert_eq!(story.node_state("a"), NodeState::Running);
}
