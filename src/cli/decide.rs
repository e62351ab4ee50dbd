//! The commands with which a person decides: `approve`, `reject`, `retry` and `cancel`.

use gatework_core::environment::own_environment;
use gatework_core::record::GoalState;
use gatework_core::text::clean_line;
use gatework_daemon::report::Summary;
use gatework_daemon::wire::{Approval, Rejection, RetryRequest};

use super::{CommandResult, Printer};
use crate::client::{Client, goal_route};

pub async fn approve(
    printer: &Printer,
    client: &Client,
    goal: &str,
    node: String,
) -> CommandResult {
    let confirmation = format!("Approved {node}.");
    let request = Approval {
        node,
        pending: None,
        environment: Some(own_environment()),
    };
    let route = goal_route(goal, "/approve", &[]);
    let goal = client.post(&route, &request).await?;
    print_resumed(printer, &goal, &confirmation)
}

pub async fn reject(
    printer: &Printer,
    client: &Client,
    goal: &str,
    node: String,
    reason: String,
) -> CommandResult {
    let confirmation = format!("Sent {node} back to its owner.");
    let request = Rejection {
        node,
        reason,
        environment: Some(own_environment()),
    };
    let route = goal_route(goal, "/reject", &[]);
    let goal = client.post(&route, &request).await?;
    print_resumed(printer, &goal, &confirmation)
}

pub async fn retry(
    printer: &Printer,
    client: &Client,
    goal: &str,
    node: Option<String>,
) -> CommandResult {
    let request = RetryRequest {
        node,
        environment: Some(own_environment()),
    };
    let route = goal_route(goal, "/retry", &[]);
    let goal: Summary = client.post(&route, &request).await?;
    print_resumed(printer, &goal, &format!("Running {} again.", goal.id))
}

pub async fn cancel(printer: &Printer, client: &Client, goal: &str) -> CommandResult {
    let goal: Summary = client.post(&goal_route(goal, "/cancel", &[]), &()).await?;
    let id = &goal.id;
    printer.result(&goal, || match goal.state {
        GoalState::Cancelled => format!(
            "Cancelled {id}. Its finished work is kept; `gatework retry {id}` carries on.\n"
        ),
        state => {
            let state = state.name();
            format!("{id} stays {state}, and no longer runs again by itself.\n")
        }
    })
}

/// Prints the result of a decision after which the goal runs on.
fn print_resumed(printer: &Printer, goal: &Summary, confirmation: &str) -> CommandResult {
    printer.result(goal, || {
        let confirmation = clean_line(confirmation);
        format!("{confirmation} Follow it: gatework wait {}\n", goal.id)
    })
}
