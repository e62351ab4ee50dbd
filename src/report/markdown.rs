//! A report as Markdown, for a pull request.

use super::document::Block;
use super::{clean, clean_line};
use crate::store::fenced;

pub fn render(blocks: &[Block]) -> String {
    let parts = blocks.iter().map(|block| match block {
        Block::Title(mark, title) => format!("## {} {}\n", mark.symbol(), escaped(title)),
        Block::Heading(mark, title) => format!("\n### {} {}\n", mark.symbol(), escaped(title)),
        Block::Facts(rows) if rows.is_empty() => String::new(),
        Block::Facts(rows) => {
            let rows = rows.iter().map(|(label, value)| format!("**{label}:** {}", escaped(value)));
            format!("\n{}\n", Vec::from_iter(rows).join("\\\n"))
        }
        Block::Label(label) => format!("\n{label}:\n\n"),
        Block::Item(mark, item) => format!("- {} {}\n", mark.symbol(), escaped(item)),
        Block::Code(code) => format!("\n{}\n", fenced(&clean(code))),
        Block::Diff(patch) => {
            let code = fenced(&clean(patch)).replacen('\n', "diff\n", 1);
            format!("\n<details><summary>Diff</summary>\n\n{code}\n</details>\n")
        }
    });
    parts.collect()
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
