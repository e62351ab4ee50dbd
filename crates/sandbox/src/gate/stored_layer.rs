//! Tells whoever collects layers which ones a repository has, and when each was last used.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use serde::Deserialize;
use tokio::sync::OwnedMutexGuard;

use super::layers::LAYER_LOCKS;
use super::listing::listing_file;
use crate::Endpoint;

/// The part of a layer's listing that is not about its files.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct StoredLayer {
    #[serde(skip)]
    pub id: String,
    /// This is None for a layer that was never finished.
    #[serde(skip)]
    pub last_used: Option<SystemTime>,
    pub recipe: String,
    pub below: Option<String>,
    pub docker: Option<Endpoint>,
}

impl StoredLayer {
    /// Lists the layers of which the folder has any part.
    pub fn ids_in(layers: &Path) -> BTreeSet<String> {
        let entries = fs::read_dir(layers).into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Some(entry.path().file_stem()?.to_str()?.into()))
            .collect()
    }

    /// This blocks.
    pub fn read(layers: &Path, id: &str) -> Self {
        let listing = fs::read(listing_file(layers, id)).unwrap_or_default();
        Self {
            id: id.into(),
            last_used: Self::last_use(layers, id),
            ..serde_json::from_slice(&listing).unwrap_or_default()
        }
    }

    pub fn last_use(layers: &Path, id: &str) -> Option<SystemTime> {
        listing_file(layers, id).metadata().ok()?.modified().ok()
    }

    /// While the guard lasts, a gate that needs the layer waits, and so never finds it half removed.
    pub async fn lock(&self) -> OwnedMutexGuard<()> {
        LAYER_LOCKS.take(&self.id).await
    }
}

/// If this fails, the layer is only collected sooner.
pub(super) fn note_use(listing: &Path) {
    let _ = File::open(listing).and_then(|file| file.set_modified(SystemTime::now()));
}
