//! Finds and measures processes through `/proc`.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use rustix::process::{Pid, Signal, getpid, set_child_subreaper, set_parent_process_death_signal};

use crate::descendants;

/// Makes this process the parent of every orphan below it, so that `started_processes` misses none.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Every process that this one has started since `adopt_orphans`, directly or not. They all inherit the
/// `NAME=value` of the label, which Linux has no need of.
pub fn started_processes(_label: &str) -> Vec<Pid> {
    descendants(getpid())
}

/// Has the kernel kill the command when this process dies, even if it clears its environment.
pub fn kill_when_parent_dies(command: &mut Command) {
    // SAFETY: The closure makes one system call, and allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
    }
}

pub fn count_threads(processes: &[Pid]) -> u64 {
    sum_fields(processes, "status", &["Threads"])
}

/// Whether the processes together have more than `limit` bytes of memory that no file backs.
pub fn uses_more_memory(processes: &[Pid], limit: u64) -> bool {
    let bytes = |file: &str, fields: &[&str]| sum_fields(processes, file, fields) * 1024;
    // The first figure is quick to read, but counts a shared page once for each process. The second
    // is slow and exact.
    bytes("status", &["RssAnon", "RssShmem"]) > limit
        && bytes("smaps_rollup", &["Pss_Anon", "Pss_Shmem"]) > limit
}

/// Adds up the named fields of one file in `/proc`, such as `status`, over all the processes.
fn sum_fields(pids: &[Pid], file: &str, fields: &[&str]) -> u64 {
    let mut sum = 0;
    for pid in pids {
        let bytes = fs::read(format!("/proc/{}/{file}", pid.as_raw_pid())).unwrap_or_default();
        // A process can give itself a name that isn't UTF-8.
        sum += String::from_utf8_lossy(&bytes)
            .lines()
            .filter_map(|line| line.split_once(':'))
            .filter(|(name, _)| fields.contains(name))
            .filter_map(|(_, value)| value.split_whitespace().next()?.parse::<u64>().ok())
            .sum::<u64>();
    }
    sum
}

pub fn all_processes() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| parse_pid(entry.file_name().to_str()?));
    pids.collect()
}

pub fn children(parent: Pid) -> Vec<Pid> {
    let Ok(threads) = fs::read_dir(format!("/proc/{}/task", parent.as_raw_pid())) else {
        return Vec::new();
    };
    let mut children = Vec::new();
    for thread in threads.flatten() {
        let list = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        children.extend(list.split_whitespace().filter_map(parse_pid));
    }
    children
}

/// The variables that a process started with. Each `NAME=value` ends with a zero byte.
pub fn environment_of(process: Pid) -> Option<Vec<u8>> {
    fs::read(format!("/proc/{}/environ", process.as_raw_pid())).ok()
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
