//! Where a repository and its state are. A person may rename or move their folder at any time, even
//! while agents work, and the daemon follows it.

use std::fs::File;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result};

use crate::store::{Db, StateLayout};
use gatework_core::sync::lock;
use gatework_git::{ObjectStore, Repo};
use gatework_platform::path_of_open_folder;

pub struct Location {
    last_seen: Mutex<CurrentPaths>,
    /// These two folders are held open, so that the kernel can tell where they are now.
    work_tree: File,
    state: File,
    db: Db,
}

/// The paths at one moment, with the object store that was opened at them.
pub struct CurrentPaths {
    pub repo: Repo,
    pub layout: StateLayout,
    pub store: ObjectStore,
}

impl Location {
    pub fn open(repo: Repo, layout: StateLayout, db: Db) -> Result<Self> {
        let open = |folder: &Path| {
            File::open(folder).with_context(|| format!("can't open {}", folder.display()))
        };
        let work_tree = open(&repo.root)?;
        let state = open(&layout.folder)?;
        Ok(Self {
            last_seen: CurrentPaths::open(repo, layout)?.into(),
            work_tree,
            state,
            db,
        })
    }

    pub fn now(&self) -> MutexGuard<'_, CurrentPaths> {
        let mut paths = lock(&self.last_seen);
        if let Some(moved) = self.moved_from(&paths) {
            tracing::info!("the repository has moved to {}", moved.repo.root.display());
            self.db.follow(&moved.layout.database());
            *paths = moved;
        }
        paths
    }

    /// Returns None unless the work tree is elsewhere now, and still has the same state folder.
    fn moved_from(&self, last: &CurrentPaths) -> Option<CurrentPaths> {
        let root = path_of_open_folder(&self.work_tree)
            .ok()
            .filter(|root| *root != last.repo.root)?;
        let repo = Repo::discover(&root)
            .ok()
            .filter(|repo| repo.root == root)?
            .main();
        let state = StateLayout::new(&repo.root, &repo.common)
            .folder
            .canonicalize()
            .ok()?;
        let state = path_of_open_folder(&self.state)
            .ok()
            .filter(|ours| *ours == state)?;
        CurrentPaths::open(repo, StateLayout { folder: state }).ok()
    }
}

impl CurrentPaths {
    fn open(repo: Repo, layout: StateLayout) -> Result<Self> {
        let store = ObjectStore::of_repository(&layout.objects(), &repo)?;
        Ok(Self {
            repo,
            layout,
            store,
        })
    }

    pub fn reopen_store(&mut self) -> Result<()> {
        self.store = ObjectStore::of_repository(&self.layout.objects(), &self.repo)?;
        Ok(())
    }
}
