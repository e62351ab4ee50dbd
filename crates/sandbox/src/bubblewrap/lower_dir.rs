//! Unpacks a large tree once, for sandboxes to share read-only. Each sandbox has a private overlay
//! on that lower folder, which holds what differs in its view and all that its checks write.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Result, ensure};
use gatework_core::record::{Change, Oid};
use gatework_core::sync::lock;
use gatework_git::{Objects, remove_folder};

use super::fetch::is_opaque;
use super::folder::{create_empty, file_owner};

/// A view with fewer entries than this is copied whole.
const MIN_ENTRIES: usize = 500;
/// A view that differs from every lower folder in this many files gets a new one.
const MAX_DIFFERENCES: usize = 1000;
const MAX_CACHED: usize = 2;

/// The lower folders that new sandboxes may use.
#[derive(Default)]
pub struct LowerDirs {
    has_overlays: OnceLock<bool>,
    /// The newest comes last.
    cached: Mutex<Vec<Arc<LowerDir>>>,
    unpacking: Mutex<()>,
}

/// One unpacked tree. Dropping it removes its files.
pub struct LowerDir {
    pub tree: Oid,
    pub folder: PathBuf,
}

impl LowerDirs {
    /// Finds or unpacks a lower folder that is close to the view, which blocks. Returns `None` if
    /// the view is better copied, or if `bwrap` can't make overlays here.
    pub fn for_view(
        &self,
        objects: &Objects,
        view: Oid,
        bwrap: &Path,
        scratch: &Path,
    ) -> Result<Option<Arc<LowerDir>>> {
        if !objects.has_more_entries_than(view, MIN_ENTRIES - 1)
            || !self.has_overlays(bwrap, scratch)
        {
            return Ok(None);
        }
        let _unpacking = lock(&self.unpacking);
        // This is a copy, so that `release` need not wait while a tree is unpacked.
        let mut cached = lock(&self.cached).clone();
        for lower_dir in cached.iter().rev() {
            let differences = objects.diff(Change {
                from: lower_dir.tree,
                to: view,
            })?;
            if differences.len() < MAX_DIFFERENCES {
                return Ok(Some(lower_dir.clone()));
            }
        }
        let lower_dir = Arc::new(LowerDir {
            tree: view,
            folder: create_empty(scratch)?.keep(),
        });
        objects.write_folder(view, &lower_dir.folder, file_owner())?;
        cached.push(lower_dir.clone());
        let oldest_kept = cached.len().saturating_sub(MAX_CACHED);
        *lock(&self.cached) = cached[oldest_kept..].to_vec();
        Ok(Some(lower_dir))
    }

    /// Empties the cache. Each folder is removed once the caller and every sandbox have dropped it.
    pub fn release(&self) -> Vec<Arc<LowerDir>> {
        std::mem::take(&mut lock(&self.cached))
    }

    pub(super) fn has_overlays(&self, bwrap: &Path, scratch: &Path) -> bool {
        *self
            .has_overlays
            .get_or_init(|| try_overlay(bwrap, scratch).is_ok())
    }
}

impl Drop for LowerDir {
    fn drop(&mut self) {
        let _ = remove_folder(&self.folder);
    }
}

/// An overlay needs bubblewrap 0.11, Linux 5.11, and a file system that can hold an upper folder.
fn try_overlay(bwrap: &Path, scratch: &Path) -> Result<()> {
    let trial = tempfile::tempdir_in(scratch)?.keep();
    let result = try_overlay_in(bwrap, &trial);
    // An overlay leaves a folder with no permissions, which only `remove_folder` can remove.
    let _ = remove_folder(&trial);
    result
}

fn try_overlay_in(bwrap: &Path, trial: &Path) -> Result<()> {
    const SCRIPT: &str = "[ ! -e gone ] && rm -r folder && mkdir folder && [ ! -e folder/inner ]";
    for folder in ["lower/folder/inner", "lower/gone", "upper", "work", "view"] {
        fs::create_dir_all(trial.join(folder))?;
    }
    gatework_platform::make_whiteout(&trial.join("upper/gone"))?;
    let output = Command::new(bwrap)
        .args(["--dev-bind", "/", "/", "--overlay-src"])
        .arg(trial.join("lower"))
        .arg("--overlay")
        .args(["upper", "work", "view"].map(|name| trial.join(name)))
        .arg("--chdir")
        .arg(trial.join("view"))
        .args(["/bin/sh", "-c", SCRIPT])
        .stdin(Stdio::null())
        .output()?;
    ensure!(
        output.status.success() && is_opaque(&trial.join("upper/folder")),
        "no overlay"
    );
    Ok(())
}
