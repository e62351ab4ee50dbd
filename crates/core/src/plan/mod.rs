//! A pipeline made ready to run: its order, who may write what, and the hashes of what it means.
//! Nothing here does I/O.

pub mod advice;
mod delegation;
mod graph;
mod key;
mod overlap;
mod owners;
mod rules;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub use delegation::expand;
use graph::Graph;
use indexmap::{IndexMap, IndexSet};
pub use key::SpecValues;
pub use overlap::{Overlap, overlap};
pub use rules::Rules;
pub use rules::Scope;

use crate::pipeline::glob::{PathSet, Pattern};
use crate::pipeline::{Agent, Budget, Contract, Image, Node, Notify, Pipeline, Review};
use crate::record::{Digest, Extent, NodeName, Oid, SpecHashes, View};

#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub objective: Option<String>,
    pub params: BTreeMap<String, String>,
    environment: BTreeMap<String, String>,
    pub concurrency: usize,
    pub remembers: bool,
    pub budget: Option<Budget>,
    pub notify: Option<Notify>,
    pub agents: Vec<Arc<Agent>>,
    /// In the plan's order.
    pub nodes: Vec<Node>,
    pub assembly: Option<Arc<Contract>>,
    pub graph: Graph,
    pub resolved: Resolved,
    pub warnings: Vec<String>,
    /// The pipeline and its contracts.
    pub own_files: PathSet,
    /// Hashes all that could change a verdict, and nothing that couldn't.
    pub shape: Digest,
    index: HashMap<NodeName, usize>,
    /// Each node's, then the assembly's.
    bases: Vec<SpecHashes>,
    environment_digest: Digest,
    /// The first subject of each distinct sandbox, by the hash of that.
    sandboxes: IndexMap<Digest, Subject>,
    build_files: PathSet,
    hidden: Vec<PathSet>,
    /// Each distinct `outputs`.
    outputs: Vec<PathSet>,
    /// Each distinct `protect`, with the nodes whose contracts have it.
    protectors: IndexMap<PathSet, Vec<usize>>,
}

/// What a pipeline refers to, which its YAML alone doesn't tell.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resolved {
    /// By the path of the Dockerfile.
    pub builds: BTreeMap<String, Build>,

    /// For each ref of a `diff_from`, the blob that holds the diff.
    pub diffs: BTreeMap<String, Oid>,
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Build {
    /// A tree of the Dockerfile and what it copies.
    pub context: Oid,
    /// The repository's paths that went into it.
    pub sources: Vec<String>,
}

/// Whose contract is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Node(usize),
    /// A node with `expect: fail`, once its tests must pass, on the whole tree.
    Green(usize),
    /// Only in a plan whose assembly has a contract.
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
    pub fn new(pipeline: Pipeline, resolved: Resolved) -> Self {
        let environment = pipeline.environment();
        let nodes = graph::ordered(pipeline.nodes);
        let contracts = || {
            nodes
                .iter()
                .map(|node| &node.contract)
                .chain(&pipeline.assembly)
        };
        let hidden = contracts()
            .map(|contract| &contract.hidden)
            .filter(|set| !set.is_empty());
        let mut protectors = IndexMap::<_, Vec<_>>::new();
        for (index, node) in nodes
            .iter()
            .enumerate()
            .filter(|(_, n)| !n.contract.protect.is_empty())
        {
            protectors
                .entry(node.contract.protect.clone())
                .or_default()
                .push(index);
        }
        let dockerfiles = contracts().filter_map(|contract| match &contract.sandbox.image {
            Image::Built(path) => Some(path),
            _ => None,
        });
        let copied = resolved.builds.values().flat_map(|build| &build.sources);
        let mut plan = Self {
            name: pipeline.name,
            objective: pipeline.objective,
            params: pipeline.params,
            environment_digest: Digest::of(environment.iter().flat_map(|(k, v)| [k, v])),
            environment,
            concurrency: pipeline.concurrency,
            remembers: pipeline.remembers,
            budget: pipeline.budget,
            notify: pipeline.notify,
            agents: pipeline.agents,
            graph: Graph::new(&nodes),
            warnings: pipeline.warnings,
            own_files: pipeline
                .files
                .iter()
                .map(|path| Pattern::literal(path))
                .collect(),
            build_files: dockerfiles
                .chain(copied)
                .map(|path| Pattern::literal(path))
                .collect(),
            hidden: IndexSet::<_>::from_iter(hidden.cloned())
                .into_iter()
                .collect(),
            protectors,
            outputs: IndexSet::<_>::from_iter(
                nodes
                    .iter()
                    .map(|node| &node.outputs)
                    .filter(|set| !set.is_empty()),
            )
            .into_iter()
            .cloned()
            .collect(),
            index: nodes
                .iter()
                .enumerate()
                .map(|(index, node)| (node.name.clone(), index))
                .collect(),
            nodes,
            assembly: pipeline.assembly,
            resolved,
            bases: Vec::new(),
            sandboxes: IndexMap::new(),
            shape: Digest::default(),
        };
        plan.bases = plan
            .subjects()
            .map(|subject| plan.compute_basis(subject))
            .collect();
        for subject in plan.subjects() {
            let sandbox = plan.spec_hashes(subject).sandbox;
            plan.sandboxes.entry(sandbox).or_insert(subject);
        }
        plan.shape = plan.compute_shape();
        plan
    }

    pub fn find(&self, name: &NodeName) -> Option<usize> {
        self.index.get(name).copied()
    }

    /// The node whose `decides` has this key.
    pub fn decider(&self, key: &str) -> Option<&Node> {
        self.nodes
            .iter()
            .find(|node| node.decides.contains_key(key))
    }

    /// The node, the one that delegated it, and so on up.
    pub fn lineage(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |node| self.nodes[*node].parent)
    }

    /// Whether the goal relies on its agents not seeing the checkout or the daemon's socket.
    pub fn needs_isolation(&self) -> bool {
        !self.hidden.is_empty() || self.nodes.iter().any(|node| node.approval)
    }

    /// Every node in order, then the assembly if it has a contract.
    pub fn subjects(&self) -> impl Iterator<Item = Subject> + use<> {
        let assembly = self.assembly.is_some().then_some(Subject::Assembly);
        (0..self.nodes.len()).map(Subject::Node).chain(assembly)
    }

    /// As whom a node's contract is checked in the assembly, and after landing.
    pub fn finished(&self, index: usize) -> Subject {
        let expects_failure = self.nodes[index]
            .contract
            .checks
            .iter()
            .any(|check| check.expects_failure);
        if expects_failure {
            Subject::Green(index)
        } else {
            Subject::Node(index)
        }
    }

    /// What is checked on the assembled tree, in order.
    pub fn assembled(&self) -> Vec<Subject> {
        self.subjects()
            .map(|subject| subject.node().map_or(subject, |index| self.finished(index)))
            .collect()
    }

    /// The blob of a node's `diff_from`.
    pub fn diff(&self, subject: Subject) -> Option<Oid> {
        self.resolved
            .diffs
            .get(self.nodes[subject.node()?].diff_from.as_ref()?)
            .copied()
    }

    /// What a subject's agent and checks get, of the objective, params and item.
    pub fn variables(&self, subject: Subject) -> BTreeMap<String, String> {
        let item = self
            .contract(subject)
            .item
            .clone()
            .map(|item| ("GATEWORK_ITEM".into(), item));
        self.environment.clone().into_iter().chain(item).collect()
    }

    pub fn name_of(&self, subject: Subject) -> Option<&NodeName> {
        subject.node().map(|index| &self.nodes[index].name)
    }

    pub fn contract(&self, subject: Subject) -> &Contract {
        match (subject, &self.assembly) {
            (Subject::Node(index) | Subject::Green(index), _) => &self.nodes[index].contract,
            (Subject::Assembly, Some(contract)) => contract,
            (Subject::Assembly, None) => {
                unreachable!("`subjects` has no assembly without a contract")
            }
        }
    }

    pub fn spec_hashes(&self, subject: Subject) -> SpecHashes {
        self.bases[subject.node().unwrap_or(self.nodes.len())]
    }

    /// Stands for all the subjects that share a sandbox.
    pub fn first_with_sandbox_of(&self, subject: Subject) -> Subject {
        self.sandboxes[&self.spec_hashes(subject).sandbox]
    }

    /// One subject for each distinct sandbox.
    pub fn sandboxes(&self) -> impl Iterator<Item = Subject> {
        self.sandboxes.values().copied()
    }

    /// The task, contract and sandbox, whose hashes are the basis.
    pub fn facets(&self, subject: Subject) -> [SpecValues; 3] {
        let task = |index: usize| {
            SpecValues::of_task(&self.nodes[index], self.objective.as_deref(), &self.params)
        };
        let contract = self.contract(subject);
        [
            subject.node().map(task).unwrap_or_default(),
            SpecValues::of_contract(contract, self.diff(subject)),
            SpecValues::of_sandbox(&contract.sandbox, &self.resolved.builds),
        ]
    }

    /// Two gates with the same key are the same question.
    pub fn gate_key(&self, subject: Subject, view: View, extent: Extent) -> Digest {
        let spec_hashes = self.spec_hashes(subject);
        let mut extent: String = match extent {
            Extent::Whole => "whole".into(),
            Extent::UpTo(last) => format!("up to {last}"),
            Extent::Before => "before".into(),
        };
        extent.extend(matches!(subject, Subject::Green(_)).then_some(", green"));
        extent.extend(
            view.removed
                .map(|files| format!(", warmed without {files}")),
        );
        Digest::of([
            view.open.0.as_bytes(),
            view.widest().0.as_bytes(),
            spec_hashes.contract.as_ref(),
            spec_hashes.sandbox.as_ref(),
            self.environment_digest.as_ref(),
            extent.as_bytes(),
        ])
    }

    /// Two reviews with the same key are the same question. The tree that the diff is put on is
    /// left out, so that a merge onto new inputs asks nobody.
    pub fn review_key(&self, subject: Subject, review: &Review, patch: Digest) -> Digest {
        let task = subject.node().map(|index| &self.nodes[index].task);
        Digest::of([
            patch,
            Digest::of([&review.rubric, &review.agent.name]),
            Digest::of(task),
            // These hold the objective.
            Digest::of(
                self.variables(subject)
                    .iter()
                    .flat_map(|(name, value)| [name, value]),
            ),
        ])
    }

    fn compute_basis(&self, subject: Subject) -> SpecHashes {
        let [task, contract, sandbox] = self.facets(subject).map(|facets| facets.digest());
        SpecHashes {
            task,
            contract,
            sandbox,
        }
    }

    fn compute_shape(&self) -> Digest {
        let mut parts = Vec::from_iter(self.subjects().map(|subject| {
            let spec_hashes = self.spec_hashes(subject);
            let node = subject.node().map(|index| {
                let node = &self.nodes[index];
                let mut needs =
                    Vec::from_iter(node.needs.iter().map(|n| self.nodes[*n].name.as_str()));
                needs.sort_unstable();
                Digest::of([
                    Digest::of([
                        node.name.as_str(),
                        if node.approval { "approval" } else { "" },
                    ]),
                    Digest::of(needs),
                    node.inputs
                        .as_ref()
                        .map(|set| Digest::of(set.patterns()))
                        .unwrap_or_default(),
                ])
            });
            Digest::of([
                node.unwrap_or_default(),
                spec_hashes.task,
                spec_hashes.contract,
                spec_hashes.sandbox,
            ])
        }));
        parts.sort_unstable();
        parts.push(Digest::of(self.own_files.patterns()));
        Digest::of(parts)
    }
}
