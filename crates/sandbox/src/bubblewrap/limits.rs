//! Enforces the limits on memory, processes and disk by sampling, since a user who isn't root may have no
//! cgroup to use.

use std::path::Path;
use std::time::Duration;

use gatework_core::pipeline::SandboxSpec;
use gatework_platform::{count_threads, descendants, uses_more_memory};
use rustix::process::Pid;

use crate::disk_limit::DiskLimit;

const FIRST_INTERVAL: Duration = Duration::from_millis(10);
const INTERVAL_STEP: Duration = Duration::from_millis(1);
const LONGEST_INTERVAL: Duration = Duration::from_millis(100);
/// bubblewrap's own first process and the shell around the check don't count against `pids`.
const OWN_PROCESSES: u64 = 2;

pub enum ExceededLimit {
    Time,
    Memory,
    Processes,
    /// The command wrote more than this many bytes.
    Disk(u64),
}

/// Returns once the processes below `root` are seen to use more than the spec allows. They write
/// below `folder`.
pub async fn until_exceeded(root: Pid, spec: &SandboxSpec, folder: &Path) -> ExceededLimit {
    let mut disk = DiskLimit::new(folder, spec.disk);
    let mut interval = FIRST_INTERVAL;
    loop {
        tokio::time::sleep(interval).await;
        interval = (interval + INTERVAL_STEP).min(LONGEST_INTERVAL);
        let processes = descendants(root);
        if uses_more_memory(&processes, spec.memory) {
            return ExceededLimit::Memory;
        }
        if count_threads(&processes) > u64::from(spec.pids) + OWN_PROCESSES {
            return ExceededLimit::Processes;
        }
        if disk.may_be_exceeded() {
            let mut measured = disk.clone();
            let measure = move || (!measured.is_exceeded()).then_some(measured);
            match tokio::task::spawn_blocking(measure).await {
                Ok(Some(within_limit)) => disk = within_limit,
                _ => return ExceededLimit::Disk(disk.bytes),
            }
        }
    }
}
