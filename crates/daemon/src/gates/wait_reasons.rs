//! Why a sandbox or an agent that was asked for has not started yet. People see this, but it is never stored.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use gatework_core::record::{GoalId, NodeName};
use gatework_core::sync::lock;

/// The reasons of one goal, by node. None stands for the assembly.
type ReasonsByNode = BTreeMap<Option<NodeName>, String>;

#[derive(Clone, Default)]
pub struct WaitReasons(Arc<Mutex<BTreeMap<GoalId, ReasonsByNode>>>);

impl WaitReasons {
    /// With no reason, the node waits no more.
    pub fn set(&self, goal: &GoalId, node: Option<&NodeName>, reason: Option<String>) {
        let mut goals = lock(&self.0);
        let reasons = goals.entry(goal.clone()).or_default();
        match reason {
            Some(reason) => reasons.insert(node.cloned(), reason),
            None => reasons.remove(&node.cloned()),
        };
        if reasons.is_empty() {
            goals.remove(goal);
        }
    }

    pub fn of(&self, goal: &GoalId) -> ReasonsByNode {
        lock(&self.0).get(goal).cloned().unwrap_or_default()
    }
}
