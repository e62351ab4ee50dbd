//! Path patterns: their syntax and what they match. Paths are bytes, since file names are.

use std::fmt;
use std::sync::Arc;

use bstr::ByteSlice;

const MAX_BYTES: usize = 4096;
const MAX_ALTERNATIVES: usize = 1024;

/// Paths that some pattern matches and no `!` pattern does. Order has no meaning.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PathSet {
    pub include: Arc<[Glob]>,
    pub exclude: Arc<[Glob]>,
}

/// One pattern with no braces, in a form where equal meanings mostly look equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Glob(pub Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Segment {
    /// Any number of segments, none included.
    Any,
    Literal(String),
    Wild(Vec<Token>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Token {
    Char(char),
    One,
    Star,
    Class {
        negated: bool,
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

/// One entry of a list of patterns, parsed.
pub struct Pattern {
    exclude: bool,
    globs: Vec<Glob>,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("a pattern may have {MAX_BYTES} bytes at most"));
        }
        let body = text.strip_prefix('!');
        let alternatives = expand_braces(body.unwrap_or(text))?;
        let globs = alternatives
            .iter()
            .map(|text| Glob::parse(text))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            exclude: body.is_some(),
            globs,
        })
    }

    /// About how much memory it takes. Braces can make that far more than its text.
    pub fn bytes(&self) -> usize {
        self.globs.iter().map(Glob::bytes).sum()
    }

    /// Matches this path and all below it, whatever characters it has.
    pub fn literal(path: &str) -> Self {
        let names = path.split('/').map(|name| Segment::Literal(name.into()));
        Self {
            exclude: false,
            globs: vec![Glob(names.chain([Segment::Any]).collect())],
        }
    }
}

impl FromIterator<Pattern> for PathSet {
    fn from_iter<I: IntoIterator<Item = Pattern>>(patterns: I) -> Self {
        let mut lists = [Vec::new(), Vec::new()];
        for pattern in patterns {
            lists[usize::from(pattern.exclude)].extend(pattern.globs);
        }
        let [include, exclude] = lists.map(|mut globs| {
            globs.sort();
            globs.dedup();
            globs.into()
        });
        Self { include, exclude }
    }
}

impl PathSet {
    pub fn is_empty(&self) -> bool {
        self.include.is_empty()
    }

    /// The patterns of both, so what either excludes stays excluded.
    pub fn with(&self, other: &Self) -> Self {
        let lists = [self, other]
            .into_iter()
            .flat_map(|set| [(false, &set.include), (true, &set.exclude)]);
        lists
            .map(|(exclude, globs)| Pattern {
                exclude,
                globs: globs.to_vec(),
            })
            .collect()
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        self.include.iter().any(|glob| glob.matches(path))
            && !self.exclude.iter().any(|glob| glob.matches(path))
    }

    /// `Nothing` and `All` are certain, which lets a walk skip the folder.
    pub fn reach(&self, folder: &[u8]) -> Reach {
        let widest = |globs: &[Glob]| globs.iter().map(|glob| glob.reach(folder)).max();
        match (widest(&self.include), widest(&self.exclude)) {
            (None | Some(Reach::Nothing), _) | (_, Some(Reach::All)) => Reach::Nothing,
            (Some(Reach::All), None | Some(Reach::Nothing)) => Reach::All,
            _ => Reach::Some,
        }
    }

    pub fn patterns(&self) -> Vec<String> {
        let excluded = self.exclude.iter().map(|glob| format!("!{glob}"));
        self.include
            .iter()
            .map(Glob::to_string)
            .chain(excluded)
            .collect()
    }

    pub fn of(patterns: &[&str]) -> Self {
        patterns
            .iter()
            .map(|text| Pattern::parse(text).unwrap())
            .collect()
    }
}

impl Glob {
    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err("a pattern can't be empty".into());
        }
        if text.starts_with('/') || text.starts_with("~/") {
            return Err("paths are relative to the repository's root".into());
        }
        let mut segments = Vec::new();
        for part in text.split('/').filter(|part| !matches!(*part, "" | ".")) {
            let segment = Segment::parse(part)?;
            if segment != Segment::Any || segments.last() != Some(&Segment::Any) {
                segments.push(segment);
            }
        }
        let open_ended = segments.pop_if(|last| *last == Segment::Any).is_some();
        match segments.last() {
            None | Some(Segment::Literal(_)) => segments.push(Segment::Any),
            // `*/` and `*/**` mean what is inside those folders, and no file beside them.
            Some(_) if open_ended || text.ends_with('/') => {
                segments.extend([Segment::Wild(vec![Token::Star]), Segment::Any]);
            }
            Some(_) => {}
        }
        Ok(Self(segments))
    }

    fn bytes(&self) -> usize {
        let segments = self.0.iter().map(|segment| match segment {
            Segment::Any => 0,
            Segment::Literal(name) => name.len(),
            Segment::Wild(tokens) => tokens.iter().map(Token::bytes).sum(),
        });
        size_of::<Self>() + size_of_val(&self.0[..]) + segments.sum::<usize>()
    }

    /// The folders and name that every match begins with.
    pub fn literal_head(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map_while(|segment| match segment {
            Segment::Literal(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn is_literal(&self) -> bool {
        self.literal_head().count() + 1 == self.0.len() && self.0.last() == Some(&Segment::Any)
    }

    fn matches(&self, path: &[u8]) -> bool {
        self.positions(path).last() == Some(&self.0.len())
    }

    fn reach(&self, folder: &[u8]) -> Reach {
        let reach = |at: &usize| match &self.0[*at..] {
            [] => Reach::Nothing,
            [Segment::Any] => Reach::All,
            _ => Reach::Some,
        };
        self.positions(folder)
            .iter()
            .map(reach)
            .max()
            .unwrap_or(Reach::Nothing)
    }

    /// Every count of leading segments that can account for the path, in rising order.
    fn positions(&self, path: &[u8]) -> Vec<usize> {
        let mut names = path
            .split(|byte| *byte == b'/')
            .filter(|name| !name.is_empty());
        let mut start = 0;
        for head in self.literal_head() {
            match names.next() {
                Some(name) if name == head.as_bytes() => start += 1,
                Some(_) => return Vec::new(),
                None => break,
            }
        }
        let mut positions = Vec::new();
        self.enter(start, &mut positions);
        for name in names {
            let mut next = Vec::new();
            for at in positions {
                match self.0.get(at) {
                    Some(Segment::Any) => self.enter(at, &mut next),
                    Some(segment) if segment.matches(name) => self.enter(at + 1, &mut next),
                    _ => {}
                }
            }
            next.sort_unstable();
            next.dedup();
            positions = next;
        }
        positions
    }

    fn enter(&self, at: usize, positions: &mut Vec<usize>) {
        positions.push(at);
        if self.0.get(at) == Some(&Segment::Any) {
            positions.push(at + 1);
        }
    }
}

impl Segment {
    fn parse(text: &str) -> Result<Self, String> {
        if text == "**" {
            return Ok(Self::Any);
        }
        let mut tokens = Vec::new();
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            tokens.push(match c {
                '*' if tokens.last() == Some(&Token::Star) => {
                    return Err("`**` must be a whole segment, as in `src/**/*.rs`".into());
                }
                '*' => Token::Star,
                '?' => Token::One,
                '[' => Token::parse_class(&mut chars)?,
                '\\' => match chars.next() {
                    Some(c) if !c.is_alphanumeric() && !"._".contains(c) => Token::Char(c),
                    _ => return Err("use `/` between folders; `\\` only escapes a wildcard".into()),
                },
                c => Token::Char(c),
            });
        }
        let literal = tokens.iter().map(|token| match token {
            Token::Char(c) => Some(*c),
            _ => None,
        });
        match literal.collect::<Option<String>>() {
            Some(name) if name == ".." => Err("`..` is not allowed in a path".into()),
            Some(name) => Ok(Self::Literal(name)),
            None => Ok(Self::Wild(tokens)),
        }
    }

    fn matches(&self, name: &[u8]) -> bool {
        let tokens = match self {
            Self::Any => return true,
            Self::Literal(literal) => return literal.as_bytes() == name,
            Self::Wild(tokens) => tokens,
        };
        let (mut token, mut rest) = (0, name);
        // On a mismatch only the last star need take one more character.
        let mut last_star = None;
        while let Some((_, width, c)) = rest.char_indices().next() {
            match tokens.get(token) {
                Some(Token::Star) => {
                    last_star = Some((token, &rest[width..]));
                    token += 1;
                }
                Some(one) if one.takes(c) => (token, rest) = (token + 1, &rest[width..]),
                _ => match last_star {
                    Some(retry) => (token, rest) = retry,
                    None => return false,
                },
            }
        }
        tokens[token..].iter().all(|token| *token == Token::Star)
    }
}

impl Token {
    fn bytes(&self) -> usize {
        match self {
            Self::Class { ranges, .. } => size_of::<Self>() + size_of_val(&ranges[..]),
            _ => size_of::<Self>(),
        }
    }

    fn parse_class(chars: &mut std::iter::Peekable<std::str::Chars>) -> Result<Self, String> {
        let negated = chars.next_if(|c| matches!(c, '!' | '^')).is_some();
        let mut inside = Vec::new();
        loop {
            match chars.next() {
                None => return Err("`[` is never closed; write `\\[` for the character".into()),
                Some(']') if !inside.is_empty() => break,
                Some(c) => inside.push(c),
            }
        }
        let (mut ranges, mut rest) = (Vec::new(), inside.as_slice());
        loop {
            let (range, width) = match rest {
                [low, '-', high, ..] if low > high => {
                    return Err(format!("the range `{low}-{high}` runs backwards"));
                }
                [low, '-', high, ..] => ((*low, *high), 3),
                [only, ..] => ((*only, *only), 1),
                [] => return Ok(Self::Class { negated, ranges }),
            };
            ranges.push(range);
            rest = &rest[width..];
        }
    }

    pub fn takes(&self, c: char) -> bool {
        match self {
            Self::Char(own) => *own == c,
            Self::One | Self::Star => true,
            Self::Class { negated, ranges } => {
                ranges.iter().any(|(low, high)| (*low..=*high).contains(&c)) != *negated
            }
        }
    }
}

/// Text that stands for itself in a pattern.
pub fn escape(text: &str) -> String {
    text.chars()
        .map(|c| {
            if c == ',' {
                "\\,".into()
            } else {
                Token::Char(c).to_string()
            }
        })
        .collect()
}

fn expand_braces(text: &str) -> Result<Vec<String>, String> {
    let (mut done, mut pending) = (Vec::new(), vec![text.to_string()]);
    while let Some(text) = pending.pop() {
        match first_group(&text)?.as_slice() {
            marks @ [open, .., close] => pending.extend(marks.windows(2).map(|pair| {
                [
                    &text[..*open],
                    &text[pair[0] + 1..pair[1]],
                    &text[close + 1..],
                ]
                .concat()
            })),
            _ => done.push(text),
        }
        if done.len() + pending.len() > MAX_ALTERNATIVES {
            return Err(format!(
                "its braces make more than {MAX_ALTERNATIVES} patterns"
            ));
        }
    }
    Ok(done)
}

/// The places of the first `{`, its own commas and its `}`.
fn first_group(text: &str) -> Result<Vec<usize>, String> {
    let (mut marks, mut depth, mut in_class) = (Vec::new(), 0, false);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b']' => in_class = false,
            _ if in_class => {}
            b'[' => in_class = true,
            b'\\' => drop(bytes.next()),
            b'{' if depth > 0 => depth += 1,
            b'{' => (marks, depth) = (vec![at], 1),
            b',' if depth == 1 => marks.push(at),
            b'}' if depth == 1 => return Ok([marks, vec![at]].concat()),
            b'}' if depth > 1 => depth -= 1,
            b'}' => return Err("`}` closes nothing; inside `[ ]`, quote the pattern".into()),
            _ => {}
        }
    }
    if depth > 0 {
        Err("`{` is never closed".into())
    } else {
        Ok(marks)
    }
}

/// Parsing this text gives the same glob.
impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = match self.0.as_slice() {
            [head @ .., Segment::Any] if matches!(head.last(), Some(Segment::Literal(_))) => {
                head.to_vec()
            }
            [head @ .., _, Segment::Any] => [head, &[Segment::Any]].concat(),
            all => all.to_vec(),
        };
        let texts = shown.iter().map(|segment| match segment {
            Segment::Any => "**".to_string(),
            Segment::Literal(name) => name.chars().map(|c| Token::Char(c).to_string()).collect(),
            Segment::Wild(tokens) => tokens.iter().map(Token::to_string).collect(),
        });
        f.write_str(&texts.collect::<Vec<_>>().join("/"))
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Char(c) if "*?[{}\\!".contains(*c) => write!(f, "\\{c}"),
            Self::Char(c) => write!(f, "{c}"),
            Self::One => f.write_str("?"),
            Self::Star => f.write_str("*"),
            Self::Class { negated, ranges } => {
                f.write_str(if *negated { "[!" } else { "[" })?;
                for (low, high) in ranges {
                    if low == high {
                        write!(f, "{low}")
                    } else {
                        write!(f, "{low}-{high}")
                    }?;
                }
                f.write_str("]")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_documented() {
        for (patterns, yes, no) in [
            (
                &["src"][..],
                &["src", "src/a", "src/a/.b"][..],
                &["src2", "x/src"][..],
            ),
            (&["*.md"], &["a.md", ".md", ".a.md"], &["d/a.md", "a.md/x"]),
            (&["**/*.py"], &["a.py", "a/b/c.py"], &["a.pyc", "a.py/b"]),
            (
                &["**/conftest.py"],
                &["conftest.py", "a/conftest.py"],
                &["aconftest.py"],
            ),
            (&["p/*/"], &["p/a/x", "p/a/b/x"], &["p/a"]),
            (&["a/**/b"], &["a/b", "a/x/y/b", "a/b/c"], &["a/xb"]),
            (&["{src,tests}"], &["src/a", "tests/a"], &["docs/a"]),
            (&["a{,.{c,h}}"], &["a", "a.c", "a.h"], &["a.o"]),
            (
                &["?.[a-c]", "[!a]x"],
                &["é.b", "bx"],
                &["ab.b", "a.d", "ax"],
            ),
            (&["app/\\[id]/*"], &["app/[id]/x"], &["app/i/x"]),
            (&["!src/gen", "src"], &["src/a"], &["src/gen/a"]),
            (&["*a*b"], &["ab", "aab", "abab", "xaxxb"], &["aba", "b"]),
            (&["."], &["a", "a/b"], &[]),
        ] {
            let set = PathSet::of(patterns);
            for (paths, expected) in [(yes, true), (no, false)] {
                for path in paths {
                    assert_eq!(
                        set.matches(path.as_bytes()),
                        expected,
                        "{patterns:?} on {path}"
                    );
                }
            }
        }
        assert!(PathSet::of(&["d/*.txt"]).matches(b"d/\xff\xfe\n.txt"));
    }

    #[test]
    fn three_spellings_of_a_folder_are_one_pattern() {
        assert_eq!(
            PathSet::of(&["src", "src/", "./src/**"]).patterns(),
            ["src"]
        );
    }

    #[test]
    fn a_bad_pattern_says_why() {
        let many = "{a,b}".repeat(11);
        for (pattern, words) in [
            ("../up", "`..`"),
            ("a/{b,..}/c", "`..`"),
            ("/etc", "relative"),
            ("", "empty"),
            ("src\\main.rs", "use `/`"),
            ("src/**.rs", "whole segment"),
            ("[z-a]", "backwards"),
            ("a[b", "never closed"),
            ("a{b", "never closed"),
            (&many, "more than 1024"),
        ] {
            let error = Pattern::parse(pattern).err().unwrap();
            assert!(error.contains(words), "{pattern}: {error}");
        }
    }
}
