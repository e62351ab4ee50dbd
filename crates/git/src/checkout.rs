//! Writes trees out: as folders, as archives, and as the upper layer of an overlay.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::{Mode, Objects, TreeEntry};
use gatework_core::record::Oid;

impl Objects {
    /// Writes a tree into a folder, over whatever is in the way. With `owner`, it belongs to that user and group.
    /// The modes are 644 and 755, whatever the umask.
    pub fn write_folder(&self, tree: Oid, folder: &Path, owner: Option<u32>) -> Result<()> {
        self.walk(tree, &mut |path, entry| {
            self.write_entry(entry, &folder.join(OsStr::from_bytes(path)), owner)
        })
    }

    /// Writes what makes an overlay on the files of `lower` show those of `tree`.
    pub fn write_upper(
        &self,
        lower: Oid,
        tree: Oid,
        folder: &Path,
        owner: Option<u32>,
    ) -> Result<()> {
        for (name, old, new) in self.pairs(lower, tree)? {
            let target = folder.join(OsStr::from_bytes(&name));
            let Some(entry) = new else {
                whiteout(&target)?;
                continue;
            };
            self.write_entry(entry, &target, owner)?;
            if matches!(entry.mode, Mode::Tree | Mode::Commit) {
                self.write_upper(self.as_tree(old), self.as_tree(new), &target, owner)?;
            }
        }
        Ok(())
    }

    fn write_entry(&self, entry: TreeEntry, target: &Path, owner: Option<u32>) -> Result<()> {
        let write = || -> Result<()> {
            match target.symlink_metadata().map(|old| old.is_dir()) {
                Ok(true) if matches!(entry.mode, Mode::Tree | Mode::Commit) => return Ok(()),
                Ok(_) => super::laid::remove(target)?,
                Err(_) => {}
            }
            let exact = Permissions::from_mode(permissions(entry.mode));
            match entry.mode {
                Mode::Tree | Mode::Commit => {
                    fs::create_dir(target)?;
                    fs::set_permissions(target, exact)?;
                }
                Mode::Link => symlink(OsStr::from_bytes(&self.read(entry.id)?), target)?,
                Mode::Blob | Mode::BlobExecutable => {
                    let mut file = File::create_new(target)?;
                    file.set_permissions(exact)?;
                    file.write_all(&self.read(entry.id)?)?;
                }
            }
            Ok(owner.map_or(Ok(()), |owner| lchown(target, Some(owner), Some(owner)))?)
        };
        write().with_context(|| format!("can't write {}", target.display()))
    }

    /// Appends a tree's entries under `prefix`.
    pub fn write_archive(
        &self,
        tree: Oid,
        archive: &mut tar::Builder<impl Write>,
        prefix: &Path,
        template: &tar::Header,
    ) -> Result<()> {
        self.walk(tree, &mut |path, entry| {
            let (path, mut header) = (prefix.join(OsStr::from_bytes(path)), template.clone());
            header.set_mode(permissions(entry.mode));
            header.set_size(0);
            match entry.mode {
                Mode::Tree | Mode::Commit => {
                    header.set_entry_type(tar::EntryType::Directory);
                    archive.append_data(&mut header, path, &[][..])?;
                }
                Mode::Link => {
                    let target = self.read(entry.id)?;
                    header.set_entry_type(tar::EntryType::Symlink);
                    // The library would tidy a short target, and a view is exact.
                    match header.set_link_name_literal(&target) {
                        Ok(()) => archive.append_data(&mut header, path, &[][..])?,
                        Err(_) => {
                            archive.append_link(&mut header, path, OsStr::from_bytes(&target))?
                        }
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

pub(super) fn permissions(mode: Mode) -> u32 {
    if mode == Mode::Blob { 0o644 } else { 0o755 }
}

/// How an overlay is told that a name of its lower layer is deleted.
pub fn whiteout(path: &Path) -> std::io::Result<()> {
    use rustix::fs::{CWD, FileType, Mode, mknodat};
    Ok(mknodat(
        CWD,
        path,
        FileType::CharacterDevice,
        Mode::empty(),
        0,
    )?)
}

/// Removes a folder in which a program may have left parts unreadable.
pub fn remove_folder(folder: &Path) -> std::io::Result<()> {
    let remove = || match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    };
    remove().or_else(|_| {
        // These two don't follow symlinks, and cope with any depth.
        Command::new("chmod")
            .args(["-R", "u+rwX"])
            .arg(folder)
            .stderr(Stdio::null())
            .status()?;
        Command::new("rm")
            .arg("-rf")
            .arg(folder)
            .stderr(Stdio::null())
            .status()?;
        remove()
    })
}
