//! Tells when one of a few files may have changed.
//!
//! Only the folders on the way to those files are watched, never a whole tree. gatework writes to
//! none of the files, so it can't trigger itself.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use gatework_core::sync::lock;
use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

pub struct FileWatcher {
    /// This is None if the system gives no file events.
    watcher: Option<RecommendedWatcher>,
    folders: BTreeSet<PathBuf>,
    /// The files, and the folders on the way to them.
    wanted: Arc<Mutex<HashSet<PathBuf>>>,
    changed: Arc<Notify>,
    may_miss_changes: bool,
}

#[derive(PartialEq)]
pub struct WatchedFile {
    pub path: PathBuf,
    /// Nothing above this folder needs to be watched.
    pub top: PathBuf,
}

impl FileWatcher {
    pub fn new() -> Self {
        let wanted: Arc<Mutex<HashSet<PathBuf>>> = Arc::default();
        let changed = Arc::new(Notify::new());
        let on_event = {
            let wanted = wanted.clone();
            let changed = changed.clone();
            move |event| {
                if may_matter(event, &lock(&wanted)) {
                    changed.notify_one();
                }
            }
        };
        // By default, every program that only opens a watched file would wake the daemon.
        let changes_only = Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(on_event, changes_only)
            .inspect_err(|error| tracing::warn!("can't watch files, so polling: {error}"))
            .ok();
        Self {
            may_miss_changes: watcher.is_none(),
            watcher,
            folders: BTreeSet::new(),
            wanted,
            changed,
        }
    }

    /// Returns once a watched file may have changed.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Whether some folder can't be watched, so that the caller has to poll.
    pub fn may_miss_changes(&self) -> bool {
        self.may_miss_changes
    }

    /// Watches these files, and no others.
    pub fn watch<'a>(&mut self, files: impl Iterator<Item = &'a WatchedFile>) {
        let wanted: HashSet<PathBuf> = files.flat_map(WatchedFile::paths_below_top).collect();
        let parents = wanted.iter().filter_map(|path| path.parent());
        let parents: HashSet<&Path> = parents.collect();
        let folders: BTreeSet<PathBuf> = parents
            .into_iter()
            .filter(|folder| folder.is_dir())
            .map(PathBuf::from)
            .collect();
        *lock(&self.wanted) = wanted;

        let Some(watcher) = &mut self.watcher else {
            return;
        };
        for folder in self.folders.difference(&folders) {
            // The folder may be gone, and then its watch is too.
            let _ = watcher.unwatch(folder);
        }
        let mut failed = BTreeSet::new();
        for folder in folders.difference(&self.folders) {
            if watcher.watch(folder, RecursiveMode::NonRecursive).is_err() {
                failed.insert(folder.clone());
            }
        }
        self.may_miss_changes = !failed.is_empty();
        self.folders = &folders - &failed;
    }

    /// Drops every watch, so that the next `watch` sets them anew. A folder that was replaced is no
    /// longer watched, though its name is the same.
    pub fn reset(&mut self) {
        let Some(watcher) = &mut self.watcher else {
            return;
        };
        for folder in std::mem::take(&mut self.folders) {
            let _ = watcher.unwatch(&folder);
        }
    }
}

impl WatchedFile {
    fn paths_below_top(&self) -> impl Iterator<Item = PathBuf> {
        let folders = self.path.ancestors().skip(1);
        let below_top =
            folders.take_while(|folder| folder.starts_with(&self.top) && *folder != self.top);
        std::iter::once(self.path.as_path())
            .chain(below_top)
            .map(PathBuf::from)
    }
}

fn may_matter(event: notify::Result<notify::Event>, wanted: &HashSet<PathBuf>) -> bool {
    let Ok(event) = event else { return true };
    if event.need_rescan() {
        return true;
    }
    // Any YAML file counts, since a half-edited pipeline may name a contract that is still to come.
    event
        .paths
        .iter()
        .any(|path| is_yaml(path) || wanted.contains(path))
}

fn is_yaml(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == "yaml" || extension == "yml")
}
