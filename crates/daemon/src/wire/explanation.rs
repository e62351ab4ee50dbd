//! Defines the reply of `why`.

use gatework_core::record::NodeState;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::CheckResult;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub goal: String,
    /// The node that was asked about, then each upstream node that it is stale or blocked through.
    pub chain: Vec<ExplainedNode>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Link)]
pub struct ExplainedNode {
    pub node: String,
    pub state: NodeState,
    pub reason: Option<String>,
    pub changes: Vec<ExplainedChange>,
    pub failed_check: Option<CheckResult>,
    /// The attempt and the evidence that it was last accepted on.
    pub attempt: Option<u32>,
    pub evidence: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Changed)]
pub struct ExplainedChange {
    pub kind: ChangeKind,
    /// The file's path, the node's name, or the key in the pipeline.
    pub name: String,
    /// What happened to it, as a clause.
    pub summary: String,
    pub old: Option<String>,
    pub new: Option<String>,
    pub diff: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ChangedKind)]
pub enum ChangeKind {
    Task,
    Contract,
    Sandbox,
    File,
    Upstream,
    /// The old artifact conflicts with the new inputs, or breaks the new rules.
    Artifact,
    Approval,
    /// A decision that it read, or a fetched entry.
    Board,
}

impl ExplainedChange {
    pub fn new(kind: ChangeKind, name: impl Into<String>, summary: String) -> Self {
        Self {
            kind,
            name: name.into(),
            summary,
            old: None,
            new: None,
            diff: None,
        }
    }
}
