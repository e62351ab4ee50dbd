//! Copies objects out of the store, and between repositories, as packs that the git program moves.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use gatework_core::record::Oid;

use crate::command::Git;
use crate::{Objects, Repo};

/// Fewer objects than this are copied as loose files, so that packs don't pile up.
pub(crate) const MIN_OBJECTS_FOR_PACK: usize = 500;

/// This packs without looking for new deltas, which would cost far more time than it saves space.
pub(crate) const QUICK_PACK: [&str; 3] = ["pack-objects", "--quiet", "--window=0"];

impl Objects {
    /// Copies the commits that lead from `base` to `tip` into the user's repository.
    pub fn export(&self, repo: &Repo, base: Oid, tip: Oid) -> Result<()> {
        if repo.tip(&base.to_string())?.is_none() {
            bail!(
                "the base commit {} is no longer in the repository; run the goal again",
                base.short()
            );
        }
        let mut ids = HashSet::new();
        let mut commit = tip;
        while commit != base {
            let parent = self.parent_towards(commit, base)?;
            for merged in self.parents_of(commit)? {
                if merged != parent && repo.tip(&merged.to_string())?.is_none() {
                    bail!(
                        "the commit {}, which a person merged, is no longer in the repository",
                        merged.short()
                    );
                }
            }
            ids.insert(commit);
            self.collect_new_objects(self.tree_of(parent)?, self.tree_of(commit)?, &mut ids)?;
            commit = parent;
        }
        let ids: Vec<Oid> = ids.into_iter().collect();
        self.supply_lfs_content(repo, &ids)?;
        self.retry_after_repair(&ids, || transfer(self.git(), repo.git(), &ids))
            .context("can't copy the goal's commits")
    }

    /// Adds to `ids` the objects of the tree `new` that aren't at the same place in `old`.
    pub(crate) fn collect_new_objects(
        &self,
        old: Oid,
        new: Oid,
        ids: &mut HashSet<Oid>,
    ) -> Result<()> {
        if old == new || !ids.insert(new) {
            return Ok(());
        }
        for change in self.changed_entries(old, new)? {
            let Some(entry) = change.new else {
                continue;
            };
            if entry.is_tree() {
                self.collect_new_objects(self.tree_or_empty(change.old), entry.id, ids)?;
            } else if !entry.is_submodule() {
                ids.insert(entry.id);
            }
        }
        Ok(())
    }
}

/// Copies objects from the repository that `from` runs in to the one that `to` runs in.
pub(super) fn transfer(from: Git, to: Git, ids: &[Oid]) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    let send = from.args(QUICK_PACK).arg("--stdout");
    send.pipe_into(&id_lines(ids), receiver(to, ids.len()))?;
    Ok(())
}

/// Returns the command that takes a pack of this many objects on its standard input.
pub(super) fn receiver(git: Git, objects: usize) -> Git {
    if objects < MIN_OBJECTS_FOR_PACK {
        git.args(["unpack-objects", "-q"])
    } else {
        git.args(["index-pack", "--stdin"])
    }
}

/// Formats ids as `git pack-objects` reads them.
pub(crate) fn id_lines<'a>(ids: impl IntoIterator<Item = &'a Oid>) -> Vec<u8> {
    let lines: String = ids.into_iter().map(|id| format!("{id}\n")).collect();
    lines.into_bytes()
}
