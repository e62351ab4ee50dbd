//! Where a goal stands.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    BindingDecisions, Change, Digest, Fault, GoalId, Millis, NodeName, Oid, Opinion, Reads, Status,
    Toolchains, Verdict,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GoalRecord {
    pub id: GoalId,
    pub origin: Origin,
    /// The pipeline and contracts that the present run works from.
    pub definition: Digest,
    /// The last ones that were found on disk without a mistake.
    pub seen: Digest,
    /// The base that the present run began with.
    pub base: Base,
    /// What its sandboxes held at that time.
    #[serde(default)]
    pub toolchains: Toolchains,
    pub run: u32,
    /// This run verifies again, and calls no agent.
    pub refresh: bool,
    pub cancelling: bool,
    #[serde(rename = "standing")]
    pub status: Status<GoalState>,
    /// A failure of the assembly.
    pub fault: Option<Fault>,
    /// Why the pipeline on disk can't be used, while that lasts.
    pub broken: Option<String>,
    pub fixes: Vec<Fix>,
    pub verified: Option<Verified>,
    /// Goes up whenever work begins again, so that a survey of the time before is known as such.
    pub revision: u32,
    pub landings: u32,
    /// The id of the last charge.
    pub charges: u32,
    #[serde(rename = "rulings")]
    pub binding_decisions: BindingDecisions,
    /// A person has changed those since the last run began.
    pub is_overruled: bool,
    pub tally: Tally,
    /// How often it has paused or ended with a `notify` to run, and for which of those that has run.
    pub notices: u32,
    pub notified: u32,
    pub started: Millis,
    pub ended: Option<Millis>,
}

/// What was submitted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// From the root of the work tree, or absolute if it lies outside.
    pub pipeline: String,
    /// The linked work tree that the pipeline is read from. None is the main one.
    pub worktree: Option<PathBuf>,
    /// The full name of the ref that the base follows. None for a fixed commit.
    pub base_ref: Option<String>,
    pub after: Option<GoalId>,
    pub watch: bool,
    /// A hash of the submitter's ordinary settings, such as PATH. A later daemon whose own are the
    /// same can carry on without a client. None where the goal uses the daemon's environment.
    pub environment: Option<Digest>,
}

impl Origin {
    /// The base ref as people write it.
    pub fn base_name(&self) -> Option<&str> {
        let name = self.base_ref.as_deref()?;
        ["refs/heads/", "refs/remotes/", "refs/"]
            .iter()
            .find_map(|prefix| name.strip_prefix(prefix))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Base {
    pub commit: Oid,
    pub tree: Oid,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum GoalState {
    #[default]
    Running,
    Paused,
    Accepted,
    Stale,
    Landed,
    Rejected,
    Error,
    Cancelled,
}

impl GoalState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Accepted => "accepted",
            Self::Stale => "stale",
            Self::Landed => "landed",
            Self::Rejected => "rejected",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether a run is under way, though it may be held up.
    pub fn is_mid_run(self) -> bool {
        matches!(self, Self::Running | Self::Paused | Self::Error)
    }

    /// Whether it may still land without being given fresh attempts.
    pub fn is_open(self) -> bool {
        self.is_mid_run() || matches!(self, Self::Accepted | Self::Stale)
    }

    /// Whether the goal's verified commit is its result.
    pub fn has_commit(self) -> bool {
        matches!(self, Self::Accepted | Self::Stale | Self::Landed)
    }
}

/// An artifact that mends the assembly. Fixes apply in order, after all other artifacts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fix {
    pub node: NodeName,
    pub attempt: u32,
    pub reads: Reads,
}

/// An assembly that passed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verified {
    pub commit: Oid,
    pub tree: Oid,
    pub base: Base,
    pub definition: Digest,
    /// Hashes what the plan demands and which artifact each node gave.
    pub key: Digest,
    /// That of `assembly.contract`.
    pub verdict: Option<Verdict>,
    pub opinions: Vec<Opinion>,
    /// How many different gates it rests on.
    pub gates: u32,
}

impl Verified {
    /// What the goal does to its base.
    pub fn change(&self) -> Change {
        Change {
            from: self.base.tree,
            to: self.tree,
        }
    }
}

/// What a verified commit is made of, and rests on: enough to build and check it again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    pub steps: Vec<Step>,
    /// The evidence on the assembled tree: each node's in the plan's order, then the assembly's.
    pub evidence: Vec<String>,
}

/// One artifact of an assembly, and so one commit unless its change is empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Step {
    pub node: NodeName,
    pub attempt: u32,
    pub fix: bool,
    /// Its artifact was in the base already.
    pub landed: bool,
    pub change: Change,
    pub evidence: String,
}

/// What the last run did, and what it didn't have to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tally {
    pub calls: u32,
    pub gates: u32,
    pub reused_calls: u32,
    pub reused_gates: u32,
}

impl GoalRecord {
    /// What was verified, while the goal's state says that it has a commit.
    pub fn verified_result(&self) -> Option<&Verified> {
        self.verified
            .as_ref()
            .filter(|_| self.status.state.has_commit())
    }
}
