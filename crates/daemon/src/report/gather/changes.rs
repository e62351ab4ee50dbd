//! Picks the changes that a person should see as a node's work.

use std::collections::BTreeMap;

use gatework_core::record::{Acceptance, Attempt, Change, GoalRecord, NodeName, NodeRecord};

/// Returns the work that passed the node's gate with its fixes, or else the node's last try. The
/// work of the nodes that it delegated to comes first. `attempts` are the node's own.
pub fn changes_of<'a>(
    goal: &GoalRecord,
    name: &NodeName,
    nodes: &BTreeMap<NodeName, NodeRecord>,
    attempts: impl Iterator<Item = &'a Attempt> + Clone,
) -> Vec<Change> {
    let Some(record) = nodes.get(name) else {
        return Vec::new();
    };
    let change_of_attempt = |number| {
        let attempt = attempts.clone().find(|attempt| attempt.number() == number);
        attempt.map(Attempt::change)
    };
    let mut changes = delegated_changes(name, nodes);
    if let Some(acceptance) = present_acceptance(record) {
        changes.push(acceptance.change);
        let fixes = goal.fixes.iter().filter(|fix| fix.node == *name);
        changes.extend(fixes.filter_map(|fix| change_of_attempt(fix.attempt)));
    } else if let Some(unfinished) = &record.unfinished {
        changes.push(unfinished.change());
    } else {
        changes.extend(record.head.and_then(change_of_attempt));
    }
    changes
}

/// Returns the node's acceptance, unless that is of work which is no longer its latest.
pub(super) fn present_acceptance(record: &NodeRecord) -> Option<&Acceptance> {
    record.acceptance.as_ref().filter(|_| has_passed(record))
}

/// Returns whether the node's latest work has passed its gate.
pub fn has_passed(record: &NodeRecord) -> bool {
    let accepted_attempt = record.acceptance.as_ref().map(|accepted| accepted.attempt);
    record.is_paused_on_work() || (record.delivered && record.head == accepted_attempt)
}

/// Returns the accepted changes of the nodes below a lead, in the plan's order.
fn delegated_changes(lead: &NodeName, nodes: &BTreeMap<NodeName, NodeRecord>) -> Vec<Change> {
    let mut children: Vec<_> = nodes
        .range(lead..)
        .take_while(|(name, _)| name.as_str().starts_with(lead.as_str()))
        .filter(|(name, _)| name.is_below(lead))
        .map(|(_, child)| child)
        .filter(|child| child.parent.is_some() && child.position.is_some() && child.delivered)
        .collect();
    children.sort_by_key(|child| child.position);
    children
        .into_iter()
        .filter_map(|child| Some(child.acceptance.as_ref()?.change))
        .collect()
}
