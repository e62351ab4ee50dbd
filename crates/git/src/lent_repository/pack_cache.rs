//! Keeps the last few packs that lent repositories start from, so that git packs each base once.

use std::collections::HashSet;
use std::fs;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use gatework_core::record::{Digest, Oid};
use gatework_core::sync::lock;
use tempfile::TempDir;

use super::shared_files::SharedPacks;
use super::{LentRepository, Past};
use crate::folders::readable_entries;
use crate::{Objects, remove_folder};

const MAX_CACHED: usize = 6;

#[derive(Default)]
pub(crate) struct PackCache {
    /// The one that was used last comes last.
    slots: Mutex<Vec<(Digest, Slot)>>,
    pub(super) shared: SharedPacks,
}

/// Whoever finds a slot empty fills it, and the others wait for that.
type Slot = Arc<Mutex<Option<Arc<CachedPack>>>>;

/// Dropping it removes its files.
pub(crate) struct CachedPack {
    pub key: Digest,
    pub past: Past,
    git_dir: TempDir,
}

/// What goes into a pack.
pub(super) struct PackContents {
    pub ids: HashSet<Oid>,
    pub past: Past,
}

impl Objects {
    /// `gather` may write new objects into the repository that it is given.
    pub(super) fn cached_pack(
        &self,
        key: Digest,
        gather: impl FnOnce(&LentRepository) -> Result<PackContents>,
    ) -> Result<Arc<CachedPack>> {
        let slot = self.slot_for(key);
        let mut slot = lock(&slot);
        if let Some(pack) = slot.as_ref().filter(|pack| pack.exists()) {
            return Ok(pack.clone());
        }
        let git_dir = self.scratch_folder()?;
        let repository = LentRepository::create(self, git_dir.path())?;
        let PackContents { ids, past } = gather(&repository)?;
        if !ids.is_empty() {
            repository.pack(&ids)?;
        }
        Ok(slot
            .insert(Arc::new(CachedPack::new(key, past, git_dir)))
            .clone())
    }

    /// Makes a temporary folder on the store's file system. If the daemon dies, the next one removes it.
    pub(super) fn scratch_folder(&self) -> Result<TempDir> {
        let folder = self.packs_folder();
        fs::create_dir_all(&folder)?;
        Ok(tempfile::tempdir_in(folder)?)
    }

    /// Empties the cache. Dropping the result removes the files that nobody is using, which blocks.
    pub fn release_cached_packs(&self) -> impl Send + use<> {
        let cache = self.pack_cache();
        (
            take(&mut *lock(&cache.slots)),
            take(&mut *lock(&cache.shared)),
        )
    }

    /// Removes what an earlier daemon left, too. Nothing may be using any of it.
    pub fn remove_cached_packs(&self) -> Result<()> {
        drop(self.release_cached_packs());
        Ok(remove_folder(&self.packs_folder())?)
    }

    fn slot_for(&self, key: Digest) -> Slot {
        let mut slots = lock(&self.pack_cache().slots);
        let found = slots.iter().position(|(other, _)| *other == key);
        let slot = found.map(|place| slots.remove(place).1).unwrap_or_default();
        slots.push((key, slot.clone()));
        if slots.len() > MAX_CACHED {
            slots.remove(0);
        }
        slot
    }

    fn packs_folder(&self) -> PathBuf {
        self.folder().join("lent")
    }
}

impl CachedPack {
    pub(super) fn new(key: Digest, past: Past, git_dir: TempDir) -> Self {
        Self { key, past, git_dir }
    }

    /// Somebody may have removed the state's temporary files.
    pub(super) fn exists(&self) -> bool {
        self.git_dir.path().exists()
    }

    /// Copies the pack into a git folder that an agent can write.
    pub fn copy_into(&self, git_dir: &Path) -> Result<()> {
        self.put_into(git_dir, |from, to| fs::copy(from, to).map(drop))
    }

    /// Links the pack into a folder that `scratch_folder` made.
    pub(super) fn link_into(&self, git_dir: &Path) -> Result<()> {
        self.put_into(git_dir, |from, to| {
            fs::hard_link(from, to).or_else(|_| fs::copy(from, to).map(drop))
        })
    }

    fn put_into(&self, git_dir: &Path, put: fn(&Path, &Path) -> std::io::Result<()>) -> Result<()> {
        for file in readable_entries(&self.git_dir.path().join("objects/pack")) {
            let name = file.file_name().unwrap_or_default();
            put(&file, &git_dir.join("objects/pack").join(name))?;
        }
        Ok(())
    }
}
