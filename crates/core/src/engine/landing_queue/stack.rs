//! Puts a queued goal's commits on top of those of the goals ahead of it.

use super::super::{SealOrder, TreeQuestion};
use super::{QueuedGoal, RoundTrees};
use crate::plan::Subject;
use crate::record::{Base, Change, Oid, Step, View};

impl QueuedGoal {
    /// Returns the goal's last commit on top of `onto`, or else why its work can't go there.
    pub(super) fn stack_on<T: RoundTrees>(
        &self,
        onto: Base,
        trees: &mut T,
    ) -> Result<Result<Base, String>, T::Error> {
        if let Some(node) = self.node_to_redo(onto.tree, trees)? {
            return Ok(Err(format!(
                "{node} has `on_stale: redo`, and its inputs have changed"
            )));
        }
        let mut tree = onto.tree;
        let mut steps = Vec::new();
        for (step, attempt) in &self.steps {
            let Some(node) = self.plan.find(&step.node) else {
                return Ok(Err(format!("its pipeline no longer has {}", step.node)));
            };
            let question = TreeQuestion::Fit {
                node,
                input: tree,
                artifact: step.change,
                outside_work: attempt.call.outside_work,
                repair: step.fix,
                landed: step.landed,
            };
            let output = match trees.answer(&self.plan, question)?.into_fitted() {
                Ok(fitted) => fitted.output,
                Err(fault) => return Ok(Err(fault.to_string())),
            };
            let change = Change {
                from: tree,
                to: output,
            };
            steps.push((
                Step {
                    change,
                    ..step.clone()
                },
                attempt.clone(),
            ));
            tree = output;
        }
        let order = SealOrder {
            base: onto,
            steps,
            adopted: self.record.adopted.clone(),
        };
        Ok(Ok(trees.seal(self, &order)?))
    }

    /// Returns a node whose work counts only for the files that it was verified on, if `tree` has others.
    fn node_to_redo<T: RoundTrees>(
        &self,
        tree: Oid,
        trees: &mut T,
    ) -> Result<Option<String>, T::Error> {
        let Some(verified) = &self.record.verified else {
            return Ok(None);
        };
        for (step, attempt) in &self.steps {
            let Some(node) = self.plan.find(&step.node) else {
                continue;
            };
            let spec = &self.plan.nodes[node];
            if !spec.redo_on_stale || spec.delegate || step.landed || attempt.call.is_outside_work {
                continue;
            }
            let subject = Subject::Node(node);
            let then = self.view(subject, verified.base.tree, trees)?;
            if !then.has_same_files(&self.view(subject, tree, trees)?) {
                return Ok(Some(step.node.to_string()));
            }
        }
        Ok(None)
    }

    /// Adds the goal's outputs to a tree. Its checks may read them, though no commit has them.
    pub(super) fn with_outputs<T: RoundTrees>(
        &self,
        mut tree: Oid,
        trees: &mut T,
    ) -> Result<Oid, T::Error> {
        for (step, _) in &self.steps {
            let node = self.plan.find(&step.node);
            let Some(node) = node.filter(|node| !self.plan.nodes[*node].outputs.is_empty()) else {
                continue;
            };
            let question = TreeQuestion::Fit {
                node,
                input: tree,
                artifact: step.change,
                outside_work: None,
                repair: step.fix,
                landed: true,
            };
            if let Ok(fitted) = trees.answer(&self.plan, question)?.into_fitted() {
                tree = fitted.output;
            }
        }
        Ok(tree)
    }

    pub(super) fn view<T: RoundTrees>(
        &self,
        subject: Subject,
        tree: Oid,
        trees: &mut T,
    ) -> Result<View, T::Error> {
        let question = TreeQuestion::View { subject, tree };
        Ok(trees.answer(&self.plan, question)?.into_view())
    }
}
