//! Makes, removes and syncs folders on disk. Nothing here reads a git object.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

/// Syncs run side by side, since a file system commits together all those that wait at one time.
const SYNCS_AT_ONCE: usize = 16;

/// Makes what is missing of a git folder. A CI cache may have dropped the empty parts.
///
/// `settings` continues the `[core]` section of the configuration.
pub(crate) fn make_git_dir(folder: &Path, hash: gix::hash::Kind, settings: &str) -> Result<()> {
    for part in ["objects/pack", "refs/heads", "info"] {
        fs::create_dir_all(folder.join(part))
            .with_context(|| format!("can't create {}", folder.display()))?;
    }
    let (version, extension) = match hash {
        gix::hash::Kind::Sha256 => (1, "[extensions]\nobjectformat = sha256\n"),
        _ => (0, ""),
    };
    let config = format!("[core]\nrepositoryformatversion = {version}\n{settings}{extension}");
    write_if_empty(&folder.join("config"), &config)?;
    write_if_empty(&folder.join("HEAD"), "ref: refs/heads/main\n")?;
    Ok(())
}

fn write_if_empty(file: &Path, text: &str) -> io::Result<()> {
    if fs::metadata(file).is_ok_and(|metadata| metadata.len() > 0) {
        return Ok(());
    }
    fs::write(file, text)
}

/// Removes a folder in which a program may have left parts unreadable.
pub fn remove_folder(folder: &Path) -> io::Result<()> {
    if remove_folder_if_present(folder).is_ok() {
        return Ok(());
    }
    // These two programs don't follow symlinks, and cope with any depth.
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
    remove_folder_if_present(folder)
}

fn remove_folder_if_present(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Removes whatever is at the path, without following a symlink.
pub(crate) fn remove_path(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => remove_folder(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Lists what a folder holds. What can't be read is left out.
pub(crate) fn readable_entries(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    entries.flatten().map(|entry| entry.path()).collect()
}

/// The file appears whole or not at all, even after a power cut. It keeps its permissions, and its
/// owner where this user may set that.
pub fn write_atomically(file: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let folder = file.parent().unwrap_or(file);
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(content)?;
        if let Ok(old) = file.metadata() {
            let _ = fchown(&draft, Some(old.uid()), Some(old.gid()));
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.as_file().sync_all()?;
        draft.persist(file)?;
        sync_all(&[folder.into()])
    };
    write().with_context(|| format!("can't write {}", file.display()))
}

/// Waits until these files and folders are on the disk itself. A path that doesn't exist is skipped.
pub fn sync_all(paths: &[PathBuf]) -> Result<()> {
    let paths_per_thread = paths.len().div_ceil(SYNCS_AT_ONCE).max(1);
    std::thread::scope(|scope| {
        let threads: Vec<_> = paths
            .chunks(paths_per_thread)
            .map(|paths| scope.spawn(|| sync_in_turn(paths)))
            .collect();
        for thread in threads {
            thread
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(())
    })
}

fn sync_in_turn(paths: &[PathBuf]) -> Result<()> {
    for path in paths {
        let synced = match File::open(path) {
            Ok(file) => file.sync_all(),
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) => Err(error),
        };
        synced.with_context(|| format!("can't write {} to the disk", path.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::sh;

    #[test]
    fn a_file_that_is_replaced_keeps_its_mode_and_its_owner() {
        let folder = tempfile::tempdir().unwrap();
        // Only root can give a file away.
        let script = "echo old > a; chmod 640 a; [ $(id -u) != 0 ] || chown 1234:1234 a";
        sh(folder.path(), script);
        let file = folder.path().join("a");
        let access = || file.metadata().map(|of| (of.mode(), of.uid(), of.gid()));
        let before = access().unwrap();

        write_atomically(&file, b"new").unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"new");
        assert_eq!(access().unwrap(), before);
    }
}
