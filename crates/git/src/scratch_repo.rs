//! A temporary repository, in which git answers one question with no interference from other files.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::folders::make_git_dir;
use crate::paths::on_disk;

/// A repository with a work tree. Only its owner can read it, and dropping it removes it.
pub(crate) struct ScratchRepo(TempDir);

impl ScratchRepo {
    pub fn new(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("gatework-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let git_dir = folder.path().join(".git");
        make_git_dir(&git_dir, gix::hash::Kind::Sha1, "bare = false\n")?;
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, path: &[u8], content: &[u8]) -> Result<()> {
        let file = on_disk(self.path(), path);
        fs::create_dir_all(file.parent().unwrap_or(self.path()))?;
        fs::write(&file, content).with_context(|| format!("can't write {}", file.display()))
    }

    pub fn append_config(&self, settings: &[u8]) -> Result<()> {
        let mut config = File::options()
            .append(true)
            .open(self.path().join(".git/config"))?;
        Ok(config.write_all(settings)?)
    }
}
