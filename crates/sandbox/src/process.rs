//! Finds and measures processes through `/proc`. On a system without it, nothing is found.

use std::fs::{self, DirEntry};

use rustix::process::{Pid, Signal, kill_process};

/// Every process below `root`, parents first. One that starts or is orphaned meanwhile may be missed.
pub(crate) fn descendants(root: Pid) -> Vec<Pid> {
    let mut found = children(root);
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

fn children(parent: Pid) -> Vec<Pid> {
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

/// Adds up the named fields of one file in `/proc`, such as `status`, over all the processes.
pub(crate) fn sum_fields(pids: &[Pid], file: &str, fields: &[&str]) -> u64 {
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

/// Kills every process whose environment has exactly this `NAME=value`, and returns how many.
/// A label is safer than a stored process id, which another program may have been given since.
pub fn kill_labelled(label: &str) -> usize {
    let Ok(entries) = fs::read_dir("/proc") else {
        return 0;
    };
    let mut killed = 0;
    for entry in entries.flatten() {
        if let Some(pid) = entry.file_name().to_str().and_then(parse_pid)
            && has_label(&entry, label)
            && kill_process(pid, Signal::KILL).is_ok()
        {
            killed += 1;
        }
    }
    killed
}

fn has_label(process: &DirEntry, label: &str) -> bool {
    let Ok(environment) = fs::read(process.path().join("environ")) else {
        return false;
    };
    let mut assignments = environment.split(|byte| *byte == 0);
    assignments.any(|assignment| assignment == label.as_bytes())
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.parse().ok()?)
}
