//! Finds the processes that gatework has started, by their parents or by a label.

use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::system::processes::{all_processes, children, environment_of};

/// Every process below `root`, parents first. One that starts or is orphaned meanwhile may be missed.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let mut found = children(root);
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

/// Kills every other process whose environment has exactly this `NAME=value`, and returns how many.
/// A label is safer than a stored process id, which another program may have been given since.
pub fn kill_labelled(label: &str) -> usize {
    let labelled = all_processes()
        .into_iter()
        .filter(|pid| has_label(*pid, label));
    labelled
        .filter(|pid| *pid != getpid() && kill_process(*pid, Signal::KILL).is_ok())
        .count()
}

pub(crate) fn has_label(process: Pid, label: &str) -> bool {
    let environment = environment_of(process).unwrap_or_default();
    let mut assignments = environment.split(|byte| *byte == 0);
    assignments.any(|assignment| assignment == label.as_bytes())
}
