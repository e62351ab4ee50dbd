//! Decides whether two sets of patterns can match one path, existing or not, and finds one.
//!
//! Each glob becomes an automaton over characters, in which every segment ends with `/`. A
//! breadth-first walk through all of them at once finds the shortest path that both sets take.

use std::collections::{BTreeSet, HashSet, VecDeque};

use crate::pipeline::glob::{Glob, PathSet, Segment, Token};

/// A walk that gets this large counts as an overlap: taking turns is slow, but never wrong.
const MAX_STATES: usize = 20_000;

#[derive(Clone, Debug, PartialEq)]
pub enum Overlap {
    Disjoint,
    /// Both sets match this path.
    At(String),
    /// The patterns are too intricate to tell.
    Undecided,
}

pub fn overlap(left: &PathSet, right: &PathSet) -> Overlap {
    let mut result = Overlap::Disjoint;
    for a in left.include.iter() {
        for b in right.include.iter().filter(|b| could_overlap(a, b)) {
            let excluded = left.exclude.iter().chain(right.exclude.iter());
            let excluded = excluded.filter(|glob| could_overlap(glob, a) && could_overlap(glob, b));
            match Automaton::new([a, b].into_iter().chain(excluded)).search() {
                Overlap::Disjoint => {}
                Overlap::Undecided => result = Overlap::Undecided,
                Overlap::At(path) => return Overlap::At(path),
            }
        }
    }
    result
}

/// Quickly compares how two globs begin and how they end. Only the answer "no" is certain.
fn could_overlap(a: &Glob, b: &Glob) -> bool {
    let are_single =
        |(a, b): &(&Segment, &Segment)| **a != Segment::AnyDepth && **b != Segment::AnyDepth;
    let from_start = a.segments.iter().zip(&b.segments);
    let from_end = a.segments.iter().rev().zip(b.segments.iter().rev());
    let mut aligned = from_start
        .take_while(are_single)
        .chain(from_end.take_while(are_single));
    aligned.all(|pair| match pair {
        (Segment::Literal(a), Segment::Literal(b)) => a == b,
        (Segment::Wildcard(a), Segment::Wildcard(b)) => {
            agree_up_to_star(a.iter().zip(b))
                && agree_up_to_star(a.iter().rev().zip(b.iter().rev()))
        }
        _ => true,
    })
}

fn agree_up_to_star<'a>(pairs: impl Iterator<Item = (&'a Token, &'a Token)>) -> bool {
    pairs
        .take_while(|(a, b)| **a != Token::Star && **b != Token::Star)
        .all(|pair| !matches!(pair, (Token::Char(a), Token::Char(b)) if a != b))
}

/// Accepts the paths that its first two globs match and no other of its globs does.
struct Automaton {
    /// The instructions of all the globs, one glob after another.
    instructions: Vec<Instruction>,
    /// The position of each glob's `End`.
    ends: Vec<usize>,
}

enum Instruction {
    Token(Token),
    Slash,
    /// A `**` is between two names here. The next instruction is always `WithinName`.
    BetweenNames,
    /// A `**` is in the middle of a name here.
    WithinName,
    End,
}

/// Where the walk is, after reading the start of a path.
#[derive(Clone, PartialEq, Eq, Hash)]
struct WalkState {
    /// The instructions that can come next, sorted.
    positions: Vec<usize>,
    name: NameSoFar,
}

/// Tracks the name that is being read, to rule out names that no repository can hold.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum NameSoFar {
    Empty,
    Dot,
    DotDot,
    Valid,
}

impl NameSoFar {
    /// Returns None if the character would end a name that isn't valid.
    fn after(self, c: char) -> Option<Self> {
        match (self, c) {
            (Self::Valid, '/') => Some(Self::Empty),
            (_, '/') => None,
            (Self::Empty, '.') => Some(Self::Dot),
            (Self::Dot, '.') => Some(Self::DotDot),
            _ => Some(Self::Valid),
        }
    }
}

impl Automaton {
    fn new<'a>(globs: impl Iterator<Item = &'a Glob>) -> Self {
        let mut instructions = Vec::new();
        let mut ends = Vec::new();
        for glob in globs {
            for segment in &glob.segments {
                match segment {
                    Segment::AnyDepth => {
                        instructions.extend([Instruction::BetweenNames, Instruction::WithinName]);
                    }
                    Segment::Literal(name) => {
                        instructions.extend(name.chars().map(Token::Char).map(Instruction::Token));
                        instructions.push(Instruction::Slash);
                    }
                    Segment::Wildcard(tokens) => {
                        instructions.extend(tokens.iter().cloned().map(Instruction::Token));
                        instructions.push(Instruction::Slash);
                    }
                }
            }
            ends.push(instructions.len());
            instructions.push(Instruction::End);
        }
        Self { instructions, ends }
    }

    fn search(&self) -> Overlap {
        let alphabet = self.alphabet();
        let mut seen = HashSet::new();
        let mut queue = VecDeque::from([(self.start(), String::new())]);
        while let Some((state, path)) = queue.pop_front() {
            for &c in &alphabet {
                let Some(next) = self.next_state(&state, c) else {
                    continue;
                };
                if c == '/' && self.accepts(&next.positions) {
                    return Overlap::At(path);
                }
                if self.can_still_match(&next.positions) && seen.insert(next.clone()) {
                    queue.push_back((next, format!("{path}{c}")));
                }
            }
            if seen.len() > MAX_STATES {
                return Overlap::Undecided;
            }
        }
        Overlap::Disjoint
    }

    /// Returns one character for each class of characters that the globs can tell apart. The more
    /// readable ones come first, so that they make up the path that is found.
    fn alphabet(&self) -> Vec<char> {
        let mut class_starts = BTreeSet::from(['\u{1}', '.', '/', '0', 'x']);
        let mut add_range = |low: char, high: char| {
            class_starts.insert(low);
            if let Some(after_high) = (high..=char::MAX).nth(1) {
                class_starts.insert(after_high);
            }
        };
        for instruction in &self.instructions {
            match instruction {
                Instruction::Token(Token::Char(c)) => add_range(*c, *c),
                Instruction::Token(Token::Class { ranges, .. }) => {
                    for &(low, high) in ranges {
                        add_range(low, high);
                    }
                }
                _ => {}
            }
        }
        let mut alphabet: Vec<_> = class_starts.into_iter().collect();
        alphabet.sort_by_key(|c| (*c != 'x', !c.is_ascii_alphanumeric(), c.is_control()));
        alphabet
    }

    fn start(&self) -> WalkState {
        let after_ends = self.ends.iter().map(|end| end + 1);
        let starts = std::iter::once(0).chain(after_ends).take(self.ends.len());
        WalkState {
            positions: self.with_empty_matches(starts),
            name: NameSoFar::Empty,
        }
    }

    fn next_state(&self, state: &WalkState, c: char) -> Option<WalkState> {
        let name = state.name.after(c)?;
        let moved = state
            .positions
            .iter()
            .filter_map(|position| self.next_position(*position, c));
        let positions = self.with_empty_matches(moved);
        Some(WalkState { positions, name })
    }

    fn next_position(&self, position: usize, c: char) -> Option<usize> {
        match (&self.instructions[position], c) {
            (Instruction::Slash, '/') => Some(position + 1),
            (Instruction::WithinName, '/') => Some(position - 1),
            (Instruction::Slash | Instruction::End, _) | (_, '/') => None,
            (Instruction::WithinName | Instruction::Token(Token::Star), _) => Some(position),
            (Instruction::BetweenNames, _) => Some(position + 1),
            (Instruction::Token(token), _) if token.matches(c) => Some(position + 1),
            (Instruction::Token(_), _) => None,
        }
    }

    /// Adds the positions that are reached when a `*` or a `**` matches nothing.
    fn with_empty_matches(&self, positions: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut reached = Vec::new();
        for mut position in positions {
            loop {
                reached.push(position);
                match self.instructions[position] {
                    Instruction::Token(Token::Star) => position += 1,
                    Instruction::BetweenNames => position += 2,
                    _ => break,
                }
            }
        }
        reached.sort_unstable();
        reached.dedup();
        reached
    }

    /// Whether neither of the first two globs has failed yet.
    fn can_still_match(&self, positions: &[usize]) -> bool {
        let first = 0..=self.ends[0];
        let second = self.ends[0] + 1..=self.ends[1];
        positions.iter().any(|position| first.contains(position))
            && positions.iter().any(|position| second.contains(position))
    }

    fn accepts(&self, positions: &[usize]) -> bool {
        let (required, excluded) = self.ends.split_at(2);
        required.iter().all(|end| positions.contains(end))
            && !excluded.iter().any(|end| positions.contains(end))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::pipeline::glob::Reach;

    #[test]
    fn an_overlap_names_a_shortest_common_path() {
        for (left, right, witness) in [
            (&["src/api.*"][..], &["**/*.py"][..], Some("src/api.py")),
            (&["src"], &["src/a/b.rs"], Some("src/a/b.rs")),
            (&["**"], &["**"], Some("x")),
            (&["a*"], &["*b"], Some("ab")),
            (&["src/*.py"], &["src/*.rs"], None),
            (&["*.md"], &["**/*.py"], None),
            (&["[a-m]*"], &["[!a-m]*"], None),
            (&["src", "!src/gen"], &["src/gen/*.rs"], None),
            (&["src", "!**/*.rs"], &["src/*.r?"], Some("src/.rx")),
            (&[".?"], &["?."], None),
        ] {
            let expected = witness.map_or(Overlap::Disjoint, |path| Overlap::At(path.into()));
            assert_eq!(
                overlap(&PathSet::of(left), &PathSet::of(right)),
                expected,
                "{left:?} {right:?}"
            );
        }
    }

    #[test]
    fn a_walk_that_explodes_counts_as_an_overlap() {
        let wide = format!("*a{}", "?".repeat(24));
        let found = overlap(
            &PathSet::of(&[&wide]),
            &PathSet::of(&["*", &format!("!{wide}")]),
        );
        assert_eq!(found, Overlap::Undecided);
    }

    fn pattern() -> impl Strategy<Value = String> {
        let segments = &[
            "a", "b", "ab", "**", "*", "?", "a*", "*b", "*.a", "[ab]", "[!a]*", "{a,b*}", "?*a",
            ".a",
        ][..];
        prop::collection::vec(select(segments), 1..4).prop_map(|segments| segments.join("/"))
    }

    fn set() -> impl Strategy<Value = PathSet> {
        let included = prop::collection::vec(pattern(), 1..3);
        let excluded = prop::collection::vec(pattern(), 0..2);
        (included, excluded).prop_map(|(mut patterns, excluded)| {
            patterns.extend(excluded.iter().map(|text| format!("!{text}")));
            set_of(&patterns)
        })
    }

    fn set_of(patterns: &[String]) -> PathSet {
        PathSet::of(&patterns.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// Returns every path of up to three of a few names.
    fn paths() -> Vec<String> {
        const NAMES: [&str; 7] = ["a", "b", "c", "ab", "ba", ".a", "b.a"];
        let mut paths = Vec::new();
        for first in NAMES {
            paths.push(first.to_string());
            for second in NAMES {
                paths.push(format!("{first}/{second}"));
                paths.extend(NAMES.map(|third| format!("{first}/{second}/{third}")));
            }
        }
        paths
    }

    fn config() -> ProptestConfig {
        ProptestConfig {
            cases: 1000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        }
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn overlap_agrees_with_the_matcher(left in set(), right in set()) {
            let both = |path: &str| left.matches(path.as_bytes()) && right.matches(path.as_bytes());
            match overlap(&left, &right) {
                Overlap::Disjoint => {
                    prop_assert_eq!(paths().into_iter().find(|path| both(path)), None);
                }
                Overlap::At(path) => prop_assert!(both(&path), "{path}"),
                Overlap::Undecided => prop_assert!(false, "small patterns are always decided"),
            }
        }

        #[test]
        fn reach_agrees_with_the_matcher(set in set()) {
            for path in paths() {
                let wrong = if set.matches(path.as_bytes()) { Reach::Nothing } else { Reach::All };
                for (slash, _) in path.match_indices('/') {
                    prop_assert_ne!(set.reach(&path.as_bytes()[..slash]), wrong, "{}", path);
                }
            }
        }

        #[test]
        fn patterns_read_back_as_the_same_set(set in set()) {
            prop_assert_eq!(set_of(&set.patterns()), set);
        }

        #[test]
        fn the_matcher_agrees_with_globset(
            head in pattern(),
            last in select(&["*", "a*", "*.a", "?"][..]),
        ) {
            // globset lets a negated class match `/`, and covers nothing below a plain name.
            let text = format!("{head}/{last}").replace("[!a]", "[bc.]");
            let theirs = globset::GlobBuilder::new(&text).literal_separator(true).build();
            let theirs = theirs.unwrap().compile_matcher();
            let ours = PathSet::of(&[&text]);
            for path in paths() {
                let expected = theirs.is_match(&path);
                prop_assert_eq!(ours.matches(path.as_bytes()), expected, "{} on {}", text, path);
            }
        }
    }
}
