//! Writes trees out: as folders, as archives, and as workspaces with a repository of their own.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, lchown, symlink};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::git::Git;
use super::objects::{PACK, id_lines, make_git_dir};
use super::{Identity, Mode, Objects};
use crate::record::Oid;

impl Objects {
    /// Writes a tree into a folder, over whatever is in the way. With `owner`, it belongs to that user and group.
    pub fn write_folder(&self, tree: Oid, folder: &Path, owner: Option<u32>) -> Result<()> {
        self.walk(tree, &mut |path, entry| {
            let target = folder.join(OsStr::from_bytes(path));
            let write = || -> Result<()> {
                match target.symlink_metadata().map(|old| old.is_dir()) {
                    Ok(true) if matches!(entry.mode, Mode::Tree | Mode::Commit) => return Ok(()),
                    Ok(true) => remove_folder(&target)?,
                    Ok(false) => fs::remove_file(&target)?,
                    Err(_) => {}
                }
                match entry.mode {
                    Mode::Tree | Mode::Commit => fs::create_dir(&target)?,
                    Mode::Link => symlink(OsStr::from_bytes(&self.read(entry.id)?), &target)?,
                    Mode::Blob | Mode::BlobExecutable => {
                        let mut options = File::options();
                        options.write(true).create_new(true).mode(permissions(entry.mode));
                        options.open(&target)?.write_all(&self.read(entry.id)?)?;
                    }
                }
                Ok(owner.map_or(Ok(()), |owner| lchown(&target, Some(owner), Some(owner)))?)
            };
            write().with_context(|| format!("can't write {}", target.display()))
        })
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

    /// Makes a repository whose one commit is `head`, and whose files are `files`. It has only the
    /// objects of that commit, so nothing else can be read from it.
    pub fn write_workspace(&self, folder: &Path, head: Oid, files: Oid) -> Result<()> {
        let git_dir = folder.join(".git");
        let settings = "bare = false\nautocrlf = false\n[commit]\ngpgsign = false\n[gc]\nauto = 0\n\
                        [user]\nname = gatework agent\nemail = agent@localhost\n";
        make_git_dir(&git_dir, self.0.object_hash(), settings)?;
        // The files are as stored, so `git status` there must not convert them either.
        fs::write(
            git_dir.join("info/attributes"),
            "* -text -filter -ident -working-tree-encoding\n",
        )?;
        self.write_folder(files, folder, None)?;

        let identity = Identity { name: "gatework".into(), email: "gatework@localhost".into() };
        let commit = self.commit(head, None, &identity, 0, "The inputs of this task\n")?;
        let mut ids = HashSet::from([commit, head]);
        self.walk(head, &mut |_, entry| {
            ids.extend((entry.mode != Mode::Commit).then_some(entry.id));
            Ok(())
        })?;
        let mut pack = Git::in_own(&git_dir).args(PACK).args(["objects/pack/pack"]);
        pack.0.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted(&self.folder().join("objects")));
        pack.feed(&id_lines(&ids))?;
        fs::write(git_dir.join("refs/heads/main"), format!("{commit}\n"))?;
        Git::in_own(&git_dir).args(["read-tree", "HEAD"]).run().map(drop)
    }
}

fn permissions(mode: Mode) -> u32 {
    if mode == Mode::Blob { 0o644 } else { 0o755 }
}

/// For a list of paths that git splits at colons.
fn quoted(path: &Path) -> String {
    let shown = super::show_path(path.as_os_str().as_bytes());
    if shown.starts_with('"') { shown } else { format!("\"{shown}\"") }
}

/// Removes a folder in which a program may have left parts unreadable.
pub fn remove_folder(folder: &Path) -> std::io::Result<()> {
    let remove = || match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other,
    };
    remove().or_else(|_| {
        // These two don't follow symlinks, and cope with any depth.
        Command::new("chmod").args(["-R", "u+rwX"]).arg(folder).stderr(Stdio::null()).status()?;
        Command::new("rm").arg("-rf").arg(folder).stderr(Stdio::null()).status()?;
        remove()
    })
}
