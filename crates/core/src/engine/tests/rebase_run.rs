//! Shows when a run may only put a goal's commits onto a new base.

use super::story::Story;
use crate::engine::{Event, RebaseRun};
use crate::record::GoalState;

const WITH_INPUTS: &str = "nodes: {a: {owns: a, inputs: spec, contract: {checks: has a}}}";

#[test]
fn a_change_to_a_view_needs_a_real_run() {
    assert!(rebase_run(&mut after_commit_to("spec"), "spec").is_none());
}

#[test]
fn a_goal_is_accepted_only_once_its_branch_has_moved() {
    let mut story = after_commit_to("unread");
    let run = rebase_run(&mut story, "unread").unwrap();
    let [sealed, published] = run.steps(story.base);
    story.send(Event::Rebase(sealed.into()));
    story.update_staleness();
    assert_eq!(story.state(), GoalState::Stale);

    story.send(Event::Rebase(published.into()));
    story.update_staleness();
    assert_eq!(story.state(), GoalState::Accepted);
}

fn after_commit_to(file: &str) -> Story {
    let mut story = Story::accepted(WITH_INPUTS);
    story.commit(file, 7);
    story.update_staleness();
    story
}

fn rebase_run(story: &mut Story, moved: &str) -> Option<RebaseRun> {
    let origin = story.origin.clone();
    let branch_tip = story.repository.branches.get(&story.goal).copied();
    story.with_report(|report| RebaseRun::new(report, &[moved.into()], origin, branch_tip))
}
