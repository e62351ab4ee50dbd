//! What all goals share: named locks, and room for gates.

use std::collections::{HashMap, HashSet};

use super::JobId;
use crate::record::{GoalId, NodeName};

pub struct SharedResources {
    pub free_gates: usize,
    /// The goals for which `engine: auto` means Kubernetes.
    pub on_cluster: HashSet<GoalId>,
    pub halted: bool,
    last_job: u64,
    /// Each lock's owner, and how many holds it has on it.
    locks: HashMap<String, (LockOwner, usize)>,
    epoch: u64,
}

pub type LockOwner = (GoalId, NodeName);

/// Locks that were taken, to be given back.
#[must_use]
#[derive(Default)]
pub struct HeldLocks(Vec<String>);

impl SharedResources {
    pub fn new(gates: usize) -> Self {
        Self {
            free_gates: gates,
            on_cluster: HashSet::new(),
            halted: false,
            last_job: 0,
            locks: HashMap::new(),
            epoch: 0,
        }
    }

    pub fn job_id(&mut self) -> JobId {
        self.last_job += 1;
        JobId(self.last_job)
    }

    /// Takes all the locks or none, so that no two nodes can wait for each other. The error is a
    /// lock that another node has.
    pub fn take<'a>(
        &mut self,
        owner: &LockOwner,
        names: &'a [String],
    ) -> Result<HeldLocks, &'a str> {
        let is_taken = |name: &&String| self.locks.get(*name).is_some_and(|(by, _)| by != owner);
        if let Some(name) = names.iter().find(is_taken) {
            return Err(name);
        }
        for name in names {
            self.locks
                .entry(name.clone())
                .or_insert((owner.clone(), 0))
                .1 += 1;
        }
        Ok(HeldLocks(names.to_vec()))
    }

    pub fn give_back(&mut self, hold: HeldLocks) {
        for name in hold.0 {
            match self.locks.get_mut(&name) {
                Some((_, holds)) if *holds > 1 => *holds -= 1,
                _ => {
                    self.locks.remove(&name);
                    self.stir();
                }
            }
        }
    }

    /// Changes whenever those who wait their turn should look again.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn stir(&mut self) {
        self.epoch += 1;
    }
}
