//! Mends the object store after a power cut or a bad disk. What can't be read is set aside, and what
//! the user's repository still has is copied from there.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gix::objs::Kind;

use super::git::Git;
use super::import::Theirs;
use super::{ObjectStore, Objects};
use gatework_core::record::Oid;

/// In the store's own folder. Nothing is deleted, in case it was only the reading that failed.
const SET_ASIDE: &str = "damaged";

impl Objects {
    /// Copies one object from the user's repository, over whatever is here.
    pub(super) fn restore(&self, id: Oid) -> Result<(Kind, Vec<u8>)> {
        // A damaged copy in a pack hides a sound one beside it.
        if let Ok(Some(found)) = self.loose().try_find(&id.0, &mut Vec::new()) {
            return Ok((found.kind, found.data.to_vec()));
        }
        let source = self
            .1
            .source
            .as_ref()
            .context("there is nothing to copy it from")?;
        let (kind, bytes) = Theirs::open(source)?.read(id)?;
        ensure!(
            self.write(kind, &bytes)? == id,
            "the repository's copy is damaged too"
        );
        Ok((kind, bytes))
    }

    /// For work in which the git program reads these objects, since it mends nothing by itself.
    pub(super) fn repairing<'a, T>(
        &self,
        needed: impl IntoIterator<Item = &'a Oid>,
        work: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let first_try = work();
        let Some(source) = self.1.source.as_ref().filter(|_| first_try.is_err()) else {
            return first_try;
        };
        self.set_aside_damaged()?;
        let mended = ObjectStore::of_repository(&self.folder(), source)?.objects();
        for id in needed {
            mended.find(*id)?;
        }
        work()
    }

    /// Reads every object, so it is only for after something has failed. A store that was open
    /// before may go on seeing what was set aside.
    pub fn set_aside_damaged(&self) -> Result<()> {
        let (folder, loose) = (self.folder(), self.loose());
        let mut buffer = Vec::new();
        for id in loose.iter().flatten() {
            let found = loose.try_find(&id, &mut buffer).ok().flatten();
            let is_sound = found.is_some_and(|found| found.verify_checksum(&id).is_ok());
            let file = loose.object_path(&id);
            // If the file itself can't be read, that may pass.
            if !is_sound && fs::read(&file).is_ok() {
                set_aside(&folder, &file, &id.to_string())?;
            }
        }
        for index in pack_indexes(&folder) {
            if self
                .git()
                .args(["verify-pack"])
                .args([&index])
                .ask()?
                .is_none()
            {
                salvage(&folder, &index)?;
            }
        }
        Ok(())
    }
}

/// One pack that can't be opened would make every lookup fail. This reads only their headers.
pub(super) fn set_aside_unopenable_packs(folder: &Path, hash: gix::hash::Kind) -> Result<()> {
    for index in pack_indexes(folder) {
        let opened = gix::odb::pack::Bundle::at(&index, hash);
        let is_whole = opened.is_ok_and(|pack| pack.pack.checksum() == pack.index.pack_checksum());
        if !is_whole && File::open(&index).is_ok() {
            salvage(folder, &index)?;
        }
    }
    Ok(())
}

fn pack_indexes(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder.join("objects/pack"))
        .into_iter()
        .flatten()
        .flatten();
    let paths = files.map(|file| file.path());
    paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "idx"))
        .collect()
}

/// Sets a pack aside, and takes out of it the objects that are sound.
fn salvage(folder: &Path, index: &Path) -> Result<()> {
    for extension in ["idx", "rev", "pack"] {
        let file = index.with_extension(extension);
        if !file.exists() {
            continue;
        }
        let kept = set_aside(
            folder,
            &file,
            &file.file_name().unwrap_or_default().to_string_lossy(),
        )?;
        if extension == "pack" {
            let mut unpack = Git::in_own(folder).args(["unpack-objects", "-q", "-r"]);
            unpack.0.stdin(File::open(kept)?);
            // It ends with an error for the part that is damaged.
            let _ = unpack.run();
        }
    }
    Ok(())
}

fn set_aside(folder: &Path, file: &Path, name: &str) -> Result<PathBuf> {
    let place = folder.join(SET_ASIDE).join(name);
    tracing::warn!(
        "{} is damaged, and is moved to {}",
        file.display(),
        place.display()
    );
    fs::create_dir_all(folder.join(SET_ASIDE))?;
    fs::rename(file, &place).with_context(|| format!("can't set {} aside", file.display()))?;
    Ok(place)
}
