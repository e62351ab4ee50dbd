//! What `plan` prints, as JSON and as text.

use gatework_core::engine::WouldRun;
use gatework_core::plan::Plan;
use gatework_core::plan::advice::Advice;
use gatework_core::record::{Cause, GoalId};
use gatework_core::text::{clean_line, counted};
use gatework_daemon::Forecast;
use gatework_daemon::report::text::{bold, table};
use indexmap::IndexMap;
use serde::Serialize;

#[derive(Serialize)]
pub struct PlanDescription<'a> {
    id: &'a str,
    order: Vec<&'a str>,
    serialized: Vec<SerializedPair<'a>>,
    nodes: IndexMap<&'a str, NodeDescription<'a>>,
    would_assemble: bool,
    advice: Vec<Advice>,
    warnings: &'a [String],
}

/// Two nodes that take turns, since both may write the same file.
#[derive(Serialize)]
struct SerializedPair<'a> {
    first: &'a str,
    then: &'a str,
    path: Option<&'a str>,
}

#[derive(Serialize)]
struct NodeDescription<'a> {
    agent: &'a str,
    needs: Vec<&'a str>,
    owns: Vec<String>,
    would_run: WouldRun,
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
}

impl<'a> PlanDescription<'a> {
    /// Without a forecast the goal is new, so each node would call its agent.
    pub fn new(
        id: &'a GoalId,
        plan: &'a Plan,
        forecast: Option<&Forecast>,
        advice: Vec<Advice>,
    ) -> Self {
        let name = |index: usize| plan.nodes[index].name.as_str();
        let mut nodes = IndexMap::new();
        for (index, node) in plan.nodes.iter().enumerate() {
            let foreseen = forecast.and_then(|forecast| forecast.nodes.get(index));
            let would_run = foreseen.copied().unwrap_or(WouldRun::Agent);
            let description = NodeDescription {
                agent: &node.agents[0].name,
                needs: node.needs.iter().copied().map(name).collect(),
                owns: node.owns.patterns(),
                would_run,
                cause: (would_run == WouldRun::Budget).then_some(Cause::Budget),
            };
            nodes.insert(name(index), description);
        }
        let pairs = plan.graph.serialized.iter().map(|pair| SerializedPair {
            first: name(pair.first),
            then: name(pair.then),
            path: pair.path.as_deref(),
        });
        Self {
            id: id.as_str(),
            order: nodes.keys().copied().collect(),
            serialized: pairs.collect(),
            nodes,
            would_assemble: forecast.is_none_or(|forecast| forecast.assembles),
            advice,
            warnings: &plan.warnings,
        }
    }

    pub fn text(&self, concurrency: usize, colour: bool) -> String {
        let nodes = counted(self.nodes.len() as u64, "node");
        let agents = counted(concurrency as u64, "agent");
        let rows = self.nodes.iter().map(|(name, node)| node.row(name));
        let mut text = format!(
            "{}  {nodes}, up to {agents} at once\n\n{}",
            bold(self.id, colour),
            table(rows.collect())
        );
        let is_up_to_date = |node: &NodeDescription| node.would_run == WouldRun::Nothing;
        if self.would_assemble && self.nodes.values().all(is_up_to_date) {
            text += "\nA run would assemble them again.\n";
        }
        if !self.serialized.is_empty() {
            let rows = self.serialized.iter().map(SerializedPair::row);
            text += &format!("\nThese take turns:\n{}", table(rows.collect()));
        }
        if !self.advice.is_empty() {
            text += "\nAdvice:\n";
        }
        for advice in &self.advice {
            text += &format!("  - {}\n", clean_line(&advice.message));
        }
        text
    }
}

impl NodeDescription<'_> {
    fn row(&self, name: &str) -> Vec<String> {
        let action = match self.would_run {
            WouldRun::Nothing => "is up to date".into(),
            WouldRun::Approval => "waits for approval".into(),
            WouldRun::Budget => "waits for a larger budget".into(),
            WouldRun::Gate => "asks the gate first".into(),
            WouldRun::Agent => format!("calls {}", self.agent),
            WouldRun::Upstream => "depends on upstream".into(),
        };
        let mut details = format!("owns {}", self.owns.join(", "));
        if !self.needs.is_empty() {
            details += &format!("; needs {}", self.needs.join(", "));
        }
        vec![
            clean_line(&format!("  {name}")),
            clean_line(&action),
            clean_line(&details),
        ]
    }
}

impl SerializedPair<'_> {
    fn row(&self) -> Vec<String> {
        let why = match self.path {
            Some(path) => format!("both can write {path}"),
            None => "their patterns are too intricate to tell apart".into(),
        };
        vec![
            clean_line(&format!("  {}, then {}", self.first, self.then)),
            clean_line(&why),
        ]
    }
}
