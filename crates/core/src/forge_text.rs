//! Keeps a text from acting on a forge, which closes the issues and notifies the people that a text names.

const CLOSING_WORDS: [&str; 12] = [
    "close", "closes", "closed", "fix", "fixes", "fixed", "resolve", "resolves", "resolved",
    "reopen", "reopens", "reopened",
];
const ZERO_WIDTH_SPACE: char = '\u{200b}';

/// Turns "Fixes #12" into "Fixes issue #12", which links to that issue and closes nothing.
pub fn without_closings(text: &str) -> String {
    let mut result = String::new();
    let mut follows_closing_word = false;
    for piece in text.split_inclusive(|c: char| c.is_whitespace() || "([".contains(c)) {
        let mut rest = piece;
        // A colon may stand for the space, as in "fixes:#12".
        if let Some((word, after)) = piece.split_once(':')
            && ends_with_closing_word(word)
            && is_reference(after)
        {
            result += &format!("{word}: ");
            rest = after;
            follows_closing_word = true;
        }
        if follows_closing_word && is_reference(rest) {
            result += "issue ";
        }
        result += rest;
        let word = rest.trim_end_matches(|c: char| !c.is_alphanumeric());
        if !word.is_empty() {
            follows_closing_word = ends_with_closing_word(word);
        }
    }
    result
}

/// Also keeps the text from mentioning anyone, and from starting an HTML comment. It looks the same.
pub fn defused(text: &str) -> String {
    without_closings(text)
        .replace('@', &format!("@{ZERO_WIDTH_SPACE}"))
        .replace("<!--", &format!("<{ZERO_WIDTH_SPACE}!--"))
}

fn ends_with_closing_word(text: &str) -> bool {
    let last_word = text.rsplit(|c: char| !c.is_alphabetic()).next();
    let last_word = last_word.unwrap_or_default().to_lowercase();
    CLOSING_WORDS.contains(&last_word.as_str())
}

/// A reference is like `#12`, `!12`, `owner/repo#12`, `GH-12` or the address of an issue.
fn is_reference(word: &str) -> bool {
    let word = word.to_lowercase();
    ["#", "!", "gh-", "/issues/", "/pull/", "/pulls/"]
        .iter()
        .any(|sign| {
            let mut after_signs = word.split(sign).skip(1);
            after_signs.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_closing_word_stands_right_before_a_reference() {
        for (text, expected) in [
            ("Fixes #12.", "Fixes issue #12."),
            ("CLOSED:  a/b#1", "CLOSED:  issue a/b#1"),
            ("fix:#1", "fix: issue #1"),
            ("(resolves\nGH-3)", "(resolves\nissue GH-3)"),
            ("**closes** [#3](x)", "**closes** [issue #3](x)"),
            ("reopen !4", "reopen issue !4"),
            (
                "fixed https://h/o/r/issues/7",
                "fixed issue https://h/o/r/issues/7",
            ),
            ("fix #1, fix #2", "fix issue #1, fix issue #2"),
        ] {
            assert_eq!(without_closings(text), expected);
        }
    }

    #[test]
    fn other_text_stays_as_it_is() {
        let text = "Fix the prefix #12 (see #3)\n\n  fixes #hash, close(fd)";
        assert_eq!(without_closings(text), text);
    }

    #[test]
    fn a_defused_text_has_no_mention_and_no_comment() {
        assert_eq!(defused("@ada <!-- x"), "@\u{200b}ada <\u{200b}!-- x");
    }
}
