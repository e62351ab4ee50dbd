//! Decides whether two sets of patterns can match one path, existing or not, and finds one.
//!
//! Each glob becomes an automaton over characters, in which every segment ends with `/`. A
//! breadth-first walk through all of them at once finds the shortest path that both sets take.

use std::collections::{BTreeSet, HashSet, VecDeque};

use crate::pipeline::glob::{Glob, PathSet, Segment, Token};

/// A walk that gets this large counts as an overlap: taking turns is slow, but never wrong.
const MAX_STATES: usize = 20_000;

#[derive(Debug, PartialEq)]
pub enum Overlap {
    Disjoint,
    At(String),
    Undecided,
}

pub fn overlap(left: &PathSet, right: &PathSet) -> Overlap {
    let mut found = Overlap::Disjoint;
    for a in left.include.iter() {
        for b in right.include.iter().filter(|b| could_meet(a, b)) {
            let excluded = left.exclude.iter().chain(right.exclude.iter());
            let excluded = excluded.filter(|glob| could_meet(glob, a) && could_meet(glob, b));
            match Automaton::new([a, b].into_iter().chain(excluded)).search() {
                Overlap::Disjoint => {}
                Overlap::Undecided => found = Overlap::Undecided,
                witness => return witness,
            }
        }
    }
    found
}

/// A quick test of how the two begin and end. False is certain.
fn could_meet(a: &Glob, b: &Glob) -> bool {
    let fixed = |pair: &(&Segment, &Segment)| *pair.0 != Segment::Any && *pair.1 != Segment::Any;
    let heads = a.0.iter().zip(&b.0).take_while(fixed);
    let tails = a.0.iter().rev().zip(b.0.iter().rev()).take_while(fixed);
    heads.chain(tails).all(|pair| match pair {
        (Segment::Literal(a), Segment::Literal(b)) => a == b,
        (Segment::Wild(a), Segment::Wild(b)) => {
            agree(a.iter().zip(b)) && agree(a.iter().rev().zip(b.iter().rev()))
        }
        _ => true,
    })
}

fn agree<'a>(pairs: impl Iterator<Item = (&'a Token, &'a Token)>) -> bool {
    pairs
        .take_while(|(a, b)| **a != Token::Star && **b != Token::Star)
        .all(|pair| !matches!(pair, (Token::Char(a), Token::Char(b)) if a != b))
}

/// The first two globs must match, and no other may.
struct Automaton {
    steps: Vec<Step>,
    /// Where each glob's steps end.
    ends: Vec<usize>,
}

enum Step {
    Token(Token),
    Slash,
    /// Between the segments of a `**`. The next step is `Within`.
    Between,
    Within,
    End,
}

/// The segment read so far, to rule out names that no repository can hold.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Empty,
    Dot,
    DotDot,
    Valid,
}

impl Automaton {
    fn new<'a>(globs: impl Iterator<Item = &'a Glob>) -> Self {
        let (mut steps, mut ends) = (Vec::new(), Vec::new());
        for glob in globs {
            for segment in &glob.0 {
                let tokens = match segment {
                    Segment::Any => {
                        steps.extend([Step::Between, Step::Within]);
                        continue;
                    }
                    Segment::Literal(name) => name.chars().map(Token::Char).collect(),
                    Segment::Wild(tokens) => tokens.clone(),
                };
                steps.extend(tokens.into_iter().map(Step::Token).chain([Step::Slash]));
            }
            ends.push(steps.len());
            steps.push(Step::End);
        }
        Self { steps, ends }
    }

    fn search(&self) -> Overlap {
        let starts = [0].into_iter().chain(self.ends.iter().map(|end| end + 1));
        let start = (self.close(starts.take(self.ends.len())), Name::Empty);
        let alphabet = self.alphabet();
        let mut seen = HashSet::new();
        let mut queue = VecDeque::from([(start, String::new())]);
        while let Some(((states, name), path)) = queue.pop_front() {
            for &c in &alphabet {
                let name = match (name, c) {
                    (Name::Valid, '/') => Name::Empty,
                    (_, '/') => continue,
                    (Name::Empty, '.') => Name::Dot,
                    (Name::Dot, '.') => Name::DotDot,
                    _ => Name::Valid,
                };
                let next = self.close(states.iter().filter_map(|at| self.after(*at, c)));
                if c == '/' && self.accepts(&next) {
                    return Overlap::At(path);
                }
                if self.is_alive(&next) && seen.insert((next.clone(), name)) {
                    queue.push_back(((next, name), format!("{path}{c}")));
                }
            }
            if seen.len() > MAX_STATES {
                return Overlap::Undecided;
            }
        }
        Overlap::Disjoint
    }

    /// One character for each class that the globs can tell apart, the more readable ones first.
    fn alphabet(&self) -> Vec<char> {
        let mut edges = BTreeSet::from(['\u{1}', '.', '0', 'x']);
        let mut add = |low: char, high: char| {
            edges.insert(low);
            edges.extend((high..=char::MAX).nth(1));
        };
        for step in &self.steps {
            match step {
                Step::Token(Token::Char(c)) => add(*c, *c),
                Step::Token(Token::Class { ranges, .. }) => {
                    ranges.iter().for_each(|(low, high)| add(*low, *high));
                }
                _ => {}
            }
        }
        edges.insert('/');
        let mut alphabet = Vec::from_iter(edges);
        alphabet.sort_by_key(|c| (*c != 'x', !c.is_ascii_alphanumeric(), c.is_control()));
        alphabet
    }

    fn after(&self, at: usize, c: char) -> Option<usize> {
        match (&self.steps[at], c) {
            (Step::Slash, '/') => Some(at + 1),
            (Step::Within, '/') => Some(at - 1),
            (Step::Slash | Step::End, _) | (_, '/') => None,
            (Step::Within | Step::Token(Token::Star), _) => Some(at),
            (Step::Between, _) => Some(at + 1),
            (Step::Token(token), _) => token.takes(c).then_some(at + 1),
        }
    }

    /// Adds the steps that can be reached without reading a character.
    fn close(&self, states: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut closed = Vec::new();
        for mut at in states {
            loop {
                closed.push(at);
                at += match self.steps[at] {
                    Step::Token(Token::Star) => 1,
                    Step::Between => 2,
                    _ => break,
                };
            }
        }
        closed.sort_unstable();
        closed.dedup();
        closed
    }

    fn is_alive(&self, states: &[usize]) -> bool {
        let has = |from: usize, to: usize| states.iter().any(|at| (from..=to).contains(at));
        has(0, self.ends[0]) && has(self.ends[0] + 1, self.ends[1])
    }

    fn accepts(&self, states: &[usize]) -> bool {
        self.ends
            .iter()
            .enumerate()
            .all(|(glob, end)| states.contains(end) == (glob < 2))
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
    fn the_witness_is_a_shortest_common_path() {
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
        let patterns = (
            prop::collection::vec(pattern(), 1..3),
            prop::collection::vec(pattern(), 0..2),
        );
        patterns.prop_map(|(include, exclude)| {
            let all = Vec::from_iter(
                include
                    .into_iter()
                    .chain(exclude.iter().map(|text| format!("!{text}"))),
            );
            PathSet::of(&Vec::from_iter(all.iter().map(String::as_str)))
        })
    }

    fn paths() -> Vec<String> {
        let names = ["a", "b", "c", "ab", "ba", ".a", "b.a"].map(String::from);
        let deeper = |paths: &[String]| {
            Vec::from_iter(
                paths
                    .iter()
                    .flat_map(|path| names.iter().map(move |name| format!("{path}/{name}"))),
            )
        };
        [names.to_vec(), deeper(&names), deeper(&deeper(&names))].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn overlap_agrees_with_the_matcher(left in set(), right in set()) {
            let both = |path: &str| left.matches(path.as_bytes()) && right.matches(path.as_bytes());
            match overlap(&left, &right) {
                Overlap::Disjoint => prop_assert_eq!(paths().into_iter().find(|path| both(path)), None),
                Overlap::At(witness) => prop_assert!(both(&witness), "{witness}"),
                Overlap::Undecided => prop_assert!(false, "small patterns are always decided"),
            }
        }

        #[test]
        fn reach_agrees_with_the_matcher_and_patterns_read_back(set in set()) {
            for path in paths() {
                for (slash, _) in path.match_indices('/') {
                    let wrong = if set.matches(path.as_bytes()) { Reach::Nothing } else { Reach::All };
                    prop_assert_ne!(set.reach(&path.as_bytes()[..slash]), wrong, "{}", path);
                }
            }
            let texts = set.patterns();
            prop_assert_eq!(PathSet::of(&Vec::from_iter(texts.iter().map(String::as_str))), set);
        }

        #[test]
        fn the_matcher_agrees_with_globset(head in pattern(), last in select(&["*", "a*", "*.a", "?"][..])) {
            // globset lets a negated class match `/`, and covers nothing below a plain name.
            let text = format!("{head}/{last}").replace("[!a]", "[bc.]");
            let theirs = globset::GlobBuilder::new(&text).literal_separator(true).build().unwrap().compile_matcher();
            let ours = PathSet::of(&[&text]);
            for path in paths() {
                prop_assert_eq!(ours.matches(path.as_bytes()), theirs.is_match(&path), "{} on {}", text, path);
            }
        }
    }
}
