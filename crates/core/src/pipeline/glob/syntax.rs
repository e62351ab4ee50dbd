//! Parses path patterns, and writes them as text again.

use std::fmt;
use std::iter::Peekable;
use std::str::Chars;

use super::{Glob, Pattern, Segment, Token};

const MAX_PATTERN_BYTES: usize = 4096;
const MAX_ALTERNATIVES: usize = 1024;

impl Pattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(format!(
                "a pattern may have {MAX_PATTERN_BYTES} bytes at most"
            ));
        }
        let excluded = text.strip_prefix('!');
        let globs = expand_braces(excluded.unwrap_or(text))?
            .iter()
            .map(|alternative| parse_glob(alternative))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            is_exclusion: excluded.is_some(),
            globs,
        })
    }
}

/// Escapes text, so that it stands for itself in a pattern.
pub fn escape(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        // A comma is special only inside braces, where the text may well be put.
        ',' => "\\,".into(),
        c => Token::Char(c).to_string(),
    });
    escaped.collect()
}

fn expand_braces(text: &str) -> Result<Vec<String>, String> {
    let mut expanded = Vec::new();
    let mut pending = vec![text.to_string()];
    while let Some(text) = pending.pop() {
        let delimiters = first_brace_group(&text)?;
        if let [open, .., close] = delimiters[..] {
            let before = &text[..open];
            let after = &text[close + 1..];
            for pair in delimiters.windows(2) {
                let alternative = &text[pair[0] + 1..pair[1]];
                pending.push([before, alternative, after].concat());
            }
        } else {
            expanded.push(text);
        }
        if expanded.len() + pending.len() > MAX_ALTERNATIVES {
            return Err(format!(
                "its braces make more than {MAX_ALTERNATIVES} patterns"
            ));
        }
    }
    Ok(expanded)
}

/// Returns the offsets of the first `{`, of its own commas and of its `}`. Without braces, the list
/// is empty.
fn first_brace_group(text: &str) -> Result<Vec<usize>, String> {
    let mut delimiters = Vec::new();
    let mut depth = 0;
    let mut is_in_class = false;
    let mut is_escaped = false;
    for (offset, byte) in text.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b']' => is_in_class = false,
            _ if is_in_class => {}
            b'[' => is_in_class = true,
            b'\\' => is_escaped = true,
            b'{' => {
                if depth == 0 {
                    delimiters.push(offset);
                }
                depth += 1;
            }
            b',' if depth == 1 => delimiters.push(offset),
            b'}' if depth == 1 => {
                delimiters.push(offset);
                return Ok(delimiters);
            }
            b'}' if depth > 1 => depth -= 1,
            b'}' => return Err("`}` closes nothing; inside `[ ]`, quote the pattern".into()),
            _ => {}
        }
    }
    if depth > 0 {
        return Err("`{` is never closed".into());
    }
    Ok(delimiters)
}

fn parse_glob(text: &str) -> Result<Glob, String> {
    if text.is_empty() {
        return Err("a pattern can't be empty".into());
    }
    if text.starts_with('/') || text.starts_with("~/") {
        return Err("paths are relative to the repository's root".into());
    }
    let mut segments = Vec::new();
    for part in text.split('/').filter(|part| !matches!(*part, "" | ".")) {
        let segment = parse_segment(part)?;
        let is_repeat = segment == Segment::AnyDepth && segments.last() == Some(&segment);
        if !is_repeat {
            segments.push(segment);
        }
    }
    let ends_in_any_depth = segments.pop_if(|last| *last == Segment::AnyDepth).is_some();
    match segments.last() {
        // A plain name covers all below it, so `src`, `src/` and `src/**` are one glob.
        None | Some(Segment::Literal(_)) => segments.push(Segment::AnyDepth),
        // `*/` and `*/**` mean what is inside those folders, and no file beside them.
        Some(_) if ends_in_any_depth || text.ends_with('/') => {
            segments.extend([Segment::Wildcard(vec![Token::Star]), Segment::AnyDepth]);
        }
        Some(_) => {}
    }
    Ok(Glob { segments })
}

fn parse_segment(text: &str) -> Result<Segment, String> {
    if text == "**" {
        return Ok(Segment::AnyDepth);
    }
    let mut tokens = Vec::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        let token = match c {
            '*' if tokens.last() == Some(&Token::Star) => {
                return Err("`**` must be a whole segment, as in `src/**/*.rs`".into());
            }
            '*' => Token::Star,
            '?' => Token::AnyChar,
            '[' => parse_class(&mut chars)?,
            '\\' => match chars.next() {
                Some(c) if !c.is_alphanumeric() && !"._".contains(c) => Token::Char(c),
                _ => return Err("use `/` between folders; `\\` only escapes a wildcard".into()),
            },
            c => Token::Char(c),
        };
        tokens.push(token);
    }
    let literal: Option<String> = tokens.iter().map(Token::as_char).collect();
    match literal {
        Some(name) if name == ".." => Err("`..` is not allowed in a path".into()),
        Some(name) => Ok(Segment::Literal(name)),
        None => Ok(Segment::Wildcard(tokens)),
    }
}

/// Parses what follows a `[`, up to and including its `]`.
fn parse_class(chars: &mut Peekable<Chars>) -> Result<Token, String> {
    let is_negated = chars.next_if(|c| matches!(c, '!' | '^')).is_some();
    let mut inside = Vec::new();
    loop {
        match chars.next() {
            None => return Err("`[` is never closed; write `\\[` for the character".into()),
            Some(']') if !inside.is_empty() => break,
            Some(c) => inside.push(c),
        }
    }
    let mut ranges = Vec::new();
    let mut rest = inside.as_slice();
    loop {
        match rest {
            [low, '-', high, ..] if low > high => {
                return Err(format!("the range `{low}-{high}` runs backwards"));
            }
            [low, '-', high, after @ ..] => {
                ranges.push((*low, *high));
                rest = after;
            }
            [single, after @ ..] => {
                ranges.push((*single, *single));
                rest = after;
            }
            [] => return Ok(Token::Class { is_negated, ranges }),
        }
    }
}

/// Parsing this text gives the same glob.
impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // This leaves out the segments that `parse_glob` adds at the end.
        let shown: Vec<_> = match self.segments.as_slice() {
            [head @ .., last @ Segment::Literal(_), Segment::AnyDepth]
            | [head @ .., _, last @ Segment::AnyDepth] => head.iter().chain([last]).collect(),
            all => all.iter().collect(),
        };
        let texts: Vec<_> = shown.iter().map(|segment| segment.to_string()).collect();
        f.write_str(&texts.join("/"))
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AnyDepth => f.write_str("**"),
            Self::Literal(name) => name.chars().try_for_each(|c| Token::Char(c).fmt(f)),
            Self::Wildcard(tokens) => tokens.iter().try_for_each(|token| token.fmt(f)),
        }
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Char(c) if "*?[{}\\!".contains(*c) => write!(f, "\\{c}"),
            Self::Char(c) => write!(f, "{c}"),
            Self::AnyChar => f.write_str("?"),
            Self::Star => f.write_str("*"),
            Self::Class { is_negated, ranges } => {
                f.write_str(if *is_negated { "[!" } else { "[" })?;
                for (low, high) in ranges {
                    write!(f, "{low}")?;
                    if low != high {
                        write!(f, "-{high}")?;
                    }
                }
                f.write_str("]")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::glob::PathSet;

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
