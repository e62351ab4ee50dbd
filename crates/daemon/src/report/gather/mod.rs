//! Builds a goal's report from its stored records.

mod assembly;
mod attempts;
mod changes;
mod gate;
mod node;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::Result;
use gatework_core::plan::Plan;
use gatework_core::record::{
    Attempt, BoardAction, Cause, Charge, Contribution, GoalRecord, GoalState, NodeName, NodeRecord,
    Verdict, Verified,
};
use gatework_git::ObjectStore;

use super::model::JudgedWork;
use super::{Redundancy, Report, Summary};
use crate::store::Db;
use crate::wire::Decision;
pub use changes::{changes_of, has_passed};

/// The diffs of all nodes share this many bytes.
const TOTAL_PATCH_BYTES: usize = 1 << 20;
/// Each node's diff gets this many bytes, however many nodes there are.
const MIN_PATCH_BYTES: usize = 2 << 10;
/// A list of paths is cut to this length.
const MAX_PATHS: usize = 50;

/// Everything that a report is built from.
pub struct Sources<'a> {
    pub db: &'a Db,
    pub store: ObjectStore,
    pub plan: &'a Arc<Plan>,
    pub goal: &'a GoalRecord,
    pub nodes: &'a BTreeMap<NodeName, NodeRecord>,
}

/// What is stored about one node besides its record. Each list has the oldest first.
#[derive(Default)]
struct NodeHistory<'a> {
    attempts: Vec<&'a Arc<Attempt>>,
    /// By each attempt's number, this has the verdicts on its artifact and on the proof of it.
    verdicts: HashMap<u32, Vec<&'a Verdict>>,
    charges: Vec<&'a Charge>,
    /// These are the node's questions, and the answers that it got.
    exchanges: Vec<&'a Contribution>,
}

impl Sources<'_> {
    /// Builds the report of the whole goal, or of `only` one node.
    pub async fn report(&self, only: Option<&NodeName>) -> Result<Report> {
        let attempts = self.db.attempts(&self.goal.id, only).await?;
        let log = self.db.contributions(&self.goal.id).await?;
        let verdicts = self.db.verdicts(&self.goal.id).await?;
        let charges = self.db.charges(&self.goal.id).await?;
        let mut histories = group_by_node(&attempts, &verdicts, &charges, &log);
        let goal = Summary::new(self.goal, self.nodes, &charges, false);

        let mut wanted: Vec<_> = self.plan.nodes.iter().enumerate().collect();
        if let Some(only) = only {
            wanted.retain(|(_, node)| node.name == *only);
        }
        let patch_bytes = (TOTAL_PATCH_BYTES / wanted.len().max(1)).max(MIN_PATCH_BYTES);
        let mut nodes = Vec::new();
        for (index, node) in wanted {
            if let Some(record) = self.nodes.get(&node.name)
                && let Some(summary) = goal.nodes.get(node.name.as_str())
            {
                let history = histories.remove(node.name.as_str()).unwrap_or_default();
                let report = self.node_report(index, record, summary, &history, patch_bytes);
                nodes.push(report.await?);
            }
        }

        let left_out = self.goal.present_left_out();
        let mut report = Report {
            queue_gate: self
                .gate_report(left_out.and_then(|left| left.evidence.as_deref()))
                .await?,
            goal,
            subject: judged_work(self.goal),
            objective: self.plan.objective.clone(),
            nodes,
            assembly: None,
            decisions: Decision::by_key(&self.goal.binding_decisions.decisions),
            redundancy: Redundancy::default(),
        };
        if only.is_none() {
            report.assembly = self.assembly_report().await?;
            report.redundancy = Redundancy::new(self.plan, &attempts, &log);
        }
        Ok(report)
    }
}

fn group_by_node<'a>(
    attempts: &'a [(NodeName, Arc<Attempt>)],
    verdicts: &'a [Verdict],
    charges: &'a [Charge],
    log: &'a [Contribution],
) -> HashMap<&'a str, NodeHistory<'a>> {
    let mut histories = HashMap::<&str, NodeHistory>::new();
    for (node, attempt) in attempts {
        let history = histories.entry(node.as_str()).or_default();
        history.attempts.push(attempt);
    }
    for verdict in verdicts {
        if let Some((node, attempt)) = &verdict.artifact_of {
            let history = histories.entry(node.as_str()).or_default();
            history.verdicts.entry(*attempt).or_default().push(verdict);
        }
    }
    for charge in charges {
        if let Some(node) = &charge.node {
            let history = histories.entry(node.as_str()).or_default();
            history.charges.push(charge);
        }
    }
    for contribution in log {
        let node = match &contribution.action {
            BoardAction::Question { .. } => contribution.node(),
            BoardAction::Answer { node, .. } => Some(node.as_str()),
            _ => None,
        };
        if let Some(node) = node {
            let history = histories.entry(node).or_default();
            history.exchanges.push(contribution);
        }
    }
    histories
}

fn judged_work(goal: &GoalRecord) -> Option<JudgedWork> {
    let state = goal.status.state;
    let (commit, tree) = match (&goal.origin.verifies, &goal.verified, state) {
        (Some(work), _, GoalState::Accepted | GoalState::Paused | GoalState::Rejected) => {
            (work.commit, work.tree)
        }
        // The copy that the queue has landed has other goals' work in its tree.
        (None, Some(verified), GoalState::Landed) if verified.queue_landing.is_some() => {
            (Some(verified.commit), verified.tree)
        }
        (None, Some(verified), GoalState::Accepted | GoalState::Landed) => {
            (Some(verified.published_commit()), verified.tree)
        }
        // Nothing has run since it was verified, so its gates are still those of that commit.
        (None, Some(verified), GoalState::Stale) if is_as_verified(goal, verified) => {
            (Some(verified.commit), verified.tree)
        }
        _ => return None,
    };
    Some(JudgedWork {
        commit: commit.map(|commit| commit.to_string()),
        tree: tree.to_string(),
    })
}

fn is_as_verified(goal: &GoalRecord, verified: &Verified) -> bool {
    verified.base == goal.base
        && verified.definition == goal.definition
        && goal.known_branch_tip() == Some(verified.commit)
        && matches!(
            goal.status.cause,
            Some(Cause::Changed | Cause::Upstream | Cause::BaseMoved | Cause::Conflict)
        )
}
