//! Finding and measuring processes through `/proc`. Where there is none, nothing is found.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

/// Every process below `root`. One that is made or orphaned meanwhile may be missed.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let (mut found, mut next) = (vec![root], 0);
    while let Some(pid) = found.get(next).copied() {
        next += 1;
        for thread in fs::read_dir(format!("/proc/{}/task", pid.as_raw_pid()))
            .into_iter()
            .flatten()
            .flatten()
        {
            let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            found.extend(
                children
                    .split_whitespace()
                    .filter_map(|pid| Pid::from_raw(pid.parse().ok()?)),
            );
        }
    }
    found.split_off(1)
}

/// The sum, over the processes, of the named fields of one of their files in `/proc`.
pub fn total(pids: &[Pid], file: &str, fields: &[&str]) -> u64 {
    let of = |pid: &Pid| {
        let text = fs::read(format!("/proc/{}/{file}", pid.as_raw_pid())).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let lines = text
            .lines()
            .filter_map(|line| line.split_once(':'))
            .filter(|(name, _)| fields.contains(name));
        lines
            .filter_map(|(_, value)| value.split_whitespace().next()?.parse::<u64>().ok())
            .sum::<u64>()
    };
    pids.iter().map(of).sum()
}

/// Kills every process whose environment has exactly this `NAME=value`, and returns how many.
/// Going by a label, not a stored id, means that a reused id can't make a stranger the target.
pub fn kill_labelled(label: &str) -> usize {
    let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
    let labelled = pids.filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        environment
            .split(|byte| *byte == 0)
            .any(|variable| variable == label.as_bytes())
            .then_some(pid)
    });
    labelled
        .filter(|pid| kill_process(*pid, Signal::KILL).is_ok())
        .count()
}
