//! Decides which part of a tree a workspace or a gate gets.

use bstr::ByteSlice;

use super::{Plan, Subject};
use crate::pipeline::Node;
use crate::pipeline::glob::{PathSet, Reach};
use crate::record::Digest;

/// A part of a tree: what any of `keep` matches, less what any of `drop` matches.
#[derive(Clone, Default)]
pub struct Scope<'a> {
    /// None keeps everything.
    pub keep: Option<Vec<&'a PathSet>>,
    pub drop: Vec<&'a PathSet>,
    /// Outputs are dropped too, except for those that `kept_outputs` matches.
    pub outputs: &'a [PathSet],
    pub kept_outputs: Vec<&'a PathSet>,
}

impl Scope<'_> {
    pub fn matches(&self, path: &[u8]) -> bool {
        let is_in_any = |sets: &[&PathSet]| sets.iter().any(|set| set.matches(path));
        if !self.keep.as_deref().is_none_or(is_in_any) || is_in_any(&self.drop) {
            return false;
        }
        let is_output = self.outputs.iter().any(|set| set.matches(path));
        !is_output || is_in_any(&self.kept_outputs)
    }

    /// Two scopes with the same hash and the same `keep` match the same paths.
    pub fn digest_of_exclusions(&self) -> Digest {
        let outputs: Vec<&PathSet> = self.outputs.iter().collect();
        let lists = [&self.drop, &outputs, &self.kept_outputs];
        Digest::of(lists.map(|sets| {
            let sets = sets.iter().filter(|set| !set.is_empty());
            Digest::of(sets.map(|set| Digest::of(set.patterns())))
        }))
    }

    pub fn reach(&self, folder: &[u8]) -> Reach {
        let widest = |sets: &[&PathSet]| Reach::widest(sets.iter().map(|set| set.reach(folder)));
        let kept = self.keep.as_deref().map_or(Reach::All, widest);
        let reach = kept.without(widest(&self.drop));
        let may_be_inside = |set: &PathSet| set.reach(folder) != Reach::Nothing;
        if reach == Reach::All && self.outputs.iter().any(may_be_inside) {
            return Reach::Some;
        }
        reach
    }
}

impl Plan {
    /// Returns what a workspace holds.
    pub fn workspace_scope(&self) -> Scope<'_> {
        Scope {
            drop: self.hidden.iter().collect(),
            ..Scope::default()
        }
    }

    /// Returns what `warm` and `diff_from` see of the base.
    pub fn base_scope(&self) -> Scope<'_> {
        Scope {
            drop: self.hidden.iter().chain([&self.own_files]).collect(),
            ..Scope::default()
        }
    }

    /// Returns what the visible checks get and, if there are hidden checks, what those get.
    pub fn view_scopes(&self, subject: Subject) -> (Scope<'_>, Option<Scope<'_>>) {
        let mut full = Scope {
            drop: vec![&self.own_files],
            outputs: &self.outputs,
            ..Scope::default()
        };
        if let Some(node) = self.node_of(subject) {
            full.kept_outputs = self.with_needs(node).map(|it| &it.outputs).collect();
            full.keep = self.declared_paths(subject).map(Iterator::collect);
        }
        let mut visible = full.clone();
        visible.drop.extend(&self.hidden);
        if self
            .contract(subject)
            .checks
            .iter()
            .any(|check| check.hidden)
        {
            (visible, Some(full))
        } else {
            (visible, None)
        }
    }

    /// Whether a change of the base at this path could change the node's view, or get in the way of
    /// its work.
    pub fn concerns(&self, index: usize, path: &[u8]) -> bool {
        let Some(mut declared) = self.declared_paths(self.finished(index)) else {
            return true;
        };
        if path.ends_with(b".gitattributes") || path == b".gitmodules" {
            return true;
        }
        // A file may stand where a folder must, and the other way round.
        let owns = &self.nodes[index].owns;
        declared.any(|set| set.matches(path) || set.reach(path) != Reach::Nothing)
            || path
                .find_iter("/")
                .any(|slash| owns.matches(&path[..slash]))
    }

    /// Whether any gate of the goal, or its `prepare` or `warm`, may see this path or one below it.
    pub fn is_in_any_view(&self, path: &[u8]) -> bool {
        let reaches = |set: &PathSet| set.matches(path) || set.reach(path) != Reach::Nothing;
        self.subjects().any(|subject| {
            let sandbox = &self.contract(subject).sandbox;
            let has_layers = sandbox.prepare.is_some() || sandbox.warm.is_some();
            let declared = self.declared_paths(subject);
            has_layers || declared.is_none_or(|mut declared| declared.any(reaches))
        })
    }

    /// Returns each distinct `hidden` of any contract.
    pub fn hidden(&self) -> &[PathSet] {
        &self.hidden
    }

    /// Returns the sets that make up the view of a node with `inputs`. It returns None for a
    /// subject whose view is the whole tree.
    fn declared_paths(&self, subject: Subject) -> Option<impl Iterator<Item = &PathSet>> {
        let Subject::Node(index) = subject else {
            return None;
        };
        let node = &self.nodes[index];
        let contract = &node.contract;
        let named = [node.inputs.as_ref()?, &contract.protect, &contract.hidden];
        let owned = self.with_needs(node).map(|it| &it.owns);
        let prepared = contract.sandbox.prepare.iter().map(|recipe| &recipe.inputs);
        Some(named.into_iter().chain(owned).chain(prepared))
    }

    /// Returns the node, and then the nodes that it needs directly.
    fn with_needs<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Node> {
        let needs = node.needs.iter().map(|need| &self.nodes[*need]);
        std::iter::once(node).chain(needs)
    }
}
