//! What people read of a goal: its summary, and its report in five forms from one model.

pub mod board;
mod document;
mod gather;
mod graph;
mod html;
mod junit;
mod markdown;
pub mod memory;
mod next;
mod redundancy;
mod stats;
mod summary;
#[cfg(test)]
mod tests;
pub mod text;
mod timeline;

use anyhow::Result;
use document::ReportDocument;
pub use gather::{Sources, changes_of};
pub use graph::GraphReport;
pub use html::STYLE;
pub use next::next_steps;
use redundancy::Redundancy;
use serde::{Deserialize, Serialize};
pub use stats::{Figures, Stats};
pub use summary::{NodeSummary, Summary};
pub use timeline::Timeline;
use utoipa::ToSchema;

use gatework_core::record::{
    CheckResult, Contribution, Decision, DiffStat, Handoff, LeftOut, Opinion, SandboxFacts, Usage,
    dollars,
};
use gatework_core::text::counted;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Report {
    pub goal: Summary,
    pub objective: Option<String>,
    /// All of them, or the one that was asked for.
    pub nodes: Vec<NodeReport>,
    pub assembly: Option<AssemblyReport>,
    /// Those on the board that bind.
    #[serde(default)]
    pub decisions: std::collections::BTreeMap<String, Decision>,
    /// Empty in the report of one node.
    #[serde(default)]
    pub redundancy: Redundancy,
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
    /// What reviewers said of the work, once its commands had passed.
    pub reviews: Vec<Opinion>,
    /// The end of the agent's output, where the agent itself failed.
    pub agent_output: Option<String>,
    /// The agent's claims. Nothing was accepted on them.
    pub handoff: Option<Handoff>,
    /// What its last work decides. Each binds once that is accepted.
    #[serde(default)]
    pub decides: std::collections::BTreeMap<String, Decision>,
    pub history: Vec<AttemptReport>,
    /// A person approved this very change.
    #[serde(default)]
    pub approved: bool,
    /// A person's reason for sending it back, until its next work is accepted.
    pub objection: Option<String>,
    /// Its questions, and the answers that it got, oldest first.
    #[serde(default)]
    pub exchanges: Vec<Contribution>,
    /// What a reviewer should look at: files that steer tests, and deleted tests.
    pub flags: Vec<String>,
    /// A unified diff, cut short if it is long.
    pub patch: String,
}

impl NodeReport {
    /// A line for each folder with files that git ignores, the latest attempt's first.
    /// An earlier attempt counts, since the next one builds on its work and lacks those files.
    fn left_out(&self) -> Vec<String> {
        const MAX_LINES: usize = 40;
        let latest_first = self
            .history
            .iter()
            .rev()
            .flat_map(|attempt| &attempt.left_out);
        let lines = indexmap::IndexSet::<_>::from_iter(latest_first.map(ToString::to_string));
        let more = lines.len().saturating_sub(MAX_LINES);
        let mut lines = Vec::from_iter(lines.into_iter().take(MAX_LINES));
        if more > 0 {
            lines.push(format!("and more in {}", counted(more as u64, "folder")));
        }
        lines
    }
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    Text,
    Markdown,
    Html,
    Junit,
    #[default]
    Json,
}

impl Report {
    /// Whether it has all the goal's nodes.
    fn is_whole(&self) -> bool {
        self.nodes.len() == self.goal.nodes.len()
    }

    /// HTML to put into a page that has `STYLE`: the whole report, or only its first node's part.
    pub fn embedded(&self, only_node: bool) -> String {
        let document = ReportDocument::new(self);
        match document
            .sections
            .iter()
            .find(|section| only_node && section.position.is_some())
        {
            Some(section) => html::part(section),
            None => html::whole(&document),
        }
    }

    /// `colour` is for the text form only.
    pub fn render(&self, format: Format, colour: bool) -> Result<String> {
        Ok(match format {
            Format::Text => text::render(&ReportDocument::new(self), colour),
            Format::Markdown => markdown::render(&ReportDocument::new(self)),
            Format::Html => html::render(&ReportDocument::new(self)),
            Format::Junit => junit::render(self)?,
            Format::Json => serde_json::to_string_pretty(self)? + "\n",
        })
    }
}

/// The parts of a line, of which every second stood between backticks.
fn code_spans(line: &str) -> Vec<&str> {
    let parts = Vec::from_iter(line.split('`'));
    let are_paired = parts.len() % 2 == 1
        && parts
            .iter()
            .skip(1)
            .step_by(2)
            .all(|code| !code.is_empty() && !code.contains(['|', '\n']));
    if are_paired && !line.contains("``") {
        parts
    } else {
        vec![line]
    }
}

pub fn duration(millis: u64) -> String {
    match (millis, millis / 1000) {
        (..1000, _) => format!("{millis}ms"),
        (..10_000, _) => format!("{:.1}s", millis as f64 / 1000.0),
        (_, seconds @ ..60) => format!("{seconds}s"),
        (_, seconds @ ..3600) => format!("{}m {}s", seconds / 60, seconds % 60),
        (_, seconds) => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
    }
}

/// Dollars where they are known, and else tokens.
pub fn cost(usage: &Usage) -> Option<String> {
    if usage.usd.unwrap_or(0.0) == 0.0 && usage.tokens().unwrap_or(0) == 0 {
        return None;
    }
    let least = if usage.partial { "≥" } else { "" };
    Some(format!(
        "{least}{}",
        usage.usd.map(dollars).or(usage.tokens().map(tokens))?
    ))
}

/// All that is known, as in "$0.41, 12.3k tokens, 2 calls, 1m 5s".
pub fn spending(usage: &Usage) -> String {
    let known = [
        cost(usage),
        usage.usd.and(usage.tokens()).map(tokens),
        Some(counted(usage.calls, "call")),
        Some(duration(usage.millis)),
    ];
    Vec::from_iter(known.into_iter().flatten()).join(", ")
}

fn tokens(count: u64) -> String {
    match count {
        ..10_000 => counted(count, "token"),
        10_000..1_000_000 => format!("{:.1}k tokens", count as f64 / 1e3),
        _ => format!("{:.2}M tokens", count as f64 / 1e6),
    }
}
