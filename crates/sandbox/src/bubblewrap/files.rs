//! Reads a sandbox's view from outside, while nothing runs in it. The view is one folder, or an
//! overlay's upper and lower one.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use crate::{Content, Fetched, Wanted};

const MAX_LINKS: usize = 40;

/// The places that together make one folder of the view, the uppermost first.
type Layers = Vec<PathBuf>;

enum Found {
    Folder(Layers),
    Other(PathBuf, Metadata),
}

pub fn fetch(view: Layers, path: &Path, wanted: &Wanted, mut budget: u64) -> Result<Vec<Fetched>> {
    let start = match path.parent().zip(path.file_name()) {
        Some((parent, name)) => enter(view, parent).and_then(|folder| look(&folder, name)),
        None => Some(Found::Folder(view)),
    };
    let (mut fetched, mut pending) = (
        Vec::new(),
        Vec::from_iter(start.map(|found| (path.to_path_buf(), found))),
    );
    while let Some((path, found)) = pending.pop() {
        match found {
            Found::Folder(layers) => {
                let entries = layers.iter().flat_map(fs::read_dir).flatten().flatten();
                let names = BTreeSet::from_iter(entries.map(|entry| entry.file_name()));
                pending.extend(
                    names
                        .iter()
                        .filter_map(|name| Some((path.join(name), look(&layers, name)?))),
                );
            }
            Found::Other(file, metadata) if wanted(path.as_os_str().as_bytes()) => {
                let is_file = metadata.is_file() && fs::File::open(&file).is_ok();
                let content =
                    Content::read(is_file, metadata.len(), &mut budget, || fs::read(&file))?;
                fetched.push(Fetched {
                    path: path.as_os_str().as_bytes().into(),
                    content,
                });
            }
            Found::Other(..) => {}
        }
    }
    Ok(fetched)
}

/// Follows links, as far as they stay in the view.
fn enter(view: Layers, path: &Path) -> Option<Layers> {
    let names = |path: &Path| {
        Vec::from_iter(
            path.components()
                .rev()
                .filter(|part| *part != Component::CurDir)
                .map(|part| OsString::from(part.as_os_str())),
        )
    };
    let (mut trail, mut ahead, mut links) = (vec![view], names(path), 0);
    while let Some(name) = ahead.pop() {
        if name == ".." {
            trail.pop();
            continue;
        }
        match look(trail.last()?, &name)? {
            Found::Folder(layers) => trail.push(layers),
            Found::Other(link, _) => {
                links += 1;
                ahead.extend(names(
                    &fs::read_link(link)
                        .ok()
                        .filter(|target| target.is_relative() && links <= MAX_LINKS)?,
                ));
            }
        }
    }
    trail.pop()
}

fn look(folder: &Layers, name: &OsStr) -> Option<Found> {
    let mut layers = Vec::new();
    for path in folder.iter().map(|place| place.join(name)) {
        let Ok(metadata) = path.symlink_metadata() else {
            continue;
        };
        if !metadata.is_dir() {
            let is_whiteout = metadata.file_type().is_char_device() && metadata.rdev() == 0;
            if layers.is_empty() && !is_whiteout {
                return Some(Found::Other(path, metadata));
            }
            break;
        }
        let hides_the_rest = is_opaque(&path);
        layers.push(path);
        if hides_the_rest {
            break;
        }
    }
    (!layers.is_empty()).then_some(Found::Folder(layers))
}

/// A folder that was removed and made again.
pub fn is_opaque(folder: &Path) -> bool {
    let mut value = [0u8; 1];
    rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}
