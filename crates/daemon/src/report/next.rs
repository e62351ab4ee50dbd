//! What a person can do next about a goal, as commands.

use super::Summary;
use gatework_core::record::{Cause, GoalState, NodeState};
use gatework_core::text::{clean_line, shell_word, short};

/// One to a line.
pub fn next_steps(goal: &Summary) -> Option<String> {
    let id = &goal.id;
    let first = |state| {
        goal.nodes
            .iter()
            .find(|(_, node)| node.state == state)
            .map(|(name, _)| shell_word(name))
    };
    let with = |state| {
        first(state)
            .map(|name| format!(" {name}"))
            .unwrap_or_default()
    };
    let commit = goal.commit.as_deref().map(short).unwrap_or_default();
    match (goal.state, goal.cause) {
        (_, Some(Cause::After | Cause::Client | Cause::BaseGone)) => None,
        (GoalState::Paused, Some(Cause::Budget)) => Some(format!("Its work is kept. Raise `budget` in {}, then: gatework retry {id}", clean_line(&goal.pipeline))),
        (GoalState::Paused, Some(Cause::Question)) => {
            let asker = goal.nodes.iter().find(|(_, node)| node.cause == Some(Cause::Question));
            asker.map(|(name, node)| format!("Answer: {}", clean_line(&node.way_on(id, name))))
        }
        (GoalState::Running, _) => Some(format!("Follow it: gatework wait {id}")),
        (GoalState::Accepted, _) => {
            let land = match &goal.base {
                _ if goal.commit.as_ref() == Some(&goal.base_commit) => format!("Nothing to commit. For a node's outputs: gatework output {id} NODE"),
                Some(_) => format!("Land it: gatework land {id}"),
                None => format!("Take it: git merge --ff-only {}", goal.branch),
            };
            let watching = if goal.watch { "\nIt runs again whenever it goes stale." } else { "" };
            Some(format!("Verified: {} at {commit}\nReview: gatework report {id}\n{land}{watching}", goal.branch))
        }
        (GoalState::Landed, _) => Some(format!("Landed: {commit}")),
        (GoalState::Paused, _) => first(NodeState::Paused).map(|node| {
            format!("Review: gatework report {id} {node}\nDecide: gatework approve {id} {node}\n    or: gatework reject {id} {node} --reason TEXT")
        }),
        (GoalState::Stale, _) => {
            let why = first(NodeState::Stale).map(|node| format!("See why: gatework why {id} {node}\n"));
            Some(format!("{}Bring it up to date: gatework retry {id}", why.unwrap_or_default()))
        }
        (GoalState::Rejected, _) => {
            let lead = goal.nodes.values().find(|node| node.state == NodeState::Rejected).and_then(|node| node.parent.as_deref());
            let replan = lead.map(|lead| format!("\nAsk for another plan: gatework reject {id} {} --reason TEXT", shell_word(lead)));
            Some(format!("See why: gatework report {id}{}{}", with(NodeState::Rejected), replan.unwrap_or_default()))
        }
        (GoalState::Error, _) => {
            let why = first(NodeState::Rejected).map(|node| format!("See why: gatework report {id} {node}\n"));
            Some(format!("{}An error uses no attempt. Once it is mended: gatework retry {id}", why.unwrap_or_default()))
        }
        (GoalState::Cancelled, _) => Some(format!("Carry on: gatework retry {id}")),
    }
}
