//! Packs the files that many lent repositories have beyond their base, so that each need not copy them
//! one by one. Along a chain of nodes, and in the gates of an assembly, those are nearly the same files.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use gatework_core::record::{Change, Digest, Oid};
use gatework_core::sync::lock;

use super::{CachedPack, LentRepository, Past};
use crate::Objects;

/// Fewer files than this are quicker to copy than to pack.
pub(super) const MIN_FILES: usize = 32;
const MAX_CACHED: usize = 4;

/// The newest comes last.
pub(super) type SharedPacks = Mutex<Vec<Arc<SharedFiles>>>;

pub(super) struct SharedFiles {
    pub blobs: HashSet<Oid>,
    pub pack: CachedPack,
}

impl Objects {
    /// Returns a pack of nearly all the new files of a change, or None if those are few. It never has
    /// any other file, since a check may read nothing beyond its view.
    pub(super) fn shared_files(&self, change: Change) -> Result<Option<Arc<SharedFiles>>> {
        let entries = self.diff(change)?.into_iter().filter_map(|file| file.new);
        let files = entries.filter(|entry| !entry.is_submodule());
        let blobs: HashSet<Oid> = files.map(|entry| entry.id).collect();
        if blobs.len() < MIN_FILES {
            return Ok(None);
        }
        let cache = &self.pack_cache().shared;
        let fits = |known: &&Arc<SharedFiles>| {
            blobs.len() < known.blobs.len() + MIN_FILES
                && known.blobs.is_subset(&blobs)
                && known.pack.exists()
        };
        if let Some(known) = lock(cache).iter().rfind(fits) {
            return Ok(Some(known.clone()));
        }

        let git_dir = self.scratch_folder()?;
        LentRepository::create(self, git_dir.path())?.pack(&blobs)?;
        let pack = CachedPack::new(Digest::default(), Past::default(), git_dir);
        let made = Arc::new(SharedFiles { blobs, pack });
        let mut cache = lock(cache);
        cache.push(made.clone());
        if cache.len() > MAX_CACHED {
            cache.remove(0);
        }
        Ok(Some(made))
    }
}
