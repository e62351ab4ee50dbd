//! Puts objects on the disk itself, so that a power cut can't lose them.
//!
//! Only work that was paid for needs this. A view or a commit can be made again, and a base is in
//! the user's repository.

use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use gatework_core::record::{Attempt, Oid};
use gatework_core::sync::lock;

use crate::{Objects, sync_all};

impl Objects {
    /// Syncs all that an attempt has beyond its base: its input, and its own change.
    pub fn sync_attempt(&self, attempt: &Attempt) -> Result<()> {
        let ids = self.unsynced_objects(attempt)?;
        // An object that has no such file is in a pack, which git has synced.
        let loose = self.loose();
        let mut paths: Vec<PathBuf> = ids.iter().map(|id| loose.object_path(&id.0)).collect();
        // A new file is found again only once the folders that name it are on the disk too.
        let folders: BTreeSet<PathBuf> = paths
            .iter()
            .flat_map(|file| file.ancestors().skip(1).take(2))
            .map(PathBuf::from)
            .collect();
        paths.extend(folders);
        sync_all(&paths)?;
        lock(&self.state.synced).extend(ids);
        Ok(())
    }

    fn unsynced_objects(&self, attempt: &Attempt) -> Result<HashSet<Oid>> {
        let input = attempt.call.input;
        let mut ids = HashSet::new();
        if !lock(&self.state.synced).contains(&input) {
            self.collect_new_objects(self.tree_of(attempt.call.base)?, input, &mut ids)?;
        }
        self.collect_new_objects(input, attempt.output, &mut ids)?;
        let synced = lock(&self.state.synced);
        ids.retain(|id| !synced.contains(id));
        Ok(ids)
    }
}
