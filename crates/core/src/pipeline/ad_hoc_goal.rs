//! Makes the one node of an ad hoc goal, from the flags of `gatework do` and from `gatework.yaml`.

use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::agents::Agents;
use super::diagnostic::GENERATED_FILE;
use super::glob::escape;
use super::reader::{Fields, Reader};
use super::yaml::YamlEntry;
use super::{Check, Command, Node, Withheld};
use crate::record::{Digest, Oid, WorkKind, is_default};

pub const DEFAULTS_FILE: &str = "gatework.yaml";
pub const NO_CHECK: &str = "nothing would check this work";

/// What `gatework do` was asked. It is stored as part of a [`super::Definition`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdHocGoal {
    pub task: String,
    /// These commands replace the default contract's checks.
    #[serde(default)]
    pub checks: Vec<String>,
    #[serde(default)]
    pub owns: Vec<String>,
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<WorkKind>,
    /// The folder that `checks` and `owns` start in, as a path from the root.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub folder: String,
    /// The goal judges this tree, and calls no agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub given_work: Option<Oid>,
    /// The task is the text of this issue. The goal's files then come from its base, not from the disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issue: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub withheld: Withheld,
}

impl AdHocGoal {
    /// A goal of which only the default contract counts. Its node must still have a task and an agent.
    pub fn for_contract_alone() -> Self {
        Self {
            task: "-".into(),
            agent: Some("claude".into()),
            ..Self::default()
        }
    }

    /// Names the goal after its task, so that the same task gives the same goal.
    pub(super) fn name(&self) -> String {
        let first_words: String = self
            .task
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .take(5)
            .map(|word| format!("{:.12}-", word.to_lowercase()))
            .collect();
        let folder = Some(self.folder.as_str()).filter(|folder| !folder.is_empty());
        let hash = Digest::of([self.task.trim()].into_iter().chain(folder)).short();
        format!("{first_words}{hash:.6}")
    }

    /// Writes the node as YAML, so that it is read and checked like any other. The task in it is a
    /// placeholder until [`Self::apply_to`].
    pub(super) fn node_entries(
        &self,
        reader: &mut Reader,
        defaults: Option<&Fields>,
        agents: &Agents,
    ) -> Option<Rc<[YamlEntry]>> {
        let has_default = |key| defaults.is_some_and(|defaults| defaults.get(key).is_some());
        let mut node = json!({"task": "-"});
        if !has_default("contract") {
            if self.checks.is_empty() {
                let hint = format!(
                    "give --check CMD, or `defaults: {{contract: FILE}}` in {DEFAULTS_FILE}"
                );
                reader.report_with_hint(None, NO_CHECK, hint);
                return None;
            }
            node["contract"] = json!({"checks": self.checks});
        }
        if !self.owns.is_empty() {
            let from_root = |pattern: &String| pattern_from_root(&self.folder, pattern);
            node["owns"] = self.owns.iter().map(from_root).collect();
        } else if !has_default("owns") {
            node["owns"] = json!("**");
        }
        if let Some(agent) = &self.agent {
            node["agent"] = json!(agent);
        } else if !has_default("agent") {
            node["agent"] = json!(only_agent(reader, agents)?);
        }
        let nodes = reader.parse(GENERATED_FILE, format!("{:#}", json!({"work": node})))?;
        reader.entries(&nodes, "the node")
    }

    /// Sets the task to the user's text as it is, with no placeholder filled in. The user's checks
    /// replace the default contract's, but what that contract protects stays protected.
    pub(super) fn apply_to(&self, reader: &mut Reader, node: &mut Node) {
        node.task = self.task.trim().into();
        node.issue = self.issue;
        node.kind = self.kind.unwrap_or(node.kind);
        if node.task.is_empty() || self.checks.iter().any(|check| check.trim().is_empty()) {
            reader.report(None, "the task or a check is empty");
        }
        if !self.folder.is_empty() {
            node.task += &format!("\n\nThis was asked in the folder {}.", self.folder);
        }
        if self.checks.is_empty() {
            return;
        }
        let contract = Arc::make_mut(&mut node.contract);
        contract.checks = self
            .checks
            .iter()
            .filter_map(|script| reader.check_argument(script.trim().into(), None, "a check"))
            .map(|script| Check::with_defaults(Command::Shell(script).in_folder(&self.folder)))
            .collect();
        contract.reviews.clear();
        contract.covers.clear();
    }
}

/// A pattern may begin with `..`. One that would leave the repository is left as it is, to be refused.
fn pattern_from_root(folder: &str, pattern: &str) -> String {
    let mut rest = pattern.strip_prefix('!').unwrap_or(pattern);
    if folder.is_empty() || rest.is_empty() || rest.starts_with('/') {
        return pattern.into();
    }
    let mut names: Vec<String> = folder.split('/').map(escape).collect();
    loop {
        let (first, others) = rest.split_once('/').unwrap_or((rest, ""));
        match first {
            "." => {}
            ".." if names.pop().is_some() => {}
            _ => break,
        }
        rest = others;
    }
    let sign = if pattern.starts_with('!') { "!" } else { "" };
    names.push(if rest.is_empty() { "**" } else { rest }.into());
    format!("{sign}{}", names.join("/"))
}

/// If exactly one agent is declared, the user needn't choose it.
fn only_agent<'a>(reader: &mut Reader, agents: &'a Agents) -> Option<&'a String> {
    match agents.declared.len() {
        0 => {
            let message = format!(
                "no agent is declared: give --agent claude or --agent codex, or put `agents` into \
                 {DEFAULTS_FILE}"
            );
            reader.fail(None, message)
        }
        1 => agents.declared.keys().next(),
        _ => reader.fail(None, "no agent is chosen: give --agent, or a default one"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_starts_in_the_folder() {
        for (pattern, from_root) in [
            ("src", r"a/\*/src"),
            ("!./*.md", r"!a/\*/*.md"),
            (".", r"a/\*/**"),
            ("../c", "a/c"),
            ("../../../c", "../c"),
        ] {
            assert_eq!(pattern_from_root("a/*", pattern), from_root);
        }
    }
}
