//! Writes a tree into a folder, and remembers a stamp for each file. A later scan then needn't read
//! what nobody has touched, and the folder can be turned into another tree by writing what differs.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use gatework_core::record::Oid;
use rustix::buffer::spare_capacity;
use rustix::fs::{AtFlags, CWD, OFlags, fgetxattr, flistxattr, mkdirat, openat, statat, symlinkat};
use rustix::path::Arg;

use super::stamp::Stamp;
use crate::folders::remove_path;
use crate::paths::on_disk;
use crate::store::checkout::permission_bits;
use crate::{Mode, Objects, TreeEntry};

/// The kernel's limit for the list of a file's extended attributes, and for each value.
const MAX_XATTR_BYTES: usize = 64 << 10;

/// One file or folder as it was written.
pub(crate) struct StatCache {
    /// The top folder has an empty name.
    pub name: Box<[u8]>,
    pub entry: TreeEntry,
    pub stamp: Stamp,
    /// The extended attributes that a folder had when it was made.
    xattrs: Box<[u8]>,
    /// What a folder holds, in git's order.
    pub children: Vec<StatCache>,
    /// Whether an inspection has found this and all below it as they were written, and no program has
    /// run in the folder since.
    is_known_untouched: bool,
}

/// A folder that is being written. It is held open, so that no symlink can redirect a write.
struct OpenFolder<'a> {
    objects: &'a Objects,
    handle: OwnedFd,
    path: &'a Path,
}

impl StatCache {
    /// Starts the cache of a folder that was just made.
    pub fn of_empty_folder(objects: &Objects, path: &Path) -> Result<Self> {
        Self::of_new_folder(objects, Box::default(), &open_folder(CWD, path)?)
    }

    fn of_new_folder(objects: &Objects, name: Box<[u8]>, handle: &OwnedFd) -> Result<Self> {
        Ok(Self {
            name,
            entry: TreeEntry::tree(objects.empty_tree()),
            stamp: Stamp::of_open_file(handle)?,
            xattrs: read_xattrs(handle),
            children: Vec::new(),
            is_known_untouched: false,
        })
    }

    pub fn count(&self) -> usize {
        1 + self.children.iter().map(Self::count).sum::<usize>()
    }

    /// Whether this entry and all below it are still exactly as they were written.
    pub fn is_untouched(&self, path: &Path) -> bool {
        self.is_known_untouched || self.is_untouched_at(CWD, path.as_os_str().as_bytes())
    }

    /// Finds out what is still as it was written, so that neither a scan nor `update_folder` need look
    /// at that again. No program may run in the folder from now until `forget_inspection`.
    pub fn inspect(&mut self, path: &Path) {
        self.forget_inspection();
        if let Ok(handle) = open_folder(CWD, path) {
            self.inspect_children(handle.as_fd());
        }
    }

    pub fn forget_inspection(&mut self) {
        self.is_known_untouched = false;
        self.children.iter_mut().for_each(Self::forget_inspection);
    }

    /// Returns whether all of them are untouched.
    fn inspect_children(&mut self, folder: BorrowedFd) -> bool {
        let mut are_all_untouched = true;
        for child in &mut self.children {
            let mut is_untouched = Stamp::at(folder, &*child.name) == Some(child.stamp);
            if !child.children.is_empty() {
                is_untouched &= open_folder(folder, &*child.name)
                    .is_ok_and(|handle| child.inspect_children(handle.as_fd()));
            }
            child.is_known_untouched = is_untouched;
            are_all_untouched &= is_untouched;
        }
        are_all_untouched
    }

    fn is_untouched_at(&self, parent: BorrowedFd, name: &[u8]) -> bool {
        if Stamp::at(parent, name) != Some(self.stamp) {
            return false;
        }
        if self.children.is_empty() {
            return true;
        }
        let Ok(handle) = open_folder(parent, name) else {
            return false;
        };
        self.children
            .iter()
            .all(|child| child.is_untouched_at(handle.as_fd(), &child.name))
    }

    /// Makes the folder hold exactly this tree, and nothing else but a `.git` at its top. No program
    /// may be running in it. After an error the cache is of no further use.
    pub fn update_folder(&mut self, objects: &Objects, path: &Path, tree: Oid) -> Result<()> {
        let handle = self
            .reopen(CWD, path.as_os_str().as_bytes())
            .context("the folder itself was changed")?;
        let folder = OpenFolder {
            objects,
            handle,
            path,
        };
        self.fill(&folder, TreeEntry::tree(tree))
    }

    /// Opens the folder only if it is the very one that was made, with the same owner, permissions and
    /// extended attributes.
    fn reopen(&self, parent: BorrowedFd, name: &[u8]) -> Option<OwnedFd> {
        let handle = open_folder(parent, name).ok()?;
        let now = Stamp::of_open_file(&handle).ok()?;
        let is_same = now == self.stamp
            || (now.has_same_identity(&self.stamp) && read_xattrs(&handle) == self.xattrs);
        if is_same { Some(handle) } else { None }
    }

    /// Makes this folder hold exactly what `wanted` holds.
    fn fill(&mut self, folder: &OpenFolder, wanted: TreeEntry) -> Result<()> {
        // A folder's stamp changes whenever a name is added to it.
        if Stamp::of_open_file(&folder.handle)? != self.stamp {
            self.remove_unknown_names(folder.path)?;
        }
        let old_children = std::mem::take(&mut self.children);
        self.children = if self.entry == wanted {
            folder.restore_children(old_children)?
        } else {
            folder.replace_children(old_children, wanted)?
        };
        self.entry = wanted;
        self.stamp = Stamp::of_open_file(&folder.handle)?;
        Ok(())
    }

    fn remove_unknown_names(&self, path: &Path) -> Result<()> {
        let mut known: HashSet<&[u8]> = self.children.iter().map(|child| &*child.name).collect();
        if self.name.is_empty() {
            known.insert(b".git");
        }
        for item in fs::read_dir(path)? {
            let item = item?;
            if !known.contains(item.file_name().as_bytes()) {
                remove_path(&item.path())?;
            }
        }
        Ok(())
    }
}

impl OpenFolder<'_> {
    /// Puts each child back as it was written. This reads no tree for what is untouched.
    fn restore_children(&self, old_children: Vec<StatCache>) -> Result<Vec<StatCache>> {
        let mut children = Vec::with_capacity(old_children.len());
        for old in old_children {
            let wanted = old.entry;
            children.push(self.update_child(old, wanted)?);
        }
        Ok(children)
    }

    /// Turns the children into those of another tree.
    fn replace_children(
        &self,
        old_children: Vec<StatCache>,
        wanted: TreeEntry,
    ) -> Result<Vec<StatCache>> {
        let mut unwanted: HashMap<_, _> = old_children
            .into_iter()
            .map(|old| (old.name.clone(), old))
            .collect();
        let entries = self
            .objects
            .entries(self.objects.tree_or_empty(Some(wanted)))?;
        let reusable: Vec<Option<StatCache>> = entries
            .iter()
            .map(|(name, _)| unwanted.remove(&name[..]))
            .collect();
        for name in unwanted.keys() {
            remove_path(&on_disk(self.path, name))?;
        }

        let mut children = Vec::with_capacity(entries.len());
        for ((name, entry), old) in entries.into_iter().zip(reusable) {
            let child = match old {
                Some(old) => self.update_child(old, entry)?,
                None => self.create_child(name.into(), entry)?,
            };
            children.push(child);
        }
        Ok(children)
    }

    /// Keeps what can be kept of a child, and writes the rest anew.
    fn update_child(&self, mut old: StatCache, wanted: TreeEntry) -> Result<StatCache> {
        if old.is_known_untouched && old.entry == wanted {
            return Ok(old);
        }
        let parent = self.handle.as_fd();
        if !wanted.is_folder_on_disk()
            && old.entry == wanted
            && Stamp::at(parent, &*old.name) == Some(old.stamp)
        {
            return Ok(old);
        }
        let path = on_disk(self.path, &old.name);
        if wanted.is_folder_on_disk()
            && old.stamp.is_folder()
            && let Some(handle) = old.reopen(parent, &old.name)
        {
            old.fill(&self.subfolder(handle, &path), wanted)?;
            return Ok(old);
        }
        remove_path(&path)?;
        self.create_child(old.name, wanted)
    }

    fn create_child(&self, name: Box<[u8]>, entry: TreeEntry) -> Result<StatCache> {
        let path = on_disk(self.path, &name);
        self.write_child(name, &path, entry)
            .with_context(|| format!("can't write {}", path.display()))
    }

    fn write_child(&self, name: Box<[u8]>, path: &Path, entry: TreeEntry) -> Result<StatCache> {
        let parent = self.handle.as_fd();
        let permissions = rustix::fs::Mode::from_raw_mode(permission_bits(entry.mode) as _);
        let stamp = match entry.mode {
            Mode::Tree | Mode::Commit => {
                mkdirat(parent, &*name, permissions)?;
                let handle = open_folder(parent, &*name)?;
                let mut child = StatCache::of_new_folder(self.objects, name, &handle)?;
                child.fill(&self.subfolder(handle, path), entry)?;
                return Ok(child);
            }
            Mode::Link => {
                symlinkat(self.objects.read(entry.id)?, parent, &*name)?;
                statat(parent, &*name, AtFlags::SYMLINK_NOFOLLOW)?.into()
            }
            Mode::Blob | Mode::BlobExecutable => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(openat(parent, &*name, flags, permissions)?);
                file.write_all(&self.objects.read(entry.id)?)?;
                Stamp::of_open_file(&file)?
            }
        };
        Ok(StatCache {
            name,
            entry,
            stamp,
            xattrs: Box::default(),
            children: Vec::new(),
            is_known_untouched: false,
        })
    }

    fn subfolder<'a>(&'a self, handle: OwnedFd, path: &'a Path) -> OpenFolder<'a> {
        OpenFolder {
            objects: self.objects,
            handle,
            path,
        }
    }
}

fn open_folder(parent: BorrowedFd, name: impl Arg) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(parent, name, flags, rustix::fs::Mode::empty())
}

/// Returns the names and values of a folder's extended attributes. They matter because a default ACL
/// is one of them, and sets the mode of each new file below the folder.
fn read_xattrs(folder: &OwnedFd) -> Box<[u8]> {
    let mut names = Vec::with_capacity(MAX_XATTR_BYTES);
    let mut values = Vec::new();
    let _ = flistxattr(folder, spare_capacity(&mut names));
    for name in names.split(|byte| *byte == 0) {
        if !name.is_empty() {
            values.reserve(MAX_XATTR_BYTES);
            let _ = fgetxattr(folder, name, spare_capacity(&mut values));
        }
    }
    [names, values].concat().into()
}
