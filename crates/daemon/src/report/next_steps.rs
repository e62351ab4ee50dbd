//! Says what a person can do next about a goal, as commands to run.

use gatework_core::pipeline::Limits;
use gatework_core::record::{Cause, GoalState, NodeState, ProofScope};
use gatework_core::text::{clean_line, shell_word, short};

use super::Summary;

/// Returns the steps, one to a line, or None if there is nothing for a person to do.
pub fn next_steps(goal: &Summary) -> Option<String> {
    if matches!(
        goal.cause,
        Some(Cause::After | Cause::Client | Cause::BaseGone)
    ) {
        return None;
    }
    let id = &goal.id;
    let is_verification = goal.verifies.is_some();
    let mut steps = match goal.state {
        _ if goal.queue.is_some() => vec![
            "Wait for the queue: gatework land --wait".into(),
            format!("Take it out: gatework land --withdraw {id}"),
        ],
        GoalState::Accepted if is_verification => vec![format!("Review: gatework report {id}")],
        GoalState::Paused if is_verification => when_verification_waits(goal),
        GoalState::Running => vec![format!("Follow it: gatework wait {id}")],
        GoalState::Paused => when_paused(goal)?,
        GoalState::Accepted => when_accepted(goal),
        GoalState::Stale => when_stale(goal),
        GoalState::Landed => vec![format!("Landed: {}", short_commit(goal))],
        GoalState::Rejected => when_rejected(goal),
        GoalState::Error => after_error(goal),
        GoalState::Cancelled => vec![format!("Carry on: gatework retry {id}")],
    };
    if let Some(url) = goal.open_pull_request().and_then(|pull| pull.url.as_ref()) {
        steps.push(format!("Pull request: {}", clean_line(url)));
    }
    Some(steps.join("\n"))
}

fn when_paused(goal: &Summary) -> Option<Vec<String>> {
    let id = &goal.id;
    let reason = goal.reason.as_deref().unwrap_or_default();
    Some(match goal.cause {
        Some(Cause::Budget) if reason.contains(Limits::DAILY_SETTING) => vec![format!(
            "Its work is kept. Raise {} in your settings or wait until tomorrow, then: gatework retry {id}",
            Limits::DAILY_SETTING
        )],
        Some(Cause::Budget) => {
            let pipeline = clean_line(&goal.pipeline);
            vec![format!(
                "Its work is kept. Raise `budget` in {pipeline}, then: gatework retry {id}"
            )]
        }
        Some(Cause::Question) => {
            let mut nodes = goal.nodes.iter();
            let (name, node) = nodes.find(|(_, node)| node.cause == Some(Cause::Question))?;
            let command = clean_line(&node.answer_command(id, name));
            vec![format!("Answer: {command}")]
        }
        _ => when_approval_waits(goal)?,
    })
}

fn when_approval_waits(goal: &Summary) -> Option<Vec<String>> {
    let id = &goal.id;
    let node = first_node(goal, NodeState::Paused)?;
    let mut steps = Vec::new();
    // An approval only carries on the last run, which knows nothing of what has changed since.
    let mut nodes = goal.nodes.values();
    if nodes.any(|node| node.state == NodeState::Stale && node.cause == Some(Cause::Changed)) {
        steps.push(format!("First bring it up to date: gatework retry {id}"));
    }
    steps.extend([
        format!("Review: gatework report {id} {node}"),
        format!("Decide: gatework approve {id} {node}"),
        format!("    or: gatework reject {id} {node} --reason TEXT"),
    ]);
    Some(steps)
}

fn when_verification_waits(goal: &Summary) -> Vec<String> {
    let id = &goal.id;
    let mut steps = vec![format!("Review: gatework report {id}")];
    let proofs = goal.nodes.values().filter_map(|node| node.proof.as_ref());
    let misses: Vec<_> = proofs.flat_map(|proof| &proof.misses).collect();
    if !misses.is_empty() && misses.iter().all(|rule| !ProofScope::Refactor.has(**rule)) {
        steps.push("If it alters no behaviour, verify it with --kind refactor.".into());
    }
    steps.push(format!("If it is right as it is: gatework approve {id}"));
    steps
}

fn when_accepted(goal: &Summary) -> Vec<String> {
    let id = &goal.id;
    let adds_nothing = goal.commit.as_ref() == Some(&goal.base_commit);
    let how_to_take_it = if adds_nothing {
        format!("Nothing to commit. For a node's outputs: gatework output {id} NODE")
    } else if let Some(pull) = goal.open_pull_request() {
        let last_pushed = pull.known_commits.last().map(ToString::to_string);
        if pull.url.is_some() && last_pushed == goal.commit {
            "It lands when its pull request is merged.".into()
        } else {
            format!("Push it: gatework pr {id}")
        }
    } else if goal.issue.is_some() && goal.remote_base {
        format!("Open a pull request: gatework pr {id}")
    } else if goal.remote_base {
        format!("Take it: git merge {}", goal.branch)
    } else if goal.base.is_some() {
        format!("Land it: gatework land {id}")
    } else {
        format!("Take it: git merge --ff-only {}", goal.branch)
    };
    let mut steps = vec![
        format!("Verified: {} at {}", goal.branch, short_commit(goal)),
        format!("Review: gatework report {id}"),
        how_to_take_it,
    ];
    if adds_nothing && can_land(goal) {
        steps.push(format!("Close it: gatework land {id}"));
    }
    if goal.watch {
        steps.push("It runs again whenever it goes stale.".into());
    }
    steps
}

fn can_land(goal: &Summary) -> bool {
    goal.base.is_some() && !goal.remote_base && goal.verifies.is_none()
}

fn when_stale(goal: &Summary) -> Vec<String> {
    let id = &goal.id;
    if goal.cause == Some(Cause::Commits) {
        let mut steps = vec![format!("Verify it: gatework retry {id}")];
        if can_land(goal) {
            steps.push(format!("Verify and land it: gatework land {id} --refresh"));
        }
        return steps;
    }
    let mut steps = Vec::new();
    if goal.left_out.is_some() {
        steps.push(format!("See why: gatework report {id}"));
    } else if let Some(node) = first_node(goal, NodeState::Stale) {
        steps.push(format!("See why: gatework why {id} {node}"));
    }
    steps.push(format!("Bring it up to date: gatework retry {id}"));
    if can_land(goal) && (goal.left_out.is_some() || !goal.is_merely_behind()) {
        steps.push(format!("Or mend it yourself: gatework edit {id}"));
    }
    steps
}

fn when_rejected(goal: &Summary) -> Vec<String> {
    let id = &goal.id;
    let mut nodes = goal.nodes.iter();
    let Some((name, node)) = nodes.find(|(_, node)| node.state == NodeState::Rejected) else {
        return vec![format!("See why: gatework report {id}")];
    };
    let name = shell_word(name);
    let mut steps = vec![format!("See why: gatework report {id} {name}")];
    if node.old_failures {
        steps.push("Only tests fail that failed before this work. To let them: gatework gate --known-failures".into());
    }
    if let Some(lead) = &node.parent {
        let lead = shell_word(lead);
        steps.push(format!(
            "Ask for another plan: gatework reject {id} {lead} --reason TEXT"
        ));
    }
    if goal.verifies.is_none() {
        steps.push(format!("Try again: gatework retry {id}"));
    }
    if goal.verifies.is_none() && node.attempts > 0 {
        steps.push(format!("Finish it yourself: gatework edit {id}"));
    }
    steps
}

fn after_error(goal: &Summary) -> Vec<String> {
    let id = &goal.id;
    let mut steps = Vec::new();
    if let Some(node) = first_node(goal, NodeState::Rejected) {
        steps.push(format!("See why: gatework report {id} {node}"));
    }
    steps.push(format!(
        "An error uses no attempt. Once it is mended: gatework retry {id}"
    ));
    steps
}

/// Returns the name of the first node in this state, quoted for a shell.
fn first_node(goal: &Summary, state: NodeState) -> Option<String> {
    let (name, _) = goal.nodes.iter().find(|(_, node)| node.state == state)?;
    Some(shell_word(name))
}

fn short_commit(goal: &Summary) -> String {
    goal.commit.as_deref().map(short).unwrap_or_default()
}
