//! Indexes nodes by the literal text in their `owns` patterns, so that most pairs of nodes never
//! need to be compared.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use crate::pipeline::glob::{Glob, PathSet, Segment, Token};

/// No more candidates than this are as quickly compared as they are ruled out.
const FEW_CANDIDATES: usize = 4;
/// A list of nodes that gets this long is moved into a bit set.
const MAX_LISTED_NODES: usize = 64;

/// Each glob has three keys, which [`index_keys`] describes. Two globs can match one path only if,
/// for each of the three, the key of one glob is a prefix of the other's.
#[derive(Default)]
pub struct OwnerIndex {
    tables: [BTreeMap<String, NodeSet>; 3],
}

/// Most keys are rare, and a bit set for each would take room for every node. So nodes are listed
/// until there are many.
#[derive(Default)]
struct NodeSet {
    listed: Vec<usize>,
    bits: FixedBitSet,
}

impl OwnerIndex {
    /// Nodes must be added in their order.
    pub fn add(&mut self, owns: &PathSet, node: usize) {
        for glob in owns.include.iter() {
            for (table, key) in self.tables.iter_mut().zip(index_keys(glob)) {
                let nodes = table.entry(key).or_default();
                nodes.listed.push(node);
                if nodes.listed.len() == MAX_LISTED_NODES {
                    nodes.bits.extend(nodes.listed.drain(..));
                }
            }
        }
    }

    /// Returns those of the `node_count` nodes so far that may own a path in common with `owns`.
    pub fn candidates(&self, owns: &PathSet, node_count: usize) -> FixedBitSet {
        let mut candidates = FixedBitSet::with_capacity(node_count);
        for glob in owns.include.iter() {
            candidates.union_with(&self.candidates_for_glob(glob, node_count));
        }
        candidates
    }

    fn candidates_for_glob(&self, glob: &Glob, node_count: usize) -> FixedBitSet {
        let mut candidates = FixedBitSet::with_capacity(node_count);
        candidates.insert_range(..);
        for (table, key) in self.tables.iter().zip(&index_keys(glob)) {
            // An empty key is a prefix of every other, and so rules nothing out.
            if key.is_empty() {
                continue;
            }
            candidates.intersect_with(&nodes_sharing_prefix(table, key, node_count));
            if candidates.ones().nth(FEW_CANDIDATES).is_none() {
                break;
            }
        }
        candidates
    }
}

/// Returns the nodes under each key that is a prefix of `key`, or that `key` is a prefix of.
fn nodes_sharing_prefix(
    table: &BTreeMap<String, NodeSet>,
    key: &String,
    node_count: usize,
) -> FixedBitSet {
    let shorter = key
        .char_indices()
        .filter_map(|(end, _)| table.get(&key[..end]));
    let equal_or_longer = table
        .range::<String, _>(key..)
        .take_while(|(other, _)| other.starts_with(key))
        .map(|(_, nodes)| nodes);
    let mut found = FixedBitSet::with_capacity(node_count);
    for nodes in shorter.chain(equal_or_longer) {
        found.union_with(&nodes.bits);
        found.extend(nodes.listed.iter().copied());
    }
    found
}

/// Returns how every matching path begins, how its last name begins, and how that name ends. The
/// third key is written backwards, so that it too can be compared as a prefix.
fn index_keys(glob: &Glob) -> [String; 3] {
    let mut path_start: String = glob.literal_names().flat_map(|name| [name, "/"]).collect();
    if let Some(Segment::Wildcard(tokens)) = glob.segments.get(glob.literal_names().count()) {
        path_start.extend(tokens.iter().map_while(Token::as_char));
    }
    let last_name = match glob.segments.last() {
        Some(Segment::Wildcard(tokens)) => tokens.as_slice(),
        _ => &[],
    };
    let name_start = last_name.iter().map_while(Token::as_char).collect();
    let name_end = last_name.iter().rev().map_while(Token::as_char).collect();
    [path_start, name_start, name_end]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Overlap, overlap};

    fn random_set(rng: &mut fastrand::Rng) -> PathSet {
        const SEGMENTS: &[&str] = &[
            "a", "ab", "b", "*", "**", "a*", "*b", "ab*b", "a?", "*.a", "[ab]b", "b*.a",
        ];
        let segments: Vec<_> = (0..rng.usize(1..4))
            .map(|_| SEGMENTS[rng.usize(..SEGMENTS.len())])
            .collect();
        PathSet::of(&[&segments.join("/")])
    }

    #[test]
    fn no_pair_that_can_own_one_path_is_missed() {
        let mut rng = fastrand::Rng::with_seed(1);
        let sets: Vec<_> = (0..200).map(|_| random_set(&mut rng)).collect();
        let mut index = OwnerIndex::default();
        let mut ruled_out = 0;
        for (node, set) in sets.iter().enumerate() {
            for earlier in index.candidates(set, node).zeroes() {
                assert_eq!(
                    overlap(&sets[earlier], set),
                    Overlap::Disjoint,
                    "{:?} {:?}",
                    sets[earlier].patterns(),
                    set.patterns()
                );
                ruled_out += 1;
            }
            index.add(set, node);
        }
        assert!(ruled_out > 1000, "{ruled_out}");
    }
}
