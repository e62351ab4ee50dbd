//! Decides which paths a node may change.

use super::Plan;
use crate::pipeline::glob::PathSet;
use crate::record::Breach;

/// The paths that one node may change.
pub struct Rules<'a> {
    /// The node's `owns`, and that of each node that delegated it. A path must be in all of them.
    pub owns: Vec<&'a PathSet>,
    pub protected: Vec<&'a PathSet>,
    /// These are kept apart from `protected`, since a brief must not name them.
    pub hidden: &'a [PathSet],
    /// The node's own outputs, which count even where git ignores them.
    pub outputs: &'a PathSet,
    /// Every node's outputs. A change to another node's output could never be committed.
    pub all_outputs: &'a [PathSet],
    /// The `junit` reports of the node's checks. An agent that runs a check makes one, which is no work.
    pub test_reports: Vec<&'a PathSet>,
}

impl Rules<'_> {
    pub fn is_owned(&self, path: &[u8]) -> bool {
        self.owns.iter().all(|set| set.matches(path))
    }

    /// Returns the rule that a change at this path would break, if any.
    pub fn breach(&self, path: &[u8]) -> Option<Breach> {
        if self.is_protected(path) {
            Some(Breach::Protected)
        } else if !self.is_owned(path) {
            Some(Breach::NotOwned)
        } else {
            None
        }
    }

    /// A `junit` key may name a folder, of which only the `.xml` files are reports.
    pub fn is_test_report(&self, path: &[u8]) -> bool {
        path.ends_with(b".xml") && self.test_reports.iter().any(|set| set.matches(path))
    }

    fn is_protected(&self, path: &[u8]) -> bool {
        let is_in_any = |sets: &[PathSet]| sets.iter().any(|set| set.matches(path));
        self.protected.iter().any(|set| set.matches(path))
            || is_in_any(self.hidden)
            || (is_in_any(self.all_outputs) && !self.outputs.matches(path))
    }
}

impl Plan {
    /// Returns the rules for a node's own work, or for its repair of the assembly.
    pub fn rules(&self, node: usize, is_repair: bool) -> Rules<'_> {
        let mut protected = vec![&self.own_files, &self.defaults_files, &self.build_files];
        if let Some(assembly) = &self.assembly {
            protected.push(&assembly.protect);
        }
        for (paths, protectors) in &self.protectors {
            let applies = |protector: &usize| self.protection_applies(*protector, node, is_repair);
            if protectors.iter().any(applies) {
                protected.push(paths);
            }
        }
        let checks = self.nodes[node].contract.checks.iter();
        let assembly_checks = self.assembly.iter().flat_map(|assembly| &assembly.checks);
        Rules {
            test_reports: checks
                .chain(assembly_checks)
                .filter_map(|check| check.junit.as_ref())
                .collect(),
            owns: self
                .lineage(node)
                .map(|index| &self.nodes[index].owns)
                .collect(),
            protected,
            hidden: &self.hidden,
            outputs: &self.nodes[node].outputs,
            all_outputs: &self.outputs,
        }
    }

    /// Whether `node` must keep off the paths that the contract of `protector` protects.
    fn protection_applies(&self, protector: usize, node: usize, is_repair: bool) -> bool {
        let is_descendant_of = |ancestor: usize| self.graph.descendants[ancestor].contains(&node);
        // What an agent's plan protects applies only to the nodes of that plan.
        if let Some(parent) = self.nodes[protector].parent
            && !is_descendant_of(parent)
        {
            return false;
        }
        // A node that the protector needs is exempt, since it may be writing the protector's tests.
        // The protector's own children are never exempt, and in a repair no node is.
        is_repair || is_descendant_of(protector) || !self.graph.needed[protector].contains(node)
    }

    /// With a node, the paths that are protected from it need approval too.
    pub fn needs_approval_of(&self, path: &[u8], protected_from: Option<usize>) -> bool {
        self.approval_paths.iter().any(|set| set.matches(path))
            || protected_from.is_some_and(|node| self.rules(node, false).is_protected(path))
    }

    /// Whether the plan is that of a verification, whose one node has no agent.
    pub fn has_given_work(&self) -> bool {
        self.nodes
            .first()
            .is_some_and(|node| node.given_work.is_some())
    }

    /// Returns the paths whose change waits for a person. What one contract lists holds for every node.
    pub fn approval_paths(&self) -> &[PathSet] {
        &self.approval_paths
    }

    pub fn is_hidden(&self, path: &[u8]) -> bool {
        self.hidden.iter().any(|set| set.matches(path))
    }

    pub fn is_output(&self, path: &[u8]) -> bool {
        self.outputs.iter().any(|set| set.matches(path))
    }

    /// Returns all that any contract protects or hides. No layer may leave a file there.
    pub fn guarded(&self) -> Vec<PathSet> {
        let mut guarded: Vec<_> = self.protectors.keys().cloned().collect();
        if let Some(assembly) = &self.assembly {
            guarded.push(assembly.protect.clone());
        }
        guarded.extend_from_slice(&self.hidden);
        guarded.push(self.own_files.clone());
        guarded
    }
}
