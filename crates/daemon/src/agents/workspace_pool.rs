//! Keeps the workspaces that agents have left, so that the next ones need only the files that differ.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use gatework_core::sync::lock;
use gatework_git::{BaseHistory, Objects, PopulatedWorkspace, WorkspaceTrees};
use gatework_sandbox::agent::{CallFolder, ProcessEnding};

/// A workspace with fewer files is as quickly made anew.
const MIN_FILES_TO_KEEP: usize = 100;

pub struct WorkspacePool {
    /// The spare workspaces lie in this folder.
    folder: PathBuf,
    in_use: Mutex<HashMap<CallFolder, Arc<PopulatedWorkspace>>>,
    spares: Mutex<Vec<SpareWorkspace>>,
}

struct SpareWorkspace {
    path: PathBuf,
    contents: PopulatedWorkspace,
}

impl WorkspacePool {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            in_use: Mutex::default(),
            spares: Mutex::default(),
        }
    }

    /// Makes the call's workspace, from a spare one if there is any. It blocks.
    pub fn populate(
        &self,
        objects: &Objects,
        call: &CallFolder,
        trees: WorkspaceTrees,
        history: BaseHistory,
    ) -> Result<()> {
        let spare = lock(&self.spares).pop();
        let earlier = match spare {
            Some(spare) if fs::rename(&spare.path, call.workspace()).is_ok() => {
                Some(spare.contents)
            }
            _ => None,
        };
        if let Some(populated) =
            objects.write_workspace(&call.workspace(), trees, Some(history), earlier)?
        {
            lock(&self.in_use).insert(call.clone(), Arc::new(populated));
        }
        Ok(())
    }

    /// Returns what was put into the call's workspace, if this daemon knows that.
    pub fn populated(&self, call: &CallFolder) -> Option<Arc<PopulatedWorkspace>> {
        lock(&self.in_use).get(call).cloned()
    }

    /// Does what `populated` does, for a call whose work is to be captured. It blocks.
    pub fn inspected(&self, call: &CallFolder) -> Option<Arc<PopulatedWorkspace>> {
        let mut populated = lock(&self.in_use).remove(call)?;
        // A record that can't be brought up to date is dropped, and then every file is read.
        let record = Arc::get_mut(&mut populated)?;
        // The container of an agent that was killed may outlast the record of its exit by a moment.
        let ending = call.exit().map(|exit| exit.ending);
        if matches!(ending, Some(ProcessEnding::Code(_))) {
            record.inspect(&call.workspace());
        }
        lock(&self.in_use).insert(call.clone(), populated.clone());
        Some(populated)
    }

    /// Moves the workspace out of a call's folder, if it is worth keeping.
    pub fn take_back(&self, call: &CallFolder) {
        let Some(contents) = lock(&self.in_use).remove(call).and_then(Arc::into_inner) else {
            return;
        };
        // Without an exit, some process of the call may still be writing there.
        if contents.count() < MIN_FILES_TO_KEEP || call.exit().is_none() {
            return;
        }
        let workspace = call.workspace();
        // The agent may have put a symlink in its place.
        if !workspace
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_dir())
        {
            return;
        }
        let path = self.folder.join(format!("{:016x}", fastrand::u64(..)));
        if fs::create_dir_all(&self.folder).is_ok() && fs::rename(workspace, &path).is_ok() {
            lock(&self.spares).push(SpareWorkspace { path, contents });
        }
    }

    /// Forgets the spare workspaces, and returns their folders for the caller to remove.
    pub fn release_spares(&self) -> Vec<PathBuf> {
        lock(&self.spares)
            .drain(..)
            .map(|spare| spare.path)
            .collect()
    }
}
