//! Makes a pipeline ready to run: the order of its nodes, who may write what, and the hashes of
//! what it means. Nothing here does I/O.

pub mod advice;
mod delegation;
mod graph;
mod hashes;
mod order;
mod overlap;
mod owner_index;
mod rules;
mod scope;
mod spec_values;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde::{Deserialize, Serialize};

pub use self::delegation::expand;
use self::graph::Graph;
pub use self::overlap::{Overlap, overlap};
pub use self::rules::Rules;
pub use self::scope::Scope;
pub use self::spec_values::SpecValues;
use crate::pipeline::glob::{PathSet, Pattern};
use crate::pipeline::{Agent, Budget, Contract, Image, Node, Notify, Pipeline};
use crate::record::{Digest, NodeName, Oid, SpecHashes};

/// A pipeline with its nodes in order, and all that follows from them worked out once.
#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub objective: Option<String>,
    pub params: BTreeMap<String, String>,
    pub concurrency: usize,
    pub remembers: bool,
    pub budget: Option<Budget>,
    pub notify: Option<Notify>,
    pub agents: Vec<Arc<Agent>>,
    /// Each node comes after all that it needs.
    pub nodes: Vec<Node>,
    pub assembly: Option<Arc<Contract>>,
    pub graph: Graph,
    pub resolved: Resolved,
    pub warnings: Vec<String>,
    /// The tests with these ids may fail.
    pub known_failures: Arc<BTreeSet<String>>,
    /// The pipeline file and its contract files.
    pub own_files: PathSet,
    /// The same files, as a list of paths.
    pub files: Vec<String>,
    /// This hashes all that could change a verdict, and nothing that couldn't.
    pub shape: Digest,
    node_indices: HashMap<NodeName, usize>,
    /// The objective and the params, as variables.
    environment: BTreeMap<String, String>,
    environment_digest: Digest,
    /// The hashes of each node, and then those of the assembly.
    spec_hashes: Vec<SpecHashes>,
    /// The first subject that uses each distinct sandbox, by the sandbox's hash.
    sandboxes: IndexMap<Digest, Subject>,
    /// The Dockerfiles, and the files that they copy.
    build_files: PathSet,
    /// Each distinct `hidden` of any contract.
    hidden: Vec<PathSet>,
    /// Each distinct `approval` of any contract.
    approval_paths: Vec<PathSet>,
    /// Each distinct `outputs` of any node.
    outputs: Vec<PathSet>,
    /// The files that judge the repository's ad hoc goals. They stay in views, unlike `own_files`.
    defaults_files: PathSet,
    /// Each distinct `protect`, with the nodes whose contracts have it.
    protectors: IndexMap<PathSet, Vec<usize>>,
}

/// What a pipeline refers to in the repository, which its YAML alone doesn't tell.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resolved {
    /// Each build, by the path of its Dockerfile.
    pub builds: BTreeMap<String, Build>,
    /// The blob that holds the diff, for each ref of a `diff_from`.
    pub diffs: BTreeMap<String, Oid>,
}

/// The files from which an image is built.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Build {
    /// A tree of the Dockerfile and what it copies.
    pub context: Oid,
    /// The repository's paths that went into that tree.
    pub sources: Vec<String>,
}

/// Says whose contract a gate checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Node(usize),
    /// A node with `expect: fail`, at the point where its tests must pass on the whole tree.
    Green(usize),
    /// This occurs only in a plan whose assembly has a contract.
    Assembly,
}

impl Subject {
    pub fn node(self) -> Option<usize> {
        match self {
            Self::Node(index) | Self::Green(index) => Some(index),
            Self::Assembly => None,
        }
    }
}

impl Plan {
    pub fn new(mut pipeline: Pipeline, resolved: Resolved) -> Self {
        pipeline.nodes = order::sort_topologically(pipeline.nodes);
        let nodes = &pipeline.nodes;
        let environment = pipeline.environment();
        let mut plan = Self {
            graph: Graph::new(nodes),
            node_indices: node_indices(nodes),
            own_files: literal_paths(&pipeline.files),
            defaults_files: literal_paths(&pipeline.defaults_files),
            build_files: build_files(&pipeline, &resolved),
            hidden: distinct_sets(pipeline.contracts().map(|contract| &contract.hidden)),
            approval_paths: distinct_sets(pipeline.contracts().map(|contract| &contract.approval)),
            outputs: distinct_sets(nodes.iter().map(|node| &node.outputs)),
            protectors: protectors(nodes),
            environment_digest: Digest::of_map(&environment),
            environment,
            files: pipeline.files,
            name: pipeline.name,
            objective: pipeline.objective,
            params: pipeline.params,
            concurrency: pipeline.concurrency,
            remembers: pipeline.remembers,
            budget: pipeline.budget,
            notify: pipeline.notify,
            agents: pipeline.agents,
            nodes: pipeline.nodes,
            assembly: pipeline.assembly,
            warnings: pipeline.warnings,
            known_failures: pipeline.known_failures,
            resolved,
            spec_hashes: Vec::new(),
            sandboxes: IndexMap::new(),
            shape: Digest::default(),
        };
        for subject in plan.subjects() {
            let hashes = plan.compute_spec_hashes(subject);
            plan.spec_hashes.push(hashes);
            plan.sandboxes.entry(hashes.sandbox).or_insert(subject);
        }
        plan.shape = plan.compute_shape();
        plan
    }

    pub fn find(&self, name: &NodeName) -> Option<usize> {
        self.node_indices.get(name).copied()
    }

    /// Returns the node whose `decides` has this key.
    pub fn decider(&self, key: &str) -> Option<&Node> {
        self.nodes
            .iter()
            .find(|node| node.decides.contains_key(key))
    }

    /// Returns the node, the one that delegated it, and so on up.
    pub fn lineage(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |node| self.nodes[*node].parent)
    }

    /// Returns every node in order, and then the assembly if it has a contract.
    pub fn subjects(&self) -> impl Iterator<Item = Subject> + use<> {
        let assembly = self.assembly.as_ref().map(|_| Subject::Assembly);
        (0..self.nodes.len()).map(Subject::Node).chain(assembly)
    }

    /// Returns the subject as which a node's contract is checked in the assembly and after landing.
    pub fn finished(&self, index: usize) -> Subject {
        if self.nodes[index].contract.expects_failure() {
            Subject::Green(index)
        } else {
            Subject::Node(index)
        }
    }

    /// Returns the subjects that are checked on the assembled tree, in order.
    pub fn assembled(&self) -> Vec<Subject> {
        let subjects = self.subjects().map(|subject| match subject.node() {
            Some(index) => self.finished(index),
            None => subject,
        });
        subjects.collect()
    }

    /// Returns the blob of a node's `diff_from`.
    pub fn diff(&self, subject: Subject) -> Option<Oid> {
        let from = self.node_of(subject)?.diff_from.as_ref()?;
        self.resolved.diffs.get(from).copied()
    }

    /// Returns the objective, the params and the item, as a subject's agent and checks get them.
    pub fn variables(&self, subject: Subject) -> BTreeMap<String, String> {
        let mut variables = self.environment.clone();
        if let Some(item) = &self.contract(subject).item {
            variables.insert("GATEWORK_ITEM".into(), item.clone());
        }
        variables
    }

    pub fn name_of(&self, subject: Subject) -> Option<&NodeName> {
        self.node_of(subject).map(|node| &node.name)
    }

    fn node_of(&self, subject: Subject) -> Option<&Node> {
        subject.node().map(|index| &self.nodes[index])
    }

    pub fn contract(&self, subject: Subject) -> &Contract {
        match self.node_of(subject) {
            Some(node) => &node.contract,
            None => self
                .assembly
                .as_ref()
                .expect("only an assembly with a contract is a subject"),
        }
    }

    /// Returns the subject that stands for all those that share this one's sandbox.
    pub fn first_with_sandbox_of(&self, subject: Subject) -> Subject {
        self.sandboxes[&self.spec_hashes(subject).sandbox]
    }

    /// Returns one subject for each distinct sandbox.
    pub fn sandboxes(&self) -> impl Iterator<Item = Subject> {
        self.sandboxes.values().copied()
    }
}

fn node_indices(nodes: &[Node]) -> HashMap<NodeName, usize> {
    let names = nodes.iter().map(|node| node.name.clone());
    names.zip(0..).collect()
}

fn literal_paths<'a>(paths: impl IntoIterator<Item = &'a String>) -> PathSet {
    paths
        .into_iter()
        .map(|path| Pattern::literal(path))
        .collect()
}

fn build_files(pipeline: &Pipeline, resolved: &Resolved) -> PathSet {
    let dockerfiles = pipeline
        .contracts()
        .filter_map(|contract| match &contract.sandbox.image {
            Image::Built(path) => Some(path),
            _ => None,
        });
    let copied = resolved.builds.values().flat_map(|build| &build.sources);
    literal_paths(dockerfiles.chain(copied))
}

/// Leaves out the sets that are empty or that repeat, and keeps the order of the rest.
fn distinct_sets<'a>(sets: impl Iterator<Item = &'a PathSet>) -> Vec<PathSet> {
    let distinct: IndexSet<_> = sets.filter(|set| !set.is_empty()).collect();
    distinct.into_iter().cloned().collect()
}

fn protectors(nodes: &[Node]) -> IndexMap<PathSet, Vec<usize>> {
    let mut protectors = IndexMap::<_, Vec<_>>::new();
    for (index, node) in nodes.iter().enumerate() {
        let protect = &node.contract.protect;
        if !protect.is_empty() {
            protectors.entry(protect.clone()).or_default().push(index);
        }
    }
    protectors
}
