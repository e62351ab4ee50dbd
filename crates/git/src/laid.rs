//! A tree as it was written into a folder, with a stamp for each file. A later look then needn't read
//! what nobody has touched, and the folder can be made into another tree by what differs.
//!
//! A stamp has the inode and its change time, which the kernel sets at every write, link, rename and
//! change of attributes, and which no program can set back.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::buffer::spare_capacity;
use rustix::fs::{
    AtFlags, CWD, FileType, OFlags, Stat, fgetxattr, flistxattr, fstat, openat, statat,
};
use rustix::path::Arg;

use super::checkout::permissions;
use super::{Mode, Objects, TreeEntry, remove_folder};
use gatework_core::record::Oid;

pub struct StatCache {
    pub(super) name: Box<[u8]>,
    pub(super) entry: TreeEntry,
    pub(super) stamp: Stamp,
    /// For a folder: its extended attributes, as it was made.
    attributes: Box<[u8]>,
    /// In git's order.
    pub(super) children: Vec<StatCache>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Stamp {
    pub inode: u64,
    /// Seconds and nanoseconds.
    pub changed: (i64, u32),
    pub modified: (i64, u32),
    pub size: u64,
    pub mode: u32,
    pub owner: (u32, u32),
}

impl From<Stat> for Stamp {
    #[allow(
        clippy::unnecessary_cast,
        reason = "the types differ between platforms"
    )]
    fn from(stat: Stat) -> Self {
        Self {
            inode: stat.st_ino as u64,
            changed: (stat.st_ctime as i64, stat.st_ctime_nsec as u32),
            modified: (stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            size: stat.st_size as u64,
            mode: stat.st_mode as u32,
            owner: (stat.st_uid, stat.st_gid),
        }
    }
}

impl Stamp {
    pub fn at(folder: BorrowedFd, name: impl Arg) -> Option<Self> {
        statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
            .ok()
            .map(Self::from)
    }

    fn is_folder(&self) -> bool {
        FileType::from_raw_mode(self.mode as _) == FileType::Directory
    }
}

fn open_folder(parent: BorrowedFd, name: impl Arg) -> rustix::io::Result<OwnedFd> {
    openat(
        parent,
        name,
        OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        rustix::fs::Mode::empty(),
    )
}

/// Their names and values. A default ACL is one, and sets the mode of each new file below it.
fn attributes(folder: &OwnedFd) -> Box<[u8]> {
    /// The kernel's limit for the list, and for a value.
    const BYTES: usize = 64 << 10;
    let (mut names, mut values) = (Vec::with_capacity(BYTES), Vec::new());
    let _ = flistxattr(folder, spare_capacity(&mut names));
    for name in names
        .split(|byte| *byte == 0)
        .filter(|name| !name.is_empty())
    {
        values.reserve(BYTES);
        let _ = fgetxattr(folder, name, spare_capacity(&mut values));
    }
    [names, values].concat().into()
}

impl StatCache {
    /// For a folder that was just made.
    pub fn empty(objects: &Objects, path: &Path) -> Result<Self> {
        Self::of_new_folder(objects, Box::default(), &open_folder(CWD, path)?)
    }

    fn of_new_folder(objects: &Objects, name: Box<[u8]>, folder: &OwnedFd) -> Result<Self> {
        let entry = TreeEntry {
            mode: Mode::Tree,
            id: objects.empty_tree(),
        };
        Ok(Self {
            name,
            entry,
            stamp: fstat(folder)?.into(),
            attributes: attributes(folder),
            children: Vec::new(),
        })
    }

    pub fn count(&self) -> usize {
        self.children.iter().map(Self::count).sum::<usize>() + 1
    }

    /// Whether it and all below it are still exactly as they were written.
    pub fn is_untouched(&self, path: &Path) -> bool {
        self.is_untouched_at(CWD, path.as_os_str().as_bytes())
    }

    fn is_untouched_at(&self, parent: BorrowedFd, name: &[u8]) -> bool {
        let are_untouched = |own: OwnedFd| {
            self.children
                .iter()
                .all(|child| child.is_untouched_at(own.as_fd(), &child.name))
        };
        Stamp::at(parent, name) == Some(self.stamp)
            && (self.children.is_empty() || open_folder(parent, name).is_ok_and(are_untouched))
    }

    /// Makes the folder hold exactly this tree, and nothing else but a `.git` at its top. Nothing may
    /// be running in it. After an error it is of no further use.
    pub fn relay(&mut self, objects: &Objects, path: &Path, tree: Oid) -> Result<()> {
        let folder = self
            .reopen(CWD, path.as_os_str().as_bytes())
            .context("the folder itself was changed")?;
        self.fill(
            objects,
            &folder,
            path,
            TreeEntry {
                mode: Mode::Tree,
                id: tree,
            },
        )
    }

    /// None unless it is the very folder that was made, with the same owner, permissions and attributes.
    fn reopen(&self, parent: BorrowedFd, name: &[u8]) -> Option<OwnedFd> {
        let folder = open_folder(parent, name).ok()?;
        let (now, then) = (Stamp::from(fstat(&folder).ok()?), self.stamp);
        let is_same = (now.inode, now.mode, now.owner) == (then.inode, then.mode, then.owner);
        (now == then || is_same && attributes(&folder) == self.attributes).then_some(folder)
    }

    fn fill(
        &mut self,
        objects: &Objects,
        folder: &OwnedFd,
        path: &Path,
        entry: TreeEntry,
    ) -> Result<()> {
        let (at, is_top) = (
            |name: &[u8]| path.join(OsStr::from_bytes(name)),
            self.name.is_empty(),
        );
        let has_same_names = Stamp::from(fstat(folder)?) == self.stamp;
        let mut wanted = Vec::from_iter(
            std::mem::take(&mut self.children)
                .into_iter()
                .map(|old| (old.entry, Ok(old))),
        );
        if !has_same_names {
            let names = HashSet::<&[u8]>::from_iter(
                wanted.iter().flat_map(|(_, old)| old).map(|old| &*old.name),
            );
            for found in fs::read_dir(path)? {
                let name = found?.file_name();
                if !(names.contains(name.as_bytes()) || is_top && name == ".git") {
                    remove(&path.join(name))?;
                }
            }
        }
        if self.entry != entry {
            let mut old = HashMap::<_, _>::from_iter(
                wanted
                    .into_iter()
                    .flat_map(|(_, old)| old)
                    .map(|old| (old.name.clone(), old)),
            );
            let entries = objects.entries(objects.as_tree(Some(entry)))?.into_iter();
            wanted = entries
                .map(|(name, entry)| (entry, old.remove(&name[..]).ok_or(name)))
                .collect();
            old.keys().try_for_each(|name| remove(&at(name)))?;
        }
        self.children.reserve_exact(wanted.len());
        for (entry, old) in wanted {
            let is_folder = matches!(entry.mode, Mode::Tree | Mode::Commit);
            let name = match old {
                Ok(old)
                    if !is_folder
                        && old.entry == entry
                        && Stamp::at(folder.as_fd(), &*old.name) == Some(old.stamp) =>
                {
                    self.children.push(old);
                    continue;
                }
                Ok(mut old) => {
                    let inner = at(&old.name);
                    if is_folder
                        && old.stamp.is_folder()
                        && let Some(own) = old.reopen(folder.as_fd(), &old.name)
                    {
                        old.fill(objects, &own, &inner, entry)?;
                        self.children.push(old);
                        continue;
                    }
                    remove(&inner)?;
                    old.name
                }
                Err(name) => name.into(),
            };
            let inner = at(&name);
            self.children.push(
                Self::write(objects, folder, name, &inner, entry)
                    .with_context(|| format!("can't write {}", inner.display()))?,
            );
        }
        (self.entry, self.stamp) = (entry, fstat(folder)?.into());
        Ok(())
    }

    fn write(
        objects: &Objects,
        parent: &OwnedFd,
        name: Box<[u8]>,
        path: &Path,
        entry: TreeEntry,
    ) -> Result<Self> {
        let mode = rustix::fs::Mode::from_raw_mode(permissions(entry.mode) as _);
        let stat = match entry.mode {
            Mode::Tree | Mode::Commit => {
                rustix::fs::mkdirat(parent, &*name, mode)?;
                let own = open_folder(parent.as_fd(), &*name)?;
                let mut laid = Self::of_new_folder(objects, name, &own)?;
                return laid.fill(objects, &own, path, entry).map(|()| laid);
            }
            Mode::Link => {
                rustix::fs::symlinkat(objects.read(entry.id)?, parent, &*name)?;
                statat(parent, &*name, AtFlags::SYMLINK_NOFOLLOW)?
            }
            Mode::Blob | Mode::BlobExecutable => {
                let mut file = File::from(openat(
                    parent,
                    &*name,
                    OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                    mode,
                )?);
                file.write_all(&objects.read(entry.id)?)?;
                fstat(&file)?
            }
        };
        Ok(Self {
            name,
            entry,
            stamp: stat.into(),
            attributes: Box::default(),
            children: Vec::new(),
        })
    }
}

pub fn remove(path: &Path) -> std::io::Result<()> {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => remove_folder(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    }
}

/// Returns once the file system's clock has moved on, so that any later change gets a later stamp.
pub fn outlast_stamps(probe: &File) -> Result<()> {
    let touch = || {
        probe.set_modified(std::time::SystemTime::now())?;
        anyhow::Ok(Stamp::from(fstat(probe)?).changed)
    };
    let (first, deadline) = (touch()?, Instant::now() + Duration::from_secs(3));
    while touch()? <= first {
        ensure!(
            Instant::now() < deadline,
            "this file system keeps no change times"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
