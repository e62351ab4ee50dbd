//! Computes the hashes by which stored work is recognised.
//!
//! These hashes are stored. If a byte that goes into one changes, the work that users have had
//! accepted goes stale when they upgrade.

use super::{Plan, SpecValues, Subject};
use crate::pipeline::{Node, Review};
use crate::record::{Digest, Extent, SpecHashes, View};

impl Plan {
    pub fn spec_hashes(&self, subject: Subject) -> SpecHashes {
        self.spec_hashes[subject.node().unwrap_or(self.nodes.len())]
    }

    /// Returns the values of the task, the contract and the sandbox, in that order. Their hashes
    /// are the subject's [`SpecHashes`].
    pub fn facets(&self, subject: Subject) -> [SpecValues; 3] {
        let task = match self.node_of(subject) {
            Some(node) => SpecValues::of_task(node, self.objective.as_deref(), &self.params),
            None => SpecValues::default(),
        };
        let contract = self.contract(subject);
        let kind = self
            .node_of(subject)
            .map(|node| node.kind)
            .unwrap_or_default();
        [
            task,
            SpecValues::of_contract(contract, self.diff(subject))
                .with_proof_settings(kind, &self.known_failures),
            SpecValues::of_sandbox(&contract.sandbox, &self.resolved.builds),
        ]
    }

    /// Two gates with the same key ask the same question.
    pub fn gate_key(&self, subject: Subject, view: View, extent: Extent) -> Digest {
        let spec_hashes = self.spec_hashes(subject);
        let mut mode = match extent {
            Extent::Whole => "whole".to_string(),
            Extent::UpTo(last) => format!("up to {last}"),
            Extent::Before => "before".to_string(),
            Extent::Input => "input".to_string(),
            // What a node owns decides whether it may write tests, and that is part of its task.
            Extent::Proof { input, scope } => format!(
                "proof of a {} from {} and {}, for {}",
                scope.name(),
                input.open,
                input.widest(),
                spec_hashes.task
            ),
        };
        if matches!(subject, Subject::Green(_)) {
            mode += ", green";
        }
        if let Some(files) = view.removed {
            mode += &format!(", warmed without {files}");
        }
        mode += &view.skipped.to_string();
        Digest::of([
            view.open.0.as_bytes(),
            view.widest().0.as_bytes(),
            spec_hashes.contract.as_ref(),
            spec_hashes.sandbox.as_ref(),
            self.environment_digest.as_ref(),
            mode.as_bytes(),
        ])
    }

    /// Two reviews with the same key ask the same question. The key leaves out the tree that the
    /// patch is put on, so that a merge onto new inputs needs no new review.
    pub fn review_key(&self, subject: Subject, review: &Review, patch: Digest) -> Digest {
        let task = self.node_of(subject).map(|node| &node.task);
        Digest::of([
            patch,
            Digest::of([&review.rubric, &review.agent.name]),
            Digest::of(task),
            // The variables hold the objective.
            Digest::of_map(&self.variables(subject)),
        ])
    }

    pub(super) fn compute_spec_hashes(&self, subject: Subject) -> SpecHashes {
        let [task, contract, sandbox] = self.facets(subject);
        SpecHashes {
            task: task.digest(),
            contract: contract.digest(),
            sandbox: sandbox.digest(),
        }
    }

    pub(super) fn compute_shape(&self) -> Digest {
        let mut parts = Vec::new();
        for subject in self.subjects() {
            let node = self.node_of(subject).map(|node| self.node_shape(node));
            let spec_hashes = self.spec_hashes(subject);
            parts.push(Digest::of([
                node.unwrap_or_default(),
                spec_hashes.task,
                spec_hashes.contract,
                spec_hashes.sandbox,
            ]));
        }
        // The order of the nodes in the file doesn't count.
        parts.sort_unstable();
        parts.push(Digest::of(self.own_files.patterns()));
        Digest::of(parts)
    }

    /// Hashes what the shape covers of a node beside its [`SpecHashes`].
    fn node_shape(&self, node: &Node) -> Digest {
        let approval = if node.approval { "approval" } else { "" };
        let mut needs: Vec<_> = node
            .needs
            .iter()
            .map(|need| self.nodes[*need].name.as_str())
            .collect();
        needs.sort_unstable();
        let inputs = node.inputs.as_ref().map(|set| Digest::of(set.patterns()));
        Digest::of([
            Digest::of([node.name.as_str(), approval]),
            Digest::of(needs),
            inputs.unwrap_or_default(),
        ])
    }
}
