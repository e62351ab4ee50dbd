//! Finds and reports cycles in the `needs` of a pipeline's nodes.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;

use petgraph::graph::{DiGraph, NodeIndex};

use super::diagnostic::Span;
use super::for_each::NodeInstance;
use super::reader::Reader;

/// One name in a node's `needs`.
pub struct Need {
    /// The name of a `for_each` stands for several nodes.
    pub nodes: Range<usize>,
    pub span: Span,
}

struct Cycle {
    /// Each node needs the next, and the last is the first again.
    nodes: Vec<usize>,
    /// The name in `needs` that leads back to the first node.
    closed_at: Span,
}

/// Reports one shortest cycle for each group of nodes that all need each other. `needs` has a list
/// for each node.
pub fn report_cycles(reader: &mut Reader, instances: &[NodeInstance], needs: &[Vec<Need>]) {
    let edges = (0..needs.len()).flat_map(|from| {
        edges_of(&needs[from]).map(move |(to, _)| (NodeIndex::new(from), NodeIndex::new(to)))
    });
    let graph = DiGraph::<(), ()>::from_edges(edges);
    for component in petgraph::algo::kosaraju_scc(&graph) {
        let members = component.iter().map(|node| node.index()).collect();
        let Some(cycle) = shortest_cycle(&members, needs) else {
            continue;
        };
        let names: Vec<_> = cycle
            .nodes
            .iter()
            .map(|node| instances[*node].name.as_str())
            .collect();
        let message = format!("`needs` form a cycle: {}", names.join(" -> "));
        reader.report_with_hint(cycle.closed_at, message, "this closes the cycle");
    }
}

/// Returns each needed node, with the span of the name that stands for it.
fn edges_of(needs: &[Need]) -> impl Iterator<Item = (usize, Span)> {
    needs
        .iter()
        .flat_map(|need| need.nodes.clone().map(|node| (node, need.span)))
}

/// Searches breadth-first from the earliest member for a way back to it.
fn shortest_cycle(members: &HashSet<usize>, needs: &[Vec<Need>]) -> Option<Cycle> {
    let start = *members.iter().min()?;
    let mut came_from = HashMap::new();
    let mut queue = VecDeque::from([start]);
    while let Some(node) = queue.pop_front() {
        for (next, span) in edges_of(&needs[node]) {
            if next == start {
                return Some(Cycle {
                    nodes: trace_back(&came_from, start, node),
                    closed_at: span,
                });
            }
            if members.contains(&next)
                && let Entry::Vacant(entry) = came_from.entry(next)
            {
                entry.insert(node);
                queue.push_back(next);
            }
        }
    }
    None
}

/// Lists the nodes on the way from `start` to `last`, and then `start` again.
fn trace_back(came_from: &HashMap<usize, usize>, start: usize, last: usize) -> Vec<usize> {
    let mut nodes = vec![start, last];
    let mut node = last;
    while node != start {
        node = came_from[&node];
        nodes.push(node);
    }
    nodes.reverse();
    nodes
}
