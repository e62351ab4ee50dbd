//! Which paths a node may change, and which its gate sees.

use super::{Plan, Subject};
use crate::pipeline::glob::{PathSet, Reach};
use crate::pipeline::{Contract, Node};
use crate::record::Breach;

/// The paths that one node may change.
pub struct Rules<'a> {
    /// Its own, and those of each node that delegated it. A path must be in all of them.
    pub owns: Vec<&'a PathSet>,
    pub protected: Vec<&'a PathSet>,
    /// Apart from `protected`, since a brief doesn't name these.
    pub hidden: &'a [PathSet],
    /// Its own outputs, which count even where git ignores them.
    pub outputs: &'a PathSet,
    /// Every node's. A change to another's could never be committed.
    pub all_outputs: &'a [PathSet],
}

impl Rules<'_> {
    pub fn is_owned(&self, path: &[u8]) -> bool {
        self.owns.iter().all(|set| set.matches(path))
    }

    pub fn breach(&self, path: &[u8]) -> Option<Breach> {
        let foreign = self
            .all_outputs
            .iter()
            .filter(|_| !self.outputs.matches(path));
        if self
            .protected
            .iter()
            .copied()
            .chain(self.hidden)
            .chain(foreign)
            .any(|set| set.matches(path))
        {
            Some(Breach::Protected)
        } else {
            (!self.is_owned(path)).then_some(Breach::NotOwned)
        }
    }
}

/// A part of a tree: what any of `keep` matches, less what any of `drop` does.
#[derive(Clone, Default)]
pub struct Scope<'a> {
    /// None keeps everything.
    pub keep: Option<Vec<&'a PathSet>>,
    pub drop: Vec<&'a PathSet>,
    /// Dropped too, except for what `spared` matches.
    pub outputs: &'a [PathSet],
    pub spared: Vec<&'a PathSet>,
}

impl Scope<'_> {
    pub fn matches(&self, path: &[u8]) -> bool {
        let any = |sets: &[&PathSet]| sets.iter().any(|set| set.matches(path));
        self.keep.as_deref().is_none_or(any)
            && !any(&self.drop)
            && (!self.outputs.iter().any(|set| set.matches(path)) || any(&self.spared))
    }

    pub fn reach(&self, folder: &[u8]) -> Reach {
        let widest = |sets: &[&PathSet]| {
            sets.iter()
                .map(|set| set.reach(folder))
                .max()
                .unwrap_or(Reach::Nothing)
        };
        match (
            self.keep.as_deref().map_or(Reach::All, widest),
            widest(&self.drop),
        ) {
            (Reach::Nothing, _) | (_, Reach::All) => Reach::Nothing,
            (Reach::All, Reach::Nothing)
                if self
                    .outputs
                    .iter()
                    .all(|set| set.reach(folder) == Reach::Nothing) =>
            {
                Reach::All
            }
            _ => Reach::Some,
        }
    }
}

impl Plan {
    /// A contract's `protect` spares the nodes that its own node needs, since they may be writing
    /// its tests. It never spares its own children, and in a repair of the assembly it spares
    /// nobody. What an agent's plan protects binds only the nodes of that plan.
    pub fn rules(&self, node: usize, repair: bool) -> Rules<'_> {
        let is_below = |elder: usize| self.graph.descendants[elder].contains(&node);
        let binds = |protector: &usize| {
            (repair || is_below(*protector) || !self.graph.needed[*protector].contains(node))
                && self.nodes[*protector].parent.is_none_or(is_below)
        };
        let binding = self
            .protectors
            .iter()
            .filter(|(_, nodes)| nodes.iter().any(binds));
        let assembly = self.assembly.iter().map(|contract| &contract.protect);
        let for_all = [&self.own_files, &self.build_files]
            .into_iter()
            .chain(assembly);
        Rules {
            owns: self
                .lineage(node)
                .map(|elder| &self.nodes[elder].owns)
                .collect(),
            protected: for_all.chain(binding.map(|(set, _)| set)).collect(),
            hidden: &self.hidden,
            outputs: &self.nodes[node].outputs,
            all_outputs: &self.outputs,
        }
    }

    pub fn is_output(&self, path: &[u8]) -> bool {
        self.outputs.iter().any(|set| set.matches(path))
    }

    /// All that some contract protects or hides, where no layer may leave a file.
    pub fn guarded(&self) -> Vec<PathSet> {
        let assembly = self.assembly.iter().map(|contract| &contract.protect);
        self.protectors
            .keys()
            .chain(assembly)
            .chain(&self.hidden)
            .chain([&self.own_files])
            .cloned()
            .collect()
    }

    /// What a workspace holds.
    pub fn workspace_scope(&self) -> Scope<'_> {
        Scope {
            drop: self.hidden.iter().collect(),
            ..Scope::default()
        }
    }

    /// What of the base `warm` and `diff_from` see.
    pub fn base_scope(&self) -> Scope<'_> {
        Scope {
            drop: self.hidden.iter().chain([&self.own_files]).collect(),
            ..Scope::default()
        }
    }

    /// Whether a change of the base at this path could change the node's view, or get in the way of its work.
    pub fn concerns(&self, index: usize, path: &[u8]) -> bool {
        let node = &self.nodes[index];
        let Some(inputs) = node
            .inputs
            .as_ref()
            .filter(|_| self.finished(index) == Subject::Node(index))
        else {
            return true;
        };
        // A file may stand where a folder must, and the other way round.
        let parents = || {
            path.iter()
                .enumerate()
                .filter(|(_, byte)| **byte == b'/')
                .map(|(at, _)| &path[..at])
        };
        self.viewed(Some(node), &node.contract, inputs)
            .any(|set| set.matches(path) || set.reach(path) != Reach::Nothing)
            || parents().any(|parent| node.owns.matches(parent))
    }

    fn viewed<'a>(
        &'a self,
        node: Option<&'a Node>,
        contract: &'a Contract,
        inputs: &'a PathSet,
    ) -> impl Iterator<Item = &'a PathSet> {
        let prepared = contract.sandbox.prepare.iter().map(|recipe| &recipe.inputs);
        [inputs, &contract.protect, &contract.hidden]
            .into_iter()
            .chain(self.with_needs(node).map(|node| &node.owns))
            .chain(prepared)
    }

    fn with_needs<'a>(&'a self, node: Option<&'a Node>) -> impl Iterator<Item = &'a Node> {
        node.into_iter().chain(
            node.into_iter()
                .flat_map(|node| &node.needs)
                .map(|need| &self.nodes[*need]),
        )
    }

    /// What the visible checks get and, if there are any, what the hidden ones do.
    pub fn view_scopes(&self, subject: Subject) -> (Scope<'_>, Option<Scope<'_>>) {
        let (contract, node) = (
            self.contract(subject),
            subject.node().map(|index| &self.nodes[index]),
        );
        let inputs = node
            .and_then(|node| node.inputs.as_ref())
            .filter(|_| !matches!(subject, Subject::Green(_)));
        let keep = inputs.map(|inputs| self.viewed(node, contract, inputs).collect());
        let spared = self.with_needs(node).map(|node| &node.outputs).collect();
        let full = Scope {
            keep,
            drop: vec![&self.own_files],
            outputs: &self.outputs,
            spared,
        };
        let mut open = full.clone();
        open.drop.extend(&self.hidden);
        (
            open,
            contract
                .checks
                .iter()
                .any(|check| check.hidden)
                .then_some(full),
        )
    }
}
