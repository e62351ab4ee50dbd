//! Defines how a reply shows an agent's work.

use std::fmt;

use gatework_core::record;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DiffStat {
    pub files: usize,
    pub added: usize,
    pub removed: usize,
}

/// What an agent says of its work. It is a claim: nothing is accepted on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Handoff {
    pub summary: String,
    pub interfaces: Vec<String>,
    pub checks: Vec<String>,
    pub risks: Vec<String>,
    pub evidence: Vec<String>,
    /// Why the agent asks for a person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub needs_review: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_message: Option<String>,
}

/// The new files in and below one folder that aren't part of the work, since git ignores them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LeftOut {
    /// From the root of the repository, which is `.`.
    pub folder: String,
    /// Some of them, from the root. One that ends with a slash is a whole folder.
    pub paths: Vec<String>,
    /// How many others there are.
    pub more: usize,
}

impl fmt::Display for DiffStat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        record::DiffStat::from(*self).fmt(f)
    }
}

impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        record::LeftOut::from(self.clone()).fmt(f)
    }
}

impl From<record::DiffStat> for DiffStat {
    fn from(stat: record::DiffStat) -> Self {
        Self {
            files: stat.files,
            added: stat.added,
            removed: stat.removed,
        }
    }
}

impl From<DiffStat> for record::DiffStat {
    fn from(stat: DiffStat) -> Self {
        Self {
            files: stat.files,
            added: stat.added,
            removed: stat.removed,
        }
    }
}

impl From<record::Handoff> for Handoff {
    fn from(handoff: record::Handoff) -> Self {
        Self {
            summary: handoff.summary,
            interfaces: handoff.interfaces,
            checks: handoff.checks,
            risks: handoff.risks,
            evidence: handoff.evidence,
            needs_review: handoff.needs_review,
            commit_message: handoff.commit_message,
        }
    }
}

impl From<record::LeftOut> for LeftOut {
    fn from(left_out: record::LeftOut) -> Self {
        Self {
            folder: left_out.folder,
            paths: left_out.paths,
            more: left_out.more,
        }
    }
}

impl From<LeftOut> for record::LeftOut {
    fn from(left_out: LeftOut) -> Self {
        Self {
            folder: left_out.folder,
            paths: left_out.paths,
            more: left_out.more,
        }
    }
}
