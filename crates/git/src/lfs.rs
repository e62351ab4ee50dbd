//! The content behind the LFS pointers in agents' work.
//!
//! The clean filter puts that content into the user's LFS store, but until a branch has the pointer,
//! `git lfs prune` removes it from there. So gatework keeps a copy, and puts it back when needed.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;

use super::{Objects, Repo};
use gatework_core::record::{Digest, Oid};

impl Objects {
    /// The file has the name of its pointer's blob, and is kept for as long as that is.
    fn lfs_copy(&self, pointer: Oid) -> PathBuf {
        self.lfs_copies().join(pointer.to_string())
    }

    fn lfs_copies(&self) -> PathBuf {
        self.folder().join("lfs")
    }

    pub(super) fn keep_lfs_content(&self, pointer: &[u8], content: &[u8]) -> Result<()> {
        write_whole(&self.lfs_copy(self.hash_blob(pointer)?), content)
    }

    /// For each of these objects that is a pointer, makes sure that the user's LFS store has its content.
    pub(super) fn supply_lfs_content(&self, repo: &Repo, ids: &[Oid]) -> Result<()> {
        let pointers = Vec::from_iter(ids.iter().filter(|id| self.lfs_copy(**id).exists()));
        if pointers.is_empty() {
            return Ok(());
        }
        let chosen = repo
            .git()
            .args(["config", "--path", "--get", "lfs.storage"])
            .ask()?;
        let store = repo
            .common
            .join(chosen.as_deref().unwrap_or("lfs"))
            .join("objects");
        for pointer in pointers {
            let Some(name) = content_name(&self.read(*pointer)?) else {
                continue;
            };
            let file = store.join(&name[..2]).join(&name[2..4]).join(&name);
            if !file.exists() {
                write_whole(&file, &fs::read(self.lfs_copy(*pointer))?)?;
            }
        }
        Ok(())
    }

    pub(super) fn remove_lfs_copies_but(&self, live: &HashSet<Oid>) -> Result<()> {
        for file in fs::read_dir(self.lfs_copies())
            .into_iter()
            .flatten()
            .flatten()
        {
            let pointer = file
                .file_name()
                .to_str()
                .and_then(|name| name.parse::<Oid>().ok());
            if pointer.is_none_or(|pointer| !live.contains(&pointer)) {
                fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }
}

/// The SHA-256 that a pointer names, in hex.
fn content_name(pointer: &[u8]) -> Option<String> {
    let hex = pointer
        .lines()
        .find_map(|line| line.strip_prefix(b"oid sha256:"))?;
    Some(hex.to_str().ok()?.parse::<Digest>().ok()?.to_string())
}

/// The file appears whole or not at all.
fn write_whole(file: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let folder = file.parent().unwrap_or(file);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        super::sync_all(&[folder.into()])
    };
    write().with_context(|| format!("can't write {}", file.display()))
}
