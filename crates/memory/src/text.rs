//! Text as it is compared: without what differs from run to run, and cut into terms.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use rust_stemmers::{Algorithm, Stemmer};

use gatework_core::record::CheckResult;

/// Of a longer text, only this much is compared.
const COMPARED_BYTES: usize = 8 << 10;
const FAILURE_LINES: usize = 12;
const LINE_CHARS: usize = 240;

fn pattern(text: &str) -> Regex {
    Regex::new(text).unwrap_or_else(|error| unreachable!("{error}"))
}

/// Each with what takes its place.
static NOISE: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    let varying = [
        r"\b\d{2,4}[-/]\d\d[-/]\d\d(?:[T ]\d\d:\d\d(?::\d\d)?(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?)?",
        r"\b\d\d?:\d\d:\d\d(?:[.,]\d+)?",
        r"\b0x[0-9a-fA-F]{6,}\b",
        r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{12,}\b",
        r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b",
        r"\b\d+(?:\.\d+)?(?:ms|s)\b",
        r"\b(?:line|pid|PID)[ =]\d+",
    ];
    [
        (pattern(&format!("(?-u:{})", varying.join("|"))), ""),
        // Of an absolute path, the file's name.
        (
            pattern(r#"(?m)(^|[ \t"'`(=\[])(?:/[A-Za-z0-9_.@+~-]+)+/"#),
            "$1",
        ),
        (
            pattern(r"(?-u:(\.[a-z]{1,4}|localhost)(?::\d+){1,2}\b)"),
            "$1",
        ),
        (pattern(r"[ \t]+"), " "),
    ]
});
static TELLING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)error|exception|panic|fatal|assert|fail|cannot|can't|could not|unable|not found|no such|denied|refused|undefined|missing|expected|timed out|^E ",
    )
});
/// What runners print around every failure.
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)^(?:===|---|___|traceback |test result:|failures:|note: run with|for more information|some errors have detailed|error: (?:test failed|could not compile|aborting)|make(?u:.*)\*\*\*|fail$|npm err)|^\d+ (?:failed|errors?)\b",
    )
});

static ERROR_KIND: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?-u)\b(?:[A-Z]\w*(?:Error|Exception)|[A-Z]{1,2}\d{4})\b"));
/// Stems that turn a text into its opposite.
const NEGATIONS: [&str; 9] = [
    "no", "not", "don", "never", "without", "fals", "off", "disabl", "remov",
];

/// Whether both name kinds of error, such as `KeyError` or `E0308`, and share none.
pub fn are_other_errors(a: &str, b: &str) -> bool {
    let [a, b] = [a, b]
        .map(|text| BTreeSet::from_iter(ERROR_KIND.find_iter(text).map(|kind| kind.as_str())));
    !a.is_empty() && !b.is_empty() && a.is_disjoint(&b)
}

/// Texts that differ only in an error's code, a version, a comparison or a negation are not the same.
pub fn particulars(text: &str) -> BTreeSet<String> {
    let text = normalized(text);
    let words = terms(&text)
        .into_iter()
        .filter(|term| term.contains(char::is_numeric) || NEGATIONS.contains(&term.as_str()));
    words
        .chain(
            text.matches(['<', '>'])
                .chain(text.matches("!="))
                .map(Into::into),
        )
        .collect()
}

/// Leaves out paths, times, addresses, hashes and line numbers.
pub fn normalized(text: &str) -> String {
    let text =
        console::strip_ansi_codes(&text[..text.floor_char_boundary(COMPARED_BYTES)]).into_owned();
    let text = NOISE.iter().fold(text, |text, (noise, stead)| {
        noise.replace_all(&text, *stead).into_owned()
    });
    Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty())).join("\n")
}

/// A failed check as a problem: the lines that tell what is wrong, or else its last ones.
pub fn failure(check: &CheckResult) -> String {
    let tests = check.tests.iter().flat_map(|tests| &tests.failures).take(3);
    let tests = tests.map(|test| {
        format!(
            "{}: {}",
            test.name,
            test.message.lines().next().unwrap_or_default()
        )
    });
    let output = console::strip_ansi_codes(&check.output);
    let lines = Vec::from_iter(
        output
            .lines()
            .map(str::trim)
            .filter(|line| line.contains(char::is_alphanumeric) && !FRAME.is_match(line)),
    );
    let mut telling = Vec::from_iter(
        lines
            .iter()
            .copied()
            .filter(|line| TELLING.is_match(line))
            .take(20 * FAILURE_LINES),
    );
    // pytest marks the error itself, and the rest is the test's source.
    if telling.iter().any(|line| line.starts_with("E ")) {
        telling = telling
            .iter()
            .filter_map(|line| line.strip_prefix("E "))
            .collect();
    }
    if telling.is_empty() {
        telling = lines[lines.len().saturating_sub(FAILURE_LINES)..].into();
    }
    let all = tests
        .chain(telling.into_iter().map(Into::into))
        .map(|line: String| normalized(&format!("{line:.LINE_CHARS$}")));
    let distinct = Vec::from_iter(
        indexmap::IndexSet::<String>::from_iter(all)
            .into_iter()
            .take(FAILURE_LINES),
    );
    match distinct.join("\n") {
        text if text.trim().is_empty() => normalized(&format!(
            "{:.LINE_CHARS$} {}",
            check.command,
            check.problem.as_deref().unwrap_or_default()
        )),
        text => text,
    }
}

/// Stems, with a name such as `readFile` both whole and in its parts. The first line counts twice,
/// as a title does.
pub fn terms(normalized: &str) -> Vec<String> {
    let (stemmer, mut terms) = (Stemmer::create(Algorithm::English), Vec::new());
    let title = normalized.split_once('\n').map_or("", |(title, _)| title);
    let words = [title, normalized]
        .into_iter()
        .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    for word in words.filter(|word| word.contains(char::is_alphanumeric) && word.len() <= 200) {
        let parts = parts(word);
        terms.extend((parts.len() > 1).then(|| word.to_lowercase()));
        let telling = parts
            .iter()
            .filter(|part| parts.len() == 1 || part.len() > 1);
        terms.extend(telling.map(|part| stemmer.stem(&part.to_lowercase()).into_owned()));
    }
    terms
}

fn parts(word: &str) -> Vec<&str> {
    let (chars, mut starts) = (Vec::from_iter(word.char_indices()), vec![0]);
    for (index, pair) in chars.windows(2).enumerate() {
        let (before, (at, this)) = (pair[0].1, pair[1]);
        let ends_acronym = before.is_uppercase()
            && chars
                .get(index + 2)
                .is_some_and(|(_, next)| next.is_lowercase());
        // Chinese and Japanese have no spaces.
        let is_new = this.is_uppercase() && (before.is_lowercase() || ends_acronym)
            || before.is_numeric() != this.is_numeric()
            || before == '_'
            || before.max(this) >= '\u{2e80}';
        starts.extend(is_new.then_some(at));
    }
    starts.push(word.len());
    starts
        .windows(2)
        .map(|ends| word[ends[0]..ends[1]].trim_matches('_'))
        .filter(|part| !part.is_empty())
        .collect()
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
        assert_eq!(
            normalized("error[E0308] on https://a.test/b/c in src/lib.rs"),
            "error[E0308] on https://a.test/b/c in src/lib.rs"
        );
    }

    #[test]
    fn a_small_difference_can_be_the_whole_point() {
        assert!(
            are_other_errors("error[E0382]: x", "error[E0308]: x")
                && are_other_errors("KeyError", "TypeError")
        );
        assert!(
            !are_other_errors("KeyError", "it fails")
                && !are_other_errors("KeyError", "OSError, KeyError")
        );
        for (a, b) in [
            ("numpy<2", "numpy>2"),
            ("enable it", "disable it"),
            ("pin it", "don't pin it"),
        ] {
            assert_ne!(particulars(a), particulars(b));
        }
        assert_eq!(particulars("Pin numpy<2."), particulars("use numpy < 2"));
    }

    #[test]
    fn a_name_is_found_whole_and_by_its_parts() {
        assert_eq!(
            terms("HTTPServer_logs running, 时区").join(" "),
            "httpserver_logs http server log run 时区 时 区"
        );
    }
}
