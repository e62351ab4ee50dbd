//! Sorts a goal's rows into those that can go and those that stay.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use gatework_core::record::{
    Attempt, GoalId, GoalRecord, GoalState, MemoryUse, NodeName, References,
};

use super::GarbageCollector;
use crate::store::{Damaged, Nodes, RowContent, RowId, StoredRow};

/// This much is kept of the end of each log of a goal that hasn't landed.
const KEPT_LOG_BYTES: u64 = 8 << 20;

#[derive(Default)]
pub struct SortedRows {
    pub dead: Vec<RowId>,
    pub dead_bytes: u64,
    /// All that the other rows refer to.
    pub references: References,
    /// The layers that the goal's next gates would start from.
    pub layers: Vec<String>,
    /// How much to keep of each of the goal's logs.
    pub log_bytes: u64,
    pub has_uncaptured_call: bool,
    pub has_damaged_row: bool,
}

/// The rule for which rows of a goal stay.
struct Keeping {
    goal: GoalRecord,
    /// The attempts that the goal's provenance names, or that count as part of its base.
    used_attempts: HashSet<(NodeName, u32)>,
}

impl GarbageCollector {
    /// No row is taken from a goal whose records are damaged.
    pub(super) async fn sort_rows(
        &self,
        id: &GoalId,
        notes: &mut Vec<String>,
    ) -> Result<SortedRows> {
        match self.sort_sound_rows(id).await {
            Err(error) if error.is::<Damaged>() => {
                notes.push(error.to_string());
                let mut sorted = SortedRows {
                    log_bytes: KEPT_LOG_BYTES,
                    ..SortedRows::default()
                };
                for row in self.project.db.rows(id).await? {
                    sorted.keep(&row.content);
                }
                Ok(sorted)
            }
            sorted => sorted,
        }
    }

    async fn sort_sound_rows(&self, id: &GoalId) -> Result<SortedRows> {
        let (goal, nodes) = self
            .project
            .db
            .snapshot(id)
            .await?
            .context("the goal is gone")?;
        let state = goal.status.state;
        let mut sorted = SortedRows {
            log_bytes: if state == GoalState::Landed {
                0
            } else {
                KEPT_LOG_BYTES
            },
            has_uncaptured_call: nodes.values().any(|node| node.call.is_some()),
            ..SortedRows::default()
        };
        if state.is_open() {
            sorted.layers = self.layers_of(id, &nodes).await?;
        }
        let keeping = Keeping {
            used_attempts: self.used_attempts(id, nodes).await?,
            goal,
        };
        for mut row in self.project.db.rows(id).await? {
            if !keeping.keeps(&row.content, &sorted.references) {
                sorted.drop_row(&row);
                continue;
            }
            // The tree that a cure started from has been compared by now, so it need not stay.
            if let RowContent::Attempt(_, attempt) = &mut row.content
                && state == GoalState::Landed
            {
                attempt.memory_use = MemoryUse::default();
            }
            sorted.keep(&row.content);
        }
        Ok(sorted)
    }

    async fn used_attempts(
        &self,
        id: &GoalId,
        nodes: Arc<Nodes>,
    ) -> Result<HashSet<(NodeName, u32)>> {
        let steps = self.project.db.provenance(id).await?.steps;
        let in_commit = steps.into_iter().map(|step| (step.node, step.attempt));
        let landed = nodes
            .iter()
            .filter_map(|(name, node)| Some((name.clone(), node.landed?)));
        Ok(in_commit.chain(landed).collect())
    }
}

impl Keeping {
    /// `references` has all that the earlier rows refer to. A goal that hasn't landed keeps every attempt
    /// and all evidence, since any of it may save a call or a gate.
    fn keeps(&self, row: &RowContent, references: &References) -> bool {
        let has_landed = self.goal.status.state == GoalState::Landed;
        match row {
            RowContent::Attempt(node, attempt) => !has_landed || self.is_used(node, attempt),
            RowContent::Evidence(evidence) => {
                !has_landed || references.evidence.contains(&evidence.verdict.id)
            }
            RowContent::PlanSource(digest, _) => references.documents.contains(digest),
            RowContent::SpecValues(digest) => !has_landed || references.documents.contains(digest),
            RowContent::Event { time } => {
                !has_landed && time.is_some_and(|time| time >= self.goal.started)
            }
            RowContent::Goal(_)
            | RowContent::Node(_)
            | RowContent::Provenance(_)
            | RowContent::Damaged
            | RowContent::Other => true,
        }
    }

    fn is_used(&self, node: &NodeName, attempt: &Attempt) -> bool {
        self.used_attempts
            .contains(&(node.clone(), attempt.number()))
    }
}

impl SortedRows {
    fn drop_row(&mut self, row: &StoredRow) {
        self.dead.push(row.id);
        self.dead_bytes += row.bytes;
    }

    fn keep(&mut self, row: &RowContent) {
        let references = &mut self.references;
        match row {
            RowContent::Goal(goal) => references.add_goal(goal),
            RowContent::Node(node) => references.add_node(node),
            RowContent::Provenance(provenance) => references.add_provenance(provenance),
            RowContent::Attempt(_, attempt) => references.add_attempt(attempt),
            RowContent::Evidence(evidence) => references.add_evidence(evidence),
            RowContent::PlanSource(_, source) => source.add_references(references),
            RowContent::Damaged => self.has_damaged_row = true,
            RowContent::SpecValues(_) | RowContent::Event { .. } | RowContent::Other => {}
        }
    }
}
