//! Keeps watched goals from running again while other goals land on their base. Otherwise each of them
//! would be verified once for every landing.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use gatework_core::sync::lock;

/// One landing often follows another, so a pause lasts this much longer than its landing.
const QUIET_TIME: Duration = Duration::from_secs(5);

/// The pauses are kept by the full name of the base branch.
#[derive(Default)]
pub struct WatchPauses(Mutex<HashMap<String, Landings>>);

struct Landings {
    under_way: usize,
    last_end: Instant,
}

/// The pause lasts until shortly after this is dropped.
pub struct WatchPause<'a> {
    pauses: &'a WatchPauses,
    branch: String,
}

impl WatchPauses {
    pub fn pause(&self, branch: &str) -> WatchPause<'_> {
        let mut all = lock(&self.0);
        let landings = all.entry(branch.into()).or_insert(Landings {
            under_way: 0,
            last_end: Instant::now(),
        });
        landings.under_way += 1;
        WatchPause {
            pauses: self,
            branch: branch.into(),
        }
    }

    pub(super) fn is_paused(&self, branch: &str) -> bool {
        let mut all = lock(&self.0);
        all.retain(|_, landings| {
            landings.under_way > 0 || landings.last_end.elapsed() < QUIET_TIME
        });
        all.contains_key(branch)
    }
}

impl Drop for WatchPause<'_> {
    fn drop(&mut self) {
        if let Some(landings) = lock(&self.pauses.0).get_mut(&self.branch) {
            landings.under_way -= 1;
            landings.last_end = Instant::now();
        }
    }
}
