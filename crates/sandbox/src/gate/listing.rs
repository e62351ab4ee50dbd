//! Records which files a layer holds, and works out how a view differs from them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use bstr::ByteSlice;
use gatework_core::pipeline::glob::PathSet;
use gatework_core::record::{Millis, Oid};
use gatework_core::sync::lock;
use gatework_git::{Mode, ObjectStore, Objects, TreeEntry};
use serde::{Deserialize, Serialize};

use crate::{Content, Endpoint, Sandbox, Wanted};

/// This much is read back of the files that a layer was given. The rest counts as changed.
const COMPARED_BYTES: u64 = 512 << 20;
/// The clock that stamps files may be this far behind the system's.
const FILE_CLOCK_LAG: Millis = 10;

/// What a layer holds in the view's folder.
#[derive(Serialize, Deserialize)]
pub struct Listing {
    pub succeeded: bool,
    /// These phrases say what the recipe was given beyond the defaults.
    #[serde(default)]
    pub access: Vec<String>,
    #[serde(default)]
    pub refused_hosts: Vec<String>,
    /// The Docker engine that has the layer's image. Whoever asks for `gc` may use another.
    #[serde(default)]
    pub docker: Option<Endpoint>,
    /// The layers that one command has made, from whatever files, have the same hash here.
    #[serde(default)]
    pub recipe: String,
    /// The id of the layer that this one was made on.
    #[serde(default)]
    pub below: Option<String>,
    /// When the recipe had written its last file.
    #[serde(default)]
    pub finished: Millis,
    /// Each file, by the [`path_key`] of its path. Only a file that is still as it was given has a
    /// version.
    files: BTreeMap<String, Option<ListedFile>>,
}

/// A file's blob, and whether the file is executable. It is stored as a pair.
type ListedFile = (Oid, bool);

/// What turns a copy of a layer into a view over that layer.
pub(super) struct Overlay {
    /// The files and folders to remove.
    pub removals: BTreeSet<Vec<u8>>,
    /// A tree of the files to write.
    pub files: Oid,
}

/// Returns where a layer's listing is stored. It is written last, so a layer that has one is whole.
pub fn listing_file(layers: &Path, id: &str) -> PathBuf {
    layers.join(format!("{id}.json"))
}

/// Returns where the files of a layer that Docker holds are unpacked, once an agent needs them.
pub fn unpacked_layer(layers: &Path, id: &str) -> PathBuf {
    layers.join(format!("{id}.files"))
}

/// Returns None if the listing is missing or damaged. Its layer is then made again.
pub async fn read_listing(file: &Path) -> Option<Listing> {
    let bytes = tokio::fs::read(file).await.ok()?;
    serde_json::from_slice(&bytes).ok()
}

impl Listing {
    /// Lists a sandbox that started with the tree `given`. Files are compared by content, since the
    /// recipe may have run anybody's install script.
    pub(super) async fn of(
        sandbox: &mut dyn Sandbox,
        store: &ObjectStore,
        given: Oid,
        succeeded: bool,
    ) -> Result<Self> {
        let given = Arc::new(files_of(&store.objects(), given)?);
        // The filter is asked about every path, which lists the files that aren't fetched too.
        let seen = Arc::new(Mutex::new(BTreeMap::new()));
        let wanted: Wanted = {
            let given = given.clone();
            let seen = seen.clone();
            Arc::new(move |path| {
                lock(&seen).insert(path_key(path), None);
                given.contains_key(path)
            })
        };
        let fetched = sandbox.fetch("", wanted, COMPARED_BYTES).await?;
        let mut files = std::mem::take(&mut *lock(&seen));
        let objects = store.objects();
        for file in fetched {
            let entry = &given[&file.path];
            if let Content::Bytes(bytes) = &file.content
                && objects.hash_blob(bytes)? == entry.id
            {
                files.insert(path_key(&file.path), version_of(entry));
            }
        }
        Ok(Self {
            succeeded,
            access: Vec::new(),
            refused_hosts: Vec::new(),
            docker: None,
            recipe: String::new(),
            below: None,
            finished: 0,
            files,
        })
    }

    /// Says how long to wait before a file is written over the layer. Time stamps travel in whole
    /// seconds, and a changed file must be newer than all in the layer.
    pub(super) fn time_until_older_than(&self, now: Millis) -> Duration {
        // The layer may come from a machine whose clock is ahead.
        let next_second = (self.finished.min(now) / 1000 + 1) * 1000;
        Duration::from_millis((next_second + FILE_CLOCK_LAG).saturating_sub(now))
    }

    /// The view's files and deletions win over the layer's. A file that is the same in both is left
    /// alone, so it keeps its time stamp, and any other is newer than all that was built.
    pub(super) fn overlay(
        &self,
        objects: &Objects,
        view: Oid,
        base: Oid,
        guarded: &[PathSet],
    ) -> Result<Overlay> {
        let layer: BTreeMap<_, _> = self
            .files
            .iter()
            .map(|(key, version)| (path_of_key(key), *version))
            .collect();
        let view = files_of(objects, view)?;
        let base = files_of(objects, base)?;

        let mut to_write = objects.edit(objects.empty_tree());
        for (path, entry) in &view {
            let in_layer = layer.get(path).copied().flatten();
            if in_layer.is_none() || in_layer != version_of(entry) {
                to_write.set(path, Some(*entry))?;
            }
        }

        let must_go = |path: &Vec<u8>| {
            !view.contains_key(path)
                && (base.contains_key(path) || guarded.iter().any(|set| set.matches(path)))
        };
        let (going, staying): (Vec<_>, Vec<_>) = layer.keys().partition(|path| must_go(path));
        let kept_folders: BTreeSet<_> = staying
            .into_iter()
            .flat_map(|path| folders_of(path))
            .collect();
        let mut removals = BTreeSet::new();
        for path in going {
            // A folder that would be left empty goes too.
            let emptied = folders_of(path).find(|folder| !kept_folders.contains(folder));
            removals.insert(emptied.unwrap_or(path).to_vec());
        }
        Ok(Overlay {
            removals,
            files: to_write.write()?,
        })
    }
}

/// A key in JSON is text and a path is any bytes, so each byte becomes one character.
fn path_key(path: &[u8]) -> String {
    path.iter().copied().map(char::from).collect()
}

fn path_of_key(key: &str) -> Vec<u8> {
    key.chars().map(|c| c as u8).collect()
}

fn files_of(objects: &Objects, tree: Oid) -> Result<BTreeMap<Vec<u8>, TreeEntry>> {
    let mut files = BTreeMap::new();
    objects.walk(tree, &mut |path, entry| {
        if entry.mode != Mode::Tree {
            files.insert(path.to_vec(), entry);
        }
        Ok(())
    })?;
    Ok(files)
}

/// Returns the folders that hold a path, the outermost first.
fn folders_of(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.find_iter("/").map(|slash| &path[..slash])
}

/// A symlink has no version, so it is always written again.
fn version_of(entry: &TreeEntry) -> Option<ListedFile> {
    match entry.mode {
        Mode::Link => None,
        mode => Some((entry.id, mode == Mode::BlobExecutable)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_file_waits_for_the_second_after_the_layers() {
        let listing = r#"{"succeeded": true, "finished": 5300, "files": {}}"#;
        let listing: Listing = serde_json::from_str(listing).unwrap();
        // The last of these is on a machine whose clock is behind that of the layer's.
        let waits = [5400, 6010, 9500, 1900].map(|now| listing.time_until_older_than(now));
        assert_eq!(waits.map(|wait| wait.as_millis()), [610, 0, 0, 110]);
    }
}
