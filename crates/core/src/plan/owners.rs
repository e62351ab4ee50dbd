//! Earlier nodes by what their patterns fix, so that most pairs are never compared.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use crate::pipeline::glob::{Glob, PathSet, Segment, Token};

/// By how a path begins, how its last name begins, and how that ends. Two patterns can match one
/// path only if, for each of those, the text of one begins with that of the other.
#[derive(Default)]
pub struct Owners([BTreeMap<String, Holders>; 3]);

/// A bit set for each of the many rare keys would take room for every node.
#[derive(Default)]
struct Holders {
    latest: Vec<usize>,
    earlier: FixedBitSet,
}

/// So few are as quickly compared as ruled out.
const FEW: usize = 4;
const LISTED: usize = 64;

impl Owners {
    /// In the order of the nodes.
    pub fn add(&mut self, owns: &PathSet, node: usize) {
        for glob in owns.include.iter() {
            for (index, key) in self.0.iter_mut().zip(keys(glob)) {
                let Holders { latest, earlier } = index.entry(key).or_default();
                latest.push(node);
                if latest.len() == LISTED {
                    earlier.extend(latest.drain(..));
                }
            }
        }
    }

    /// Those of the first `count` that may own a path in common with these patterns.
    pub fn rivals(&self, owns: &PathSet, count: usize) -> FixedBitSet {
        let mut rivals = FixedBitSet::with_capacity(count);
        for keys in owns.include.iter().map(keys) {
            let mut left = FixedBitSet::with_capacity(count);
            left.insert_range(..);
            for (index, key) in self.0.iter().zip(&keys).filter(|(_, key)| !key.is_empty()) {
                let shorter = key
                    .char_indices()
                    .filter_map(|(end, _)| index.get(&key[..end]));
                let longer = index
                    .range::<String, _>(key..)
                    .take_while(|(other, _)| other.starts_with(key));
                let mut named = FixedBitSet::with_capacity(count);
                for holders in shorter.chain(longer.map(|(_, holders)| holders)) {
                    named.union_with(&holders.earlier);
                    named.extend(holders.latest.iter().copied());
                }
                left.intersect_with(&named);
                if left.ones().nth(FEW).is_none() {
                    break;
                }
            }
            rivals.union_with(&left);
        }
        rivals
    }
}

fn keys(glob: &Glob) -> [String; 3] {
    fn fixed<'a>(tokens: impl Iterator<Item = &'a Token>) -> String {
        tokens
            .map_while(|token| {
                if let Token::Char(c) = token {
                    Some(c)
                } else {
                    None
                }
            })
            .collect()
    }
    let mut path = String::from_iter(glob.literal_head().flat_map(|name| [name, "/"]));
    if let Some(Segment::Wild(tokens)) = glob.0.get(glob.literal_head().count()) {
        path += &fixed(tokens.iter());
    }
    match glob.0.last() {
        Some(Segment::Wild(tokens)) => [path, fixed(tokens.iter()), fixed(tokens.iter().rev())],
        _ => [path, String::new(), String::new()],
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Overlap, overlap};
    use super::*;

    #[test]
    fn no_pair_that_can_own_one_path_is_missed() {
        let (mut dice, parts) = (
            fastrand::Rng::with_seed(1),
            [
                "a", "ab", "b", "*", "**", "a*", "*b", "ab*b", "a?", "*.a", "[ab]b", "b*.a",
            ],
        );
        let mut pattern = || {
            Vec::from_iter((0..dice.usize(1..4)).map(|_| parts[dice.usize(..parts.len())]))
                .join("/")
        };
        let (sets, mut owners, mut spared) = (
            Vec::from_iter((0..200).map(|_| PathSet::of(&[&pattern()]))),
            Owners::default(),
            0,
        );
        for (index, set) in sets.iter().enumerate() {
            for earlier in owners.rivals(set, index).zeroes() {
                assert_eq!(
                    overlap(&sets[earlier], set),
                    Overlap::Disjoint,
                    "{:?} {:?}",
                    sets[earlier].patterns(),
                    set.patterns()
                );
                spared += 1;
            }
            owners.add(set, index);
        }
        assert!(spared > 1000, "{spared}");
    }
}
