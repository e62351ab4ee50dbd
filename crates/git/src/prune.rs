//! Removes the objects that nothing refers to.

use std::collections::HashSet;
use std::fs;

use anyhow::{Context, Result};
use gix::objs::Kind;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::objects::id_lines;
use super::{Mode, Objects, remove_folder, sync_all};
use gatework_core::record::Oid;

impl Objects {
    /// All that can be reached from the roots, not counting commits' parents. A root that isn't an
    /// object here is passed over.
    pub fn reachable(&self, roots: impl IntoIterator<Item = Oid>) -> Result<HashSet<Oid>> {
        let is_here = |id: &Oid| id.0.kind() == self.0.object_hash() && self.has(*id);
        let (mut live, mut pending) = (
            HashSet::new(),
            Vec::from_iter(roots.into_iter().filter(is_here)),
        );
        while let Some(id) = pending.pop() {
            if !live.insert(id) {
                continue;
            }
            match self.find(id)?.0 {
                Kind::Commit => pending.extend(self.if_it_can_be_had(self.tree_of(id)?)),
                Kind::Tree => {
                    for (_, entry) in self.entries(id)? {
                        if entry.mode == Mode::Commit || live.contains(&entry.id) {
                            continue;
                        }
                        let child = self.if_it_can_be_had(entry.id);
                        match entry.mode {
                            Mode::Tree => pending.extend(child),
                            _ => live.extend(child),
                        }
                    }
                }
                Kind::Blob | Kind::Tag => {}
            }
        }
        Ok(live)
    }

    /// An object that is lost for good concerns only its own goal.
    fn if_it_can_be_had(&self, id: Oid) -> Option<Oid> {
        (self.has(id) || self.restore(id).is_ok()).then_some(id)
    }

    /// How many other objects there are, and their bytes on disk.
    pub fn garbage(&self, live: &HashSet<Oid>) -> Result<(usize, u64)> {
        let all = self
            .git()
            .args([
                "cat-file",
                "--batch-all-objects",
                "--batch-check=%(objectname) %(objectsize:disk)",
            ])
            .text()?;
        let dead = all
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(id, _)| id.parse().is_ok_and(|id| !live.contains(&id)));
        let sizes = dead.map(|(_, size)| size.parse::<u64>().unwrap_or(0));
        Ok(sizes.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size)))
    }

    /// Leaves one pack of the live objects. Nothing else may use the store meanwhile, and it must
    /// be opened anew afterwards. The folders are swapped in one step, so a crash loses nothing.
    pub fn keep_only(&self, live: &HashSet<Oid>) -> Result<()> {
        let (old, new) = (
            self.folder().join("objects"),
            self.folder().join("objects.new"),
        );
        remove_folder(&new)?;
        fs::create_dir_all(new.join("pack"))?;
        if !live.is_empty() {
            self.git()
                .args([
                    "pack-objects",
                    "--quiet",
                    "--delta-base-offset",
                    "objects.new/pack/pack",
                ])
                .feed(&id_lines(live))?;
        }
        // git has synced the pack itself.
        sync_all(&[new.join("pack"), new.clone()])?;
        renameat_with(CWD, &old, CWD, &new, RenameFlags::EXCHANGE)
            .context("can't swap in the packed objects")?;
        sync_all(&[self.folder()])?;
        remove_folder(&new)?;
        self.remove_lfs_copies_but(live)
    }
}
