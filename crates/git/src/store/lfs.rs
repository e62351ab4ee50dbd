//! Keeps the content behind the Git LFS pointers in agents' work.
//!
//! The clean filter puts that content into the user's LFS store, but until a branch has the pointer,
//! `git lfs prune` removes it from there. So gatework keeps a copy, and puts it back when needed.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gatework_core::record::{Digest, Oid};
use gix::bstr::ByteSlice;

use crate::folders::readable_entries;
use crate::{Objects, Repo, sync_all};

impl Objects {
    pub(crate) fn keep_lfs_content(&self, pointer: &[u8], content: &[u8]) -> Result<()> {
        write_atomically(&self.lfs_copy(self.hash_blob(pointer)?), content)
    }

    /// Makes sure that the user's LFS store has the content of each pointer among these objects.
    pub(super) fn supply_lfs_content(&self, repo: &Repo, ids: &[Oid]) -> Result<()> {
        let mut pointers = ids.to_vec();
        pointers.retain(|id| self.lfs_copy(*id).exists());
        if pointers.is_empty() {
            return Ok(());
        }
        let user_store = user_lfs_store(repo)?;
        for pointer in pointers {
            let Some(hash) = content_hash(&self.read(pointer)?) else {
                continue;
            };
            let file = user_store.join(&hash[..2]).join(&hash[2..4]).join(&hash);
            if !file.exists() {
                write_atomically(&file, &fs::read(self.lfs_copy(pointer))?)?;
            }
        }
        Ok(())
    }

    /// Removes each copy whose pointer is not in `live`.
    pub(super) fn prune_lfs_copies(&self, live: &HashSet<Oid>) -> Result<()> {
        for file in readable_entries(&self.lfs_folder()) {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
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

/// The file appears whole or not at all, even after a power cut.
fn write_atomically(file: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let folder = file.parent().unwrap_or(file);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        sync_all(&[folder.into()])
    };
    write().with_context(|| format!("can't write {}", file.display()))
}
