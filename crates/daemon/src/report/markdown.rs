//! A report as Markdown that fits the body of a pull request.

use super::code_spans;
use super::document::{Block, Mark, ReportDocument, Section, TableRow};
use gatework_core::text::{clean, clean_line, fenced, spelled_out};

/// GitHub takes 65,536 characters, and a person may want to add some.
const MAX_BYTES: usize = 60_000;

/// How much is shown. A failure's output is the last to go.
#[derive(Clone, Copy)]
struct Room {
    /// For an output, a diff or a line.
    bytes: usize,
    has_folds: bool,
    /// Whether the sections that need nobody's attention are there.
    has_all: bool,
    /// Sections, rows of a table, and items of a list.
    count: usize,
}

pub fn render(document: &ReportDocument) -> String {
    let whole = Room {
        bytes: usize::MAX,
        has_folds: true,
        has_all: true,
        count: usize::MAX,
    };
    let brief = Room {
        bytes: 4000,
        has_folds: false,
        ..whole
    };
    let urgent = |bytes, count| Room {
        bytes,
        count,
        has_all: false,
        has_folds: false,
    };
    let rooms = [
        whole,
        Room {
            bytes: 12_000,
            ..whole
        },
        Room {
            bytes: 4000,
            ..whole
        },
        brief,
        urgent(4000, 200),
        urgent(1500, 30),
        urgent(600, 10),
        urgent(200, 3),
    ];
    let mut text = String::new();
    for (tries, room) in rooms.into_iter().enumerate() {
        text = room.document(document);
        text.extend(
            (tries > 0).then_some(
                "\nThis is cut to fit a pull request. `gatework report` has the rest.\n",
            ),
        );
        if text.len() <= MAX_BYTES {
            break;
        }
    }
    text
}

impl Room {
    fn document(self, document: &ReportDocument) -> String {
        let heading =
            |section: &Section| format!("{} {}", section.mark.symbol(), self.line(&section.title));
        let shown = document
            .sections
            .iter()
            .filter(|section| self.has_all || section.is_urgent() || document.is_of_one);
        let sections = shown.take(self.count).map(|section| {
            let body = self.blocks(&section.blocks);
            match section.is_urgent() || document.is_of_one {
                true => format!("\n### {}\n{body}", heading(section)),
                false => fold(
                    &format!("{} {}", section.mark.symbol(), section.title),
                    &body,
                ),
            }
        });
        let verdict = &document.verdict;
        format!(
            "## {}\n{}{}",
            heading(verdict),
            self.blocks(&verdict.blocks),
            String::from_iter(sections)
        )
    }

    fn blocks(self, blocks: &[Block]) -> String {
        let mut items = 0;
        let parts = Block::shown(blocks, self.has_folds).map(|block| {
            items = if matches!(block, Block::Label(_)) {
                0
            } else {
                items
            };
            match block {
                Block::Facts(rows) if rows.is_empty() => String::new(),
                Block::Facts(rows) => {
                    let rows = rows
                        .iter()
                        .map(|(label, value)| format!("**{label}:** {}", self.line(value)));
                    format!("\n{}\n", Vec::from_iter(rows).join("\\\n"))
                }
                Block::Nodes(rows) => self.table(rows),
                Block::Label(label) => format!("\n{label}:\n\n"),
                Block::Item(mark, item) => {
                    items += 1;
                    let is_shown = items <= self.count || *mark == Mark::Bad && !self.is_least();
                    if is_shown {
                        format!("- {} {}\n", mark.symbol(), self.line(item))
                    } else {
                        String::new()
                    }
                }
                Block::Code(code) => format!("\n{}\n", fenced(&self.cut(&clean(code)))),
                Block::Diff(patch) => format!(
                    "\n{}\n",
                    fenced(&self.cut(&spelled_out(patch))).replacen('\n', "diff\n", 1)
                ),
                Block::Beside(left, right) => self.blocks(left) + &self.blocks(right),
                Block::Fold(title, inner) => fold(title, &self.blocks(inner)) + "\n",
            }
        });
        parts.collect()
    }

    fn is_least(self) -> bool {
        self.count <= 10
    }

    fn table(self, rows: &[TableRow]) -> String {
        let mut shown = Vec::from_iter(rows);
        if shown.len() > self.count {
            shown.sort_by_key(|row| !row.mark.is_urgent());
            shown.truncate(self.count);
        }
        let lines = shown.iter().map(|row| {
            let cells = row.cells.each_ref().map(|cell| self.line(cell));
            format!("| {} | {} |\n", row.mark.symbol(), cells.join(" | "))
        });
        let rule = "---|".repeat(TableRow::TITLES.len() + 1);
        format!(
            "\n| | {} |\n|{rule}\n{}",
            TableRow::TITLES.join(" | "),
            String::from_iter(lines)
        )
    }

    fn line(self, text: &str) -> String {
        let line = clean_line(&self.cut(text));
        code_spans(&line)
            .into_iter()
            .enumerate()
            .map(|(at, part)| {
                if at % 2 == 1 {
                    format!("`{part}`")
                } else {
                    escaped(part)
                }
            })
            .collect()
    }

    /// A failure is as often at the end as at the start, so the middle goes.
    fn cut(self, text: &str) -> String {
        if text.len() <= self.bytes {
            return text.into();
        }
        let (head, tail) = (
            text.floor_char_boundary(self.bytes / 2),
            text.ceil_char_boundary(text.len() - self.bytes / 2),
        );
        format!("{}\n[…]\n{}", &text[..head], &text[tail..])
    }
}

/// A summary is HTML, where Markdown's escapes mean nothing.
fn fold(title: &str, body: &str) -> String {
    let title = quick_xml::escape::escape(clean_line(title)).replace('@', "@\u{200b}");
    format!("\n<details><summary>{title}</summary>\n{body}\n</details>\n")
}

/// No link, image, tag, emphasis or mention can come of it.
fn escaped(text: &str) -> String {
    let (text, mut escaped) = (clean_line(text), String::new());
    let chars = Vec::from_iter(text.chars());
    for (at, c) in chars.iter().enumerate() {
        let is_in_word = at > 0
            && [at - 1, at + 1]
                .iter()
                .all(|at| chars.get(*at).is_some_and(|c| c.is_alphanumeric()));
        match c {
            '<' => escaped.push_str("&lt;"),
            '&' => escaped.push_str("&amp;"),
            '@' => escaped.push_str("@\u{200b}"),
            '_' if is_in_word => escaped.push('_'),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' => {
                escaped.extend(['\\', *c])
            }
            c => escaped.push(*c),
        }
    }
    escaped
}
