//! Lets the engine find out what is stale, by answering its questions about trees.

use std::sync::Arc;

use anyhow::Result;
use gatework_core::engine::{RunInputs, Staleness};
use gatework_core::record::{Change, GoalRecord};
use gatework_git::{Mode, Objects, PathChange};

use super::{Project, trees};
use crate::store::Nodes;

/// With more changed files than this, few nodes would be passed over.
const MAX_SHORT_CUT_FILES: usize = 1000;

impl Project {
    /// `plan`, `status`, `why`, `land` and `run` all learn what is stale from this one function.
    pub(crate) async fn staleness(
        &self,
        inputs: &RunInputs,
        goal: &GoalRecord,
        nodes: &Arc<Nodes>,
    ) -> Result<Staleness> {
        let inputs = inputs.clone();
        let goal = goal.clone();
        let nodes = nodes.clone();
        self.with_objects(move |objects| {
            let find = |moved| {
                let answer =
                    |question| trees::answer(objects, &inputs.plan, inputs.base.tree, question);
                Staleness::find(&inputs, &goal, &nodes, moved, answer)
            };
            let moved = moved_paths(objects, &inputs, &goal)?;
            let found = find(moved.as_deref())?;
            // With this, every test that makes something stale also tests the short cut.
            debug_assert!(
                moved.is_none() || find(None)?.agrees_with(&found),
                "the short cut is wrong"
            );
            Ok(found)
        })
        .await
    }

    pub(crate) async fn moved_paths(
        &self,
        inputs: &RunInputs,
        goal: &GoalRecord,
    ) -> Result<Option<Vec<Vec<u8>>>> {
        let inputs = inputs.clone();
        let goal = goal.clone();
        self.with_objects(move |objects| moved_paths(objects, &inputs, &goal))
            .await
    }
}

/// Returns the paths that changed in the base since the last run, if they alone can tell which nodes
/// need a look.
fn moved_paths(
    objects: &Objects,
    inputs: &RunInputs,
    goal: &GoalRecord,
) -> Result<Option<Vec<Vec<u8>>>> {
    if !Staleness::may_skip_nodes(inputs, goal) {
        return Ok(None);
    }
    let files = objects.diff(Change {
        from: goal.base.tree,
        to: inputs.base.tree,
    })?;
    // Whether an artifact's symlink leaves the tree depends on every symlink of the base.
    if files.len() > MAX_SHORT_CUT_FILES || files.iter().any(is_symlink) {
        return Ok(None);
    }
    Ok(Some(files.into_iter().map(|file| file.path).collect()))
}

fn is_symlink(file: &PathChange) -> bool {
    file.old
        .iter()
        .chain(&file.new)
        .any(|entry| entry.mode == Mode::Link)
}
