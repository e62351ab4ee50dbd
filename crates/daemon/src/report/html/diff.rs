//! Renders a unified diff as HTML. Each file gets a box with line numbers, and the changed part of
//! each line is highlighted.

use std::ops::Range;

use maud::{Markup, html};

const FILE_START: &str = "diff --git ";
/// The lines of a file's header that start like this say nothing that its box doesn't show.
const HIDDEN_HEADER_LINES: [&str; 4] = [FILE_START, "index ", "--- ", "+++ "];

pub fn render(patch: &str) -> Markup {
    let lines: Vec<&str> = patch.lines().collect();
    // Every line of content starts with a sign or a space, so none can pass for a file's start.
    let files = lines.chunk_by(|_, next| !next.starts_with(FILE_START));
    html! {
        @for lines in files { (file_box(lines)) "\n" }
    }
}

fn file_box(lines: &[&str]) -> Markup {
    let first_hunk = lines.iter().position(|line| line.starts_with("@@"));
    let (header, hunks) = lines.split_at(first_hunk.unwrap_or(lines.len()));
    let mut rows = header_rows(header);
    rows.extend(hunk_rows(hunks));
    html! {
        figure class="diff" {
            figcaption { (file_name(header)) }
            div class="wide" tabindex="0" {
                table {
                    "\n"
                    @for row in &rows { (row.markup()) "\n" }
                }
            }
        }
    }
}

struct DiffRow<'a> {
    class: &'static str,
    old_number: Option<usize>,
    new_number: Option<usize>,
    line: &'a str,
    highlight: Option<Range<usize>>,
}

impl<'a> DiffRow<'a> {
    /// Makes the row of a line that isn't part of the file, such as a hunk's header.
    fn note(line: &'a str) -> Self {
        Self {
            class: "note",
            old_number: None,
            new_number: None,
            line,
            highlight: None,
        }
    }

    fn markup(&self) -> Markup {
        html! {
            tr class=(self.class) {
                th { @if let Some(number) = self.old_number { (number) } }
                th { @if let Some(number) = self.new_number { (number) } }
                td {
                    @if let Some(range) = &self.highlight {
                        (self.line[..range.start])
                        mark { (self.line[range.start..range.end]) }
                        (self.line[range.end..])
                    } @else {
                        (self.line)
                    }
                }
            }
        }
    }
}

fn file_name(header: &[&str]) -> String {
    let paths = header
        .first()
        .and_then(|line| line.strip_prefix(FILE_START))
        .unwrap_or_default();
    // The two paths differ only in their `a/` and `b/`, so the second starts just past the middle.
    let new_path = paths.get(paths.len() / 2 + 1..).unwrap_or(paths);
    new_path.replacen("b/", "", 1)
}

fn header_rows<'a>(header: &[&'a str]) -> Vec<DiffRow<'a>> {
    let is_hidden = |line: &str| {
        HIDDEN_HEADER_LINES
            .iter()
            .any(|start| line.starts_with(start))
    };
    header
        .iter()
        .filter(|line| !is_hidden(line))
        .map(|line| DiffRow::note(line))
        .collect()
}

fn hunk_rows<'a>(hunks: &[&'a str]) -> Vec<DiffRow<'a>> {
    let mut rows = Vec::new();
    let mut numbers = NextLineNumbers::default();
    for edit in hunks.chunk_by(|line, next| is_same_edit(line, next)) {
        let removed = edit.iter().filter(|line| line.starts_with('-')).count();
        // If an edit adds as many lines as it removes, each new line is compared with an old one.
        let is_paired = edit.len() == 2 * removed;
        for (index, line) in edit.iter().enumerate() {
            let mut row = numbers.number_line(line);
            if is_paired {
                let counterpart = edit[(index + removed) % edit.len()];
                row.highlight = changed_range(line, counterpart);
            }
            rows.push(row);
        }
    }
    rows
}

/// An edit is a run of removed lines followed by a run of added lines.
fn is_same_edit(line: &str, next: &str) -> bool {
    match line.chars().next() {
        Some('-') => next.starts_with(['-', '+']),
        Some('+') => next.starts_with('+'),
        _ => false,
    }
}

/// The numbers that the next line has in the old file and in the new one.
#[derive(Default)]
struct NextLineNumbers {
    old: usize,
    new: usize,
}

impl NextLineNumbers {
    /// Makes a line's row, and moves on to the line after it.
    fn number_line<'a>(&mut self, line: &'a str) -> DiffRow<'a> {
        let mut row = DiffRow::note(line);
        match line.chars().next() {
            Some('-') => {
                row.class = "del";
                row.old_number = Some(take_number(&mut self.old));
            }
            Some('+') => {
                row.class = "add";
                row.new_number = Some(take_number(&mut self.new));
            }
            Some(' ') => {
                row.class = "same";
                row.old_number = Some(take_number(&mut self.old));
                row.new_number = Some(take_number(&mut self.new));
            }
            _ => {
                if let Some(start) = Self::parse_hunk_header(line) {
                    *self = start;
                }
            }
        }
        row
    }

    /// Reads the 7 and the 9 from a line such as `@@ -7,2 +9,3 @@`.
    fn parse_hunk_header(line: &str) -> Option<Self> {
        let start_of = |range: &str| range.get(1..)?.split(',').next()?.parse().ok();
        let mut ranges = line.strip_prefix("@@ ")?.split(' ');
        Some(Self {
            old: start_of(ranges.next()?)?,
            new: start_of(ranges.next()?)?,
        })
    }
}

fn take_number(next: &mut usize) -> usize {
    let number = *next;
    *next += 1;
    number
}

/// Returns the part of a line between the start and the end that it shares with its counterpart.
/// Returns `None` if that part is empty or is the whole line. Both lines start with their sign.
fn changed_range(line: &str, counterpart: &str) -> Option<Range<usize>> {
    let start = 1 + shared_bytes(line[1..].chars(), counterpart[1..].chars());
    let shared_end = shared_bytes(
        line[start..].chars().rev(),
        counterpart[start..].chars().rev(),
    );
    let range = start..line.len() - shared_end;
    if range.is_empty() || range == (1..line.len()) {
        return None;
    }
    Some(range)
}

/// Counts the bytes of the characters with which both sequences start.
fn shared_bytes(one: impl Iterator<Item = char>, other: impl Iterator<Item = char>) -> usize {
    one.zip(other)
        .take_while(|(one, other)| one == other)
        .map(|(shared, _)| shared.len_utf8())
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATCH: &str = "\
diff --git a/a b/é b/a b/é
--- a/x
+++ b/x
@@ -7,2 +9,3 @@
 keep
--- tax < 20
+-- tax < é1
 end
+<b>
";

    fn assert_renders(patch: &str, part: &str) {
        let html = render(patch).into_string();
        assert!(html.contains(part), "{part} is not in {html}");
    }

    #[test]
    fn a_name_with_a_space_is_the_caption() {
        assert_renders(PATCH, "<figcaption>a b/é</figcaption>");
    }

    #[test]
    fn lines_are_numbered_from_the_header_of_their_hunk() {
        assert_renders(PATCH, "<th>7</th><th>9</th><td> keep</td>");
        assert_renders(PATCH, "<th>8</th><th></th><td>--- tax");
        assert_renders(PATCH, "<th></th><th>10</th><td>+-- tax");
        assert_renders(PATCH, "<th></th><th>12</th><td>+&lt;b&gt;</td>");
    }

    #[test]
    fn the_changed_part_of_a_replaced_line_is_highlighted() {
        assert_renders(PATCH, "<td>--- tax &lt; <mark>20</mark></td>");
        assert_renders(PATCH, "<td>+-- tax &lt; <mark>é1</mark></td>");
    }

    #[test]
    fn a_line_that_changed_entirely_has_no_highlight() {
        assert_renders("@@ -1 +1 @@\n-old\n+new\n", "<td>+new</td>");
    }
}
