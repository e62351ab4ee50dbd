//! Compares a workspace's files with the tree that it was given. It runs no git there, and trusts
//! nothing in it: not its `.git`, its ignore files, its permissions or any time stamp that can be set.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;
use rustix::fs::OFlags;

use super::laid::Laid;
use super::objects::is_dot_git;
use super::tree::join;
use super::{Entry, Mode, Objects, Workspace, show_path};
use crate::pipeline::glob::{PathSet, Reach};
use crate::record::{Change, Oid};

const MAX_IGNORED: usize = 20;
const MAX_DEPTH: usize = 200;
const MAX_PATH_BYTES: usize = 3000;
/// With `strays: drop` there may be far more differences than an artifact can hold.
const MAX_DIFFERENCES: usize = 1_000_000;

/// A path that differs. Its content isn't read yet, since it may be too large or not wanted.
pub struct Found {
    pub path: Vec<u8>,
    pub old: Option<Entry>,
    /// The mode and size on disk.
    pub new: Option<(Mode, u64)>,
}

/// The workspace is the agent's doing and past use. Any other error is the machine's.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(pub String);

struct Scan<'a> {
    objects: &'a Objects,
    root: &'a Path,
    outputs: &'a PathSet,
    ignore: gix::ignore::Search,
    scanned: Scanned,
}

#[derive(Default)]
pub struct Scanned {
    pub found: Vec<Found>,
    /// The first new files and folders that were left out as ignored.
    pub ignored: Vec<Vec<u8>>,
}

/// `rules` is the tree whose `.gitignore` files count. They ignore nothing that `outputs` matches.
pub fn scan(
    objects: &Objects,
    Workspace { root, given, furnished }: Workspace,
    rules: Oid,
    outputs: &PathSet,
) -> Result<Scanned> {
    let Some(metadata) = root.symlink_metadata().ok().filter(Metadata::is_dir) else {
        return Err(Unusable("the agent removed its workspace".into()).into());
    };
    unlock(root, &metadata)?;
    let mut scan =
        Scan { objects, root, outputs, ignore: Default::default(), scanned: Scanned::default() };
    scan.folder(b"", (given, furnished.map(|furnished| &furnished.files)), rules, false)?;
    scan.scanned.found.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(scan.scanned)
}

impl Scan<'_> {
    /// Inside an ignored folder only the files that are tracked count.
    fn folder(
        &mut self,
        folder: &[u8],
        (tree, laid): (Oid, Option<&Laid>),
        rules: Oid,
        is_ignored: bool,
    ) -> Result<()> {
        if folder.len() > MAX_PATH_BYTES || folder.find_iter("/").count() >= MAX_DEPTH {
            let start = show_path(&folder[..60.min(folder.len())]);
            let limits = format!("{MAX_DEPTH} folders or {MAX_PATH_BYTES} bytes");
            return Err(Unusable(format!("the path {start}… passes the limit of {limits}")).into());
        }
        let mut tracked = BTreeMap::from_iter(self.objects.entries(tree)?);
        let ruling = if rules == tree {
            tracked.clone()
        } else {
            BTreeMap::from_iter(self.objects.entries(rules)?)
        };
        let outer_rules = self.ignore.patterns.len();
        if let Some(file) = ruling
            .get(&b".gitignore"[..])
            .filter(|file| matches!(file.mode, Mode::Blob | Mode::BlobExecutable))
        {
            let source = PathBuf::from(OsStr::from_bytes(&join(folder, b".gitignore")));
            self.ignore.add_patterns_buffer(
                &self.objects.read(file.id)?,
                source,
                Some(Path::new("")),
                Default::default(),
            )?;
        }
        let on_disk = self.root.join(OsStr::from_bytes(folder));
        let listing = fs::read_dir(&on_disk).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let names = listing.with_context(|| format!("can't read {}", on_disk.display()))?;
        let laid = HashMap::<_, _>::from_iter(
            laid.iter().flat_map(|laid| &laid.children).map(|child| (&*child.name, child)),
        );
        for name in Vec::from_iter(names.into_iter().map(|item| item.file_name().into_vec())) {
            let (old, laid) = (tracked.remove(&name), laid.get(&name[..]).copied());
            let is_untouched = |laid: &Laid| {
                Some(laid.entry) == old
                    && laid.is_untouched(&on_disk.join(OsStr::from_bytes(&name)))
            };
            if !is_dot_git(&name) && !laid.is_some_and(is_untouched) {
                self.entry(
                    join(folder, &name),
                    (old, laid),
                    self.objects.as_tree(ruling.get(&name).copied()),
                    is_ignored,
                )?;
            }
        }
        for (name, old) in tracked.into_iter().filter(|(_, old)| old.mode != Mode::Commit) {
            self.deleted(join(folder, &name), old)?;
        }
        self.ignore.patterns.truncate(outer_rules);
        Ok(())
    }

    fn entry(
        &mut self,
        path: Vec<u8>,
        (old, laid): (Option<Entry>, Option<&Laid>),
        rules: Oid,
        in_ignored: bool,
    ) -> Result<()> {
        let on_disk = self.root.join(OsStr::from_bytes(&path));
        let metadata = on_disk
            .symlink_metadata()
            .with_context(|| format!("can't read {}", on_disk.display()))?;
        if old.is_some_and(|old| old.mode == Mode::Commit) {
            return Ok(());
        }
        let Some(mode) = mode(&metadata) else {
            return old.map_or(Ok(()), |old| self.deleted(path, old));
        };
        let is_folder = mode == Mode::Tree;
        let same_kind = old.filter(|old| (old.mode == Mode::Tree) == is_folder);
        if let (Some(old), None) = (old, same_kind) {
            self.deleted(path.clone(), old)?;
        }
        let is_ignored = in_ignored || self.is_ignored(&path, is_folder);
        let is_output = || {
            if is_folder {
                self.outputs.reach(&path) != Reach::Nothing
            } else {
                self.outputs.matches(&path)
            }
        };
        if is_ignored && same_kind.is_none() && !is_output() {
            self.scanned.ignored.extend((self.scanned.ignored.len() < MAX_IGNORED).then_some(path));
            return Ok(());
        }
        unlock(&on_disk, &metadata)?;
        if is_folder {
            return self.folder(&path, (self.objects.as_tree(same_kind), laid), rules, is_ignored);
        }
        let is_unchanged = match same_kind {
            Some(old) if old.mode == mode && self.objects.size(old.id)? == metadata.len() => {
                self.objects.hash_blob(&read(&on_disk, mode, metadata.len())?)? == old.id
            }
            _ => false,
        };
        if is_unchanged {
            Ok(())
        } else {
            self.add(Found { path, old: same_kind, new: Some((mode, metadata.len())) })
        }
    }

    fn is_ignored(&self, path: &[u8], is_folder: bool) -> bool {
        let case = gix::glob::pattern::Case::Sensitive;
        let rule =
            self.ignore.pattern_matching_relative_path(path.as_bstr(), Some(is_folder), case);
        rule.is_some_and(|rule| !rule.pattern.is_negative())
    }

    fn deleted(&mut self, path: Vec<u8>, old: Entry) -> Result<()> {
        if old.mode != Mode::Tree {
            return self.add(Found { path, old: Some(old), new: None });
        }
        let files = self.objects.diff(Change { from: old.id, to: self.objects.empty_tree() })?;
        let mut files =
            files.into_iter().filter(|file| file.old.is_some_and(|old| old.mode != Mode::Commit));
        files.try_for_each(|file| {
            self.add(Found { path: join(&path, &file.path), old: file.old, new: None })
        })
    }

    fn add(&mut self, found: Found) -> Result<()> {
        self.scanned.found.push(found);
        if self.scanned.found.len() > MAX_DIFFERENCES {
            return Err(
                Unusable(format!("the agent changed more than {MAX_DIFFERENCES} files")).into()
            );
        }
        Ok(())
    }
}

/// As for git, a FIFO, a socket or a device is no file.
pub fn mode(metadata: &Metadata) -> Option<Mode> {
    match metadata.file_type() {
        kind if kind.is_dir() => Some(Mode::Tree),
        kind if kind.is_symlink() => Some(Mode::Link),
        kind if kind.is_file() && metadata.permissions().mode() & 0o100 != 0 => {
            Some(Mode::BlobExecutable)
        }
        kind => kind.is_file().then_some(Mode::Blob),
    }
}

/// Makes readable what the agent made unreadable. The execute bit of a file stays as it is.
fn unlock(path: &Path, metadata: &Metadata) -> Result<()> {
    let (mode, needed) =
        (metadata.permissions().mode(), if metadata.is_dir() { 0o500 } else { 0o400 });
    if mode & needed != needed && !metadata.is_symlink() {
        fs::set_permissions(path, Permissions::from_mode(mode | needed))?;
    }
    Ok(())
}

/// A file's first `size` bytes, or a symlink's target.
pub fn read(path: &Path, mode: Mode, size: u64) -> Result<Vec<u8>> {
    if mode == Mode::Link {
        return Ok(fs::read_link(path)?.into_os_string().into_vec());
    }
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = rustix::fs::open(path, flags, rustix::fs::Mode::empty());
    let mut bytes = Vec::with_capacity(size as usize);
    let file = fs::File::from(file.with_context(|| format!("can't read {}", path.display()))?);
    file.take(size).read_to_end(&mut bytes)?;
    Ok(bytes)
}
