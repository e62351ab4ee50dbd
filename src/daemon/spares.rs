//! Workspaces that agents have left, kept for the next ones while there is work.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use crate::agent::CallFolder;
use crate::sync::lock;
use crate::workspace::{Contents, Furnished, Objects};

/// One with fewer files is as quickly made anew.
const LEAST_FILES: usize = 100;

pub struct Spares {
    folder: PathBuf,
    in_use: Mutex<HashMap<CallFolder, Arc<Furnished>>>,
    free: Mutex<Vec<(PathBuf, Furnished)>>,
}

impl Spares {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, in_use: Mutex::default(), free: Mutex::default() }
    }

    /// It blocks.
    pub fn furnish(&self, objects: &Objects, call: &CallFolder, contents: Contents) -> Result<()> {
        let spare = lock(&self.free).pop();
        let earlier = spare.and_then(|(place, earlier)| {
            fs::rename(place, call.workspace()).ok().map(|()| earlier)
        });
        let furnished = objects.write_workspace(&call.workspace(), contents, earlier)?;
        lock(&self.in_use).extend(furnished.map(|furnished| (call.clone(), furnished.into())));
        Ok(())
    }

    pub fn furnished(&self, call: &CallFolder) -> Option<Arc<Furnished>> {
        lock(&self.in_use).get(call).cloned()
    }

    /// Takes the workspace out of a call's folder, once all of that call's processes have ended.
    pub fn take_back(&self, call: &CallFolder) {
        let furnished = lock(&self.in_use).remove(call).and_then(Arc::into_inner);
        let Some(furnished) =
            furnished.filter(|furnished| furnished.count() >= LEAST_FILES && call.exit().is_some())
        else {
            return;
        };
        let place = self.folder.join(format!("{:016x}", fastrand::u64(..)));
        let is_folder = call.workspace().symlink_metadata().is_ok_and(|found| found.is_dir());
        if is_folder
            && fs::create_dir_all(&self.folder)
                .and_then(|()| fs::rename(call.workspace(), &place))
                .is_ok()
        {
            lock(&self.free).push((place, furnished));
        }
    }

    /// Returns the folders to remove.
    pub fn give_up(&self) -> Vec<PathBuf> {
        lock(&self.free).drain(..).map(|(place, _)| place).collect()
    }
}
