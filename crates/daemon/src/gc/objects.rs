//! Removes the git objects that no record leads to.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use gatework_core::record::{GoalRecord, Oid};
use gatework_git::Objects;

use super::GarbageCollector;
use super::disk_use::DiskUse;
use crate::goals::AllGoalsGuard;
use crate::wire::Freed;

impl GarbageCollector {
    /// One damaged object makes pruning fail, so after a failure the damage is set aside first.
    pub(super) async fn prune_objects(
        &self,
        all_goals: &AllGoalsGuard,
        roots: HashSet<Oid>,
        goals: Vec<GoalRecord>,
        dry_run: bool,
    ) -> Result<Freed> {
        let first_try = self.prune_once(all_goals, roots.clone(), goals.clone(), dry_run);
        if let Ok(freed) = first_try.await {
            return Ok(freed);
        }
        self.change_store(all_goals, |objects| objects.set_aside_damaged())
            .await?;
        self.prune_once(all_goals, roots, goals, dry_run).await
    }

    /// People can look at their goals throughout, but for the moment in which the new pack is swapped in.
    async fn prune_once(
        &self,
        all_goals: &AllGoalsGuard,
        roots: HashSet<Oid>,
        goals: Vec<GoalRecord>,
        dry_run: bool,
    ) -> Result<Freed> {
        let project = &self.project;
        let folder = project.layout().objects();
        let finding = project.with_objects(move |objects| live_objects(objects, roots, &goals));
        let live = Arc::new(finding.await?);
        if dry_run {
            return project
                .with_objects(move |objects| estimate(objects, &folder, &live))
                .await;
        }
        let before = {
            let live = live.clone();
            let folder = folder.clone();
            let packing = project.with_objects(move |objects| {
                let (count, _) = objects.garbage(&live)?;
                let bytes = DiskUse::of(&folder).freeable;
                objects.pack_aside(&live)?;
                Ok(Freed { count, bytes })
            });
            packing.await?
        };
        self.change_store(all_goals, move |objects| objects.swap_in_pack(&live))
            .await?;
        project
            .with_objects(move |objects| {
                objects.remove_replaced()?;
                let bytes = before.bytes.saturating_sub(DiskUse::of(&folder).freeable);
                Ok(Freed { bytes, ..before })
            })
            .await
    }

    /// Removes objects while nobody else uses the store, and opens it anew.
    async fn change_store<T: Send + 'static>(
        &self,
        all_goals: &AllGoalsGuard,
        change: impl FnOnce(&Objects) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _stopped = self.goals.stop_looks(all_goals).await;
        let changed = self.project.with_objects(change).await;
        self.project.reopen_object_store()?;
        changed
    }
}

fn live_objects(
    objects: &Objects,
    mut roots: HashSet<Oid>,
    goals: &[GoalRecord],
) -> Result<HashSet<Oid>> {
    // A record names only the last commit of a goal, and its branch needs all of them.
    for verified in goals.iter().filter_map(|goal| goal.verified.as_ref()) {
        let mut commit = verified.commit;
        while commit != verified.base.commit && objects.has(commit) {
            commit = objects.parent_towards(commit, verified.base.commit)?;
            roots.insert(commit);
        }
    }
    objects.reachable(roots)
}

/// How small the pack of the live objects gets is known only once it is made.
fn estimate(objects: &Objects, folder: &Path, live: &HashSet<Oid>) -> Result<Freed> {
    let (count, garbage_bytes) = objects.garbage(live)?;
    let (_, all_bytes) = objects.garbage(&HashSet::new())?;
    let taken = DiskUse::of(&folder.join("objects")).freeable;
    let live_bytes = all_bytes.saturating_sub(garbage_bytes);
    let bytes = taken.saturating_sub(live_bytes + pack_overhead(live.len()));
    Ok(Freed { count, bytes })
}

/// Estimates what a pack takes beyond its objects: two indexes, two folders, and their last blocks.
fn pack_overhead(objects: usize) -> u64 {
    const INDEX_BYTES_PER_OBJECT: u64 = 32;
    const BLOCKS_BYTES: u64 = 5 * 4096;
    objects as u64 * INDEX_BYTES_PER_OBJECT + BLOCKS_BYTES
}
