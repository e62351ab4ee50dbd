//! The order of nodes, and the `after` edges that keep two owners of one path apart.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::overlap::{Overlap, overlap};
use super::owners::Owners;
use crate::pipeline::Node;
use crate::pipeline::glob::PathSet;

/// Past this many, a pair that other edges already keep apart is no longer listed.
const MAX_LISTED: usize = 10_000;
/// Two fanned-out nodes can make an edge of each pair of their items. Once the edges have taken
/// this much, a node with many rivals waits for every earlier node instead, which takes few.
const MAX_EDGE_BYTES: usize = 8 << 20;
/// What an edge counts for, beside its path.
const EDGE_BYTES: usize = 64;
const MANY_RIVALS: usize = 8;

/// Indices are places in the plan's order, so every edge points to a higher one.
#[derive(Debug, Default)]
pub struct Graph {
    /// Each node's direct predecessors, by either kind of edge, in order.
    pub before: Vec<Vec<usize>>,
    pub after: Vec<Vec<usize>>,
    /// All that is upstream of each node, by either kind of edge.
    pub upstream: Vec<FixedBitSet>,
    /// All that each node needs, directly or not.
    pub needed: Vec<FixedBitSet>,
    /// The nodes of each one's delegated plan, at any depth. They stand right before it.
    pub descendants: Vec<Range<usize>>,
    pub serialized: Vec<Serialized>,
}

#[derive(Debug, PartialEq)]
pub struct Serialized {
    pub first: usize,
    pub then: usize,
    /// A path that both could write. None where the patterns are too intricate to tell.
    pub path: Option<String>,
}

/// Sorts topologically, with ties by place in the file, and renumbers `needs` to match.
pub fn ordered(nodes: Vec<Node>) -> Vec<Node> {
    let mut dependents = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        node.needs
            .iter()
            .for_each(|need| dependents[*need].push(index));
    }
    let mut unmet = Vec::from_iter(nodes.iter().map(|node| node.needs.len()));
    let mut ready = BinaryHeap::from_iter((0..nodes.len()).filter(|i| unmet[*i] == 0).map(Reverse));
    let (mut position, mut next) = (vec![0; nodes.len()], 0);
    while let Some(Reverse(index)) = ready.pop() {
        position[index] = next;
        next += 1;
        for &dependent in &dependents[index] {
            unmet[dependent] -= 1;
            if unmet[dependent] == 0 {
                ready.push(Reverse(dependent));
            }
        }
    }
    let mut placed = Vec::from_iter(position.iter().copied().zip(nodes));
    placed.sort_by_key(|(position, _)| *position);
    let renumbered = placed.into_iter().map(|(_, mut node)| {
        node.needs
            .iter_mut()
            .chain(&mut node.parent)
            .for_each(|other| *other = position[*other]);
        node.needs.sort_unstable();
        node
    });
    renumbered.collect()
}

impl Graph {
    pub fn new(nodes: &[Node]) -> Self {
        let mut descendants = Vec::from_iter((0..nodes.len()).map(|index| index..index));
        for (index, parent) in nodes
            .iter()
            .enumerate()
            .filter_map(|(index, node)| Some((index, node.parent?)))
        {
            descendants[parent].start = descendants[parent].start.min(descendants[index].start);
        }
        let mut graph = Self {
            after: vec![Vec::new(); nodes.len()],
            descendants,
            ..Self::default()
        };
        let mut owners = Owners::default();
        let mut edge_bytes = 0;
        let mut known = HashMap::<(&PathSet, &PathSet), Option<Option<String>>>::new();
        for (index, node) in nodes.iter().enumerate() {
            let (mut needed, mut upstream) = (FixedBitSet::new(), FixedBitSet::new());
            for &need in &node.needs {
                include(&mut needed, need, &graph.needed[need]);
                include(&mut upstream, need, &graph.upstream[need]);
            }
            let mut before = node.needs.clone();
            let mut rivals = owners.rivals(&node.owns, index);
            rivals.difference_with(&needed);
            if edge_bytes > MAX_EDGE_BYTES && are_many(&rivals, &upstream) {
                for first in graph.wait_for_all(index, &mut upstream) {
                    graph.serialized.push(Serialized {
                        first,
                        then: index,
                        path: None,
                    });
                    before.push(first);
                }
                rivals.clear();
            }
            // The latest first, since an edge to it often implies those to the earlier ones.
            let mut limit = index;
            while let Some(rival) = highest_below(&rivals, limit) {
                limit = rival;
                let implied = upstream.contains(rival);
                if implied && graph.serialized.len() >= MAX_LISTED {
                    rivals.difference_with(&upstream);
                    continue;
                }
                let pair = (&nodes[rival].owns, &node.owns);
                let witness = match pair.0 == pair.1 {
                    true => known.entry(pair).or_insert_with(|| witness(pair)).clone(),
                    false => witness(pair),
                };
                let Some(path) = witness else { continue };
                edge_bytes += EDGE_BYTES + path.as_ref().map_or(0, String::len);
                graph.serialized.push(Serialized {
                    first: rival,
                    then: index,
                    path,
                });
                if !implied {
                    include(&mut upstream, rival, &graph.upstream[rival]);
                    before.push(rival);
                }
            }
            // A child builds on all that its parent's agent saw when it made the plan.
            for elder in std::iter::successors(node.parent, |elder| nodes[*elder].parent) {
                let (owns, first) = (&nodes[elder].owns, graph.descendants[elder].start);
                let mut rivals = owners.rivals(owns, index);
                rivals.remove_range(first..);
                if edge_bytes > MAX_EDGE_BYTES && are_many(&rivals, &upstream) {
                    before.extend(graph.wait_for_all(first, &mut upstream));
                }
                for rival in rivals.ones().rev() {
                    if !upstream.contains(rival) && witness((&nodes[rival].owns, owns)).is_some() {
                        include(&mut upstream, rival, &graph.upstream[rival]);
                        before.push(rival);
                        edge_bytes += EDGE_BYTES;
                    }
                }
            }
            owners.add(&node.owns, index);
            before.sort_unstable();
            before
                .iter()
                .for_each(|earlier| graph.after[*earlier].push(index));
            graph.before.push(before);
            graph.upstream.push(upstream);
            graph.needed.push(needed);
        }
        graph.serialized.sort_by_key(|pair| (pair.first, pair.then));
        graph
    }

    /// Puts the first `count` nodes into `upstream`. Returns those that need an edge for that.
    fn wait_for_all(&self, count: usize, upstream: &mut FixedBitSet) -> Vec<usize> {
        let mut missing = FixedBitSet::with_capacity(count);
        missing.insert_range(..);
        missing.difference_with(upstream);
        let mut direct = Vec::new();
        while let Some(latest) = missing.maximum() {
            include(upstream, latest, &self.upstream[latest]);
            missing.difference_with(upstream);
            direct.push(latest);
        }
        direct
    }

    /// Whether one of the two is upstream of the other.
    pub fn are_ordered(&self, a: usize, b: usize) -> bool {
        self.upstream[a.max(b)].contains(a.min(b))
    }
}

fn are_many(rivals: &FixedBitSet, upstream: &FixedBitSet) -> bool {
    rivals.difference_count(upstream) > MANY_RIVALS
}

fn witness((first, then): (&PathSet, &PathSet)) -> Option<Option<String>> {
    match overlap(first, then) {
        Overlap::Disjoint => None,
        Overlap::At(path) => Some(Some(path)),
        Overlap::Undecided => Some(None),
    }
}

fn include(set: &mut FixedBitSet, node: usize, its_own: &FixedBitSet) {
    set.union_with(its_own);
    set.grow_and_insert(node);
}

fn highest_below(set: &FixedBitSet, limit: usize) -> Option<usize> {
    const BITS: usize = usize::BITS as usize;
    (0..limit.div_ceil(BITS)).rev().find_map(|at| {
        let kept = (limit - at * BITS).min(BITS);
        let block = set.as_slice()[at] & (usize::MAX >> (BITS - kept));
        block.checked_ilog2().map(|bit| at * BITS + bit as usize)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::Definition;

    /// Each item of `rows` shares a path with each item of `columns`, and with no other row.
    fn grid(size: usize) -> Graph {
        let items = Vec::from_iter(0..size);
        let text = format!(
            "defaults: {{agent: claude, task: t, contract: {{checks: ok}}, for_each: {items:?}}}
nodes:
  rows: {{owns: 'a/${{{{ item }}}}/*'}}
  columns: {{owns: 'a/*/${{{{ item }}}}'}}"
        );
        let texts = [("p.yaml".into(), text)].into();
        let definition = Definition {
            file: "p.yaml".into(),
            texts,
            ..Definition::default()
        };
        Graph::new(&ordered(definition.parse().unwrap().nodes))
    }

    #[test]
    fn a_small_grid_of_owners_keeps_all_its_parallelism() {
        let graph = grid(30);
        assert!((30..60).all(|column| graph.before[column] == Vec::from_iter(0..30)));
    }

    #[test]
    fn a_large_grid_of_owners_takes_turns_with_a_bounded_number_of_edges() {
        let graph = grid(600);
        assert!((0..600).all(|row| (600..1200).all(|column| graph.are_ordered(row, column))));
        assert!(graph.before.iter().map(Vec::len).sum::<usize>() < MAX_EDGE_BYTES / EDGE_BYTES);
    }
}
