//! Matches paths against patterns. Paths are bytes, since file names are.

mod syntax;

use std::sync::Arc;

use bstr::ByteSlice;

pub use self::syntax::escape;

/// The paths that some pattern matches and no `!` pattern does. The patterns' order has no meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PathSet {
    pub include: Arc<[Glob]>,
    pub exclude: Arc<[Glob]>,
}

/// One entry of a list of patterns, with its braces written out.
pub struct Pattern {
    is_exclusion: bool,
    globs: Vec<Glob>,
}

/// One pattern with no braces, in a form where equal meanings mostly look equal.
///
/// Globs are sorted before they are hashed. So reordering the variants of [`Segment`] or [`Token`]
/// would make accepted work stale.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Glob {
    pub(crate) segments: Vec<Segment>,
}

/// The part of a glob between two slashes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Segment {
    /// `**` matches any number of names, or none.
    AnyDepth,
    Literal(String),
    Wildcard(Vec<Token>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Token {
    Char(char),
    /// `?` matches one character.
    AnyChar,
    /// `*` matches any number of characters.
    Star,
    Class {
        is_negated: bool,
        /// Each range includes both its ends.
        ranges: Vec<(char, char)>,
    },
}

/// How much of a folder's content a set can match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Nothing,
    Some,
    All,
}

impl PathSet {
    /// Builds a set for a test. It panics if a pattern is invalid.
    pub fn of(patterns: &[&str]) -> Self {
        patterns
            .iter()
            .map(|text| Pattern::parse(text).unwrap())
            .collect()
    }

    fn sorted(mut include: Vec<Glob>, mut exclude: Vec<Glob>) -> Self {
        for globs in [&mut include, &mut exclude] {
            globs.sort();
            globs.dedup();
        }
        Self {
            include: include.into(),
            exclude: exclude.into(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.include.is_empty()
    }

    /// Joins the patterns of both sets, so what either excludes stays excluded.
    pub fn with(&self, other: &Self) -> Self {
        let include = [&*self.include, &*other.include].concat();
        let exclude = [&*self.exclude, &*other.exclude].concat();
        Self::sorted(include, exclude)
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        self.include.iter().any(|glob| glob.matches(path))
            && !self.exclude.iter().any(|glob| glob.matches(path))
    }

    /// `Nothing` and `All` are certain, which lets a walk skip the folder.
    pub fn reach(&self, folder: &[u8]) -> Reach {
        let widest = |globs: &[Glob]| Reach::widest(globs.iter().map(|glob| glob.reach(folder)));
        widest(&self.include).without(widest(&self.exclude))
    }

    /// Returns the patterns as text, in a form that doesn't depend on how they were spelt.
    pub fn patterns(&self) -> Vec<String> {
        let included = self.include.iter().map(Glob::to_string);
        let excluded = self.exclude.iter().map(|glob| format!("!{glob}"));
        included.chain(excluded).collect()
    }
}

impl FromIterator<Pattern> for PathSet {
    fn from_iter<I: IntoIterator<Item = Pattern>>(patterns: I) -> Self {
        let mut include = Vec::new();
        let mut exclude = Vec::new();
        for pattern in patterns {
            if pattern.is_exclusion {
                exclude.extend(pattern.globs);
            } else {
                include.extend(pattern.globs);
            }
        }
        Self::sorted(include, exclude)
    }
}

impl Reach {
    /// Returns the reach of several sets together.
    pub(crate) fn widest(reaches: impl Iterator<Item = Self>) -> Self {
        reaches.max().unwrap_or(Self::Nothing)
    }

    /// Returns the reach of a set from which another is taken away.
    pub(crate) fn without(self, excluded: Self) -> Self {
        match (self, excluded) {
            (Self::Nothing, _) | (_, Self::All) => Self::Nothing,
            (Self::All, Self::Nothing) => Self::All,
            _ => Self::Some,
        }
    }
}

impl Pattern {
    /// Matches this path and all below it, whatever characters it has.
    pub fn literal(path: &str) -> Self {
        let names = path.split('/').map(|name| Segment::Literal(name.into()));
        let segments = names.chain([Segment::AnyDepth]).collect();
        Self {
            is_exclusion: false,
            globs: vec![Glob { segments }],
        }
    }

    /// Estimates how much memory the pattern takes. Braces can make that far more than its text.
    pub(super) fn memory_bytes(&self) -> usize {
        self.globs.iter().map(Glob::memory_bytes).sum()
    }
}

impl Glob {
    /// Returns the path that every match is at or below. It is empty if the glob starts with a
    /// wildcard.
    pub fn literal_prefix(&self) -> String {
        self.literal_names().collect::<Vec<_>>().join("/")
    }

    /// Returns the names that every match begins with.
    pub(crate) fn literal_names(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().map_while(|segment| match segment {
            Segment::Literal(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Whether the glob stands for one path and all below it.
    pub fn is_literal(&self) -> bool {
        self.segments[self.literal_names().count()..] == [Segment::AnyDepth]
    }

    fn memory_bytes(&self) -> usize {
        let contents = self.segments.iter().map(|segment| match segment {
            Segment::AnyDepth => 0,
            Segment::Literal(name) => name.len(),
            Segment::Wildcard(tokens) => tokens.iter().map(Token::memory_bytes).sum(),
        });
        size_of::<Self>() + size_of_val(&self.segments[..]) + contents.sum::<usize>()
    }

    fn matches(&self, path: &[u8]) -> bool {
        self.positions_after(path).last() == Some(&self.segments.len())
    }

    fn reach(&self, folder: &[u8]) -> Reach {
        let positions = self.positions_after(folder).into_iter();
        Reach::widest(positions.map(|position| match &self.segments[position..] {
            [] => Reach::Nothing,
            [Segment::AnyDepth] => Reach::All,
            _ => Reach::Some,
        }))
    }

    /// Returns every count of leading segments that can account for the path, in rising order.
    /// There may be several, since `**` can take any number of names.
    fn positions_after(&self, path: &[u8]) -> Vec<usize> {
        let mut names = path
            .split(|byte| *byte == b'/')
            .filter(|name| !name.is_empty());
        // Most paths differ in the literal start, which is compared without allocating.
        let mut start = 0;
        for literal in self.literal_names() {
            match names.next() {
                Some(name) if name == literal.as_bytes() => start += 1,
                Some(_) => return Vec::new(),
                None => break,
            }
        }
        let mut positions = Vec::new();
        self.add_position(start, &mut positions);
        for name in names {
            let mut next = Vec::new();
            for position in positions {
                match self.segments.get(position) {
                    Some(Segment::AnyDepth) => self.add_position(position, &mut next),
                    Some(segment) if segment.matches(name) => {
                        self.add_position(position + 1, &mut next);
                    }
                    _ => {}
                }
            }
            next.sort_unstable();
            next.dedup();
            positions = next;
        }
        positions
    }

    /// A `**` may match nothing, so the position after it is added too.
    fn add_position(&self, position: usize, positions: &mut Vec<usize>) {
        positions.push(position);
        if self.segments.get(position) == Some(&Segment::AnyDepth) {
            positions.push(position + 1);
        }
    }
}

impl Segment {
    fn matches(&self, name: &[u8]) -> bool {
        match self {
            Self::AnyDepth => true,
            Self::Literal(literal) => literal.as_bytes() == name,
            Self::Wildcard(tokens) => tokens_match(tokens, name),
        }
    }
}

fn tokens_match(tokens: &[Token], name: &[u8]) -> bool {
    let mut position = 0;
    let mut rest = name;
    // On a mismatch, only the last star needs to take one more character. This holds that star's
    // position, and the rest of the name after that character.
    let mut retry = None;
    while let Some((_, char_end, c)) = rest.char_indices().next() {
        match tokens.get(position) {
            Some(Token::Star) => {
                retry = Some((position, &rest[char_end..]));
                position += 1;
            }
            Some(token) if token.matches(c) => {
                position += 1;
                rest = &rest[char_end..];
            }
            _ => {
                let Some((star, after_star)) = retry else {
                    return false;
                };
                position = star;
                rest = after_star;
            }
        }
    }
    tokens[position..].iter().all(|token| *token == Token::Star)
}

impl Token {
    pub fn matches(&self, c: char) -> bool {
        match self {
            Self::Char(own) => *own == c,
            Self::AnyChar | Self::Star => true,
            Self::Class { is_negated, ranges } => {
                let is_listed = ranges.iter().any(|(low, high)| (*low..=*high).contains(&c));
                is_listed != *is_negated
            }
        }
    }

    pub fn as_char(&self) -> Option<char> {
        match self {
            Self::Char(c) => Some(*c),
            _ => None,
        }
    }

    fn memory_bytes(&self) -> usize {
        match self {
            Self::Class { ranges, .. } => size_of::<Self>() + size_of_val(&ranges[..]),
            _ => size_of::<Self>(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_matches(patterns: &[&str], matched: &[&str], unmatched: &[&str]) {
        let set = PathSet::of(patterns);
        for path in matched {
            assert!(set.matches(path.as_bytes()), "{patterns:?} misses {path}");
        }
        for path in unmatched {
            assert!(!set.matches(path.as_bytes()), "{patterns:?} takes {path}");
        }
    }

    #[test]
    fn a_plain_path_covers_all_below_it() {
        assert_matches(&["src"], &["src", "src/a", "src/a/.b"], &["src2", "x/src"]);
        assert_matches(&["."], &["a", "a/b"], &[]);
    }

    #[test]
    fn a_star_stays_within_one_name() {
        assert_matches(&["*.md"], &["a.md", ".md", ".a.md"], &["d/a.md", "a.md/x"]);
        assert_matches(&["*a*b"], &["ab", "aab", "abab", "xaxxb"], &["aba", "b"]);
    }

    #[test]
    fn two_stars_match_any_number_of_folders() {
        assert_matches(&["**/*.py"], &["a.py", "a/b/c.py"], &["a.pyc", "a.py/b"]);
        assert_matches(
            &["**/conftest.py"],
            &["conftest.py", "a/conftest.py"],
            &["aconftest.py"],
        );
        assert_matches(&["a/**/b"], &["a/b", "a/x/y/b", "a/b/c"], &["a/xb"]);
    }

    #[test]
    fn a_final_slash_means_what_is_inside_the_folders() {
        assert_matches(&["p/*/"], &["p/a/x", "p/a/b/x"], &["p/a"]);
    }

    #[test]
    fn braces_give_alternatives() {
        assert_matches(&["{src,tests}"], &["src/a", "tests/a"], &["docs/a"]);
        assert_matches(&["a{,.{c,h}}"], &["a", "a.c", "a.h"], &["a.o"]);
    }

    #[test]
    fn a_class_or_a_question_mark_matches_one_character() {
        assert_matches(
            &["?.[a-c]", "[!a]x"],
            &["é.b", "bx"],
            &["ab.b", "a.d", "ax"],
        );
    }

    #[test]
    fn a_backslash_makes_a_wildcard_literal() {
        assert_matches(&["app/\\[id]/*"], &["app/[id]/x"], &["app/i/x"]);
    }

    #[test]
    fn an_exclusion_applies_wherever_it_stands() {
        assert_matches(&["!src/gen", "src"], &["src/a"], &["src/gen/a"]);
    }

    #[test]
    fn a_wildcard_matches_bytes_that_are_not_text() {
        assert!(PathSet::of(&["d/*.txt"]).matches(b"d/\xff\xfe\n.txt"));
    }
}
