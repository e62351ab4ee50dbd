//! Puts objects on the disk itself, so that a power cut can't take them.
//!
//! Only work that was paid for needs this. A view or a commit can be made again, and a base is in
//! the user's repository.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Objects;
use gatework_core::record::{Attempt, Oid};
use gatework_core::sync::lock;

/// A file system commits the syncs that wait at one time together.
const SYNCS_AT_ONCE: usize = 16;

impl Objects {
    /// Syncs all that an attempt has beyond its base: its input, and its own change.
    pub fn sync_attempt(&self, attempt: &Attempt) -> Result<()> {
        let (input, mut ids) = (attempt.call.input, HashSet::<Oid>::new());
        if !lock(&self.1.synced).contains(&input) {
            self.new_objects(self.tree_of(attempt.call.base)?, input, &mut ids)?;
        }
        self.new_objects(input, attempt.output, &mut ids)?;
        {
            let synced = lock(&self.1.synced);
            ids.retain(|id| !synced.contains(id));
        }

        let loose = self.loose();
        let files = Vec::from_iter(ids.iter().map(|id| loose.object_path(&id.0)));
        // A new file is found again only once the folders that name it are on the disk too.
        let folders = files
            .iter()
            .flat_map(|file| file.ancestors().skip(1).take(2));
        let folders = BTreeSet::from_iter(folders.map(PathBuf::from));
        sync_all(&Vec::from_iter(files.into_iter().chain(folders)))?;
        lock(&self.1.synced).extend(ids);
        Ok(())
    }
}

/// A path that doesn't exist is passed over. Such an object is in a pack, which git has synced.
pub fn sync_all(paths: &[PathBuf]) -> Result<()> {
    let share = paths.len().div_ceil(SYNCS_AT_ONCE).max(1);
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(
            paths
                .chunks(share)
                .map(|paths| scope.spawn(|| paths.iter().try_for_each(|path| sync(path)))),
        );
        threads.into_iter().try_for_each(|thread| {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

fn sync(path: &Path) -> Result<()> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        file => file
            .and_then(|file| file.sync_all())
            .with_context(|| format!("can't write {} to the disk", path.display())),
    }
}
