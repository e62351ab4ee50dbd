//! Defines the request and the reply of `gc`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GcRequest {
    /// Only say what would be freed.
    pub dry_run: bool,
    /// Goals to forget altogether, whatever their state. Their branches stay, unless they are merged.
    pub forget: Vec<String>,
    /// Forget every landed, rejected or cancelled goal that ended longer ago than this, as in `30d`.
    pub older_than: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Collected)]
pub struct GcResult {
    pub dry_run: bool,
    /// The sum of the four below, in bytes of disk. In a dry run, those of objects and records are estimates.
    pub bytes: u64,
    pub objects: Freed,
    pub records: Freed,
    pub logs: Freed,
    pub layers: Freed,
    /// The branches of landed goals that were deleted, since their base has all of them.
    #[serde(default)]
    pub branches: Vec<String>,
    pub forgotten: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Freed {
    pub count: usize,
    pub bytes: u64,
}
