//! Compares a workspace's files with the tree that it was given.
//!
//! The agent controls the workspace, so no git is run there. Only its `.gitignore` files affect the
//! comparison. Its `.git`, its permissions and any time stamp that can be set do not.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use gatework_core::pipeline::glob::Reach;
use gatework_core::plan::{Rules, Scope};
use gatework_core::record::{Change, Oid};
use gix::bstr::ByteSlice;

use super::difference::{DiskEntry, FileDifference};
use super::ignore::{self, IgnoreStack};
use super::{UnusableWorkspace, content_hash};
use crate::paths::{is_dot_git, join, on_disk};
use crate::workspace::stat_cache::StatCache;
use crate::{CaptureRules, Mode, Objects, TreeEntry, Workspace, show_path};

const MAX_DEPTH: usize = 200;
const MAX_PATH_BYTES: usize = 3000;
/// With `strays: drop` there may be far more differences than an artifact can hold.
const MAX_DIFFERENCES: usize = 1_000_000;

#[derive(Default)]
pub(super) struct ScanResult {
    /// These are in the order of their paths.
    pub differences: Vec<FileDifference>,
    /// The new files that git ignores, and new test reports. A whole folder ends with a slash.
    pub ignored: Vec<Vec<u8>>,
    /// A deletion for each ignored file that the workspace was given, as by an earlier attempt.
    pub newly_ignored: Vec<FileDifference>,
}

/// Finds what differs. A tracked file or one of the node's outputs counts even if git ignores it.
pub(super) fn scan(
    objects: &Objects,
    workspace: Workspace,
    rules: &CaptureRules,
) -> Result<ScanResult> {
    let root = workspace.root;
    let Some(metadata) = root.symlink_metadata().ok().filter(Metadata::is_dir) else {
        bail!(UnusableWorkspace("the agent removed its workspace".into()));
    };
    make_readable(root, &metadata)?;
    let mut scanner = WorkspaceScanner {
        objects,
        root,
        rules: rules.rules,
        ignores: IgnoreStack::new(rules.user)?,
        unignored_files: 0,
        result: ScanResult::default(),
    };
    let input = objects.workspace_files(rules.start.from, &Scope::default())?;
    let before = PathBefore {
        given: Some(TreeEntry::tree(workspace.given)),
        cached: workspace.populated.map(|populated| &populated.files),
        input: Some(TreeEntry::tree(input)),
    };
    scanner.scan_folder(b"", before, false)?;
    let mut result = scanner.result;
    result.differences.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(result)
}

struct WorkspaceScanner<'a> {
    objects: &'a Objects,
    root: &'a Path,
    rules: &'a Rules<'a>,
    ignores: IgnoreStack,
    /// How many of the files that were looked at so far aren't ignored.
    unignored_files: usize,
    result: ScanResult,
}

/// What was at a path before the agent began.
#[derive(Clone, Copy)]
struct PathBefore<'a> {
    given: Option<TreeEntry>,
    cached: Option<&'a StatCache>,
    /// What the node's input has there. Only such a file is tracked, and any other is new.
    input: Option<TreeEntry>,
}

impl PathBefore<'_> {
    /// Whether the path is as it was given, and holds no new file that might be ignored by now.
    fn can_be_skipped(&self, disk_path: &Path) -> bool {
        let (Some(given), Some(cached), Some(input)) = (self.given, self.cached, self.input) else {
            return false;
        };
        let is_all_tracked = given == input || (!given.is_tree() && !input.is_tree());
        is_all_tracked && cached.entry == given && cached.is_untouched(disk_path)
    }
}

impl WorkspaceScanner<'_> {
    fn scan_folder(&mut self, folder: &[u8], before: PathBefore, is_ignored: bool) -> Result<()> {
        check_depth(folder)?;
        let mut given = self.children(before.given)?;
        let input = self.children(before.input)?;
        let cached: HashMap<&[u8], &StatCache> = before
            .cached
            .iter()
            .flat_map(|cached| &cached.children)
            .map(|child| (&*child.name, child))
            .collect();

        let outer_depth = self.ignores.depth();
        if !is_ignored {
            self.read_gitignore(folder, input.get(&b".gitignore"[..]).copied())?;
        }
        let disk_folder = on_disk(self.root, folder);
        let names = list_names(&disk_folder)
            .with_context(|| format!("can't read {}", disk_folder.display()))?;
        for name in names {
            let before = PathBefore {
                given: given.remove(&name),
                cached: cached.get(&name[..]).copied(),
                input: input.get(&name).copied(),
            };
            if !is_dot_git(&name) && !before.can_be_skipped(&on_disk(&disk_folder, &name)) {
                self.scan_entry(join(folder, &name), before, is_ignored)?;
            }
        }
        // What is left of `given` is no longer on disk.
        for (name, old) in given {
            if !old.is_submodule() {
                self.record_deletion(join(folder, &name), old)?;
            }
        }
        self.ignores.truncate(outer_depth);
        Ok(())
    }

    fn children(&self, folder: Option<TreeEntry>) -> Result<BTreeMap<Vec<u8>, TreeEntry>> {
        let entries = self.objects.entries(self.objects.tree_or_empty(folder))?;
        Ok(entries.into_iter().collect())
    }

    /// As for git, a symlink, a FIFO or a huge file has no patterns.
    fn read_gitignore(&mut self, folder: &[u8], tracked: Option<TreeEntry>) -> Result<()> {
        let path = join(folder, b".gitignore");
        let disk_path = on_disk(self.root, &path);
        let mut content = Vec::new();
        if let Ok(metadata) = disk_path.symlink_metadata()
            && metadata.is_file()
            && metadata.len() <= ignore::MAX_FILE_BYTES
            && let Some(file) = DiskEntry::of(&metadata)
        {
            make_readable(&disk_path, &metadata)?;
            content = file.read(self.root, &path)?;
            self.ignores.push(&path, &content)?;
        }
        // A file that is hidden, or that the node may not change, stays in the user's repository as it
        // is. So its tracked patterns count too.
        if let Some(tracked) = tracked
            && tracked.is_regular_file()
            && self.rules.breach(&path).is_some()
            && self.objects.hash_blob(&content)? != tracked.id
            && self.objects.size(tracked.id)? <= ignore::MAX_FILE_BYTES
        {
            self.ignores.push(&path, &self.objects.read(tracked.id)?)?;
        }
        Ok(())
    }

    fn scan_entry(
        &mut self,
        path: Vec<u8>,
        before: PathBefore,
        is_in_ignored_folder: bool,
    ) -> Result<()> {
        let disk_path = on_disk(self.root, &path);
        let metadata = disk_path
            .symlink_metadata()
            .with_context(|| format!("can't read {}", disk_path.display()))?;
        if before.given.is_some_and(TreeEntry::is_submodule) {
            return Ok(());
        }
        let Some(new) = DiskEntry::of(&metadata) else {
            if let Some(old) = before.given {
                self.record_deletion(path, old)?;
            }
            return Ok(());
        };
        let is_folder = new.mode == Mode::Tree;
        let mut old = before.given;
        // A file that has become a folder, or the reverse, is deleted and then new.
        if let Some(replaced) = old.take_if(|old| old.is_tree() != is_folder) {
            self.record_deletion(path.clone(), replaced)?;
        }
        let is_tracked = before
            .input
            .is_some_and(|input| input.is_tree() == is_folder);
        let is_ignored = is_in_ignored_folder
            || self.ignores.matches(&path, is_folder)
            || (!is_folder && self.rules.is_test_report(&path));
        if is_ignored && !is_tracked && !self.is_output(&path, is_folder) {
            return self.record_ignored(path, old, is_folder);
        }

        make_readable(&disk_path, &metadata)?;
        if !is_folder {
            self.scan_file(path, old, new)
        } else if is_tracked {
            self.scan_folder(&path, before, is_ignored)
        } else {
            self.scan_new_folder(&path, before, is_ignored)
        }
    }

    fn scan_file(&mut self, path: Vec<u8>, old: Option<TreeEntry>, new: DiskEntry) -> Result<()> {
        self.unignored_files += 1;
        if let Some(old) = old
            && old.mode == new.mode
            && self.has_content(&path, new, old.id)?
        {
            return Ok(());
        }
        let new = Some(new);
        self.record(FileDifference { path, old, new })
    }

    /// A cache that ignores itself with its own `.gitignore` is left out as one folder.
    fn scan_new_folder(&mut self, path: &[u8], before: PathBefore, is_ignored: bool) -> Result<()> {
        let unignored_before = self.unignored_files;
        let ignored_before = self.result.ignored.len();
        self.scan_folder(path, before, is_ignored)?;
        let ignored = &mut self.result.ignored;
        if self.unignored_files == unignored_before
            && ignored[ignored_before..].contains(&join(path, b".gitignore"))
        {
            ignored.truncate(ignored_before);
            ignored.push([path, b"/"].concat());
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

    /// Whether the file holds the blob, or the content that the blob is a hash of.
    fn has_content(&self, path: &[u8], file: DiskEntry, blob: Oid) -> Result<bool> {
        let blob_size = self.objects.size(blob)?;
        if blob_size == file.size && self.objects.hash_blob(&file.read(self.root, path)?)? == blob {
            return Ok(true);
        }
        if blob_size != content_hash::BLOB_BYTES {
            return Ok(false);
        }
        let stored = self.objects.read(blob)?;
        Ok(content_hash::is_for_size(&stored, file.size)
            && content_hash::blob_for(&file.read(self.root, path)?) == stored)
    }

    fn record_ignored(
        &mut self,
        mut path: Vec<u8>,
        old: Option<TreeEntry>,
        is_folder: bool,
    ) -> Result<()> {
        if let Some(old) = old {
            let deletions = self.deletions(path.clone(), old)?;
            self.result.newly_ignored.extend(deletions);
        }
        if is_folder {
            let listing = fs::read_dir(on_disk(self.root, &path));
            let is_empty = listing.is_ok_and(|mut listing| listing.next().is_none());
            if is_empty {
                return Ok(());
            }
            path.push(b'/');
        }
        if self.result.ignored.len() < MAX_DIFFERENCES {
            self.result.ignored.push(path);
        }
        Ok(())
    }

    fn record_deletion(&mut self, path: Vec<u8>, old: TreeEntry) -> Result<()> {
        for deletion in self.deletions(path, old)? {
            self.record(deletion)?;
        }
        Ok(())
    }

    /// Returns one deletion for a file, or one for each file in a folder.
    fn deletions(&self, path: Vec<u8>, old: TreeEntry) -> Result<Vec<FileDifference>> {
        if !old.is_tree() {
            return Ok(vec![FileDifference {
                path,
                old: Some(old),
                new: None,
            }]);
        }
        let files = self.objects.diff(Change {
            from: old.id,
            to: self.objects.empty_tree(),
        })?;
        let deletions = files
            .into_iter()
            .filter(|file| file.old.is_some_and(|old| !old.is_submodule()))
            .map(|file| FileDifference {
                path: join(&path, &file.path),
                old: file.old,
                new: None,
            });
        Ok(deletions.collect())
    }

    fn record(&mut self, difference: FileDifference) -> Result<()> {
        self.result.differences.push(difference);
        if self.result.differences.len() > MAX_DIFFERENCES {
            let problem = format!("the agent changed more than {MAX_DIFFERENCES} files");
            bail!(UnusableWorkspace(problem));
        }
        Ok(())
    }
}

fn check_depth(folder: &[u8]) -> Result<(), UnusableWorkspace> {
    if folder.len() <= MAX_PATH_BYTES && folder.find_iter("/").count() < MAX_DEPTH {
        return Ok(());
    }
    let start = show_path(&folder[..folder.len().min(60)]);
    Err(UnusableWorkspace(format!(
        "the path {start}… passes the limit of {MAX_DEPTH} folders or {MAX_PATH_BYTES} bytes"
    )))
}

fn list_names(folder: &Path) -> io::Result<Vec<Vec<u8>>> {
    let mut names = Vec::new();
    for item in fs::read_dir(folder)? {
        names.push(item?.file_name().into_vec());
    }
    Ok(names)
}

/// Makes readable what the agent made unreadable. The execute bit of a file stays as it is.
fn make_readable(path: &Path, metadata: &Metadata) -> Result<()> {
    let mode = metadata.permissions().mode();
    let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
    if mode & needed != needed && !metadata.is_symlink() {
        fs::set_permissions(path, Permissions::from_mode(mode | needed))?;
    }
    Ok(())
}
