//! A goal of one node, from the command line and `gatework.yaml`.

use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::agents::Agents;
use super::mistake::UnplacedDiagnostic;
use super::reader::{Fields, Reader};
use super::yaml::YamlEntry;
use super::{Check, Command, Node};
use crate::record::Digest;

pub const DEFAULTS_FILE: &str = "gatework.yaml";
pub const NO_CHECK: &str = "nothing would check this work";
/// Names the YAML that is made of the flags. A mistake in it has no place to show.
pub(super) const FLAGS: &str = "(the command line)";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Sentence)]
pub struct AdHocGoal {
    pub task: String,
    /// Commands, in place of the default contract's checks.
    #[serde(default)]
    pub checks: Vec<String>,
    #[serde(default)]
    pub owns: Vec<String>,
    pub agent: Option<String>,
}

impl AdHocGoal {
    /// The same words give the same goal.
    pub(super) fn name(&self) -> String {
        let words = self
            .task
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .take(5);
        let words = String::from_iter(words.map(|word| format!("{:.12}-", word.to_lowercase())));
        format!("{words}{:.6}", Digest::of([self.task.trim()]).short())
    }

    /// The node as YAML, so that it is read and checked like any other.
    pub(super) fn entries(
        &self,
        reader: &mut Reader,
        defaults: Option<&Fields>,
        agents: &Agents,
    ) -> Option<Rc<[YamlEntry]>> {
        let has_default = |key| defaults.is_some_and(|defaults| defaults.get(key).is_some());
        let mut node = json!({"task": "-"});
        match (&self.checks[..], has_default("contract")) {
            ([], false) => {
                let note = UnplacedDiagnostic::at(None, NO_CHECK);
                reader.note(note.hint(Some(format!(
                    "give --check CMD, or `defaults: {{contract: FILE}}` in {DEFAULTS_FILE}"
                ))));
                return None;
            }
            (checks, false) => node["contract"] = json!({"checks": checks}),
            (_, true) => {}
        }
        if !self.owns.is_empty() || !has_default("owns") {
            node["owns"] = if self.owns.is_empty() {
                json!("**")
            } else {
                json!(self.owns)
            };
        }
        match (&self.agent, Vec::from_iter(agents.declared.keys()).as_slice()) {
            (Some(name), _) | (None, &[name]) if self.agent.is_some() || !has_default("agent") => node["agent"] = json!(name),
            _ if has_default("agent") => {}
            (_, []) => return reader.fail(None, format!("no agent is declared: give --agent claude or --agent codex, or put `agents` into {DEFAULTS_FILE}")),
            _ => return reader.fail(None, "no agent is chosen: give --agent, or a default one"),
        }
        let nodes = reader.parse(FLAGS, format!("{:#}", json!({"work": node})))?;
        reader.entries(&nodes, "the node")
    }

    /// The task is the user's text as it is, with no template in it. Their checks replace the
    /// default ones, but what that contract protects stays protected.
    pub(super) fn apply(&self, reader: &mut Reader, node: &mut Node) {
        node.task = self.task.trim().into();
        if node.task.is_empty() || self.checks.iter().any(|check| check.trim().is_empty()) {
            reader.note(UnplacedDiagnostic::at(None, "the task or a check is empty"));
        }
        if !self.checks.is_empty() {
            let commands = self
                .checks
                .iter()
                .filter_map(|check| reader.fits(check.trim().into(), None, "a check"));
            let contract = Arc::make_mut(&mut node.contract);
            contract.checks = commands
                .map(|script| Check::plain(Command::Shell(script)))
                .collect();
            contract.reviews.clear();
        }
    }
}
