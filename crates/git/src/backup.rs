//! Some paths of a work tree as they were, kept so that they can be put back with no git and no filter.
//!
//! A file is kept as a second link to it, where that is possible. Git never writes into a file that
//! exists, so the link holds the old content, and putting it back needs no room on the disk.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

/// Each path and each folder above it, with a folder before what it holds.
#[derive(Serialize, Deserialize)]
pub struct Backup(Vec<(Vec<u8>, Was)>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Was {
    Absent,
    Folder {
        mode: u32,
    },
    /// Or a symlink.
    File,
}

impl Backup {
    /// Keeps the files under the same paths in `store`.
    pub fn make(root: &Path, paths: &[Vec<u8>], store: &Path) -> Result<Self> {
        let mut all = BTreeSet::new();
        for path in paths {
            all.extend(
                path.find_iter("/")
                    .map(|end| &path[..end])
                    .chain([&path[..]]),
            );
        }
        let states = look(root, all)?;
        for (path, _) in states.iter().filter(|(_, was)| *was == Was::File) {
            let (file, kept) = (at(root, path), at(store, path));
            fs::create_dir_all(kept.parent().unwrap_or(store))
                .and_then(|()| duplicate(&file, &kept))
                .with_context(|| format!("can't keep a copy of {}", file.display()))?;
        }
        Ok(Self(states))
    }

    /// Safe to repeat. It goes on after an error, and returns the first.
    pub fn restore(&self, root: &Path, store: &Path) -> Result<()> {
        let now = look(root, self.0.iter().map(|(path, _)| &path[..]))?;
        let mut outcome = Ok(());
        let mut note = |path: &Path, result: io::Result<()>| {
            if outcome.is_ok() {
                outcome = result.with_context(|| format!("can't put back {}", path.display()));
            }
        };
        for ((path, was), (_, is)) in self.0.iter().zip(&now).rev() {
            let place = at(root, path);
            note(&place, clear(&place, *was, *is));
        }
        // Nothing may be written through a symlink that couldn't be removed.
        let mut folders = HashSet::from([&b""[..]]);
        for (path, was) in &self.0 {
            let place = at(root, path);
            match was {
                _ if !folders.contains(parent(path)) => {}
                Was::Absent => {}
                Was::File => note(&place, put_back(&at(store, path), &place)),
                Was::Folder { mode } => {
                    let made = make_folder(&place, *mode);
                    if made.is_ok() {
                        folders.insert(path);
                    }
                    note(&place, made);
                }
            }
        }
        outcome
    }
}

/// What is at each path. It follows no symlink, so each folder must come before what it holds.
fn look<'a>(root: &Path, paths: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<(Vec<u8>, Was)>> {
    let mut folders = HashSet::from([&b""[..]]);
    let mut states = Vec::new();
    for path in paths {
        let place = at(root, path);
        let was = match place.symlink_metadata() {
            _ if !folders.contains(parent(path)) => Was::Absent,
            Ok(found) if found.is_dir() => {
                folders.insert(path);
                Was::Folder {
                    mode: found.permissions().mode() & 0o7777,
                }
            }
            Ok(_) => Was::File,
            Err(error) if error.kind() == ErrorKind::NotFound => Was::Absent,
            Err(error) => {
                return Err(error).with_context(|| format!("can't read {}", place.display()));
            }
        };
        states.push((path.to_vec(), was));
    }
    Ok(states)
}

/// Removes what is of another kind than it was.
fn clear(place: &Path, was: Was, is: Was) -> io::Result<()> {
    match (was, is) {
        (Was::Absent | Was::Folder { .. }, Was::File) => fs::remove_file(place),
        (Was::File, Was::Folder { .. }) => fs::remove_dir(place),
        (Was::Absent, Was::Folder { .. }) => match fs::remove_dir(place) {
            // Somebody else has put a file there meanwhile.
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(()),
            removed => removed,
        },
        _ => Ok(()),
    }
}

fn make_folder(place: &Path, mode: u32) -> io::Result<()> {
    if !place.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        fs::create_dir(place)?;
    }
    if place.metadata()?.permissions().mode() & 0o7777 != mode {
        fs::set_permissions(place, Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// If the kept file is gone, it has been put back already.
pub fn put_back(kept: &Path, place: &Path) -> io::Result<()> {
    if kept
        .symlink_metadata()
        .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    {
        return Ok(());
    }
    match fs::rename(kept, place) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            if place.symlink_metadata().is_ok() {
                fs::remove_file(place)?;
            }
            duplicate(kept, place)
        }
        renamed => renamed,
    }
}

/// Makes a link, or else a copy with the same mode and time.
pub fn duplicate(file: &Path, copy: &Path) -> io::Result<()> {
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

fn at(folder: &Path, path: &[u8]) -> PathBuf {
    folder.join(OsStr::from_bytes(path))
}

fn parent(path: &[u8]) -> &[u8] {
    &path[..path.rfind_byte(b'/').unwrap_or(0)]
}
