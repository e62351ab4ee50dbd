//! Shows why work that is under way makes no progress. These reasons pass by themselves, so they are
//! put on a copy of the records and never stored.

use std::sync::Arc;

use gatework_core::record::{Cause, GoalId, GoalRecord, GoalState, NodeName, NodeState, Status};

use crate::agents::Backoff;
use crate::gates::WaitReasons;
use crate::scheduler::SchedulerHandle;
use crate::store::Nodes;

pub struct Delays {
    /// These tell which sandboxes have not started yet.
    pub wait_reasons: WaitReasons,
    /// These tell which calls the user's `limits` hold back.
    pub slot_waits: WaitReasons,
    /// This tells which agents' APIs are limiting them.
    pub backoff: Arc<Backoff>,
    /// This tells whether anything can be stored.
    pub scheduler: SchedulerHandle,
}

impl Delays {
    pub fn show_on_nodes(&self, goal: &GoalId, nodes: &mut Arc<Nodes>) {
        let mut reasons: Vec<(NodeName, String)> = Vec::new();
        for (name, reason) in self.wait_reasons.of(goal) {
            if let Some(name) = name
                && let Some(node) = nodes.get(&name)
                && matches!(
                    node.status.state,
                    NodeState::Waiting | NodeState::Running | NodeState::Verifying
                )
            {
                reasons.push((name, reason));
            }
        }
        for (name, node) in nodes.iter() {
            if node.status.state == NodeState::Running
                && let Some(reason) = self.backoff.reason(&node.agent)
            {
                reasons.push((name.clone(), reason));
            }
        }
        for (name, reason) in reasons {
            if let Some(node) = Arc::make_mut(nodes).get_mut(&name) {
                node.status = Status::because(node.status.state, Cause::Environment, reason);
            }
        }
        self.show_slot_waits(goal, nodes);
    }

    /// To the engine a node that waits for a slot is running, but to a person it is not.
    fn show_slot_waits(&self, goal: &GoalId, nodes: &mut Arc<Nodes>) {
        for (name, reason) in self.slot_waits.of(goal) {
            let Some(node) = name.and_then(|name| Arc::make_mut(nodes).get_mut(&name)) else {
                continue;
            };
            let state = match node.status.state {
                NodeState::Running => NodeState::Waiting,
                NodeState::Verifying => NodeState::Verifying,
                _ => continue,
            };
            node.status = Status::because(state, Cause::Environment, reason);
        }
    }

    /// While nothing can be stored, a running goal and its working nodes are shown in error.
    pub fn show_on_goal(&self, goal: &mut GoalRecord, nodes: &mut Arc<Nodes>) {
        if goal.status.state != GoalState::Running {
            return;
        }
        if let Some(trouble) = self.scheduler.storage_trouble() {
            for node in Arc::make_mut(nodes).values_mut() {
                if matches!(node.status.state, NodeState::Running | NodeState::Verifying) {
                    node.status = Status::because(NodeState::Error, Cause::Environment, &trouble);
                }
            }
            goal.status = Status::because(GoalState::Error, Cause::Environment, trouble);
        } else if let Some((node, reason)) = self.last_wait_of(&goal.id) {
            let whose = node.as_ref().map_or("the assembly", NodeName::as_str);
            goal.status = Status::because(
                GoalState::Running,
                Cause::Environment,
                format!("{whose}: {reason}"),
            );
        }
    }

    fn last_wait_of(&self, goal: &GoalId) -> Option<(Option<NodeName>, String)> {
        let for_sandbox = self.wait_reasons.of(goal).pop_last();
        for_sandbox.or_else(|| self.slot_waits.of(goal).pop_last())
    }
}
