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

/// Text from an agent, a check or a file name, with nothing left in it that a terminal would obey.
pub fn clean(text: &str) -> String {
    spelled_out(
        &console::strip_ansi_codes(text)
            .replace("\r\n", "\n")
            .replace('\r', "\n"),
    )
}

/// For a diff, where nothing may be dropped and no line begun: a reviewer must see all that a file holds.
pub fn spelled_out(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let shown = text.chars().map(|c| match c {
        '\n' | '\t' => c,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => '\u{fffd}',
        c if c.is_control() => '\u{fffd}',
        c => c,
    });
    shown.collect()
}

pub fn clean_line(text: &str) -> String {
    clean(text).replace(['\n', '\t'], " ")
}

/// "1 test", "2 tests".
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// A Markdown code block that its text can't close. NUL is replaced, since a brief may become an argument.
pub fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!(
        "{fence}\n{}\n{fence}\n",
        text.trim_end().replace('\0', "\u{fffd}")
    )
}

/// Quotes a word for a command line that a person may copy.
pub fn shell_word(word: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || "-_./=:,@%+".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// A check's name may be a whole script.
pub fn first_line(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    let line = &line[..line.floor_char_boundary(300)];
    if line.len() < text.trim_end().len() {
        format!("{line} …")
    } else {
        line.into()
    }
}

/// Of a hash.
pub fn short(id: &str) -> String {
    id.chars().take(10).collect()
}

/// The end of a text, within both limits.
pub fn last_lines(text: &str, lines: usize, bytes: usize) -> &str {
    let text = text.trim_end();
    let by_lines = text
        .rmatch_indices('\n')
        .nth(lines - 1)
        .map_or(0, |(at, _)| at + 1);
    &text[by_lines.max(text.ceil_char_boundary(text.len().saturating_sub(bytes)))..]
}

/// The end of a program's output, for a message of one line.
pub fn last_words(output: &str) -> String {
    match console::strip_ansi_codes(last_lines(output, 5, 600))
        .replace('\n', " | ")
        .as_str()
    {
        "" => "it printed nothing".into(),
        words => format!("it printed: {words}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_lines_keep_to_the_limit_on_lines() {
        assert_eq!(last_lines("a\nb\nc\n", 2, 100), "b\nc");
    }

    #[test]
    fn the_last_lines_never_start_inside_a_character() {
        assert_eq!(last_lines("ééé", 2, 3), "é");
    }
}
