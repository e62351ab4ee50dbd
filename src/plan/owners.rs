//! Earlier nodes by what their patterns fix, so that most pairs are never compared.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;

use crate::pipeline::glob::{Glob, PathSet, Segment, Token};

/// By how a path begins, how its last name begins, and how that ends. Two patterns can match one
/// path only if, for each of those, the text of one begins with that of the other.
#[derive(Default)]
pub struct Owners([BTreeMap<String, Vec<usize>>; 3]);

impl Owners {
    pub fn add(&mut self, owns: &PathSet, node: usize) {
        for glob in owns.include.iter() {
            for (index, key) in self.0.iter_mut().zip(keys(glob)) {
                index.entry(key).or_default().push(node);
            }
        }
    }

    /// Those that may own a path in common with these patterns, by the index that names the fewest.
    pub fn rivals(&self, owns: &PathSet, count: usize) -> FixedBitSet {
        let mut rivals = FixedBitSet::with_capacity(count);
        for keys in owns.include.iter().map(keys) {
            let named = |at: usize| {
                let (index, key) = (&self.0[at], &keys[at]);
                let shorter = key.char_indices().filter_map(move |(end, _)| index.get(&key[..end]));
                let longer = index
                    .range::<String, _>(key..)
                    .take_while(move |(other, _)| other.starts_with(key));
                shorter.chain(longer.map(|(_, nodes)| nodes)).flatten().copied()
            };
            let mut race = [0, 1, 2].map(named);
            let fewest = (0..race.len()).cycle().find(|at| race[*at].next().is_none()).unwrap_or(0);
            rivals.extend(named(fewest));
        }
        rivals
    }
}

fn keys(glob: &Glob) -> [String; 3] {
    fn fixed<'a>(tokens: impl Iterator<Item = &'a Token>) -> String {
        tokens.map_while(|token| if let Token::Char(c) = token { Some(c) } else { None }).collect()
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
            ["a", "ab", "b", "*", "**", "a*", "*b", "ab*b", "a?", "*.a", "[ab]b", "b*.a"],
        );
        let mut pattern = || {
            Vec::from_iter((0..dice.usize(1..4)).map(|_| parts[dice.usize(..parts.len())]))
                .join("/")
        };
        let (sets, mut owners, mut spared) =
            (Vec::from_iter((0..120).map(|_| PathSet::of(&[&pattern()]))), Owners::default(), 0);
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
