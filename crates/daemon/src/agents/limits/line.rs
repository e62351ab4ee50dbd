//! Orders this daemon's calls that want a slot.
//!
//! Only the first call of each goal is in the daemon's line, and only the first of that line is in the
//! queue that all daemons share. So repositories take turns, and so do the goals of one repository.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use gatework_core::pipeline::Limits;
use gatework_core::sync::lock;
use gatework_sandbox::keyed_mutex::KeyedMutex;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Lines {
    /// There is a mutex for each goal.
    pub(super) goals: KeyedMutex,
    /// There is a mutex for each lock that an agent waits for on the board.
    pub(super) stand_ins: KeyedMutex,
    /// This tells of a slot that this daemon has freed. Those of other daemons are polled for.
    pub(super) freed: Notify,
    by_folder: Mutex<HashMap<PathBuf, Weak<Line>>>,
}

/// The calls that wait under one file of settings. It lasts only while there are any.
#[derive(Default)]
pub(super) struct Line {
    /// The first in line holds this. It has the limits that were read last.
    pub front: tokio::sync::Mutex<Option<Limits>>,
    /// Why the first in line last had to wait.
    pub obstacle: Mutex<Option<String>>,
}

impl Lines {
    pub(super) fn line_for(&self, limits_folder: &Path) -> Arc<Line> {
        let mut lines = lock(&self.by_folder);
        lines.retain(|_, line| line.strong_count() > 0);
        let line = lines.get(limits_folder).and_then(Weak::upgrade);
        let line = line.unwrap_or_default();
        lines.insert(limits_folder.into(), Arc::downgrade(&line));
        line
    }
}
