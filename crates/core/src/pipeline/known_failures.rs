//! Reads and writes the list of tests that a person has allowed to fail.

use std::collections::BTreeSet;

pub const FILE: &str = "contracts/known-failures.txt";

const HEADER: &str = "\
# These tests may fail without failing a gate. `gatework gate --known-failures` writes this file.
";

/// Each line has the id of one test. A line that starts with `#` is a comment.
pub fn parse(text: &str) -> BTreeSet<String> {
    let lines = text.lines().map(str::trim);
    let ids = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    ids.map(String::from).collect()
}

pub fn text_of(ids: &[String]) -> String {
    let sorted: BTreeSet<&String> = ids.iter().collect();
    let mut text = HEADER.to_string();
    for id in sorted {
        text += &format!("{id}\n");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_written_list_is_read_back() {
        let ids = ["b.js::adds # of items".to_string(), "a.py::test_a".into()];
        assert_eq!(parse(&text_of(&ids)), ids.into());
    }

    #[test]
    fn a_list_from_another_editor_reads_the_same() {
        assert_eq!(parse("\r\n  a.py::test_a \r\n"), parse("a.py::test_a"));
    }
}
