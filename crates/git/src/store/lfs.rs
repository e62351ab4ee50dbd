//! Keeps the content behind the Git LFS pointers in bases and in agents' work.
//!
//! The clean filter puts an agent's content into the user's LFS store, but until a branch has the pointer,
//! `git lfs prune` removes it from there. So gatework keeps a copy, and puts it back when needed.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gatework_core::record::{Digest, Oid};
use gix::bstr::ByteSlice;

use crate::command::Git;
use crate::folders::{readable_entries, write_atomically};
use crate::paths::on_disk;
use crate::{Objects, Repo};

/// A pointer is smaller than this.
const MAX_POINTER_BYTES: u64 = 1024;

impl Objects {
    /// Returns a blob of the content that a pointer stands for, if the store has a copy of that.
    pub(crate) fn lfs_content(&self, pointer: Oid) -> Result<Option<Oid>> {
        let copy = self.lfs_copy(pointer);
        if !copy.exists() {
            return Ok(None);
        }
        // This file names the blob, which saves hashing a large file again.
        let shortcut = copy.with_extension("blob");
        if let Ok(text) = fs::read_to_string(&shortcut)
            && let Ok(blob) = text.parse()
            && self.has(blob)
        {
            return Ok(Some(blob));
        }
        let blob = self.write_blob(&fs::read(&copy)?)?;
        write_atomically(&shortcut, blob.to_string().as_bytes())?;
        Ok(Some(blob))
    }

    pub(crate) fn has_lfs_content(&self, pointer: Oid) -> bool {
        self.lfs_copy(pointer).exists()
    }

    /// Takes a file's content from the user's LFS store. Returns false if it can't be had.
    pub(crate) fn import_lfs_content(
        &self,
        repo: &Repo,
        path: &[u8],
        blob: Oid,
        may_download: bool,
    ) -> Result<bool> {
        let copy = self.lfs_copy(blob);
        if self.size(blob)? >= MAX_POINTER_BYTES {
            return Ok(true);
        }
        let pointer = self.read(blob)?;
        // A file that was committed before LFS was set up is its own content.
        let Some(hash) = content_hash(&pointer) else {
            return Ok(true);
        };
        let mut file = object_file(&repo.common.join("lfs/objects"), &hash);
        if !file.exists() {
            file = object_file(&user_lfs_store(repo)?, &hash);
        }
        if !file.exists() && may_download && has_content_checked_out(repo, path) {
            // As a checkout of the base would, this downloads the content into the user's LFS store.
            let smudge = Git::in_folder(&repo.root).args(["lfs", "smudge", "--"]);
            if let Err(error) = smudge.arg(OsStr::from_bytes(path)).run_with_input(&pointer) {
                tracing::warn!("can't download a Git LFS file: {error:#}");
            }
        }
        if !file.exists() {
            return Ok(false);
        }
        fs::create_dir_all(self.lfs_folder())?;
        // Git LFS never changes a stored file, so on one file system a link is as good as a copy.
        if fs::hard_link(&file, &copy).is_err() {
            write_atomically(&copy, &fs::read(&file)?)?;
        }
        Ok(true)
    }

    pub(crate) fn keep_lfs_content(&self, pointer: &[u8], content: &[u8]) -> Result<()> {
        write_atomically(&self.lfs_copy(self.hash_blob(pointer)?), content)
    }

    /// Makes sure that the user's LFS store has the content of each pointer among these objects.
    pub(super) fn supply_lfs_content(&self, repo: &Repo, ids: &[Oid]) -> Result<()> {
        let mut pointers = ids.to_vec();
        pointers.retain(|id| self.has_lfs_content(*id));
        if pointers.is_empty() {
            return Ok(());
        }
        let user_store = user_lfs_store(repo)?;
        for pointer in pointers {
            let Some(hash) = content_hash(&self.read(pointer)?) else {
                continue;
            };
            let file = object_file(&user_store, &hash);
            if !file.exists() {
                write_atomically(&file, &fs::read(self.lfs_copy(pointer))?)?;
            }
        }
        Ok(())
    }

    /// Removes each copy whose pointer is not in `live`.
    pub(super) fn prune_lfs_copies(&self, live: &HashSet<Oid>) -> Result<()> {
        for file in readable_entries(&self.lfs_folder()) {
            let name = file.file_stem().unwrap_or_default().to_string_lossy();
            let is_live = name.parse().is_ok_and(|pointer| live.contains(&pointer));
            if !is_live {
                fs::remove_file(&file)?;
            }
        }
        Ok(())
    }

    /// A copy is named after its pointer's blob, and is kept for as long as that blob is.
    fn lfs_copy(&self, pointer: Oid) -> PathBuf {
        self.lfs_folder().join(pointer.to_string())
    }

    fn lfs_folder(&self) -> PathBuf {
        self.folder().join("lfs")
    }
}

/// Whether the user's own work tree has more than a pointer at this path.
fn has_content_checked_out(repo: &Repo, path: &[u8]) -> bool {
    let file = on_disk(&repo.root, path);
    file.metadata().is_ok_and(|metadata| {
        let is_pointer = || fs::read(&file).is_ok_and(|bytes| content_hash(&bytes).is_some());
        metadata.is_file() && (metadata.len() >= MAX_POINTER_BYTES || !is_pointer())
    })
}

fn object_file(lfs_store: &Path, hash: &str) -> PathBuf {
    lfs_store.join(&hash[..2]).join(&hash[2..4]).join(hash)
}

fn user_lfs_store(repo: &Repo) -> Result<PathBuf> {
    let configured = repo
        .git()
        .args(["config", "--path", "--get", "lfs.storage"])
        .ask()?;
    let storage = configured.as_deref().unwrap_or("lfs");
    Ok(repo.common.join(storage).join("objects"))
}

/// Returns the SHA-256 that a pointer names, in hex.
fn content_hash(pointer: &[u8]) -> Option<String> {
    let hex = pointer
        .lines()
        .find_map(|line| line.strip_prefix(b"oid sha256:"))?;
    let digest: Digest = hex.to_str().ok()?.parse().ok()?;
    Some(digest.to_string())
}
