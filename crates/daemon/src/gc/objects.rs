//! Removes the git objects that no record leads to.

use std::collections::HashSet;
use std::path::Path;

use anyhow::Result;

use gatework_core::record::{GoalRecord, Oid};
use gatework_git::Objects;

use super::GarbageCollector;
use super::disk_use::DiskUse;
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
        let folder = self.project.layout().objects();
        let pruned = self
            .project
            .with_objects(move |objects| prune_store(objects, &folder, roots, &goals, dry_run))
            .await;
        self.project.reopen_object_store()?;
        pruned
    }
}

fn prune_store(
    objects: &Objects,
    folder: &Path,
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
    let (count, garbage_bytes) = objects.garbage(&live)?;
    if dry_run {
        // How small the pack of the live objects gets is known only once it is made.
        let (_, all_bytes) = objects.garbage(&HashSet::new())?;
        let taken = DiskUse::of(&folder.join("objects")).freeable;
        let live_bytes = all_bytes.saturating_sub(garbage_bytes);
        let bytes = taken.saturating_sub(live_bytes + pack_overhead(live.len()));
        return Ok(Freed { count, bytes });
    }
    let before = DiskUse::of(folder).freeable;
    objects.keep_only(&live)?;
    let bytes = before.saturating_sub(DiskUse::of(folder).freeable);
    Ok(Freed { count, bytes })
}

/// Estimates what a pack takes beyond its objects: two indexes, two folders, and their last blocks.
fn pack_overhead(objects: usize) -> u64 {
    const INDEX_BYTES_PER_OBJECT: u64 = 32;
    const BLOCKS_BYTES: u64 = 5 * 4096;
    objects as u64 * INDEX_BYTES_PER_OBJECT + BLOCKS_BYTES
}
