//! Follows an agent while it runs, and reports what it costs and what it is doing.

use std::convert::Infallible;
use std::time::Duration;

use gatework_core::clock::now;
use gatework_core::plan::Plan;
use gatework_core::record::{Charge, GoalEvent, GoalEventKind, GoalId, Session, Usage};
use gatework_sandbox::agent::CallFolder;

use crate::scheduler::{JobContext, SchedulerHandle};

pub const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// If no budget counts time, a change in the time alone is stored only in steps of this size.
const TIME_STEP_MILLIS: u64 = 5000;

/// Runs until it is dropped. A cost is reported one poll late, so that an agent which writes it as its
/// last act is let exit before a budget stops it.
pub async fn follow(
    job: JobContext<'_>,
    folder: &CallFolder,
    scheduler: &SchedulerHandle,
) -> Infallible {
    let time_step = if has_time_budget(job.plan) {
        1
    } else {
        TIME_STEP_MILLIS
    };
    let mut previous_charge: Option<Charge> = None;
    let mut reported_cost = None;
    let mut reported_activity = None;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let Some(progress) = folder.progress() else {
            continue;
        };
        if let Some(charge) = previous_charge.replace(progress.charge.clone()) {
            let cost = Some(rounded_cost(&charge, time_step));
            if cost != reported_cost {
                reported_cost = cost;
                scheduler.charge(job.goal, charge);
            }
        }
        if let Some(text) = progress.activity {
            let activity = Some((text.clone(), progress.charge.usage.tokens()));
            if activity != reported_activity {
                reported_activity = activity;
                scheduler.announce(activity_event(job.goal, text, progress.charge));
            }
        }
    }
}

fn has_time_budget(plan: &Plan) -> bool {
    let node_budgets = plan.nodes.iter().flat_map(|node| &node.budget);
    plan.budget
        .iter()
        .chain(node_budgets)
        .any(|budget| budget.time.is_some())
}

fn rounded_cost(charge: &Charge, time_step: u64) -> (Usage, Option<Session>) {
    let usage = Usage {
        millis: charge.usage.millis / time_step,
        ..charge.usage
    };
    (usage, charge.session.clone())
}

fn activity_event(goal: &GoalId, text: String, charge: Charge) -> GoalEvent {
    GoalEvent {
        kind: GoalEventKind::Activity,
        node: charge.node.map(|name| name.to_string()),
        attempt: Some(charge.attempt),
        usage: Some(charge.usage),
        ..GoalEvent::note(goal, text, now())
    }
}
