//! Removes the git objects that no record leads to.

use std::collections::HashSet;

use anyhow::Result;

use super::Freed;
use crate::daemon::{Daemon, blocking};
use gatework_core::record::{GoalRecord, Oid};
use gatework_git::Objects;

impl Daemon {
    /// One damaged object makes this fail, so after a failure the damage is looked for.
    pub(super) async fn prune_objects(
        &self,
        roots: HashSet<Oid>,
        goals: Vec<GoalRecord>,
        dry_run: bool,
    ) -> Result<Freed> {
        let prune = async || {
            let (store, roots, goals) = (self.project.store(), roots.clone(), goals.clone());
            let pruned =
                blocking(move || prune_store(&store.objects(), roots, &goals, dry_run)).await;
            self.project.reopen_store()?;
            pruned
        };
        if let Ok(freed) = prune().await {
            return Ok(freed);
        }
        let store = self.project.store();
        blocking(move || store.objects().set_aside_damaged()).await?;
        self.project.reopen_store()?;
        prune().await
    }
}

fn prune_store(
    objects: &Objects,
    mut roots: HashSet<Oid>,
    goals: &[GoalRecord],
    dry_run: bool,
) -> Result<Freed> {
    for verified in goals.iter().filter_map(|goal| goal.verified.as_ref()) {
        let mut commit = verified.commit;
        while commit != verified.base.commit && objects.has(commit) {
            commit = objects.parent_of(commit)?;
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
