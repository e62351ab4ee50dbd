//! Keeps some paths of a work tree as they were, so that they can be put back with no git or filter.
//!
//! A file is kept as a second link to it, where that is possible. Git never writes into a file that
//! exists, so the link holds the old content, and putting it back needs no room on the disk.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::paths::{folders_above, on_disk};

/// The state of each path and of each folder above it. A folder comes before what it holds.
#[derive(Serialize, Deserialize)]
pub(super) struct Backup(Vec<(Vec<u8>, PathState)>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum PathState {
    Absent,
    Folder {
        mode: u32,
    },
    /// A symlink counts as a file.
    File,
}

impl Backup {
    /// Keeps the files under the same paths in the folder `copies`.
    pub fn make(root: &Path, paths: &[Vec<u8>], copies: &Path) -> Result<Self> {
        let mut with_folders = BTreeSet::new();
        for path in paths {
            with_folders.extend(folders_above(path));
            with_folders.insert(&path[..]);
        }
        let states = read_states(root, with_folders)?;
        for (path, state) in &states {
            if *state != PathState::File {
                continue;
            }
            let file = on_disk(root, path);
            let copy = on_disk(copies, path);
            fs::create_dir_all(copy.parent().unwrap_or(copies))
                .and_then(|()| link_or_copy(&file, &copy))
                .with_context(|| format!("can't keep a copy of {}", file.display()))?;
        }
        Ok(Self(states))
    }

    /// Puts everything back. This is safe to repeat. It goes on after an error, and returns the first.
    pub fn restore(&self, root: &Path, copies: &Path) -> Result<()> {
        let current = read_states(root, self.0.iter().map(|(path, _)| &path[..]))?;
        let mut outcome = Ok(());
        let mut record = |target: &Path, result: io::Result<()>| {
            if outcome.is_ok() {
                outcome = result.with_context(|| format!("can't put back {}", target.display()));
            }
        };
        // What a folder holds is removed before the folder is.
        for ((path, old), (_, now)) in self.0.iter().zip(&current).rev() {
            let target = on_disk(root, path);
            record(&target, remove_if_other_kind(&target, *old, *now));
        }
        let mut real_folders = HashSet::from([&b""[..]]);
        for (path, old) in &self.0 {
            // Nothing may be written through a symlink that couldn't be removed.
            if !real_folders.contains(parent(path)) {
                continue;
            }
            let target = on_disk(root, path);
            match old {
                PathState::Absent => {}
                PathState::File => record(&target, put_back(&on_disk(copies, path), &target)),
                PathState::Folder { mode } => {
                    let result = make_folder(&target, *mode);
                    if result.is_ok() {
                        real_folders.insert(path);
                    }
                    record(&target, result);
                }
            }
        }
        outcome
    }
}

/// Finds what is at each path. This follows no symlink, so a folder must come before what it holds.
fn read_states<'a>(
    root: &Path,
    paths: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<(Vec<u8>, PathState)>> {
    let mut real_folders = HashSet::from([&b""[..]]);
    let mut states = Vec::new();
    for path in paths {
        let state = if real_folders.contains(parent(path)) {
            read_state(&on_disk(root, path))?
        } else {
            PathState::Absent
        };
        if matches!(state, PathState::Folder { .. }) {
            real_folders.insert(path);
        }
        states.push((path.to_vec(), state));
    }
    Ok(states)
}

fn read_state(path: &Path) -> Result<PathState> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => Ok(PathState::Folder {
            mode: mode_of(&metadata),
        }),
        Ok(_) => Ok(PathState::File),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(PathState::Absent),
        Err(error) => Err(error).with_context(|| format!("can't read {}", path.display())),
    }
}

fn remove_if_other_kind(path: &Path, old: PathState, now: PathState) -> io::Result<()> {
    match (old, now) {
        (PathState::Absent | PathState::Folder { .. }, PathState::File) => fs::remove_file(path),
        (PathState::File, PathState::Folder { .. }) => fs::remove_dir(path),
        (PathState::Absent, PathState::Folder { .. }) => match fs::remove_dir(path) {
            // Somebody else has put a file there meanwhile.
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            result => result,
        },
        _ => Ok(()),
    }
}

fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    let existing = path.symlink_metadata();
    if !existing.is_ok_and(|metadata| metadata.is_dir()) {
        fs::create_dir(path)?;
    }
    if mode_of(&path.metadata()?) != mode {
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// Moves a kept copy back to `target`. If the copy is gone, it has been put back already.
pub(super) fn put_back(copy: &Path, target: &Path) -> io::Result<()> {
    let metadata = copy.symlink_metadata();
    if metadata.is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(());
    }
    match fs::rename(copy, target) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            if target.symlink_metadata().is_ok() {
                fs::remove_file(target)?;
            }
            link_or_copy(copy, target)
        }
        result => result,
    }
}

/// Makes a hard link, or else a copy with the same mode and time.
pub(super) fn link_or_copy(file: &Path, copy: &Path) -> io::Result<()> {
    if fs::hard_link(file, copy).is_ok() {
        return Ok(());
    }
    let metadata = file.symlink_metadata()?;
    if metadata.is_symlink() {
        return symlink(fs::read_link(file)?, copy);
    }
    if !metadata.is_file() {
        return Err(io::Error::other("it is no regular file"));
    }
    fs::copy(file, copy)?;
    File::open(copy)?.set_modified(metadata.modified()?)
}

fn mode_of(metadata: &Metadata) -> u32 {
    metadata.permissions().mode() & 0o7777
}

fn parent(path: &[u8]) -> &[u8] {
    &path[..path.rfind_byte(b'/').unwrap_or(0)]
}
