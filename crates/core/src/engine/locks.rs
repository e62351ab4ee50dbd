//! Takes and releases the named locks of a goal's nodes.

use super::queues::Actor;
use super::shared_resources::{HeldLocks, LockOwner};
use super::step::{GoalStep, Wait};

impl GoalStep<'_> {
    /// Takes a node's locks for one job. A node that moves for itself also keeps them from its agent
    /// through its gate, so that nobody comes between those two jobs.
    pub fn take_locks(&mut self, index: usize) -> Result<HeldLocks, Wait> {
        let spec = &self.goal.plan.nodes[index];
        let owner = LockOwner {
            goal: self.goal.record.id.clone(),
            node: spec.name.clone(),
        };
        let for_job = match self.shared.take_locks(&owner, &spec.locks) {
            Ok(locks) => locks,
            Err(name) => {
                self.goal.queues.wakeup.insert(self.actor);
                return Err(Wait::Lock(name.into()));
            }
        };
        let node = &mut self.goal.nodes[index];
        if self.actor == Actor::Node(index) && node.kept_locks.is_none() {
            node.kept_locks = self.shared.take_locks(&owner, &spec.locks).ok();
        }
        Ok(for_job)
    }

    /// Releases the locks that a node keeps between its jobs. A running job still holds its own.
    pub fn release_kept_locks(&mut self, index: usize) {
        if let Some(locks) = self.goal.nodes[index].kept_locks.take() {
            self.shared.release_locks(locks);
        }
    }

    pub fn release_all_kept_locks(&mut self) {
        for index in 0..self.goal.nodes.len() {
            self.release_kept_locks(index);
        }
    }
}
