//! Removes the git objects that no record leads to.

use std::collections::HashSet;

use anyhow::Result;

use gatework_core::record::{GoalRecord, Oid};
use gatework_git::Objects;

use super::GarbageCollector;
use crate::wire::Freed;

impl GarbageCollector {
    /// One damaged object makes pruning fail, so after a failure the damage is set aside first.
    pub(super) async fn prune_objects(
        &self,
        roots: HashSet<Oid>,
        goals: Vec<GoalRecord>,
        dry_run: bool,
    ) -> Result<Freed> {
        if let Ok(freed) = self.prune_once(roots.clone(), goals.clone(), dry_run).await {
            return Ok(freed);
        }
        self.project
            .with_objects(|objects| objects.set_aside_damaged())
            .await?;
        self.project.reopen_object_store()?;
        self.prune_once(roots, goals, dry_run).await
    }

    async fn prune_once(
        &self,
        roots: HashSet<Oid>,
        goals: Vec<GoalRecord>,
        dry_run: bool,
    ) -> Result<Freed> {
        let pruned = self
            .project
            .with_objects(move |objects| prune_store(objects, roots, &goals, dry_run))
            .await;
        self.project.reopen_object_store()?;
        pruned
    }
}

fn prune_store(
    objects: &Objects,
    mut roots: HashSet<Oid>,
    goals: &[GoalRecord],
    dry_run: bool,
) -> Result<Freed> {
    // A record names only the last commit of a goal, and its branch needs all of them.
    for verified in goals.iter().filter_map(|goal| goal.verified.as_ref()) {
        let mut commit = verified.commit;
        while commit != verified.base.commit && objects.has(commit) {
            commit = objects.parent_towards(commit, verified.base.commit)?;
            roots.insert(commit);
        }
    }
    let live = objects.reachable(roots)?;
    let (count, bytes) = objects.garbage(&live)?;
    if !dry_run {
        objects.keep_only(&live)?;
    }
    Ok(Freed { count, bytes })
}
