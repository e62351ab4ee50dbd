//! Keeps track of who waits for what in a goal, and of who gets an agent first.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::live_goal::LiveGoal;

/// Each queue holds the actors that must move again once something becomes free.
#[derive(Default)]
pub(super) struct Queues {
    /// These can move at once.
    pub ready: BTreeSet<Actor>,
    /// These wait until the goal's `concurrency` allows one more agent.
    pub agent_slot: BTreeSet<SlotRequest>,
    /// These wait for room for a gate on this machine.
    pub local_gate: BTreeSet<Actor>,
    /// These wait for room for a gate in a cluster.
    pub cluster_gate: BTreeSet<Actor>,
    /// These wait until a lock is freed or an agent ends, in any goal.
    pub wakeup: BTreeSet<Actor>,
    /// This was the count of `SharedResources::wakeups` when `wakeup` was last emptied.
    pub wakeups_seen: u64,
}

/// A part of the goal that makes its own moves.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Actor {
    Node(usize),
    Assembly,
}

/// The request with the longest remaining path sorts first. Ties go by the plan's order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SlotRequest {
    remaining_millis: Reverse<u64>,
    pub actor: Actor,
}

impl Queues {
    /// Whether anyone waits for something that another goal may hold. Agent slots don't count, since
    /// only this goal's own jobs fill them.
    pub fn has_outside_waiters(&self) -> bool {
        !self.local_gate.is_empty() || !self.cluster_gate.is_empty() || !self.wakeup.is_empty()
    }
}

impl LiveGoal {
    pub fn slot_request(&self, actor: Actor) -> SlotRequest {
        let remaining_millis = match actor {
            Actor::Node(index) => self.nodes[index].remaining_millis,
            Actor::Assembly => 0,
        };
        SlotRequest {
            remaining_millis: Reverse(remaining_millis),
            actor,
        }
    }

    /// An actor that is about to move leaves its queues. It joins them again if it still has to wait.
    pub fn leave_queues(&mut self, actor: Actor) {
        let request = self.slot_request(actor);
        self.queues.agent_slot.remove(&request);
        self.queues.local_gate.remove(&actor);
        self.queues.cluster_gate.remove(&actor);
        self.queues.wakeup.remove(&actor);
    }

    /// Works out each node's `remaining_millis`. A node that has never run is expected to take the
    /// mean time of the others.
    pub fn estimate_remaining_times(&mut self) {
        let durations: Vec<Option<u64>> = (0..self.nodes.len())
            .map(|index| self.last_duration(index))
            .collect();
        let total: u64 = durations.iter().flatten().sum();
        let known = durations.iter().flatten().count();
        let mean = total / known.max(1) as u64;
        for index in (0..self.nodes.len()).rev() {
            let longest_after = self.plan.graph.after[index]
                .iter()
                .map(|later| self.nodes[*later].remaining_millis)
                .max()
                .unwrap_or(0);
            self.nodes[index].remaining_millis = durations[index].unwrap_or(mean) + longest_after;
        }
    }

    /// Returns how long the node's agents took in the last run that called them, or else in an
    /// earlier goal.
    fn last_duration(&self, index: usize) -> Option<u64> {
        let attempts = &self.nodes[index].attempts;
        let Some(last) = attempts.last() else {
            let name = &self.plan.nodes[index].name;
            return self.earlier_durations.get(name).copied();
        };
        let millis = attempts
            .iter()
            .filter(|attempt| attempt.call.run == last.call.run)
            .map(|attempt| attempt.ended.saturating_sub(attempt.started))
            .sum();
        Some(millis)
    }
}
