//! Reads a sandbox's view from outside, while nothing runs in it. The view is one folder, or the
//! upper and the lower folder of an overlay.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use crate::{Content, Fetched, Wanted};

const MAX_LINKS: usize = 40;
/// An upper folder with this attribute hides the lower folder of its name.
pub const OPAQUE_ATTRIBUTE: &str = "user.overlay.opaque";

/// The host's folders that together make one folder of the view, with the uppermost first.
type FolderStack = Vec<PathBuf>;

enum ViewEntry {
    Folder(FolderStack),
    /// This is a file, a link or anything else that isn't a folder.
    Leaf {
        host_path: PathBuf,
        metadata: Metadata,
    },
}

/// Does the work of `Sandbox::fetch`. This blocks.
pub fn fetch(
    view: FolderStack,
    path: &Path,
    wanted: &Wanted,
    mut budget: u64,
) -> Result<Vec<Fetched>> {
    let Some(top) = find(view, path) else {
        return Ok(Vec::new());
    };
    let mut files = Vec::new();
    let mut pending = vec![(path.to_path_buf(), top)];
    while let Some((path, entry)) = pending.pop() {
        match entry {
            ViewEntry::Folder(folder) => {
                for name in names_in(&folder) {
                    if let Some(entry) = look_up(&folder, &name) {
                        pending.push((path.join(name), entry));
                    }
                }
            }
            ViewEntry::Leaf {
                host_path,
                metadata,
            } => {
                let path = path.as_os_str().as_bytes();
                if wanted(path) {
                    files.push(Fetched {
                        path: path.into(),
                        content: read(&host_path, &metadata, &mut budget)?,
                    });
                }
            }
        }
    }
    Ok(files)
}

fn read(file: &Path, metadata: &Metadata, budget: &mut u64) -> Result<Content> {
    if !metadata.is_file() || File::open(file).is_err() {
        return Ok(Content::NotAFile);
    }
    Content::read_within(budget, metadata.len(), || fs::read(file))
}

/// Finds the entry at a path. A link in the last place is not followed.
fn find(view: FolderStack, path: &Path) -> Option<ViewEntry> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return Some(ViewEntry::Folder(view));
    };
    look_up(&find_folder(view, parent)?, name)
}

/// Finds the folder at a path, following links as long as they stay in the view.
fn find_folder(view: FolderStack, path: &Path) -> Option<FolderStack> {
    let mut ancestors = vec![view];
    let mut remaining_names = reversed_names(path);
    let mut links = 0;
    while let Some(name) = remaining_names.pop() {
        if name == ".." {
            ancestors.pop();
            continue;
        }
        match look_up(ancestors.last()?, &name)? {
            ViewEntry::Folder(folder) => ancestors.push(folder),
            ViewEntry::Leaf { host_path, .. } => {
                let target = fs::read_link(host_path).ok()?;
                links += 1;
                if target.is_absolute() || links > MAX_LINKS {
                    return None;
                }
                remaining_names.extend(reversed_names(&target));
            }
        }
    }
    ancestors.pop()
}

fn reversed_names(path: &Path) -> Vec<OsString> {
    path.components()
        .rev()
        .filter(|component| *component != Component::CurDir)
        .map(|component| component.as_os_str().into())
        .collect()
}

fn names_in(folder: &FolderStack) -> BTreeSet<OsString> {
    let listings = folder.iter().filter_map(|part| fs::read_dir(part).ok());
    let entries = listings.flatten().filter_map(Result::ok);
    entries.map(|entry| entry.file_name()).collect()
}

/// Looks up one name in a folder, as the overlay file system would.
fn look_up(folder: &FolderStack, name: &OsStr) -> Option<ViewEntry> {
    let mut stack = Vec::new();
    for host_path in folder.iter().map(|part| part.join(name)) {
        let Ok(metadata) = host_path.symlink_metadata() else {
            continue;
        };
        if !metadata.is_dir() {
            let is_whiteout = metadata.file_type().is_char_device() && metadata.rdev() == 0;
            if stack.is_empty() && !is_whiteout {
                return Some(ViewEntry::Leaf {
                    host_path,
                    metadata,
                });
            }
            break;
        }
        let hides_lower_folders = is_opaque(&host_path);
        stack.push(host_path);
        if hides_lower_folders {
            break;
        }
    }
    if stack.is_empty() {
        return None;
    }
    Some(ViewEntry::Folder(stack))
}

/// Whether the overlay has marked an upper folder as one that was removed and made again.
pub fn is_opaque(folder: &Path) -> bool {
    let mut value = [0u8; 1];
    rustix::fs::lgetxattr(folder, OPAQUE_ATTRIBUTE, &mut value).is_ok() && value == *b"y"
}
