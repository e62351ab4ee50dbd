//! Keeps files for a virtual machine in the user's cache folder. That is below the home, which Docker
//! Desktop and Colima both share unless they are told not to.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use gatework_core::environment::{Environment, user_folder};
use gatework_core::record::Digest;
use gatework_core::sync::lock;

/// An entry that nothing has used for this long is removed when another is made.
const UNUSED_LIFETIME: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// Calls that start together want the same entries, and should make each only once.
static MAKING: std::sync::Mutex<()> = std::sync::Mutex::new(());

pub struct SharedFolder(PathBuf);

impl SharedFolder {
    pub fn of(environment: &Environment) -> Result<Self> {
        let cache = user_folder(environment, "XDG_CACHE_HOME", ".cache");
        let folder = cache.context("HOME is not set")?.join("gatework/lent");
        let created = DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder);
        created.with_context(|| format!("can't create {}", folder.display()))?;
        Ok(Self(folder.canonicalize()?))
    }

    /// Returns a folder that has a copy of each file, under that file's name.
    pub fn copies_of(&self, files: &[PathBuf]) -> Result<PathBuf> {
        let mut versions = Vec::new();
        for file in files {
            let found =
                fs::metadata(file).with_context(|| format!("can't read {}", file.display()))?;
            let stamp = (found.ino(), found.len(), found.ctime(), found.ctime_nsec());
            versions.push(format!("{} {stamp:?}", file.display()));
        }
        self.entry(&Digest::of(versions).short(), |folder| {
            for file in files {
                let copy = folder.join(file.file_name().unwrap_or_default());
                fs::copy(file, copy).with_context(|| format!("can't copy {}", file.display()))?;
            }
            Ok(())
        })
    }

    /// Returns the folder of this name. If there is none, `fill` makes its files, which any user of a
    /// container may then read and run.
    pub fn entry(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let folder = self.0.join(name);
        if let Ok(existing) = File::open(&folder) {
            let _ = existing.set_modified(SystemTime::now());
            return Ok(folder);
        }
        let _turn = lock(&MAKING);
        if folder.is_dir() {
            return Ok(folder);
        }
        self.remove_unused();
        let draft = tempfile::tempdir_in(&self.0)?;
        fill(draft.path())?;
        let files = fs::read_dir(draft.path())?
            .flatten()
            .map(|file| file.path());
        for path in files.chain([draft.path().into()]) {
            fs::set_permissions(path, Permissions::from_mode(0o755))?;
        }
        match fs::rename(draft.path(), &folder) {
            // Another repository's daemon may have been quicker.
            Err(error) if !folder.is_dir() => Err(error.into()),
            _ => Ok(folder),
        }
    }

    fn remove_unused(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let used = entry.metadata().and_then(|folder| folder.modified());
            if used.is_ok_and(|used| used.elapsed().is_ok_and(|age| age > UNUSED_LIFETIME)) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_file_is_copied_anew() {
        let root = tempfile::tempdir().unwrap();
        let shared = SharedFolder(root.path().into());
        let files = [root.path().join("program")];
        fs::write(&files[0], "old").unwrap();
        let old = shared.copies_of(&files).unwrap();
        assert_eq!(shared.copies_of(&files).unwrap(), old);

        fs::write(&files[0], "newer").unwrap();
        let new = shared.copies_of(&files).unwrap();
        assert_eq!(fs::read(new.join("program")).unwrap(), b"newer");
        assert_eq!(fs::read(old.join("program")).unwrap(), b"old");
    }

    #[test]
    fn only_an_entry_that_is_long_unused_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let shared = SharedFolder(root.path().into());
        let entry = |name| shared.entry(name, |_| Ok(())).unwrap();
        let [unused, used] = ["unused", "used"].map(entry);
        for folder in [&unused, &used] {
            let open = File::open(folder).unwrap();
            open.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        }
        entry("used");
        entry("new");
        assert!(used.exists() && !unused.exists());
    }
}
