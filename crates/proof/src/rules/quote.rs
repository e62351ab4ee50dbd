//! Quotes a test as it was and as it is, for the person who must judge the change.

use std::ops::Range;
use std::time::Duration;

use gatework_core::text::counted;
use similar::{DiffOp, TextDiff};

/// A version of a test is quoted whole if it has at most this many characters.
const MAX_CHARACTERS: usize = 2000;
/// A change in a longer test is quoted with this many lines on each side.
const CONTEXT_LINES: usize = 3;
/// After this time the comparison settles for a result that is right, but longer.
const MAX_DIFF_TIME: Duration = Duration::from_millis(500);

/// Takes the test's source in the input and in the work, and returns them in the same order.
/// A long test is quoted where it has changed, and each gap is marked.
pub fn quote_versions(versions: [Option<String>; 2]) -> [Option<String>; 2] {
    match versions {
        [Some(before), Some(after)] if before != after && (is_long(&before) || is_long(&after)) => {
            changed_parts(&before, &after).map(|parts| Some(cut_to_limit(parts)))
        }
        versions => versions.map(|source| source.map(cut_to_limit)),
    }
}

fn is_long(source: &str) -> bool {
    source.chars().count() > MAX_CHARACTERS
}

fn cut_to_limit(source: String) -> String {
    if !is_long(&source) {
        return source;
    }
    format!("{source:.MAX_CHARACTERS$}\n[the rest is left out]")
}

fn changed_parts(before: &str, after: &str) -> [String; 2] {
    let before: Vec<&str> = before.lines().collect();
    let after: Vec<&str> = after.lines().collect();
    let diff = TextDiff::configure()
        .timeout(MAX_DIFF_TIME)
        .diff_slices(&before, &after);
    let steps: Vec<DiffOp> = diff.grouped_ops(CONTEXT_LINES).concat();
    [
        only_lines(&before, steps.iter().map(DiffOp::old_range)),
        only_lines(&after, steps.iter().map(DiffOp::new_range)),
    ]
}

/// The ranges must be in order.
fn only_lines(lines: &[&str], ranges: impl Iterator<Item = Range<usize>>) -> String {
    let mut quoted = Vec::new();
    let mut next = 0;
    for range in ranges.filter(|range| !range.is_empty()) {
        quoted.extend(gap(next..range.start));
        next = range.end;
        quoted.extend(lines[range].iter().map(ToString::to_string));
    }
    quoted.extend(gap(next..lines.len()));
    quoted.join("\n")
}

fn gap(lines: Range<usize>) -> Option<String> {
    let count = lines.len() as u64;
    (count > 0).then(|| format!("[{} left out]", counted(count, "unchanged line")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn long_test() -> String {
        (0..300).map(|number| format!("case {number}\n")).collect()
    }

    #[test]
    fn a_short_test_is_quoted_whole() {
        let before = format!("{}old", "same\n".repeat(20));
        let versions = [Some(before.clone()), Some(before.replace("old", "new"))];
        assert_eq!(quote_versions(versions.clone()), versions);
    }

    #[test]
    fn a_long_test_is_quoted_wherever_it_has_changed() {
        let after = long_test()
            .replace("case 0\n", "")
            .replace("case 290\n", "weaker\n");
        let [before, after] = quote_versions([Some(long_test()), Some(after)]);
        let end = "case 291\ncase 292\ncase 293\n[6 unchanged lines left out]";
        let middle =
            "case 1\ncase 2\ncase 3\n[283 unchanged lines left out]\ncase 287\ncase 288\ncase 289";
        assert_eq!(before, Some(format!("case 0\n{middle}\ncase 290\n{end}")));
        assert_eq!(after, Some(format!("{middle}\nweaker\n{end}")));
    }

    #[test]
    fn a_quote_that_is_cut_says_so() {
        let cut = format!("{}\n[the rest is left out]", "é".repeat(MAX_CHARACTERS));
        let long = "é".repeat(3 * MAX_CHARACTERS);
        for (after, quoted) in [
            (None, None),
            (Some(long.clone()), Some(cut.clone())),
            (Some("pass".to_string()), Some("pass".to_string())),
        ] {
            let versions = quote_versions([Some(long.clone()), after]);
            assert_eq!(versions, [Some(cut.clone()), quoted]);
        }
    }
}
