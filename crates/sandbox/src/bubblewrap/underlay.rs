//! Decides which shared, read-only files a sandbox's folders are overlays on, so that they needn't be
//! copied. Every function here blocks.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use gatework_core::record::Oid;
use walkdir::WalkDir;

use super::BubblewrapBackend;
use super::folder::has_right_owner;
use super::lower_dir::LowerDir;
use crate::SandboxRequest;

/// The kernel writes an overlay's files to the disk after each command, so a layer with fewer entries
/// and fewer bytes than these is better copied.
const MIN_LAYER_ENTRIES: usize = 1000;
const MIN_LAYER_BYTES: u64 = 32 << 20;

pub enum Underlay {
    /// The sandbox's own folder holds all its files.
    None,
    /// The view is an overlay on a large tree.
    Tree(Arc<LowerDir>),
    /// The view and the home are overlays on those of the layer in this folder.
    Layer(PathBuf),
}

impl Underlay {
    /// `layer` is the folder of a saved layer.
    pub fn choose(
        backend: &BubblewrapBackend,
        request: &SandboxRequest,
        layer: Option<&Path>,
        view: Oid,
    ) -> Result<Self> {
        // A layer is saved as one folder, so the sandbox that makes it must hold all its files.
        if request.task_context.makes_layer {
            return Ok(Self::None);
        }
        let BubblewrapBackend {
            program,
            scratch,
            lower_dirs,
        } = backend;
        fs::create_dir_all(scratch)?;
        let Some(layer) = layer else {
            let objects = request.store.objects();
            let lower_dir = lower_dirs.for_view(&objects, view, program, scratch)?;
            return Ok(lower_dir.map_or(Self::None, Self::Tree));
        };
        if is_large(layer) && has_right_owner(layer) && lower_dirs.has_overlays(program, scratch) {
            return Ok(Self::Layer(layer.into()));
        }
        Ok(Self::None)
    }

    pub fn below_view(&self) -> Option<PathBuf> {
        match self {
            Self::None => None,
            Self::Tree(lower_dir) => Some(lower_dir.folder.clone()),
            Self::Layer(layer) => Some(layer.join("view")),
        }
    }

    pub fn below_home(&self) -> Option<PathBuf> {
        match self {
            Self::None | Self::Tree(_) => None,
            Self::Layer(layer) => Some(layer.join("home")),
        }
    }
}

/// This stops reading at either limit.
fn is_large(layer: &Path) -> bool {
    let mut bytes = 0;
    for (count, entry) in WalkDir::new(layer).into_iter().flatten().enumerate() {
        bytes += entry.metadata().map_or(0, |metadata| metadata.len());
        if count >= MIN_LAYER_ENTRIES || bytes >= MIN_LAYER_BYTES {
            return true;
        }
    }
    false
}
