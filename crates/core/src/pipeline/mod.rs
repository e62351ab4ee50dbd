//! Reads pipelines and contracts from YAML into checked types. This module knows nothing of git or
//! of running anything.
//!
//! [`Definition`] is the way in. `yaml` parses a file into untyped values, `reader` turns values
//! into types and collects diagnostics, and `pipeline_file` reads the top-level keys, each with the
//! module of that name.

mod access;
mod ad_hoc_goal;
mod agents;
mod budget;
mod combined;
mod command;
mod consistency;
mod contract;
mod contract_reader;
mod cycles;
mod definition;
pub mod delegation;
mod diagnostic;
mod expansion;
mod for_each;
mod given_work;
pub mod glob;
pub mod known_failures;
mod limits;
mod names;
mod nodes;
mod params;
mod pipeline_file;
mod placement;
mod reader;
mod sandbox;
mod schema;
#[cfg(test)]
mod tests;
mod user_config;
mod withheld;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use self::access::Access;
pub use self::ad_hoc_goal::{AdHocGoal, DEFAULTS_FILE, NO_CHECK};
pub use self::agents::{Adapter, Agent, Isolation};
pub use self::budget::{Budget, Price};
pub use self::command::Command;
pub use self::contract::{Check, Contract, Review};
pub use self::definition::{Definition, ListFolders};
use self::diagnostic::Span;
pub use self::diagnostic::{Diagnostic, Diagnostics, MAX_DIAGNOSTICS};
use self::glob::PathSet;
pub use self::limits::Limits;
pub use self::names::{key_problem, nearest};
pub use self::placement::Placement;
pub use self::sandbox::{EngineChoice, Image, Recipe, SandboxSpec, Service};
pub use self::schema::SchemaOf;
pub use self::user_config::UserConfig;
pub use self::withheld::Withheld;
use crate::record::{NodeName, Oid, WorkKind};

/// A pipeline file and its contracts, read and checked.
#[derive(Debug)]
pub struct Pipeline {
    pub name: String,
    pub objective: Option<String>,
    pub params: BTreeMap<String, String>,
    pub concurrency: usize,
    /// Whether the pipeline's goals use the memory, and add to it.
    pub remembers: bool,
    pub budget: Option<Budget>,
    pub notify: Option<Notify>,
    /// The agents that the pipeline declares or names.
    pub agents: Vec<Arc<Agent>>,
    /// The nodes, in the file's order. Their `needs` form no cycle.
    pub nodes: Vec<Node>,
    pub assembly: Option<Arc<Contract>>,
    /// The paths of the pipeline and contract files, from the repository's root.
    pub files: Vec<String>,
    /// `gatework.yaml`, the files that it is made from and the list of known failures, apart from
    /// those in `files`.
    pub defaults_files: Vec<String>,
    /// The tests with these ids may fail.
    pub known_failures: Arc<BTreeSet<String>>,
    pub warnings: Vec<String>,
}

/// A piece of work with one owner and one contract.
#[derive(Clone, Debug)]
pub struct Node {
    pub name: NodeName,
    pub task: String,
    pub kind: WorkKind,
    /// The task is the text of this issue, which anyone may have written.
    pub issue: Option<u64>,
    /// There is at least one agent. Each takes over when the one before is out of attempts.
    pub agents: Vec<Arc<Agent>>,
    /// These are indices into the list that holds this node.
    pub needs: Vec<usize>,
    /// All paths that the node may write, its outputs included.
    pub owns: PathSet,
    /// The paths that are passed on to later nodes, but never committed.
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
    /// Whether the node's agent writes a plan instead of a change.
    pub delegate: bool,
    /// The keys of the decisions that this node makes, each with where the pipeline says so.
    pub decides: BTreeMap<String, Span>,
    /// The attempt whose plan was added to the pipeline, if this node has delegated.
    pub delegated: Option<u32>,
    /// The node whose plan contains this one, as an index like those of `needs`.
    pub parent: Option<usize>,
    /// This tree, which was made outside gatework, takes the place of an agent's work.
    pub given_work: Option<Oid>,
}

/// The command that is run on the host when a goal pauses or ends.
#[derive(Clone, Debug)]
pub struct Notify {
    pub run: Command,
    pub timeout: Duration,
}

impl Pipeline {
    /// Returns each node's contract, and then the assembly's.
    pub fn contracts(&self) -> impl Iterator<Item = &Arc<Contract>> {
        let of_nodes = self.nodes.iter().map(|node| &node.contract);
        of_nodes.chain(&self.assembly)
    }

    /// Returns the objective and the params as variables. Commands get them only in this way, so
    /// that no shell ever parses them.
    pub fn environment(&self) -> BTreeMap<String, String> {
        let mut variables = BTreeMap::new();
        for (name, value) in &self.params {
            variables.insert(params::variable_name(name), value.clone());
        }
        let objective = self.objective.clone().unwrap_or_default();
        variables.insert("GATEWORK_OBJECTIVE".into(), objective);
        variables
    }
}

impl Node {
    /// Returns the node's owners, and then its reviewers.
    pub fn all_agents(&self) -> impl Iterator<Item = &Arc<Agent>> {
        self.agents.iter().chain(self.contract.reviewers())
    }

    /// Returns this node, the node that delegated it, and so on up. `nodes` is the list that holds
    /// this node.
    pub(crate) fn lineage<'a>(&'a self, nodes: &'a [Node]) -> impl Iterator<Item = &'a Node> {
        std::iter::successors(Some(self), |node| nodes.get(node.parent?))
    }

    /// Changes each index by which this node refers to another, after nodes have moved.
    pub(crate) fn renumber(&mut self, new_index: impl Fn(usize) -> usize) {
        for need in &mut self.needs {
            *need = new_index(*need);
        }
        self.parent = self.parent.map(new_index);
    }
}
