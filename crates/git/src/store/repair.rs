//! Repairs the object store after a power cut or a bad disk. What can't be read is set aside, and
//! what the user's repository still has is copied from there.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gatework_core::record::Oid;
use gix::objs::Kind;

use super::RawObject;
use super::import::RepoObjects;
use crate::command::Git;
use crate::folders::readable_entries;
use crate::{ObjectStore, Objects};

/// Damaged files are moved to this folder of the store. They are not deleted, in case it was only
/// the reading that failed.
const DAMAGED_FOLDER: &str = "damaged";

impl Objects {
    /// Copies one object from the user's repository, over whatever the store has.
    pub(super) fn restore(&self, id: Oid) -> Result<RawObject> {
        // A damaged copy in a pack hides an intact loose one.
        if let Ok(Some(object)) = self.loose().try_find(&id.0, &mut Vec::new()) {
            return Ok(RawObject {
                kind: object.kind,
                bytes: object.data.to_vec(),
            });
        }
        let source = self.state.source.as_ref();
        let source = source.context("there is nothing to copy it from")?;
        let object = RepoObjects::open(source)?.read(id)?;
        if object.kind == Kind::Commit {
            // `import` takes a stored commit to have all its files. Where other damage keeps git
            // from copying them, each is still restored when it is read.
            if let Err(error) = self.import_files(source, id) {
                tracing::warn!("can't copy the files of {} again: {error:#}", id.short());
            }
        }
        let written = self.write(object.kind, &object.bytes)?;
        ensure!(written == id, "the repository's copy is damaged too");
        Ok(object)
    }

    /// Runs work in which the git program reads the `needed` objects. Git restores nothing by itself,
    /// so after a failure the store is repaired and the work runs once more.
    pub(crate) fn retry_after_repair<'a, T>(
        &self,
        needed: impl IntoIterator<Item = &'a Oid>,
        work: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let error = match work() {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let Some(source) = &self.state.source else {
            return Err(error);
        };
        self.set_aside_damaged()?;
        let reopened = ObjectStore::of_repository(self.folder(), source)?.objects();
        for id in needed {
            reopened.read_object(*id)?;
        }
        work()
    }

    /// This reads every object, so call it only after something has failed. A store that was open
    /// before may go on seeing what was set aside.
    pub fn set_aside_damaged(&self) -> Result<()> {
        let loose = self.loose();
        let mut buffer = Vec::new();
        for id in loose.iter().flatten() {
            let object = loose.try_find(&id, &mut buffer).ok().flatten();
            let is_intact = object.is_some_and(|object| object.verify_checksum(&id).is_ok());
            let file = loose.object_path(&id);
            // A file that can't be read at all is left alone, since that failure may be temporary.
            if !is_intact && fs::read(&file).is_ok() {
                set_aside(self.folder(), &file, &id.to_string())?;
            }
        }
        for index in pack_indexes(self.folder()) {
            let is_intact = self.git().arg("verify-pack").arg(&index).ask()?.is_some();
            if !is_intact {
                salvage_pack(self.folder(), &index)?;
            }
        }
        Ok(())
    }
}

/// One pack that can't be opened would make every lookup fail. This reads only the packs' headers.
pub(super) fn set_aside_unopenable_packs(store: &Path, hash: gix::hash::Kind) -> Result<()> {
    for index in pack_indexes(store) {
        let is_intact = gix::odb::pack::Bundle::at(&index, hash)
            .is_ok_and(|bundle| bundle.pack.checksum() == bundle.index.pack_checksum());
        if !is_intact && File::open(&index).is_ok() {
            salvage_pack(store, &index)?;
        }
    }
    Ok(())
}

fn pack_indexes(store: &Path) -> Vec<PathBuf> {
    let mut files = readable_entries(&store.join("objects/pack"));
    files.retain(|file| file.extension().is_some_and(|extension| extension == "idx"));
    files
}

/// Sets a pack aside, and takes the intact objects out of it.
fn salvage_pack(store: &Path, index: &Path) -> Result<()> {
    for extension in ["idx", "rev", "pack"] {
        let file = index.with_extension(extension);
        if !file.exists() {
            continue;
        }
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let moved = set_aside(store, &file, &name)?;
        if extension == "pack" {
            // Git ends with an error for the part that is damaged.
            let _ = Git::in_own_repo(store)
                .args(["unpack-objects", "-q", "-r"])
                .stdin(File::open(moved)?)
                .run();
        }
    }
    Ok(())
}

/// Returns where the file is now.
fn set_aside(store: &Path, file: &Path, name: &str) -> Result<PathBuf> {
    let folder = store.join(DAMAGED_FOLDER);
    let target = folder.join(name);
    tracing::warn!(
        "{} is damaged, and is moved to {}",
        file.display(),
        target.display()
    );
    fs::create_dir_all(folder)?;
    fs::rename(file, &target).with_context(|| format!("can't set {} aside", file.display()))?;
    Ok(target)
}
