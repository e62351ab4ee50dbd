//! Renders a report as Markdown that fits the body of a pull request.

use gatework_core::text::{clean, clean_line, fenced, spelled_out};

use super::document::{Block, Mark, ReportDocument, TableRow, code_spans};

/// GitHub takes 65,536 characters, and a person may want to add some.
const MAX_BYTES: usize = 60_000;
const CUT_NOTE: &str = "\nThis is cut to fit a pull request. `gatework report` has the rest.\n";

/// How much of a report is shown.
#[derive(Clone, Copy)]
struct Limits {
    /// An output, a diff or a line is cut to this size.
    max_bytes: usize,
    /// This limits the sections, the rows of a table and the items of a list.
    max_items: usize,
    with_folds: bool,
    /// The sections that need nobody's attention are left out.
    only_urgent: bool,
}

/// These are tried in order until the report fits. A failure's output is the last thing to go.
const EVER_TIGHTER: [Limits; 7] = [
    Limits::cut_to(12_000),
    Limits::cut_to(4000),
    Limits {
        with_folds: false,
        ..Limits::cut_to(4000)
    },
    Limits::only_urgent(4000, 200),
    Limits::only_urgent(1500, 30),
    Limits::only_urgent(600, 10),
    Limits::only_urgent(200, 3),
];

pub fn render(document: &ReportDocument) -> String {
    let mut text = Limits::cut_to(usize::MAX).document(document);
    for limits in EVER_TIGHTER {
        if text.len() <= MAX_BYTES {
            break;
        }
        text = limits.document(document) + CUT_NOTE;
    }
    text
}

/// Makes one short line of Markdown from any text. Only what stood between backticks is markup.
pub fn markdown_line(text: &str) -> String {
    const MAX_LINE_BYTES: usize = 600;
    Limits::cut_to(MAX_LINE_BYTES).line(text)
}

impl Limits {
    const fn cut_to(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            max_items: usize::MAX,
            with_folds: true,
            only_urgent: false,
        }
    }

    const fn only_urgent(max_bytes: usize, max_items: usize) -> Self {
        Self {
            max_bytes,
            max_items,
            with_folds: false,
            only_urgent: true,
        }
    }

    fn document(self, document: &ReportDocument) -> String {
        let verdict = &document.verdict;
        let mut text = format!(
            "## {} {}\n",
            verdict.mark.symbol(),
            self.line(&verdict.title)
        );
        text += &self.blocks(&verdict.blocks);
        let sections = document.sections.iter();
        let shown = sections.filter(|section| !self.only_urgent || document.is_unfolded(section));
        for section in shown.take(self.max_items) {
            let mark = section.mark.symbol();
            let body = self.blocks(&section.blocks);
            if document.is_unfolded(section) {
                text += &format!("\n### {mark} {}\n{body}", self.line(&section.title));
            } else {
                text += &fold(&format!("{mark} {}", section.title), &body);
            }
        }
        text
    }

    fn blocks(self, blocks: &[Block]) -> String {
        let mut text = String::new();
        let mut items_in_list = 0;
        for block in Block::shown(blocks, self.with_folds) {
            match block {
                Block::Facts(rows) => text += &self.facts(rows),
                Block::Nodes(rows) => text += &self.table(rows),
                Block::Label(label) => {
                    items_in_list = 0;
                    text += &format!("\n{label}:\n\n");
                }
                Block::Item(mark, item) => {
                    items_in_list += 1;
                    if self.shows_item(items_in_list, *mark) {
                        text += &format!("- {} {}\n", mark.symbol(), self.line(item));
                    }
                }
                Block::Code(code) => text += &format!("\n{}\n", fenced(&self.cut(&clean(code)))),
                Block::Diff(patch) => {
                    let code = fenced(&self.cut(&spelled_out(patch)));
                    text += &format!("\n{}\n", code.replacen('\n', "diff\n", 1));
                }
                Block::Beside(left, right) => {
                    text += &self.blocks(left);
                    text += &self.blocks(right);
                }
                Block::Fold(title, inner) => {
                    text += &fold(title, &self.blocks(inner));
                    text.push('\n');
                }
            }
        }
        text
    }

    /// A failure is shown wherever it stands in its list, except under the tightest limits.
    fn shows_item(self, number: usize, mark: Mark) -> bool {
        number <= self.max_items || (mark == Mark::Bad && self.max_items > 10)
    }

    fn facts(self, rows: &[(&str, String)]) -> String {
        if rows.is_empty() {
            return String::new();
        }
        let lines: Vec<_> = rows
            .iter()
            .map(|(label, value)| format!("**{label}:** {}", self.line(value)))
            .collect();
        format!("\n{}\n", lines.join("\\\n"))
    }

    fn table(self, rows: &[TableRow]) -> String {
        let mut shown = Vec::from_iter(rows);
        if shown.len() > self.max_items {
            shown.sort_by_key(|row| !row.mark.is_urgent());
            shown.truncate(self.max_items);
        }
        let titles = TableRow::TITLES.join(" | ");
        let rule = "---|".repeat(TableRow::TITLES.len() + 1);
        let mut text = format!("\n| | {titles} |\n|{rule}\n");
        for row in shown {
            let cells = row.cells.each_ref().map(|cell| self.line(cell));
            text += &format!("| {} | {} |\n", row.mark.symbol(), cells.join(" | "));
        }
        text
    }

    /// Makes one line in which only what stood between backticks is markup.
    fn line(self, text: &str) -> String {
        let line = clean_line(&self.cut(text));
        let mut markdown = String::new();
        for (index, span) in code_spans(&line).into_iter().enumerate() {
            let is_code = index % 2 == 1;
            if is_code {
                markdown += &format!("`{span}`");
            } else {
                markdown += &escaped(span);
            }
        }
        markdown
    }

    /// Cuts out the middle of a long text, since a failure is as often at the end as at the start.
    fn cut(self, text: &str) -> String {
        if text.len() <= self.max_bytes {
            return text.into();
        }
        let head_end = text.floor_char_boundary(self.max_bytes / 2);
        let tail_start = text.ceil_char_boundary(text.len() - self.max_bytes / 2);
        format!("{}\n[…]\n{}", &text[..head_end], &text[tail_start..])
    }
}

/// The title is escaped as HTML, since Markdown's escapes mean nothing in a `summary` element.
fn fold(title: &str, body: &str) -> String {
    let title = quick_xml::escape::escape(clean_line(title)).replace('@', "@\u{200b}");
    format!("\n<details><summary>{title}</summary>\n{body}\n</details>\n")
}

/// Escapes text so that no link, image, tag, emphasis or mention can come of it.
fn escaped(text: &str) -> String {
    let chars: Vec<_> = clean_line(text).chars().collect();
    let is_alphanumeric = |index: usize| chars.get(index).is_some_and(|c| c.is_alphanumeric());
    let mut escaped = String::new();
    for (index, c) in chars.iter().enumerate() {
        let is_in_word = index > 0 && is_alphanumeric(index - 1) && is_alphanumeric(index + 1);
        match c {
            '<' => escaped.push_str("&lt;"),
            '&' => escaped.push_str("&amp;"),
            '@' => escaped.push_str("@\u{200b}"),
            '_' if is_in_word => escaped.push('_'),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => {
                escaped.extend(['\\', *c]);
            }
            c => escaped.push(*c),
        }
    }
    escaped
}
