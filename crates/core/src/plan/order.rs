//! Sorts nodes so that each comes after all that it needs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::pipeline::Node;

/// Ties go by position in the file. Each node's `needs` and `parent` are renumbered to match.
pub fn sort_topologically(nodes: Vec<Node>) -> Vec<Node> {
    let positions = sorted_positions(&nodes);
    let mut positioned: Vec<_> = positions.iter().copied().zip(nodes).collect();
    positioned.sort_by_key(|(position, _)| *position);
    let mut sorted: Vec<_> = positioned.into_iter().map(|(_, node)| node).collect();
    for node in &mut sorted {
        node.renumber(|index| positions[index]);
        node.needs.sort_unstable();
    }
    sorted
}

/// Returns the position that each node gets, by Kahn's algorithm.
fn sorted_positions(nodes: &[Node]) -> Vec<usize> {
    let mut dependents = vec![Vec::new(); nodes.len()];
    let mut ready = BinaryHeap::new();
    for (index, node) in nodes.iter().enumerate() {
        for &need in &node.needs {
            dependents[need].push(index);
        }
        if node.needs.is_empty() {
            ready.push(Reverse(index));
        }
    }
    let mut unmet_needs: Vec<_> = nodes.iter().map(|node| node.needs.len()).collect();
    let mut positions = vec![0; nodes.len()];
    let mut next_position = 0;
    while let Some(Reverse(index)) = ready.pop() {
        positions[index] = next_position;
        next_position += 1;
        for &dependent in &dependents[index] {
            unmet_needs[dependent] -= 1;
            if unmet_needs[dependent] == 0 {
                ready.push(Reverse(dependent));
            }
        }
    }
    positions
}
