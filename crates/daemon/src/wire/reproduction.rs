//! Defines the reply of `reproduce`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::CheckResult;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reproduction {
    pub goal: String,
    pub commit: String,
    /// The tree is the same, and so is each gate's view and verdict.
    pub reproduced: bool,
    pub same_tree: bool,
    pub gates: Vec<Rerun>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Rerun {
    /// Null for the assembly's contract.
    pub node: Option<String>,
    /// Whether the view is of the assembled tree.
    pub assembled: bool,
    /// The evidence that this run is compared with.
    pub evidence: String,
    pub same_view: bool,
    pub passed: bool,
    /// What differs without changing the verdict, such as the image.
    pub notes: Vec<String>,
    pub failed_check: Option<CheckResult>,
}
