//! Decides which goals the daemon watches for changes, and when `--watch` runs one again.

use super::StalenessReport;
use crate::plan::Plan;
use crate::record::{Cause, GoalRecord, GoalState, NodeState};

/// Whether a change to the goal's files, or to the goal that it comes after, could matter to it.
pub fn needs_watching(goal: &GoalRecord) -> bool {
    if goal.status.state == GoalState::Rejected {
        return goal.origin.watch || goal.status.cause == Some(Cause::After);
    }
    goal.is_open()
}

/// Whether `--watch` begins a new run now. `last_plan` is the plan of the goal's last run.
pub fn watch_reruns(report: &StalenessReport, last_plan: &Plan) -> bool {
    let StalenessReport { inputs, goal, .. } = report;
    // A run on the very same inputs can't help, unless the last one was a refresh and called no agent.
    let could_differ = !inputs.match_last_run(goal) || goal.refresh || goal.is_overruled;
    // The queue verifies its goals itself.
    goal.origin.watch
        && goal.queued.is_none()
        && goal.pipeline_error.is_none()
        && could_differ
        && is_due(report, last_plan)
}

fn is_due(report: &StalenessReport, last_plan: &Plan) -> bool {
    let StalenessReport {
        inputs,
        goal,
        nodes,
        ..
    } = report;
    match goal.status.state {
        GoalState::Stale => true,
        GoalState::Paused if goal.status.cause == Some(Cause::Budget) => true,
        // These run again only for a change to what they do. A rejected node gets no new attempts.
        GoalState::Paused | GoalState::Rejected => {
            let has_stale_node = nodes
                .values()
                .any(|node| node.position.is_some() && node.status.state == NodeState::Stale);
            let has_new_base_or_board = inputs.base != goal.base || goal.is_overruled;
            last_plan.shape != inputs.plan.shape || (has_stale_node && has_new_base_or_board)
        }
        _ => false,
    }
}
