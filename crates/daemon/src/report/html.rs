//! Renders a report as HTML: either one file that runs no script and needs no network, or a part of
//! the live page.
//!
//! The `html!` macro escapes every string that is spliced into it, so an agent's text can't become
//! markup. A line break follows each block, so that the file can be searched and compared by line.

mod diff;

use gatework_core::text::{clean, spelled_out};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::document::{Block, Mark, ReportDocument, Section, TableRow, code_spans};

/// The style sheet of a report, which the live page uses too.
pub const STYLE: &str = include_str!("html/report.css");

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// Renders the report as a file of its own.
pub fn render(document: &ReportDocument) -> String {
    let page = html! {
        (DOCTYPE) "\n"
        html lang="en" {
            "\n"
            meta charset="utf-8"; "\n"
            meta name="viewport" content="width=device-width, initial-scale=1"; "\n"
            meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY); "\n"
            title { (clean(&document.verdict.title)) " · gatework" } "\n"
            // A browser doesn't unescape the text of a style element.
            style { "\n" (PreEscaped(STYLE)) } "\n"
            body class="alone" { "\n" (article(document)) } "\n"
        }
        "\n"
    };
    page.into_string()
}

/// Renders the whole report for the live page.
pub fn whole(document: &ReportDocument) -> String {
    article(document).into_string()
}

/// Renders one section for the live page, which shows the section's title itself.
pub fn part(section: &Section) -> String {
    let article = html! {
        article class="report" { "\n" (blocks(&section.blocks)) } "\n"
    };
    article.into_string()
}

fn article(document: &ReportDocument) -> Markup {
    let verdict = &document.verdict;
    html! {
        article class="report" {
            "\n"
            header class={ "section " (mark_class(verdict.mark)) } {
                h1 { (marked_prose(verdict.mark, &verdict.title)) } "\n"
                (blocks(&verdict.blocks))
            }
            "\n"
            @for section in &document.sections {
                (folded_section(section, document.is_unfolded(section))) "\n"
            }
        }
        "\n"
    }
}

fn folded_section(section: &Section, is_open: bool) -> Markup {
    // The id is inside the fold, because a browser opens a fold when a link leads into it.
    let id = section.position.map(node_id);
    html! {
        details class={ "section " (mark_class(section.mark)) } open[is_open] {
            summary {
                h2 { (marked_prose(section.mark, &section.title)) }
                " "
                span class="gist" { (prose(&section.gist)) }
            }
            "\n"
            div id=[id] { (blocks(&section.blocks)) }
        }
    }
}

fn blocks(blocks: &[Block]) -> Markup {
    html! {
        @for each in blocks { (block(each)) }
    }
}

fn block(block: &Block) -> Markup {
    match block {
        Block::Facts(rows) => facts(rows),
        Block::Nodes(rows) => node_table(rows),
        Block::Label(label) => html! { h3 { (clean(label)) } "\n" },
        Block::Item(mark, text) => html! { p class="item" { (marked_prose(*mark, text)) } "\n" },
        Block::Code(code) => html! { pre tabindex="0" { (clean(code)) } "\n" },
        Block::Diff(patch) => diff::render(&spelled_out(patch)),
        Block::Beside(left, right) => html! {
            div class="beside" {
                div { (blocks(left)) }
                div { (blocks(right)) }
            }
            "\n"
        },
        Block::Fold(title, content) => html! {
            details class="fold" {
                summary { (clean(title)) } "\n"
                (blocks(content))
            }
            "\n"
        },
    }
}

fn facts(rows: &[(&str, String)]) -> Markup {
    html! {
        @if !rows.is_empty() {
            dl {
                "\n"
                @for (label, value) in rows {
                    dt { (label) } dd { (prose(value)) } "\n"
                }
            }
            "\n"
        }
    }
}

fn node_table(rows: &[TableRow]) -> Markup {
    html! {
        div class="wide" {
            table {
                tr { @for title in TableRow::TITLES { th { (title) } } } "\n"
                @for row in rows { (node_row(row)) "\n" }
            }
        }
        "\n"
    }
}

fn node_row(row: &TableRow) -> Markup {
    let [name, state, other_cells @ ..] = &row.cells;
    html! {
        tr {
            td { a href={ "#" (node_id(row.position)) } { (clean(name)) } }
            td class="tight" { (marked_prose(row.mark, state)) }
            @for cell in other_cells { td { (prose(cell)) } }
        }
    }
}

fn node_id(position: usize) -> String {
    format!("node-{position}")
}

fn marked_prose(mark: Mark, text: &str) -> Markup {
    html! {
        span class={ "mark " (mark_class(mark)) } { (mark.symbol()) }
        " "
        span { (prose(text)) }
    }
}

/// Renders text in which backticks mark code.
fn prose(text: &str) -> Markup {
    html! {
        @for (index, span) in code_spans(text).into_iter().enumerate() {
            @let is_code = index % 2 == 1;
            @if is_code { code { (clean(span)) } } @else { (clean(span)) }
        }
    }
}

fn mark_class(mark: Mark) -> &'static str {
    match mark {
        Mark::Good => "good",
        Mark::Bad => "bad",
        Mark::Alert => "alert",
        Mark::Busy => "busy",
        Mark::Plain => "plain",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = r#"</title></pre><img src="x" onerror=go()>&amp;"#;
    const ESCAPED: &str =
        "&lt;/title&gt;&lt;/pre&gt;&lt;img src=&quot;x&quot; onerror=go()&gt;&amp;amp;";

    /// Makes a report that has this text in every place that can hold an agent's words.
    fn document_with(text: &str) -> ReportDocument {
        let section = || Section {
            mark: Mark::Bad,
            title: text.into(),
            gist: text.into(),
            position: Some(0),
            blocks: vec![
                Block::Facts(vec![("Reason", format!("{text} in `{text}`"))]),
                Block::Nodes(vec![TableRow {
                    mark: Mark::Bad,
                    position: 0,
                    cells: std::array::from_fn(|_| text.into()),
                }]),
                Block::Label("Label"),
                Block::Item(Mark::Alert, text.into()),
                Block::Beside(
                    vec![Block::Code(text.into())],
                    vec![Block::Code(text.into())],
                ),
                Block::Fold(text.into(), vec![Block::Code(text.into())]),
                Block::Diff(format!(
                    "diff --git a/{text} b/{text}\nrename to {text}\n\
                     @@ -1,2 +1,2 @@ {text}\n {text}\n-{text} 1 {text}\n+{text} 2{text}2 {text}\n"
                )),
            ],
        };
        ReportDocument {
            verdict: section(),
            sections: vec![section()],
            is_of_one_node: false,
        }
    }

    #[test]
    fn hostile_text_stays_text_in_every_part_of_the_page() {
        let harmless = render(&document_with("HARMLESS"));
        let hostile = render(&document_with(HOSTILE));
        assert_eq!(hostile, harmless.replace("HARMLESS", ESCAPED));
    }

    #[test]
    fn the_page_loads_nothing_from_elsewhere() {
        let page = render(&document_with("text"));
        for loader in ["<script", "<link", "src=", "url(", "@import"] {
            assert!(!page.contains(loader), "{loader}");
        }
    }

    #[test]
    fn the_style_sheet_is_not_escaped() {
        assert!(render(&document_with("text")).contains(STYLE));
    }

    #[test]
    fn a_row_of_the_table_links_into_the_section_of_its_node() {
        let article = whole(&document_with("text"));
        assert!(article.contains(r##"<a href="#node-0">"##));
        assert!(article.contains("</summary>\n<div id=\"node-0\">"));
    }
}
