//! The diffs, outputs and logs of a goal.

use std::path::PathBuf;

use anyhow::Result;
use gatework_core::pipeline::glob::PathSet;
use gatework_core::plan::Scope;
use gatework_core::record::{Acceptance, Change, GoalId, GoalState, NodeRecord, NodeState, Oid};
use gatework_git::Objects;

use super::Queries;
use crate::project::{find_node, trees};
use crate::store::Nodes;
use crate::wire::OutputFile;
use crate::{RequestError, report};

impl Queries {
    /// For a node, this is its latest work, accepted or not. For a goal it is the verified change, or
    /// until there is one, the work that has passed its gates.
    pub async fn diff(&self, id: &GoalId, node: Option<&str>) -> Result<Vec<u8>, RequestError> {
        let _objects = self.goals.use_objects().await;
        let (goal, nodes) = self.project.snapshot(id).await?;
        let changes = if let Some(node) = node {
            let name = find_node(&nodes, node)?;
            let attempts = self.project.db.attempts(id, Some(&name)).await?;
            let attempts = attempts.iter().map(|(_, attempt)| attempt.as_ref());
            report::changes_of(&goal, &name, &nodes, attempts)
        } else if let Some(branch) = &goal.adopted
            && goal.branch_tip == Some(branch.tip.commit)
        {
            vec![branch.change()]
        } else if let Some(verified) = goal.verified_result() {
            vec![verified.change()]
        } else {
            passed_changes(&nodes)
        };
        Ok(self
            .project
            .with_objects(move |objects| trees::patch(objects, &changes, |_| true))
            .await?)
    }

    /// Returns a node's outputs, as they passed its gate.
    pub async fn outputs(&self, id: &GoalId, node: &str) -> Result<Vec<OutputFile>, RequestError> {
        let _objects = self.goals.use_objects().await;
        let (goal, nodes) = self.project.snapshot(id).await?;
        let name = find_node(&nodes, node)?;
        let plan = self.project.plan_of(&goal).await?;
        let outputs = plan
            .find(&name)
            .map(|index| plan.nodes[index].outputs.clone());
        let Some(outputs) = outputs.filter(|outputs| !outputs.is_empty()) else {
            return Err(RequestError::Invalid(format!(
                "{name} has no `outputs`; `gatework diff` shows its change"
            )));
        };
        let record = &nodes[&name];
        let Some(acceptance) = passed_work(record) else {
            let state = record.status.state.name();
            return Err(RequestError::Refused(format!(
                "{name} is {state}; `gatework diff` shows its last try"
            )));
        };
        let tree = acceptance.change.to;
        Ok(self
            .project
            .with_objects(move |objects| read_files(objects, tree, &outputs))
            .await?)
    }

    /// With no node, this is the log of the assembly's own checks.
    pub async fn log_file(&self, id: &GoalId, node: Option<&str>) -> Result<PathBuf, RequestError> {
        let (_, nodes) = self.project.snapshot(id).await?;
        let node = node.map(|node| find_node(&nodes, node)).transpose()?;
        Ok(self.project.layout().log(id, node.as_ref()))
    }

    /// Whether the node's own work may still add to its log.
    pub async fn may_log_grow(
        &self,
        id: &GoalId,
        node: Option<&str>,
    ) -> Result<bool, RequestError> {
        let (goal, nodes) = self.project.snapshot(id).await?;
        let record = node.and_then(|node| nodes.get(&node.into()));
        let has_ended = record.is_some_and(|record| {
            matches!(
                record.status.state,
                NodeState::Accepted | NodeState::Rejected | NodeState::Blocked | NodeState::Paused
            )
        });
        Ok(goal.status.state == GoalState::Running && !has_ended)
    }
}

/// Returns the node's acceptance, if that is built on or only waits for approval.
fn passed_work(record: &NodeRecord) -> Option<&Acceptance> {
    if record.delivered || record.pending.is_some() {
        record.acceptance.as_ref()
    } else {
        None
    }
}

/// The changes are in the plan's order.
fn passed_changes(nodes: &Nodes) -> Vec<Change> {
    let mut present: Vec<&NodeRecord> = nodes
        .values()
        .filter(|node| node.position.is_some())
        .collect();
    present.sort_by_key(|node| node.position);
    present
        .into_iter()
        .filter_map(passed_work)
        .map(|acceptance| acceptance.change)
        .collect()
}

fn read_files(objects: &Objects, tree: Oid, paths: &PathSet) -> Result<Vec<OutputFile>> {
    let wanted = objects.filter(
        tree,
        &Scope {
            keep: Some(vec![paths]),
            ..Scope::default()
        },
    )?;
    let mut files = Vec::new();
    for file in objects.diff(Change {
        from: objects.empty_tree(),
        to: wanted,
    })? {
        if let Some(entry) = file.new {
            files.push(OutputFile::new(&file.path, objects.read(entry.id)?));
        }
    }
    Ok(files)
}
