//! Compares a workspace's files with the tree that it was given. It runs no git there, and of what is
//! in it, only the `.gitignore` files have a say: not its `.git`, its permissions or any time stamp
//! that can be set.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, Metadata, Permissions};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use gix::bstr::ByteSlice;
use rustix::fs::OFlags;

use super::ignore::{self, Ignores};
use super::laid::StatCache;
use super::objects::is_dot_git;
use super::tree::join;
use super::{CaptureRules, Mode, Objects, TreeEntry, Workspace, show_path, stand_in};
use gatework_core::pipeline::glob::Reach;
use gatework_core::plan::Rules;
use gatework_core::record::{Change, Oid};

const MAX_DEPTH: usize = 200;
const MAX_PATH_BYTES: usize = 3000;
/// With `strays: drop` there may be far more differences than an artifact can hold.
const MAX_DIFFERENCES: usize = 1_000_000;

/// A path that differs. Its content isn't read yet, since it may be too large or not wanted.
pub struct Found {
    pub path: Vec<u8>,
    pub old: Option<TreeEntry>,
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
    rules: &'a Rules<'a>,
    ignores: Ignores,
    /// How many of the files that were looked at aren't ignored.
    counted: usize,
    scanned: Scanned,
}

#[derive(Default)]
pub struct Scanned {
    pub found: Vec<Found>,
    /// The new files that git ignores. A whole folder ends with a slash.
    pub ignored: Vec<Vec<u8>>,
    /// The deletion of each of those that the workspace was given, as by an earlier attempt.
    pub withdrawn: Vec<Found>,
}

/// What stood at a path before the agent began.
#[derive(Clone, Copy)]
struct Before<'a> {
    given: Option<TreeEntry>,
    laid: Option<&'a StatCache>,
    /// In the node's input. Only such a file is tracked; any other is new.
    input: Option<TreeEntry>,
}

/// A tracked file always counts, and so does one of the node's outputs.
pub fn scan(objects: &Objects, workspace: Workspace, terms: &CaptureRules) -> Result<Scanned> {
    let root = workspace.root;
    let Some(metadata) = root.symlink_metadata().ok().filter(Metadata::is_dir) else {
        return Err(Unusable("the agent removed its workspace".into()).into());
    };
    unlock(root, &metadata)?;
    let mut scan = Scan {
        objects,
        root,
        rules: terms.rules,
        ignores: Ignores::new(terms.user)?,
        counted: 0,
        scanned: Scanned::default(),
    };
    let before = Before {
        given: Some(TreeEntry {
            mode: Mode::Tree,
            id: workspace.given,
        }),
        laid: workspace.populated.map(|populated| &populated.files),
        input: Some(TreeEntry {
            mode: Mode::Tree,
            id: terms.start.from,
        }),
    };
    scan.folder(b"", before, false)?;
    scan.scanned.found.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(scan.scanned)
}

impl Before<'_> {
    /// Whether it is as it was given, and holds no new file that might be ignored by now.
    fn needs_no_look(&self, on_disk: &Path) -> bool {
        let (Some(given), Some(laid), Some(input)) = (self.given, self.laid, self.input) else {
            return false;
        };
        let is_tracked = given == input || given.mode != Mode::Tree && input.mode != Mode::Tree;
        is_tracked && laid.entry == given && laid.is_untouched(on_disk)
    }
}

impl Scan<'_> {
    fn folder(&mut self, folder: &[u8], before: Before, is_ignored: bool) -> Result<()> {
        if folder.len() > MAX_PATH_BYTES || folder.find_iter("/").count() >= MAX_DEPTH {
            let start = show_path(&folder[..60.min(folder.len())]);
            let limits = format!("{MAX_DEPTH} folders or {MAX_PATH_BYTES} bytes");
            return Err(Unusable(format!("the path {start}… passes the limit of {limits}")).into());
        }
        let mut given = self.children(before.given)?;
        let input = self.children(before.input)?;
        let laid = HashMap::<_, _>::from_iter(
            before
                .laid
                .iter()
                .flat_map(|laid| &laid.children)
                .map(|child| (&*child.name, child)),
        );
        let outer_ignores = self.ignores.depth();
        if !is_ignored {
            self.read_gitignore(folder, input.get(&b".gitignore"[..]).copied())?;
        }
        let on_disk = self.root.join(OsStr::from_bytes(folder));
        let listing = fs::read_dir(&on_disk).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let names = listing.with_context(|| format!("can't read {}", on_disk.display()))?;
        for name in Vec::from_iter(names.into_iter().map(|item| item.file_name().into_vec())) {
            let before = Before {
                given: given.remove(&name),
                laid: laid.get(&name[..]).copied(),
                input: input.get(&name).copied(),
            };
            if !is_dot_git(&name) && !before.needs_no_look(&on_disk.join(OsStr::from_bytes(&name)))
            {
                self.entry(join(folder, &name), before, is_ignored)?;
            }
        }
        for (name, old) in given
            .into_iter()
            .filter(|(_, old)| old.mode != Mode::Commit)
        {
            self.deleted(join(folder, &name), old)?;
        }
        self.ignores.truncate(outer_ignores);
        Ok(())
    }

    fn children(&self, folder: Option<TreeEntry>) -> Result<BTreeMap<Vec<u8>, TreeEntry>> {
        Ok(BTreeMap::from_iter(
            self.objects.entries(self.objects.as_tree(folder))?,
        ))
    }

    /// As for git, a symlink, a FIFO or a huge file has no patterns.
    fn read_gitignore(&mut self, folder: &[u8], tracked: Option<TreeEntry>) -> Result<()> {
        let path = join(folder, b".gitignore");
        let on_disk = self.root.join(OsStr::from_bytes(&path));
        let mut content = Vec::new();
        if let Ok(metadata) = on_disk.symlink_metadata()
            && metadata.is_file()
            && metadata.len() <= ignore::MAX_FILE_BYTES
        {
            unlock(&on_disk, &metadata)?;
            content = read(&on_disk, Mode::Blob, metadata.len())?;
            self.ignores.push(&path, &content)?;
        }
        // One that is hidden, or that the node may not change, stays in the user's repository as it is.
        if let Some(tracked) = tracked
            && matches!(tracked.mode, Mode::Blob | Mode::BlobExecutable)
            && self.rules.breach(&path).is_some()
            && self.objects.hash_blob(&content)? != tracked.id
            && self.objects.size(tracked.id)? <= ignore::MAX_FILE_BYTES
        {
            self.ignores.push(&path, &self.objects.read(tracked.id)?)?;
        }
        Ok(())
    }

    fn entry(&mut self, path: Vec<u8>, before: Before, in_ignored: bool) -> Result<()> {
        let on_disk = self.root.join(OsStr::from_bytes(&path));
        let metadata = on_disk
            .symlink_metadata()
            .with_context(|| format!("can't read {}", on_disk.display()))?;
        if before.given.is_some_and(|old| old.mode == Mode::Commit) {
            return Ok(());
        }
        let Some(mode) = mode(&metadata) else {
            return before.given.map_or(Ok(()), |old| self.deleted(path, old));
        };
        let is_folder = mode == Mode::Tree;
        let is_same_kind = |entry: &TreeEntry| (entry.mode == Mode::Tree) == is_folder;
        if let Some(other_kind) = before.given.filter(|old| !is_same_kind(old)) {
            self.deleted(path.clone(), other_kind)?;
        }
        let old = before.given.filter(is_same_kind);
        let is_tracked = before.input.as_ref().is_some_and(is_same_kind);
        let is_ignored = in_ignored || self.ignores.matches(&path, is_folder);
        if is_ignored && !is_tracked && !self.is_output(&path, is_folder) {
            return self.leave_out(path, old, is_folder);
        }
        unlock(&on_disk, &metadata)?;
        if is_folder && is_tracked {
            return self.folder(&path, before, is_ignored);
        }
        if is_folder {
            return self.new_folder(&path, before, is_ignored);
        }
        self.counted += 1;
        if let Some(old) = old
            && old.mode == mode
            && self.has_content(old.id, &on_disk, mode, metadata.len())?
        {
            return Ok(());
        }
        self.add(Found {
            path,
            old,
            new: Some((mode, metadata.len())),
        })
    }

    /// A cache that ignores itself with its own `.gitignore` is left out as one folder.
    fn new_folder(&mut self, path: &[u8], before: Before, is_ignored: bool) -> Result<()> {
        let counted = self.counted;
        let ignored = self.scanned.ignored.len();
        self.folder(path, before, is_ignored)?;
        if self.counted == counted
            && self.scanned.ignored[ignored..].contains(&join(path, b".gitignore"))
        {
            self.scanned.ignored.truncate(ignored);
            self.scanned.ignored.push([path, b"/"].concat());
        }
        Ok(())
    }

    fn is_output(&self, path: &[u8], is_folder: bool) -> bool {
        if is_folder {
            self.rules.outputs.reach(path) != Reach::Nothing
        } else {
            self.rules.outputs.matches(path)
        }
    }

    fn has_content(&self, blob: Oid, on_disk: &Path, mode: Mode, size: u64) -> Result<bool> {
        let stored_size = self.objects.size(blob)?;
        if stored_size == size && self.objects.hash_blob(&read(on_disk, mode, size)?)? == blob {
            return Ok(true);
        }
        if stored_size != stand_in::BYTES {
            return Ok(false);
        }
        let stored = self.objects.read(blob)?;
        Ok(stand_in::is_for_size(&stored, size)
            && stand_in::of(&read(on_disk, mode, size)?) == stored)
    }

    fn leave_out(
        &mut self,
        mut path: Vec<u8>,
        old: Option<TreeEntry>,
        is_folder: bool,
    ) -> Result<()> {
        if let Some(old) = old {
            let deletions = self.deletions(path.clone(), old)?;
            self.scanned.withdrawn.extend(deletions);
        }
        if is_folder {
            let listing = fs::read_dir(self.root.join(OsStr::from_bytes(&path)));
            if listing.is_ok_and(|mut listing| listing.next().is_none()) {
                return Ok(());
            }
            path.push(b'/');
        }
        if self.scanned.ignored.len() < MAX_DIFFERENCES {
            self.scanned.ignored.push(path);
        }
        Ok(())
    }

    fn deleted(&mut self, path: Vec<u8>, old: TreeEntry) -> Result<()> {
        self.deletions(path, old)?
            .into_iter()
            .try_for_each(|deletion| self.add(deletion))
    }

    /// One for a file, or one for each file in a folder.
    fn deletions(&self, path: Vec<u8>, old: TreeEntry) -> Result<Vec<Found>> {
        if old.mode != Mode::Tree {
            return Ok(vec![Found {
                path,
                old: Some(old),
                new: None,
            }]);
        }
        let mut files = self.objects.diff(Change {
            from: old.id,
            to: self.objects.empty_tree(),
        })?;
        files.retain(|file| file.old.is_some_and(|old| old.mode != Mode::Commit));
        let deletions = files.into_iter().map(|file| Found {
            path: join(&path, &file.path),
            old: file.old,
            new: None,
        });
        Ok(deletions.collect())
    }

    fn add(&mut self, found: Found) -> Result<()> {
        self.scanned.found.push(found);
        if self.scanned.found.len() > MAX_DIFFERENCES {
            return Err(Unusable(format!(
                "the agent changed more than {MAX_DIFFERENCES} files"
            ))
            .into());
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
    let (mode, needed) = (
        metadata.permissions().mode(),
        if metadata.is_dir() { 0o500 } else { 0o400 },
    );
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
