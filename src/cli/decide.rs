//! `approve`, `reject`, `retry`, `cancel` and `land`.

use serde::Serialize;

use super::{Client, CommandResult, Out};
use crate::client::goal_route;
use gatework_core::environment::own_environment;
use gatework_core::record::GoalState;
use gatework_core::text::{clean_line, short};
use gatework_daemon::api::{Approval, LandRequest, Rejection, RetryRequest};
use gatework_daemon::report::Summary;

pub async fn approve(out: &Out, client: &Client, goal: &str, node: String) -> CommandResult {
    let done = format!("Approved {node}.");
    decide(
        out,
        client,
        goal,
        "/approve",
        Approval {
            node,
            pending: None,
            environment: Some(own_environment()),
        },
        &done,
    )
    .await
}

pub async fn reject(
    out: &Out,
    client: &Client,
    goal: &str,
    node: String,
    reason: String,
) -> CommandResult {
    let done = format!("Sent {node} back to its owner.");
    decide(
        out,
        client,
        goal,
        "/reject",
        Rejection {
            node,
            reason,
            environment: Some(own_environment()),
        },
        &done,
    )
    .await
}

pub async fn retry(out: &Out, client: &Client, goal: &str, node: Option<String>) -> CommandResult {
    decide(
        out,
        client,
        goal,
        "/retry",
        RetryRequest {
            node,
            environment: Some(own_environment()),
        },
        &format!("Running {goal} again."),
    )
    .await
}

pub async fn cancel(out: &Out, client: &Client, goal: &str) -> CommandResult {
    let goal: Summary = client.post(&goal_route(goal, "/cancel", &[]), &()).await?;
    out.result(&goal, || match goal.state {
        GoalState::Cancelled => format!(
            "Cancelled {0}. Its finished work is kept; `gatework retry {0}` carries on.\n",
            goal.id
        ),
        state => {
            format!(
                "{} stays {}, and no longer runs again by itself.\n",
                goal.id,
                state.name()
            )
        }
    })
}

pub async fn land(out: &Out, client: &Client, goal: &str, refresh: bool) -> CommandResult {
    out.warnings(
        &client
            .get::<Summary>(&goal_route(goal, "", &[]))
            .await?
            .warnings,
    );
    let land = LandRequest {
        refresh,
        environment: Some(own_environment()),
    };
    let goal: Summary = client.post(&goal_route(goal, "/land", &[]), &land).await?;
    let commit = goal.commit.as_deref().map(short).unwrap_or_default();
    out.result(&goal, || {
        format!(
            "Landed {}: {} has {commit}.\n",
            goal.id,
            goal.base.as_deref().unwrap_or("its base")
        )
    })
}

async fn decide(
    out: &Out,
    client: &Client,
    goal: &str,
    route: &str,
    body: impl Serialize,
    done: &str,
) -> CommandResult {
    let goal: Summary = client.post(&goal_route(goal, route, &[]), &body).await?;
    out.result(&goal, || {
        format!(
            "{} Follow it: gatework wait {}\n",
            clean_line(done),
            goal.id
        )
    })
}
