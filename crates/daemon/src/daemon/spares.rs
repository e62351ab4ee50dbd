//! Workspaces that agents have left, kept for the next ones while there is work.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use gatework_core::sync::lock;
use gatework_git::{Objects, PopulatedWorkspace, WorkspaceTrees};
use gatework_sandbox::agent::CallFolder;

/// One with fewer files is as quickly made anew.
const LEAST_FILES: usize = 100;

pub struct WorkspacePool {
    folder: PathBuf,
    in_use: Mutex<HashMap<CallFolder, Arc<PopulatedWorkspace>>>,
    free: Mutex<Vec<(PathBuf, PopulatedWorkspace)>>,
}

impl WorkspacePool {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            in_use: Mutex::default(),
            free: Mutex::default(),
        }
    }

    /// It blocks.
    pub fn populate(
        &self,
        objects: &Objects,
        call: &CallFolder,
        contents: WorkspaceTrees,
    ) -> Result<()> {
        let spare = lock(&self.free).pop();
        let earlier = spare.and_then(|(place, earlier)| {
            fs::rename(place, call.workspace()).ok().map(|()| earlier)
        });
        let populated = objects.write_workspace(&call.workspace(), contents, earlier)?;
        lock(&self.in_use).extend(populated.map(|populated| (call.clone(), populated.into())));
        Ok(())
    }

    pub fn populated(&self, call: &CallFolder) -> Option<Arc<PopulatedWorkspace>> {
        lock(&self.in_use).get(call).cloned()
    }

    /// Takes the workspace out of a call's folder, once all of that call's processes have ended.
    pub fn take_back(&self, call: &CallFolder) {
        let populated = lock(&self.in_use).remove(call).and_then(Arc::into_inner);
        let Some(populated) =
            populated.filter(|populated| populated.count() >= LEAST_FILES && call.exit().is_some())
        else {
            return;
        };
        let place = self.folder.join(format!("{:016x}", fastrand::u64(..)));
        let is_folder = call
            .workspace()
            .symlink_metadata()
            .is_ok_and(|found| found.is_dir());
        if is_folder
            && fs::create_dir_all(&self.folder)
                .and_then(|()| fs::rename(call.workspace(), &place))
                .is_ok()
        {
            lock(&self.free).push((place, populated));
        }
    }

    /// Returns the folders to remove.
    pub fn give_up(&self) -> Vec<PathBuf> {
        lock(&self.free).drain(..).map(|(place, _)| place).collect()
    }
}
