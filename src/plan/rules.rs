//! Which paths a node may change, and which its gate sees.

use super::{Plan, Subject};
use crate::pipeline::glob::{PathSet, Reach};
use crate::record::Breach;

/// The paths that one node may change.
pub struct Rules<'a> {
    pub owns: &'a PathSet,
    pub protected: Vec<&'a PathSet>,
    /// Apart from `protected`, since a brief doesn't name these.
    pub hidden: &'a [PathSet],
}

impl Rules<'_> {
    pub fn breach(&self, path: &[u8]) -> Option<Breach> {
        if self.protected.iter().copied().chain(self.hidden).any(|set| set.matches(path)) {
            Some(Breach::Protected)
        } else {
            (!self.owns.matches(path)).then_some(Breach::NotOwned)
        }
    }
}

/// A part of a tree: what any of `keep` matches, less what any of `drop` does.
#[derive(Clone, Default)]
pub struct Scope<'a> {
    /// None keeps everything.
    pub keep: Option<Vec<&'a PathSet>>,
    pub drop: Vec<&'a PathSet>,
}

impl Scope<'_> {
    pub fn matches(&self, path: &[u8]) -> bool {
        let any = |sets: &[&PathSet]| sets.iter().any(|set| set.matches(path));
        self.keep.as_deref().is_none_or(any) && !any(&self.drop)
    }

    pub fn reach(&self, folder: &[u8]) -> Reach {
        let widest = |sets: &[&PathSet]| {
            sets.iter().map(|set| set.reach(folder)).max().unwrap_or(Reach::Nothing)
        };
        match (self.keep.as_deref().map_or(Reach::All, widest), widest(&self.drop)) {
            (Reach::Nothing, _) | (_, Reach::All) => Reach::Nothing,
            (Reach::All, Reach::Nothing) => Reach::All,
            _ => Reach::Some,
        }
    }
}

impl Plan {
    /// A contract's `protect` spares the nodes that its own node needs, since they may be writing
    /// its tests. In a repair of the assembly it spares nobody.
    pub fn rules(&self, node: usize, repair: bool) -> Rules<'_> {
        let binding = self.protectors.iter().filter(|(_, nodes)| {
            repair || nodes.iter().any(|protector| !self.graph.needed[*protector].contains(node))
        });
        let assembly = self.assembly.iter().map(|contract| &contract.protect);
        let for_all = [&self.own_files, &self.build_files].into_iter().chain(assembly);
        Rules {
            owns: &self.nodes[node].owns,
            protected: for_all.chain(binding.map(|(set, _)| set)).collect(),
            hidden: &self.hidden,
        }
    }

    /// What a workspace holds.
    pub fn workspace_scope(&self) -> Scope<'_> {
        Scope { keep: None, drop: self.hidden.iter().collect() }
    }

    /// What the visible checks get and, if there are any, what the hidden ones do.
    pub fn view_scopes(&self, subject: Subject) -> (Scope<'_>, Option<Scope<'_>>) {
        let contract = self.contract(subject);
        let keep = subject.node().map(|index| &self.nodes[index]).and_then(|node| {
            let own = [node.inputs.as_ref()?, &node.owns, &contract.protect, &contract.hidden];
            let needed = node.needs.iter().map(|need| &self.nodes[*need].owns);
            Some(own.into_iter().chain(needed).collect())
        });
        let full = Scope { keep, drop: vec![&self.own_files] };
        let mut open = full.clone();
        open.drop.extend(&self.hidden);
        (open, contract.checks.iter().any(|check| check.hidden).then_some(full))
    }
}
