//! The folder in which a landing records what it is doing, so that another process can undo it.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gatework_core::record::Oid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Whoever is at work on the landing holds this file locked.
const BUSY: &str = "busy";
pub(super) const ORDER: &str = "order.json";
pub(super) const REF_LOCKS: &str = "ref-locks.json";
/// Once this file is there, the work tree may have been changed.
pub(super) const BACKUP: &str = "backup.json";
pub(super) const OLD_FILES: &str = "files";
pub(super) const OLD_INDEX: &str = "old-index";
pub(super) const NEW_INDEX: &str = "new-index";

pub(super) struct LandingJournal {
    pub folder: PathBuf,
}

/// What a landing is to do.
#[derive(Serialize, Deserialize)]
pub(super) struct LandingOrder {
    pub root: OsString,
    /// The git folder that all work trees share.
    pub common: OsString,
    pub branch: String,
    pub old: Oid,
    pub new: Oid,
    /// The paths that differ between the two commits.
    pub paths: Vec<Vec<u8>>,
    /// What those paths hold in either commit.
    pub blobs: HashSet<Oid>,
}

impl LandingJournal {
    pub fn in_git_dir(git_dir: &Path) -> Self {
        Self {
            folder: git_dir.join("gatework-landing"),
        }
    }

    pub fn create(&self) -> Result<()> {
        fs::create_dir(&self.folder)
            .with_context(|| format!("can't create {}", self.folder.display()))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn may_have_changed_files(&self) -> bool {
        self.path(BACKUP).exists()
    }

    /// The landing counts as busy for as long as any process has the returned file open.
    pub fn mark_busy(&self) -> Result<File> {
        let file = File::create(self.path(BUSY))?;
        file.lock()?;
        Ok(file)
    }

    pub fn wait_until_idle(&self) -> Result<()> {
        match File::options().write(true).open(self.path(BUSY)) {
            Ok(file) => Ok(file.lock()?),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// The file appears whole or not at all.
    pub fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let draft = self.path("draft");
        fs::write(&draft, serde_json::to_vec(value)?)
            .and_then(|()| fs::rename(&draft, self.path(name)))
            .with_context(|| format!("can't write in {}", self.folder.display()))
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.path(name);
        let context = || format!("can't read {}", path.display());
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.with_context(context)?,
        };
        serde_json::from_slice(&bytes).with_context(context)
    }
}
