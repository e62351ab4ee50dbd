//! Keeps what all goals share: named locks, and this machine's room for gates.

use std::collections::{HashMap, HashSet};

use super::JobId;
use crate::record::{GoalId, NodeName};

pub(super) struct SharedResources {
    /// How many more gates may start on this machine.
    pub free_gates: usize,
    /// For these goals, `engine: auto` means Kubernetes.
    pub goals_on_cluster: HashSet<GoalId>,
    /// The daemon is stopping, so no goal may move.
    pub is_halted: bool,
    last_job_id: u64,
    locks: HashMap<String, TakenLock>,
    wakeups: u64,
}

#[derive(Clone, PartialEq)]
pub(super) struct LockOwner {
    pub goal: GoalId,
    pub node: NodeName,
}

/// An owner may take a lock several times. The lock is free once each of those is released.
struct TakenLock {
    owner: LockOwner,
    times: usize,
}

/// Locks that were taken, and that must be released.
#[must_use]
#[derive(Default)]
pub struct HeldLocks {
    names: Vec<String>,
    /// The room for one gate was taken with them.
    has_gate: bool,
}

impl SharedResources {
    pub fn new(gates: usize) -> Self {
        Self {
            free_gates: gates,
            goals_on_cluster: HashSet::new(),
            is_halted: false,
            last_job_id: 0,
            locks: HashMap::new(),
            wakeups: 0,
        }
    }

    pub fn next_job_id(&mut self) -> JobId {
        self.last_job_id += 1;
        JobId(self.last_job_id)
    }

    /// Takes all the locks or none, so that no two nodes can wait for each other. The error names a
    /// lock that another owner holds.
    pub fn take_locks<'a>(
        &mut self,
        owner: &LockOwner,
        names: &'a [String],
    ) -> Result<HeldLocks, &'a str> {
        for name in names {
            if self
                .locks
                .get(name)
                .is_some_and(|lock| lock.owner != *owner)
            {
                return Err(name);
            }
        }
        for name in names {
            let lock = self.locks.entry(name.clone()).or_insert_with(|| TakenLock {
                owner: owner.clone(),
                times: 0,
            });
            lock.times += 1;
        }
        Ok(HeldLocks {
            names: names.to_vec(),
            has_gate: false,
        })
    }

    /// Work outside any run never waits for room, but it takes room that is free.
    pub fn add_gate_if_free(&mut self, held: &mut HeldLocks) {
        if self.free_gates > 0 {
            self.free_gates -= 1;
            held.has_gate = true;
        }
    }

    pub fn release_locks(&mut self, held: HeldLocks) {
        self.free_gates += usize::from(held.has_gate);
        for name in held.names {
            if let Some(lock) = self.locks.get_mut(&name)
                && lock.times > 1
            {
                lock.times -= 1;
            } else {
                self.locks.remove(&name);
                self.wake_waiters();
            }
        }
    }

    /// Has everyone who waits for a lock, or for an agent to end, look again.
    pub fn wake_waiters(&mut self) {
        self.wakeups += 1;
    }

    /// Counts the calls of `wake_waiters`. A goal compares it with the count that it last saw.
    pub fn wakeups(&self) -> u64 {
        self.wakeups
    }
}
