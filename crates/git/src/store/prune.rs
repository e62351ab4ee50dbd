//! Removes the objects that nothing refers to.

use std::collections::HashSet;
use std::fs;

use anyhow::{Context, Result};
use gatework_core::record::Oid;
use gix::objs::Kind;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::transfer::id_lines;
use crate::{Objects, remove_folder, sync_all};

const STAGING_FOLDER: &str = "objects.new";

impl Objects {
    /// Returns all that can be reached from the roots, not counting commits' parents. A root that
    /// isn't in the store is skipped.
    pub fn reachable(&self, roots: impl IntoIterator<Item = Oid>) -> Result<HashSet<Oid>> {
        let mut pending: Vec<Oid> = roots
            .into_iter()
            .filter(|id| id.0.kind() == self.hash_kind() && self.has(*id))
            .collect();
        let mut live = HashSet::new();
        while let Some(id) = pending.pop() {
            if !live.insert(id) {
                continue;
            }
            match self.read_object(id)?.kind {
                Kind::Commit => {
                    let tree = self.tree_of(id)?;
                    if self.has_or_restores(tree) {
                        pending.push(tree);
                    }
                }
                Kind::Tree => {
                    for (_, entry) in self.entries(id)? {
                        let is_stored = if entry.is_submodule() {
                            self.has(entry.id)
                        } else {
                            live.contains(&entry.id) || self.has_or_restores(entry.id)
                        };
                        if !is_stored {
                            continue;
                        }
                        if entry.is_folder_on_disk() {
                            pending.push(entry.id);
                        } else {
                            live.insert(entry.id);
                        }
                    }
                }
                Kind::Blob | Kind::Tag => {}
            }
        }
        Ok(live)
    }

    /// An object that is lost for good is no error here, since it concerns only its own goal.
    fn has_or_restores(&self, id: Oid) -> bool {
        self.has(id) || self.restore(id).is_ok()
    }

    /// Returns how many objects are not in `live`, and their bytes on disk.
    pub fn garbage(&self, live: &HashSet<Oid>) -> Result<(usize, u64)> {
        let listing = self
            .git()
            .args(["cat-file", "--batch-all-objects"])
            .arg("--batch-check=%(objectname) %(objectsize:disk)")
            .text()?;
        let mut count = 0;
        let mut bytes = 0;
        for (id, size) in listing.lines().filter_map(|line| line.split_once(' ')) {
            if id.parse().is_ok_and(|id| !live.contains(&id)) {
                count += 1;
                bytes += size.parse::<u64>().unwrap_or(0);
            }
        }
        Ok((count, bytes))
    }

    /// Makes one pack of the live objects beside the store, which others may go on using meanwhile.
    pub fn pack_aside(&self, live: &HashSet<Oid>) -> Result<()> {
        let staging = self.folder().join(STAGING_FOLDER);
        remove_folder(&staging)?;
        fs::create_dir_all(staging.join("pack"))?;
        if !live.is_empty() {
            self.git()
                .args(["pack-objects", "--quiet", "--delta-base-offset"])
                .arg(format!("{STAGING_FOLDER}/pack/pack"))
                .run_with_input(&id_lines(live))?;
        }
        // Git has synced the pack itself, but not the folders that name it.
        sync_all(&[staging.join("pack"), staging])?;
        Ok(())
    }

    /// Leaves the store with only that pack. Nothing else may use the store meanwhile, and it must
    /// be opened anew afterwards. The folders are swapped in one step, so a crash loses nothing.
    pub fn swap_in_pack(&self, live: &HashSet<Oid>) -> Result<()> {
        let current = self.folder().join("objects");
        let staging = self.folder().join(STAGING_FOLDER);
        renameat_with(CWD, &current, CWD, &staging, RenameFlags::EXCHANGE)
            .context("can't swap in the packed objects")?;
        self.prune_lfs_copies(live)
    }

    /// Removes the objects that the pack has replaced.
    pub fn remove_replaced(&self) -> Result<()> {
        sync_all(&[self.folder().into()])?;
        remove_folder(&self.folder().join(STAGING_FOLDER))?;
        self.remove_cached_packs()
    }
}
