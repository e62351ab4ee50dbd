//! Writes stored trees out: as folders, as archives, and as the upper layer of an overlay.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use gatework_core::record::Oid;

use super::tree::EntryChange;
use crate::folders::remove_path;
use crate::paths::on_disk;
use crate::{Mode, Objects, TreeEntry};

impl Objects {
    /// Writes a tree into a folder, over whatever is in the way. With `owner`, the files belong to the
    /// user and the group of that number. Their modes are 644 and 755, whatever the umask.
    pub fn write_folder(&self, tree: Oid, folder: &Path, owner: Option<u32>) -> Result<()> {
        self.walk(tree, &mut |path, entry| {
            self.write_entry(entry, &on_disk(folder, path), owner)
        })
    }

    /// Writes the upper layer that makes an overlay on the files of `lower` show those of `tree`.
    pub fn write_upper(
        &self,
        lower: Oid,
        tree: Oid,
        folder: &Path,
        owner: Option<u32>,
    ) -> Result<()> {
        for EntryChange { name, old, new } in self.changed_entries(lower, tree)? {
            let target = on_disk(folder, &name);
            let Some(entry) = new else {
                gatework_platform::make_whiteout(&target)?;
                continue;
            };
            self.write_entry(entry, &target, owner)?;
            if entry.is_folder_on_disk() {
                let old_tree = self.tree_or_empty(old);
                let new_tree = self.tree_or_empty(new);
                self.write_upper(old_tree, new_tree, &target, owner)?;
            }
        }
        Ok(())
    }

    fn write_entry(&self, entry: TreeEntry, target: &Path, owner: Option<u32>) -> Result<()> {
        self.replace_entry(entry, target, owner)
            .with_context(|| format!("can't write {}", target.display()))
    }

    fn replace_entry(&self, entry: TreeEntry, target: &Path, owner: Option<u32>) -> Result<()> {
        if let Ok(existing) = target.symlink_metadata() {
            if existing.is_dir() && entry.is_folder_on_disk() {
                return Ok(());
            }
            remove_path(target)?;
        }
        let permissions = Permissions::from_mode(permission_bits(entry.mode));
        match entry.mode {
            Mode::Tree | Mode::Commit => {
                fs::create_dir(target)?;
                fs::set_permissions(target, permissions)?;
            }
            Mode::Link => symlink(OsStr::from_bytes(&self.read(entry.id)?), target)?,
            Mode::Blob | Mode::BlobExecutable => {
                let mut file = File::create_new(target)?;
                file.set_permissions(permissions)?;
                file.write_all(&self.read(entry.id)?)?;
            }
        }
        if let Some(owner) = owner {
            lchown(target, Some(owner), Some(owner))?;
        }
        Ok(())
    }

    /// Appends a tree's entries under `prefix`. Each header starts as a copy of `template`.
    pub fn write_archive(
        &self,
        tree: Oid,
        archive: &mut tar::Builder<impl Write>,
        prefix: &Path,
        template: &tar::Header,
    ) -> Result<()> {
        self.walk(tree, &mut |path, entry| {
            let path = on_disk(prefix, path);
            let mut header = template.clone();
            header.set_mode(permission_bits(entry.mode));
            header.set_size(0);
            match entry.mode {
                Mode::Tree | Mode::Commit => {
                    header.set_entry_type(tar::EntryType::Directory);
                    archive.append_data(&mut header, path, io::empty())?;
                }
                Mode::Link => {
                    let target = self.read(entry.id)?;
                    header.set_entry_type(tar::EntryType::Symlink);
                    // `append_link` would normalize a short target, and a view must be exact.
                    if header.set_link_name_literal(&target).is_ok() {
                        archive.append_data(&mut header, path, io::empty())?;
                    } else {
                        archive.append_link(&mut header, path, OsStr::from_bytes(&target))?;
                    }
                }
                Mode::Blob | Mode::BlobExecutable => {
                    let bytes = self.read(entry.id)?;
                    header.set_entry_type(tar::EntryType::Regular);
                    header.set_size(bytes.len() as u64);
                    archive.append_data(&mut header, path, &bytes[..])?;
                }
            }
            Ok(())
        })
    }
}

pub(crate) fn permission_bits(mode: Mode) -> u32 {
    if mode == Mode::Blob { 0o644 } else { 0o755 }
}
