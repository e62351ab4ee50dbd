//! Prepares text for comparing: removes what differs from run to run, and cuts the rest into terms.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use rust_stemmers::{Algorithm, Stemmer};

/// Only this much of a longer text is compared.
const COMPARED_BYTES: usize = 8 << 10;
const MAX_WORD_BYTES: usize = 200;
/// From this character on come the scripts of Chinese and Japanese, which have no spaces.
const FIRST_UNSPACED_CHAR: char = '\u{2e80}';
/// These stems turn a text into its opposite.
const NEGATIONS: [&str; 9] = [
    "no", "not", "don", "never", "without", "fals", "off", "disabl", "remov",
];

/// The patterns that `normalized` replaces, in order, each with its replacement.
static NOISE: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    let date =
        r"\b\d{2,4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?)?";
    let time = r"\b\d\d?:\d\d:\d\d(?:[.,]\d+)?";
    let pointer = r"\b0x[0-9a-fA-F]{6,}\b";
    let uuid_or_hash = r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{12,}\b";
    let ip_address = r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b";
    let duration = r"\b\d+(?:\.\d+)?(?:ms|s)\b";
    let line_or_pid = r"\b(?:line|pid|PID)[ =]\d+";
    let varying = format!(
        "(?-u:{date}|{time}|{pointer}|{uuid_or_hash}|{ip_address}|{duration}|{line_or_pid})"
    );
    let folders_of_absolute_path = r#"(?m)(^|[ \t"'`(=\[])(?:/[A-Za-z0-9_.@+~-]+)+/"#;
    let position_or_port = r"(?-u:(\.[a-z]{1,4}|localhost)(?::\d+){1,2}\b)";
    [
        (regex(&varying), ""),
        (regex(folders_of_absolute_path), "$1"),
        (regex(position_or_port), "$1"),
        (regex(r"[ \t]+"), " "),
    ]
});

static ERROR_KIND: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?-u)\b(?:[A-Z]\w*(?:Error|Exception)|[A-Z]{1,2}\d{4})\b"));

/// Leaves out folders, times, addresses, hashes and line numbers.
pub(crate) fn normalized(text: &str) -> String {
    let start = &text[..text.floor_char_boundary(COMPARED_BYTES)];
    let mut text = console::strip_ansi_codes(start).into_owned();
    for (noise, replacement) in NOISE.iter() {
        text = noise.replace_all(&text, *replacement).into_owned();
    }
    let lines: Vec<&str> = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    lines.join("\n")
}

/// Cuts a normalized text into stems. A name such as `readFile` gives both itself and its parts. The
/// first of several lines counts twice, since it is usually a title.
pub(crate) fn terms(normalized: &str) -> Vec<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let title = normalized.split_once('\n').map_or("", |(title, _)| title);
    let mut terms = Vec::new();
    for word in words(title).chain(words(normalized)) {
        let mut parts = split_name(word);
        if parts.len() > 1 {
            terms.push(word.to_lowercase());
            parts.retain(|part| part.len() > 1);
        }
        for part in parts {
            terms.push(stemmer.stem(&part.to_lowercase()).into_owned());
        }
    }
    terms
}

/// Whether both texts name kinds of error, such as `KeyError` or `E0308`, and share none.
pub(crate) fn name_different_errors(a: &str, b: &str) -> bool {
    let a = error_kinds(a);
    let b = error_kinds(b);
    !a.is_empty() && !b.is_empty() && a.is_disjoint(&b)
}

/// Returns a text's numbers, comparisons and negations. Two texts that differ in these are not the
/// same, however alike the rest is.
pub(crate) fn significant_details(text: &str) -> BTreeSet<String> {
    let text = normalized(text);
    let mut details: BTreeSet<String> = terms(&text)
        .into_iter()
        .filter(|term| term.contains(char::is_numeric) || NEGATIONS.contains(&term.as_str()))
        .collect();
    for comparison in ["<", ">", "!="] {
        if text.contains(comparison) {
            details.insert(comparison.into());
        }
    }
    details
}

/// Compiles a pattern that is part of the program.
pub(crate) fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

fn error_kinds(text: &str) -> BTreeSet<&str> {
    let kinds = ERROR_KIND.find_iter(text);
    kinds.map(|kind| kind.as_str()).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.contains(char::is_alphanumeric) && word.len() <= MAX_WORD_BYTES)
}

/// Splits a name such as `HTTPServer_logs` into its parts.
fn split_name(word: &str) -> Vec<&str> {
    let chars: Vec<(usize, char)> = word.char_indices().collect();
    let mut boundaries = vec![0];
    for index in 1..chars.len() {
        let (_, previous) = chars[index - 1];
        let (offset, current) = chars[index];
        let next = chars.get(index + 1).map(|(_, next)| *next);
        if starts_part(previous, current, next) {
            boundaries.push(offset);
        }
    }
    boundaries.push(word.len());
    boundaries
        .windows(2)
        .map(|ends| word[ends[0]..ends[1]].trim_matches('_'))
        .filter(|part| !part.is_empty())
        .collect()
}

fn starts_part(previous: char, current: char, next: Option<char>) -> bool {
    let follows_acronym = previous.is_uppercase() && next.is_some_and(char::is_lowercase);
    let is_new_capital = current.is_uppercase() && (previous.is_lowercase() || follows_acronym);
    is_new_capital
        || previous.is_numeric() != current.is_numeric()
        || previous == '_'
        || previous.max(current) >= FIRST_UNSPACED_CHAR
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_runs_of_one_failure_read_the_same() {
        let first = "2026-01-02T03:04:05Z \u{1b}[31mOSError\u{1b}[0m at 0x7f00aa10: /tmp/a1/db.py:12: 10.0.0.7:5432 refused after 1.5s\r\n";
        let second = "2027-11-12 13:14:15.5 OSError at 0x55ffe0b1c2: /home/x/y/db.py:907: 192.168.1.1:6000 refused after 20ms";
        assert_eq!(
            [first, second].map(normalized),
            ["OSError at : db.py: refused after"; 2]
        );
    }

    #[test]
    fn a_text_with_nothing_that_varies_is_left_alone() {
        let text = "error[E0308] on https://a.test/b/c in src/lib.rs";
        assert_eq!(normalized(text), text);
    }

    #[test]
    fn texts_that_share_no_kind_of_error_name_different_errors() {
        assert!(name_different_errors("error[E0382]: x", "error[E0308]: x"));
        assert!(name_different_errors("KeyError", "TypeError"));
    }

    #[test]
    fn a_text_that_names_no_error_may_be_about_any() {
        assert!(!name_different_errors("KeyError", "it fails"));
    }

    #[test]
    fn one_shared_kind_of_error_is_enough() {
        assert!(!name_different_errors("KeyError", "OSError, KeyError"));
    }

    #[test]
    fn a_comparison_or_a_negation_is_significant() {
        for (a, b) in [
            ("numpy<2", "numpy>2"),
            ("enable it", "disable it"),
            ("pin it", "don't pin it"),
        ] {
            assert_ne!(significant_details(a), significant_details(b));
        }
    }

    #[test]
    fn other_wording_is_not_significant() {
        assert_eq!(
            significant_details("Pin numpy<2."),
            significant_details("use numpy < 2")
        );
    }

    #[test]
    fn a_name_gives_its_parts_as_well_as_itself() {
        assert_eq!(
            terms("HTTPServer_logs running, 时区").join(" "),
            "httpserver_logs http server log run 时区 时 区"
        );
    }
}
