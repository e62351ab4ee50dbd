//! Lets a command leave out the node of a goal that has only one.

use gatework_daemon::report::Summary;
use gatework_daemon::wire::{ErrorKind, Failure};

use crate::client::{Client, goal_route};

const MAX_SUGGESTED_NODES: usize = 5;

pub async fn named_or_only_node(
    client: &Client,
    goal: &str,
    node: Option<String>,
) -> Result<String, Failure> {
    if let Some(node) = node {
        return Ok(node);
    }
    let goal: Summary = client.get(&goal_route(goal, "", &[])).await?;
    let names: Vec<String> = goal.nodes.into_keys().take(MAX_SUGGESTED_NODES).collect();
    if let [only] = &names[..] {
        return Ok(only.clone());
    }
    let reason = format!(
        "{} has several nodes; name one, such as {}",
        goal.id,
        names.join(", ")
    );
    Err(Failure::new(ErrorKind::Invalid, reason))
}
