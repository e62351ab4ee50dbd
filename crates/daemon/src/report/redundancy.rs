//! Finds lookups that several agents repeated, and outside resources that they shared with no lock.
//!
//! Commands are only read as text, so the result is advice and not proof.

mod tool_text;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gatework_core::plan::Plan;
use gatework_core::record::{Attempt, BoardAction, Contribution, NodeName, ToolKind, ToolUse};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use tool_text::{lookup_of, resources_of};

const MAX_LISTED: usize = 20;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Redundancy {
    /// The same thing from several nodes, the costliest first.
    pub repeated: Vec<Repeated>,
    /// Outside resources that several nodes touched with no lock.
    pub unlocked: Vec<Unlocked>,
    /// How often an entry that another had fetched was read, and the time that its command took.
    pub fetches_saved: usize,
    pub millis_saved: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Repeated {
    pub kind: ToolKind,
    pub text: String,
    pub nodes: Vec<String>,
    /// What one `fetch` would have saved: all runs but the first.
    pub spare_runs: usize,
    pub spare_millis: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Unlocked {
    pub resource: String,
    pub nodes: Vec<String>,
    /// What a `lock` would have prevented: uses that began during another node's.
    pub overlaps: usize,
}

/// A tool call of one node's agent, made directly or through the board.
struct ToolCall<'a> {
    node: &'a str,
    tool: ToolUse,
    is_locked: bool,
}

impl Redundancy {
    pub fn new(plan: &Plan, attempts: &[(NodeName, Arc<Attempt>)], log: &[Contribution]) -> Self {
        let mut calls = direct_calls(attempts);
        calls.extend(log.iter().filter_map(call_through_board));
        calls.sort_by_key(|call| call.tool.started);
        let mut redundancy = Self {
            repeated: repeated(plan, &calls),
            unlocked: unlocked(plan, &calls),
            ..Self::default()
        };
        for contribution in log {
            redundancy.count_saved_fetches(contribution, log);
        }
        redundancy
    }

    /// A fetch is saved whenever a node reads an entry that somebody else fetched.
    fn count_saved_fetches(&mut self, contribution: &Contribution, log: &[Contribution]) {
        let BoardAction::Read { reads } = &contribution.action else {
            return;
        };
        let Some(reader) = contribution.node() else {
            return;
        };
        for id in reads.entries.values() {
            if let Some(entry) = log.get(*id as usize - 1)
                && let BoardAction::Fetch { value, .. } = &entry.action
                && entry.node() != Some(reader)
            {
                self.fetches_saved += 1;
                self.millis_saved += value.millis;
            }
        }
    }
}

fn direct_calls(attempts: &[(NodeName, Arc<Attempt>)]) -> Vec<ToolCall<'_>> {
    let mut calls = Vec::new();
    for (node, attempt) in attempts {
        for tool in &attempt.call_activity.tools {
            // The board's log has its own record of a command that was run through it.
            if !tool.text.contains("gatework board") {
                calls.push(ToolCall {
                    node: node.as_str(),
                    tool: tool.clone(),
                    is_locked: false,
                });
            }
        }
    }
    calls
}

fn call_through_board(contribution: &Contribution) -> Option<ToolCall<'_>> {
    let millis = match &contribution.action {
        BoardAction::Fetch { value, .. } => value.millis,
        BoardAction::Begin { .. } | BoardAction::Lock { .. } => 0,
        _ => return None,
    };
    Some(ToolCall {
        node: contribution.node()?,
        tool: ToolUse {
            kind: ToolKind::Command,
            text: contribution.action.text().into(),
            started: contribution.time.saturating_sub(millis),
            millis,
        },
        is_locked: matches!(contribution.action, BoardAction::Lock { .. }),
    })
}

fn repeated(plan: &Plan, calls: &[ToolCall]) -> Vec<Repeated> {
    if calls.is_empty() {
        return Vec::new();
    }
    let checks = plan.nodes.iter().flat_map(|node| &node.contract.checks);
    let checks: BTreeSet<_> = checks.map(|check| check.run.to_string()).collect();
    let mut by_lookup = BTreeMap::<_, Vec<_>>::new();
    for call in calls.iter().filter(|call| !call.is_locked) {
        if let Some(lookup) = lookup_of(&call.tool, &checks) {
            by_lookup.entry(lookup).or_default().push(call);
        }
    }
    let mut repeated = Vec::new();
    for ((kind, text), calls) in by_lookup {
        let nodes = nodes_of(&calls);
        if nodes.len() > 1 {
            let repeats = &calls[1..];
            repeated.push(Repeated {
                kind,
                text,
                nodes,
                spare_runs: repeats.len(),
                spare_millis: repeats.iter().map(|call| call.tool.millis).sum(),
            });
        }
    }
    repeated.sort_by_key(|repeated| Reverse(repeated.spare_millis));
    repeated.truncate(MAX_LISTED);
    repeated
}

fn unlocked(plan: &Plan, calls: &[ToolCall]) -> Vec<Unlocked> {
    let mut by_resource = BTreeMap::<_, Vec<_>>::new();
    for call in calls
        .iter()
        .filter(|call| call.tool.kind == ToolKind::Command)
    {
        for resource in resources_of(&call.tool) {
            by_resource.entry(resource).or_default().push(call);
        }
    }
    let unlocked = by_resource.into_iter().filter_map(|(resource, calls)| {
        let nodes = nodes_of(&calls);
        if nodes.len() < 2 || share_a_lock(plan, &nodes) || calls.iter().all(|call| call.is_locked)
        {
            return None;
        }
        Some(Unlocked {
            resource,
            nodes,
            overlaps: count_overlaps(&calls),
        })
    });
    unlocked.take(MAX_LISTED).collect()
}

fn nodes_of(calls: &[&ToolCall]) -> Vec<String> {
    let nodes: BTreeSet<_> = calls.iter().map(|call| call.node).collect();
    nodes.into_iter().map(String::from).collect()
}

/// Returns whether one lock is in the `locks` of all these nodes.
fn share_a_lock(plan: &Plan, nodes: &[String]) -> bool {
    let locks_of = |node: &str| match plan.find(&node.into()) {
        Some(index) => plan.nodes[index].locks.as_slice(),
        None => &[],
    };
    locks_of(&nodes[0])
        .iter()
        .any(|lock| nodes.iter().all(|node| locks_of(node).contains(lock)))
}

/// Counts the calls that began during a call of another node. They are in the order that they
/// began.
fn count_overlaps(calls: &[&ToolCall]) -> usize {
    let mut count = 0;
    for (index, later) in calls.iter().enumerate() {
        let overlaps = calls[..index].iter().any(|earlier| {
            let ended = earlier.tool.started + earlier.tool.millis;
            earlier.node != later.node && ended > later.tool.started
        });
        count += usize::from(overlaps);
    }
    count
}
