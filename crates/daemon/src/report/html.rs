//! A report as HTML: one file that runs no script and needs no network, or a part of the live page.

mod diff;

use quick_xml::escape::escape;

use super::code_spans;
use super::document::{Block, Mark, ReportDocument, Section, TableRow};
use gatework_core::text::{clean, spelled_out};

/// The live page shares it.
pub const STYLE: &str = include_str!("html/report.css");

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"#;

pub fn render(document: &ReportDocument) -> String {
    let title = text(&document.verdict.title);
    format!(
        "{HEAD}<title>{title} · gatework</title>\n<style>\n{STYLE}</style>\n<body class=\"alone\">\n{}</body>\n</html>\n",
        whole(document)
    )
}

pub fn whole(document: &ReportDocument) -> String {
    let ReportDocument {
        verdict,
        sections,
        is_of_one,
    } = document;
    let sections = sections.iter().map(|section| {
        let open = if section.is_urgent() || *is_of_one { " open" } else { "" };
        // A link to what is inside a fold opens it.
        let id = section.position.map(|at| format!(r#" id="node-{at}""#)).unwrap_or_default();
        format!(
            "<details class=\"section {}\"{open}><summary><h2>{}</h2> <span class=\"gist\">{}</span></summary>\n<div{id}>{}</div></details>\n",
            class(section.mark),
            marked(section.mark, &section.title),
            prose(&section.gist),
            blocks(&section.blocks),
        )
    });
    format!(
        "<article class=\"report\">\n<header class=\"section {}\"><h1>{}</h1>\n{}</header>\n{}</article>\n",
        class(verdict.mark),
        marked(verdict.mark, &verdict.title),
        blocks(&verdict.blocks),
        String::from_iter(sections)
    )
}

/// Without its title.
pub fn part(section: &Section) -> String {
    format!(
        "<article class=\"report\">\n{}</article>\n",
        blocks(&section.blocks)
    )
}

fn blocks(blocks: &[Block]) -> String {
    blocks.iter().map(block).collect()
}

fn block(block: &Block) -> String {
    match block {
        Block::Facts(rows) if rows.is_empty() => String::new(),
        Block::Facts(rows) => {
            let rows = rows
                .iter()
                .map(|(label, value)| format!("<dt>{label}</dt><dd>{}</dd>\n", prose(value)));
            format!("<dl>\n{}</dl>\n", String::from_iter(rows))
        }
        Block::Nodes(rows) => {
            let titles =
                String::from_iter(TableRow::TITLES.map(|title| format!("<th>{title}</th>")));
            format!(
                "<div class=\"wide\"><table><tr>{titles}</tr>\n{}</table></div>\n",
                String::from_iter(rows.iter().map(row))
            )
        }
        Block::Label(label) => format!("<h3>{}</h3>\n", text(label)),
        Block::Item(mark, item) => format!("<p class=\"item\">{}</p>\n", marked(*mark, item)),
        Block::Code(code) => format!("<pre tabindex=\"0\">{}</pre>\n", text(code)),
        Block::Diff(patch) => diff::render(&spelled_out(patch)),
        Block::Beside(left, right) => format!(
            "<div class=\"beside\"><div>{}</div><div>{}</div></div>\n",
            blocks(left),
            blocks(right)
        ),
        Block::Fold(title, inner) => format!(
            "<details class=\"fold\"><summary>{}</summary>\n{}</details>\n",
            text(title),
            blocks(inner)
        ),
    }
}

fn row(
    TableRow {
        mark,
        position,
        cells: [name, state, rest @ ..],
    }: &TableRow,
) -> String {
    let rest = String::from_iter(rest.iter().map(|cell| format!("<td>{}</td>", prose(cell))));
    format!(
        "<tr><td><a href=\"#node-{position}\">{}</a></td><td class=\"tight\">{}</td>{rest}</tr>\n",
        text(name),
        marked(*mark, state)
    )
}

fn text(raw: &str) -> String {
    escape(clean(raw)).into()
}

fn prose(raw: &str) -> String {
    let parts = code_spans(raw).into_iter().map(text).enumerate();
    parts
        .map(|(at, part)| {
            if at % 2 == 1 {
                format!("<code>{part}</code>")
            } else {
                part
            }
        })
        .collect()
}

fn class(mark: Mark) -> &'static str {
    match mark {
        Mark::Good => "good",
        Mark::Bad => "bad",
        Mark::Alert => "alert",
        Mark::Busy => "busy",
        Mark::Plain => "plain",
    }
}

fn marked(mark: Mark, raw: &str) -> String {
    format!(
        r#"<span class="mark {}">{}</span> <span>{}</span>"#,
        class(mark),
        mark.symbol(),
        prose(raw)
    )
}
