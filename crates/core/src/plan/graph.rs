//! Works out which nodes wait for which. There are two kinds of edge: those that `needs` gives, and
//! those that keep two owners of one path from running at once.

use std::collections::HashMap;
use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::overlap::{Overlap, overlap};
use super::owner_index::OwnerIndex;
use crate::pipeline::Node;
use crate::pipeline::glob::PathSet;

/// Past this many pairs, one that other edges already keep apart is no longer listed.
const MAX_LISTED_PAIRS: usize = 10_000;
/// Two nodes with `for_each` can make an edge of each pair of their items. Once the edges have taken
/// this much, a node with many candidates waits for every earlier node instead, which takes few.
const MAX_EDGE_BYTES: usize = 8 << 20;
/// What an edge counts for, beside its path.
const EDGE_BYTES: usize = 64;
const MANY_CANDIDATES: usize = 8;

/// Indices are positions in the plan's order, so every edge points to a higher one.
#[derive(Debug, Default)]
pub struct Graph {
    /// Each node's direct predecessors, by either kind of edge, in order.
    pub before: Vec<Vec<usize>>,
    /// Each node's direct successors, likewise.
    pub after: Vec<Vec<usize>>,
    /// All that is upstream of each node, by either kind of edge.
    pub upstream: Vec<FixedBitSet>,
    /// All that each node needs, directly or not.
    pub needed: Vec<FixedBitSet>,
    /// The nodes of each node's delegated plan, at any depth. They stand right before it.
    pub descendants: Vec<Range<usize>>,
    pub serialized: Vec<SerializedPair>,
}

/// Two nodes that take turns because they may own the same path.
#[derive(Debug, PartialEq)]
pub struct SerializedPair {
    pub first: usize,
    pub then: usize,
    /// A path that both could write, or None if the patterns are too intricate to tell.
    pub path: Option<String>,
}

impl Graph {
    /// The nodes must be sorted already.
    pub fn new(nodes: &[Node]) -> Self {
        let mut builder = GraphBuilder {
            nodes,
            graph: Self {
                after: vec![Vec::new(); nodes.len()],
                descendants: descendant_ranges(nodes),
                ..Self::default()
            },
            owners: OwnerIndex::default(),
            edge_bytes: 0,
            self_overlaps: HashMap::new(),
        };
        for index in 0..nodes.len() {
            builder.add_node(index);
        }
        let mut graph = builder.graph;
        graph.serialized.sort_by_key(|pair| (pair.first, pair.then));
        graph
    }

    /// Whether one of the two nodes is upstream of the other.
    pub fn are_ordered(&self, a: usize, b: usize) -> bool {
        self.upstream[a.max(b)].contains(a.min(b))
    }
}

fn descendant_ranges(nodes: &[Node]) -> Vec<Range<usize>> {
    let mut ranges: Vec<_> = (0..nodes.len()).map(|index| index..index).collect();
    for (index, node) in nodes.iter().enumerate() {
        if let Some(parent) = node.parent {
            ranges[parent].start = ranges[parent].start.min(ranges[index].start);
        }
    }
    ranges
}

struct GraphBuilder<'a> {
    nodes: &'a [Node],
    graph: Graph,
    owners: OwnerIndex,
    edge_bytes: usize,
    /// Many nodes may have equal `owns`, so the overlap of a set with itself is worked out once.
    self_overlaps: HashMap<&'a PathSet, Overlap>,
}

/// What the node that is being added waits for.
#[derive(Default)]
struct Predecessors {
    direct: Vec<usize>,
    /// The direct predecessors, and all that is upstream of them.
    all: FixedBitSet,
}

impl Predecessors {
    fn add(&mut self, node: usize, graph: &Graph) {
        self.direct.push(node);
        self.all.union_with(&graph.upstream[node]);
        self.all.grow_and_insert(node);
    }

    /// Waits for the first `count` nodes, with as few edges as that takes. Returns the new edges.
    fn add_all(&mut self, count: usize, graph: &Graph) -> &[usize] {
        let first_new = self.direct.len();
        let mut missing = FixedBitSet::with_capacity(count);
        missing.insert_range(..);
        missing.difference_with(&self.all);
        while let Some(latest) = missing.maximum() {
            self.add(latest, graph);
            missing.difference_with(&self.all);
        }
        &self.direct[first_new..]
    }
}

impl<'a> GraphBuilder<'a> {
    fn add_node(&mut self, index: usize) {
        let node = &self.nodes[index];
        let mut predecessors = Predecessors::default();
        let mut needed = FixedBitSet::new();
        for &need in &node.needs {
            predecessors.add(need, &self.graph);
            needed.union_with(&self.graph.needed[need]);
            needed.grow_and_insert(need);
        }
        self.wait_for_other_owners(index, &needed, &mut predecessors);
        let mut ancestor = node.parent;
        while let Some(parent) = ancestor {
            self.wait_as_ancestor_did(index, parent, &mut predecessors);
            ancestor = self.nodes[parent].parent;
        }
        self.owners.add(&node.owns, index);

        predecessors.direct.sort_unstable();
        for &earlier in &predecessors.direct {
            self.graph.after[earlier].push(index);
        }
        self.graph.before.push(predecessors.direct);
        self.graph.upstream.push(predecessors.all);
        self.graph.needed.push(needed);
    }

    /// Makes a node wait for each earlier one that it doesn't need, but may share a path with.
    fn wait_for_other_owners(
        &mut self,
        index: usize,
        needed: &FixedBitSet,
        predecessors: &mut Predecessors,
    ) {
        let nodes = self.nodes;
        let mut candidates = self.owners.candidates(&nodes[index].owns, index);
        candidates.difference_with(needed);
        if self.would_take_too_many_edges(&candidates, predecessors) {
            for &earlier in predecessors.add_all(index, &self.graph) {
                self.list_pair(earlier, index, None);
            }
            return;
        }
        // The latest candidate goes first, since an edge to it often implies those to earlier ones.
        let mut limit = index;
        while let Some(earlier) = highest_below(&candidates, limit) {
            limit = earlier;
            let is_implied = predecessors.all.contains(earlier);
            if is_implied && self.graph.serialized.len() >= MAX_LISTED_PAIRS {
                candidates.difference_with(&predecessors.all);
                continue;
            }
            let path = match self.cached_overlap(&nodes[earlier].owns, &nodes[index].owns) {
                Overlap::Disjoint => continue,
                Overlap::At(path) => Some(path),
                Overlap::Undecided => None,
            };
            self.edge_bytes += EDGE_BYTES + path.as_ref().map_or(0, String::len);
            self.list_pair(earlier, index, path);
            if !is_implied {
                predecessors.add(earlier, &self.graph);
            }
        }
    }

    /// A child builds on all that its ancestor's agent saw when it made the plan. So the child waits
    /// for each node before that plan that may share a path with the ancestor.
    fn wait_as_ancestor_did(
        &mut self,
        index: usize,
        ancestor: usize,
        predecessors: &mut Predecessors,
    ) {
        let owns = &self.nodes[ancestor].owns;
        let plan_start = self.graph.descendants[ancestor].start;
        let mut candidates = self.owners.candidates(owns, index);
        candidates.remove_range(plan_start..);
        if self.would_take_too_many_edges(&candidates, predecessors) {
            predecessors.add_all(plan_start, &self.graph);
            return;
        }
        for earlier in candidates.ones().rev() {
            if !predecessors.all.contains(earlier)
                && overlap(&self.nodes[earlier].owns, owns) != Overlap::Disjoint
            {
                predecessors.add(earlier, &self.graph);
                self.edge_bytes += EDGE_BYTES;
            }
        }
    }

    fn would_take_too_many_edges(
        &self,
        candidates: &FixedBitSet,
        predecessors: &Predecessors,
    ) -> bool {
        self.edge_bytes > MAX_EDGE_BYTES
            && candidates.difference_count(&predecessors.all) > MANY_CANDIDATES
    }

    fn cached_overlap(&mut self, first: &'a PathSet, then: &'a PathSet) -> Overlap {
        if first != then {
            return overlap(first, then);
        }
        let entry = self.self_overlaps.entry(first);
        entry.or_insert_with(|| overlap(first, then)).clone()
    }

    fn list_pair(&mut self, first: usize, then: usize, path: Option<String>) {
        let pair = SerializedPair { first, then, path };
        self.graph.serialized.push(pair);
    }
}

/// Returns the set's highest member below the limit. It looks at a whole block of bits at a time.
fn highest_below(set: &FixedBitSet, limit: usize) -> Option<usize> {
    const BLOCK_BITS: usize = usize::BITS as usize;
    (0..limit.div_ceil(BLOCK_BITS)).rev().find_map(|block| {
        let block_start = block * BLOCK_BITS;
        let bits_below_limit = (limit - block_start).min(BLOCK_BITS);
        let mask = usize::MAX >> (BLOCK_BITS - bits_below_limit);
        let highest_bit = (set.as_slice()[block] & mask).checked_ilog2()?;
        Some(block_start + highest_bit as usize)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::tests::plan;

    /// Each item of `rows` shares a path with each item of `columns`, and with no other row.
    fn grid(size: usize) -> Graph {
        let items: Vec<_> = (0..size).collect();
        let nodes = "  rows: {for_each: ITEMS, owns: 'a/${{ item }}/*'}
  columns: {for_each: ITEMS, owns: 'a/*/${{ item }}'}";
        plan(&nodes.replace("ITEMS", &format!("{items:?}"))).graph
    }

    #[test]
    fn a_small_grid_of_owners_keeps_all_its_parallelism() {
        let graph = grid(30);
        let rows: Vec<_> = (0..30).collect();
        for column in 30..60 {
            assert_eq!(graph.before[column], rows);
        }
    }

    #[test]
    fn a_large_grid_of_owners_takes_turns_with_a_bounded_number_of_edges() {
        let graph = grid(600);
        assert!((0..600).all(|row| (600..1200).all(|column| graph.are_ordered(row, column))));
        let edges: usize = graph.before.iter().map(Vec::len).sum();
        assert!(edges < MAX_EDGE_BYTES / EDGE_BYTES);
    }
}
