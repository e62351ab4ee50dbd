//! One call of an agent, and what came of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{CallActivity, Charge, Digest, Fault, Millis, NodeName, Oid, SpecHashes, View};
use crate::text::counted;

/// A finished agent call. Without a fault its change is an artifact; with one, the change is
/// only what the next attempt starts from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub call: Call,
    /// The input tree with the permitted changes.
    pub output: Oid,
    /// Identifies the change itself, whatever tree it was made on. An approval is of this.
    pub patch: Digest,
    pub stat: DiffStat,
    pub fault: Option<Fault>,
    pub handoff: Option<Handoff>,
    /// Why the handoff that was written can't be used.
    pub bad_handoff: Option<String>,
    /// Paths that `strays: drop` discarded.
    pub dropped: Vec<String>,
    /// New files that git ignores.
    #[serde(default)]
    pub left_out: Vec<LeftOut>,
    /// The YAML that a node which delegates gives in place of a change. `patch` is then its hash.
    pub plan: Option<Arc<str>>,
    #[serde(rename = "conduct")]
    pub call_activity: CallActivity,
    pub recall: MemoryUse,
    pub started: Millis,
    pub ended: Millis,
}

impl Attempt {
    pub fn change(&self) -> Change {
        Change {
            from: self.call.input,
            to: self.output,
        }
    }

    pub fn number(&self) -> u32 {
        self.call.attempt
    }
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

impl std::fmt::Display for LeftOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.paths.join(", "))?;
        if self.more > 0 {
            write!(f, " and {} more in {}/", self.more, self.folder)?;
        }
        Ok(())
    }
}

/// What the memory had to do with a call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryUse {
    /// The ids of the entries in its brief.
    pub hits: Vec<String>,
    /// The failure of a visible check that it was to cure, and the tree that had it.
    pub failure: Option<(String, Oid)>,
}

/// The intent to call an agent, and all that the call consumes. It is stored before the agent
/// starts, so that the next daemon can collect the result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// Counts every start, those that used no attempt too.
    pub serial: u32,
    pub attempt: u32,
    pub run: u32,
    pub agent: String,
    pub base: Oid,
    pub input: Oid,
    /// The node's view of the input tree.
    pub view: View,
    #[serde(rename = "basis")]
    pub spec_hashes: SpecHashes,
    pub repair: Option<Repair>,
    /// A budget stopped the agent, and its work couldn't be stored then. It is kept once it can be.
    #[serde(default)]
    pub is_over_budget: bool,
}

/// A call, and what its agent is to be told. Only the call is stored.
#[derive(Debug)]
pub struct CallOrder {
    pub node: usize,
    pub call: Call,
    /// Earlier work to put into the workspace.
    pub start: Option<Arc<Attempt>>,
    /// Which of the node's agents.
    pub agent: usize,
    pub call_budget: CallBudget,
    /// What went wrong before, the latest first.
    pub faults: Vec<Fault>,
    /// For a lead: why nodes of its last plan were rejected.
    pub children: Vec<(NodeName, Fault)>,
    pub objection: Option<String>,
    /// The last delegated plan that broke no rule.
    pub plan: Option<Arc<str>>,
    pub attempts_left: u32,
    /// The accepted attempts that the input is made of.
    pub upstream: Vec<(NodeName, Arc<Attempt>)>,
}

/// What a call is charged to, and what it may spend.
#[derive(Clone, Debug)]
pub struct CallBudget {
    /// With no usage yet. Its session is the conversation to continue.
    pub charge: Charge,
    /// Dollars, for a program that tells its cost only at the end and so must stop by itself.
    pub allowance: Option<f64>,
}

/// Marks a call that mends the assembly.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    /// The attempt whose artifact the node had in the assembly.
    pub over: u32,
    /// The earlier fix that this one continues and replaces.
    pub replaces: Option<u32>,
}

/// The difference between two trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    pub from: Oid,
    pub to: Oid,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.from == self.to
    }
}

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
}

impl Handoff {
    /// The lists that aren't empty, with their titles.
    pub fn lists(&self) -> Vec<(&'static str, &[String])> {
        let lists: [(_, &[String]); 4] = [
            ("Interfaces", &self.interfaces),
            ("Checks", &self.checks),
            ("Risks", &self.risks),
            ("Evidence", &self.evidence),
        ];
        lists
            .into_iter()
            .filter(|(_, items)| !items.is_empty())
            .collect()
    }
}

impl std::fmt::Display for DiffStat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}, +{} -{}",
            counted(self.files as u64, "file"),
            self.added,
            self.removed
        )
    }
}
