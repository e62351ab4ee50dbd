//! Pipelines and contracts, from YAML to checked types. It knows nothing of git or of running.

mod agents;
mod budget;
mod contract;
pub mod delegation;
mod expansion;
#[cfg(test)]
mod expansion_tests;
mod fanout;
pub mod glob;
mod mistake;
mod nodes;
mod placement;
mod reader;
mod roles;
mod sandbox;
mod schema;
mod sentence;
mod source;
#[cfg(test)]
mod tests;
mod top;
mod yaml;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use agents::{Adapter, Agent, Isolation};
pub use budget::{Budget, Price};
pub use contract::{Check, Contract, Review};
use glob::PathSet;
pub use mistake::{Diagnostic, Diagnostics, MAX_LISTED, nearest};
pub use nodes::key_problem;
pub use placement::Placement;
pub use sandbox::{EngineChoice, Image, Recipe, SandboxSpec, Service};
pub use schema::SchemaOf;
pub use sentence::{AdHocGoal, DEFAULTS_FILE, NO_CHECK};
pub use source::{Definition, Folders, decode};

use crate::record::NodeName;

#[derive(Debug)]
pub struct Pipeline {
    pub name: String,
    pub objective: Option<String>,
    pub params: BTreeMap<String, String>,
    pub concurrency: usize,
    /// Whether its goals use the memory, and add to it.
    pub remembers: bool,
    pub budget: Option<Budget>,
    pub notify: Option<Notify>,
    /// Those that it declares or names.
    pub agents: Vec<Arc<Agent>>,
    /// In the file's order. `needs` has no cycle.
    pub nodes: Vec<Node>,
    pub assembly: Option<Arc<Contract>>,
    /// The pipeline and contract files, from the repository's root.
    pub files: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: NodeName,
    pub task: String,
    /// Never empty. Each takes over when the one before is out of attempts.
    pub agents: Vec<Arc<Agent>>,
    /// Indices into the list that holds this node.
    pub needs: Vec<usize>,
    /// All that it may write, its outputs included.
    pub owns: PathSet,
    /// What is passed on but never committed.
    pub outputs: PathSet,
    pub setup: Option<Command>,
    pub diff_from: Option<String>,
    /// None means that the view is the whole tree.
    pub inputs: Option<PathSet>,
    pub locks: Vec<String>,
    pub contract: Arc<Contract>,
    pub attempts: u32,
    pub timeout: Duration,
    pub approval: bool,
    pub allow_empty: bool,
    pub drop_strays: bool,
    pub redo_on_stale: bool,
    pub budget: Option<Budget>,
    /// Its agent gives a plan, not a change.
    pub delegate: bool,
    /// The keys of the decisions that are its to make.
    pub decides: BTreeMap<String, mistake::Place>,
    /// The attempt whose plan is grafted on.
    pub delegated: Option<u32>,
    /// The node whose plan has this one, as an index like those of `needs`.
    pub parent: Option<usize>,
}

/// What is run on the host when a goal pauses or ends.
#[derive(Clone, Debug)]
pub struct Notify {
    pub run: Command,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Shell(String),
    Exec(Vec<String>),
}

impl Pipeline {
    pub fn contracts(&self) -> impl Iterator<Item = &Arc<Contract>> {
        self.nodes
            .iter()
            .map(|node| &node.contract)
            .chain(&self.assembly)
    }

    /// How the objective and params reach commands: never by way of a shell's parser.
    pub fn environment(&self) -> BTreeMap<String, String> {
        let objective = (
            "GATEWORK_OBJECTIVE".into(),
            self.objective.clone().unwrap_or_default(),
        );
        let params = self
            .params
            .iter()
            .map(|(name, value)| (param_variable(name), value.clone()));
        params.chain([objective]).collect()
    }
}

impl Node {
    /// Its owners and its reviewers.
    pub fn all_agents(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.agents.iter().chain(self.contract.reviewers())
    }
}

fn param_variable(name: &str) -> String {
    format!("GATEWORK_PARAM_{}", name.to_uppercase().replace('-', "_"))
}

impl Command {
    pub fn argv(&self) -> Vec<String> {
        match self {
            Self::Shell(script) => vec!["/bin/sh".into(), "-c".into(), script.clone()],
            Self::Exec(words) => words.clone(),
        }
    }

    /// With more arguments, which no shell parses.
    pub fn argv_with(&self, more: Vec<String>) -> Vec<String> {
        match self {
            Self::Shell(script) if !more.is_empty() => [
                Self::Shell(format!("{script} \"$@\"")).argv(),
                vec!["sh".into()],
                more,
            ]
            .concat(),
            _ => [self.argv(), more].concat(),
        }
    }
}

/// As one would type it into a shell.
impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shell(script) => f.write_str(script),
            Self::Exec(words) => f.write_str(
                &Vec::from_iter(words.iter().map(|word| crate::text::shell_word(word))).join(" "),
            ),
        }
    }
}
