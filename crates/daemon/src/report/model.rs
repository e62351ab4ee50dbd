//! Defines a goal's report. This is its JSON form, and every other form is rendered from it.

use std::collections::BTreeMap;

use gatework_core::text::counted;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{NodeSummary, Redundancy, Summary};
use crate::wire::{
    CheckResult, Contribution, Decision, DiffStat, Handoff, LeftOut, Miss, Opinion, SandboxFacts,
    Usage,
};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub goal: Summary,
    /// What the gates have judged as a whole. There is none while a goal has no verdict on one tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<JudgedWork>,
    pub objective: Option<String>,
    /// All of them, or the one that was asked for.
    pub nodes: Vec<NodeReport>,
    pub assembly: Option<AssemblyReport>,
    /// The gate for which the landing queue left the goal out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue_gate: Option<GateReport>,
    /// Those on the board that bind.
    #[serde(default)]
    pub decisions: BTreeMap<String, Decision>,
    /// Empty in the report of one node.
    #[serde(default)]
    pub redundancy: Redundancy,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct JudgedWork {
    /// Null for files that aren't committed.
    pub commit: Option<String>,
    pub tree: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeReport {
    pub name: String,
    #[serde(flatten)]
    pub summary: NodeSummary,
    pub task: String,
    pub owns: Vec<String>,
    /// Null for a contract that is written into the pipeline.
    pub contract: Option<String>,
    pub intent: Option<String>,
    /// The nodes whose work it starts from directly, by either kind of edge.
    #[serde(default)]
    pub upstream: Vec<String>,
    /// The patterns of what its gate sees, and so of what can make it stale. Null is the whole tree.
    pub view: Option<Vec<String>>,
    /// The gate that failed, or else the one that it was accepted on.
    pub gate: Option<GateReport>,
    /// The rules of the proof that its work misses, with the tests as they were before and after.
    #[serde(default)]
    pub unproven: Vec<Miss>,
    /// What reviewers said of the work, once its commands had passed.
    pub reviews: Vec<Opinion>,
    /// The end of the agent's output, where the agent itself failed.
    pub agent_output: Option<String>,
    /// The agent's claims. Nothing was accepted on them.
    pub handoff: Option<Handoff>,
    /// What its last work decides. Each binds once that is accepted.
    #[serde(default)]
    pub decides: BTreeMap<String, Decision>,
    pub history: Vec<AttemptReport>,
    /// A person approved this very change.
    #[serde(default)]
    pub approved: bool,
    /// A person's reason for sending it back, until its next work is accepted.
    pub objection: Option<String>,
    /// The reasons for which its earlier work was sent back, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_objections: Vec<String>,
    /// Its questions, and the answers that it got, oldest first.
    #[serde(default)]
    pub exchanges: Vec<Contribution>,
    /// What its agents and reviewers were given beyond the defaults, such as `read ~/notes`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub access: Vec<String>,
    /// The hosts that they tried to reach, and were refused.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused_hosts: Vec<String>,
    /// What a reviewer should look at: files that steer tests, and deleted tests.
    pub flags: Vec<String>,
    /// A unified diff, cut short if it is long.
    pub patch: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AttemptReport {
    pub number: u32,
    pub agent: String,
    /// Whether it was called to mend the assembly.
    pub repair: bool,
    pub millis: u64,
    /// Without that of its reviews.
    pub usage: Usage,
    /// `none`, `bubblewrap` or `container`.
    pub isolation: Option<String>,
    pub diff: DiffStat,
    /// Its work passed its gate, and no person has rejected it since.
    #[serde(default)]
    pub passed: bool,
    /// It is the node's latest work that passed its gate, and the tests don't prove it.
    #[serde(default)]
    pub unproven: bool,
    /// Why it failed, before or at its gate.
    pub failure: Option<String>,
    /// The check that it failed, unless the node's `gate` has that. Only the last ten attempts have one.
    pub failed_check: Option<CheckResult>,
    /// A unified diff from the attempt before, for the last ten.
    pub delta: Option<String>,
    /// Why the handoff that was written can't be used.
    pub bad_handoff: Option<String>,
    /// Paths that `strays: drop` discarded.
    pub dropped: Vec<String>,
    /// New files that git ignores, by folder. They reached neither the gate nor the branch.
    #[serde(default)]
    pub left_out: Vec<LeftOut>,
    pub consumed: Consumed,
}

/// The version of each thing that an attempt worked from.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Consumed {
    pub base: String,
    /// The git tree of the base with all upstream artifacts.
    pub input: String,
    pub view: String,
    pub task: String,
    pub contract: String,
    pub sandbox: String,
    /// As in `decision style v2`.
    #[serde(default)]
    pub board: Vec<String>,
    /// The ids of the memory's entries in its brief.
    #[serde(default)]
    pub memory: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GateReport {
    pub evidence: String,
    pub passed: bool,
    /// It ran without the node's work, for `fails_before`.
    pub before: bool,
    /// The git tree that the checks ran on.
    pub view: String,
    pub sandbox: SandboxFacts,
    pub checks: Vec<CheckResult>,
    /// The check that failed in each earlier run on the same files. With `passed`, it is flaky.
    pub earlier_failures: Vec<CheckResult>,
    /// The checks after the first failure.
    pub not_run: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct AssemblyReport {
    pub failure: Option<String>,
    /// The gate that failed on the assembled tree, or else that of `assembly.contract`.
    pub gate: Option<GateReport>,
    pub reviews: Vec<Opinion>,
    /// Files that the failing output names, with the nodes that own them.
    pub owners: Vec<OwnerReport>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Owner)]
pub struct OwnerReport {
    pub path: String,
    pub nodes: Vec<String>,
}

impl Report {
    pub(super) fn has_all_nodes(&self) -> bool {
        self.nodes.len() == self.goal.nodes.len()
    }
}

impl NodeReport {
    /// Whether its gate has passed with no result by test.
    pub(super) fn has_only_exit_codes(&self) -> bool {
        let has_passed = self.gate.as_ref().is_some_and(|gate| gate.passed);
        has_passed && self.summary.proof.is_none() && self.summary.tests.is_none()
    }

    /// Returns a line for each folder with files that git ignores, starting with the latest
    /// attempt. An earlier attempt counts too, since the next one builds on its work and lacks
    /// those files.
    pub(super) fn left_out(&self) -> Vec<String> {
        const MAX_LINES: usize = 40;
        let latest_first = self
            .history
            .iter()
            .rev()
            .flat_map(|attempt| &attempt.left_out);
        let distinct: IndexSet<_> = latest_first.map(ToString::to_string).collect();
        let more = distinct.len().saturating_sub(MAX_LINES);
        let mut lines: Vec<_> = distinct.into_iter().take(MAX_LINES).collect();
        if more > 0 {
            lines.push(format!("and more in {}", counted(more as u64, "folder")));
        }
        lines
    }
}
