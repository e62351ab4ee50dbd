//! Turns bytes into text, and makes untrusted text safe and short enough to show.

use std::borrow::Cow;

/// Decodes a file or a body that a person or a tool saved. The bytes are UTF-8, unless a byte order
/// mark says that they are UTF-16. The mark is dropped, and line ends stay as they are.
pub fn decode(bytes: &[u8]) -> Decoded<'_> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    Decoded {
        text,
        encoding: encoding.name(),
        is_malformed,
    }
}

/// The result of [`decode`].
#[derive(Debug)]
pub struct Decoded<'a> {
    /// The text, with U+FFFD in place of each malformed sequence.
    pub text: Cow<'a, str>,
    /// The name of the encoding that was read, such as `UTF-8`.
    pub encoding: &'static str,
    /// Whether any bytes were replaced. Input that must not change silently is refused if so.
    pub is_malformed: bool,
}

impl Decoded<'_> {
    /// Returns the text with `\n` for every line end, unless it is malformed or holds a NUL. The
    /// error names the line and the fix, and the caller adds the file's name.
    pub fn strict(self) -> Result<String, String> {
        let text = unix_line_ends(self.text);
        let bad_char = if self.is_malformed { '\u{fffd}' } else { '\0' };
        let Some(offset) = text.find(bad_char) else {
            return Ok(text);
        };
        let line = text[..offset].matches('\n').count() + 1;
        let encoding = self.encoding;
        Err(format!(
            "line {line} is not {encoding} text; save it as UTF-8"
        ))
    }
}

fn unix_line_ends(text: Cow<'_, str>) -> String {
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        text.into_owned()
    }
}

/// Removes all that a terminal would obey from the text of an agent, a check or a file name.
pub fn clean(text: &str) -> String {
    spelled_out(&unix_line_ends(console::strip_ansi_codes(text)))
}

/// Like [`clean`], but the result is one line.
pub fn clean_line(text: &str) -> String {
    clean(text).replace(['\n', '\t'], " ")
}

/// Shows each control character as U+FFFD. Unlike [`clean`], this drops no escape sequence and
/// starts no new line, because the reviewer of a diff must see all that a file holds.
pub fn spelled_out(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let shown = text.chars().map(|c| match c {
        '\n' | '\t' => c,
        // These change the direction of text, or are not allowed in XML.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => '\u{fffd}',
        c if c.is_control() => '\u{fffd}',
        c => c,
    });
    shown.collect()
}

/// Writes a count with its noun, as in "1 test" and "2 tests".
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Joins the first few items, and counts the rest together with `more` that aren't listed.
pub fn first_few(items: &[String], more: usize) -> String {
    const SHOWN: usize = 8;
    let shown = items[..items.len().min(SHOWN)].join(", ");
    match items.len().saturating_sub(SHOWN) + more {
        0 => shown,
        rest => format!("{shown} and {rest} more"),
    }
}

/// Puts text into a Markdown code block that the text can't close. NUL is replaced, since a brief
/// may become a program's argument.
pub fn fenced(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let body = text.trim_end().replace('\0', "\u{fffd}");
    format!("{fence}\n{body}\n{fence}\n")
}

/// Quotes a word for a command line that a person may copy.
pub fn shell_word(word: &str) -> String {
    let is_safe = |c: char| c.is_alphanumeric() || "-_./=:,@%+".contains(c);
    if !word.is_empty() && word.chars().all(is_safe) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// Shortens text to the start of its first line. A check's name, for one, may be a whole script.
pub fn first_line(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    let line = &line[..line.floor_char_boundary(300)];
    if line.len() < text.trim_end().len() {
        format!("{line} …")
    } else {
        line.into()
    }
}

/// Shortens a hash for display.
pub fn short(id: &str) -> String {
    id.chars().take(10).collect()
}

/// Returns the longest end of a text that keeps to both limits.
pub fn last_lines(text: &str, max_lines: usize, max_bytes: usize) -> &str {
    let text = text.trim_end();
    let start_by_lines = text
        .rmatch_indices('\n')
        .nth(max_lines - 1)
        .map_or(0, |(newline, _)| newline + 1);
    let start_by_bytes = text.ceil_char_boundary(text.len().saturating_sub(max_bytes));
    &text[start_by_lines.max(start_by_bytes)..]
}

/// Quotes the end of a program's output, for a message of one line.
pub fn last_words(output: &str) -> String {
    let end = console::strip_ansi_codes(last_lines(output, 5, 600)).replace('\n', " | ");
    if end.is_empty() {
        "it printed nothing".into()
    } else {
        format!("it printed: {end}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoding_drops_the_byte_order_mark() {
        for bytes in [
            &b"\xef\xbb\xbf\xc3\xa9"[..],
            b"\xff\xfe\xe9\0",
            b"\xfe\xff\0\xe9",
        ] {
            assert_eq!(decode(bytes).text, "é");
        }
    }

    #[test]
    fn decoding_keeps_line_ends() {
        assert_eq!(decode(b"a\r\nb\r").text, "a\r\nb\r");
    }

    #[test]
    fn strict_text_has_unix_line_ends() {
        assert_eq!(decode(b"a\r\nb\rc\n").strict().unwrap(), "a\nb\nc\n");
    }

    #[test]
    fn strict_text_may_hold_a_real_replacement_character() {
        assert_eq!(decode("\u{fffd}".as_bytes()).strict().unwrap(), "\u{fffd}");
    }

    #[test]
    fn a_refusal_names_the_encoding_that_the_mark_gave() {
        assert_eq!(
            decode(b"\xff\xfea\0\n\0b").strict().unwrap_err(),
            "line 2 is not UTF-16LE text; save it as UTF-8"
        );
    }

    #[test]
    fn the_last_lines_keep_to_the_limit_on_lines() {
        assert_eq!(last_lines("a\nb\nc\n", 2, 100), "b\nc");
    }

    #[test]
    fn the_last_lines_never_start_inside_a_character() {
        assert_eq!(last_lines("ééé", 2, 3), "é");
    }
}
