//! Takes out of some Markdown what a forge doesn't show, so that an agent reads only what a person saw.

use std::collections::{HashMap, HashSet};

use gatework_core::text::clean;
use pulldown_cmark::{Event, Parser, Tag};

/// A longer text is cut to this length.
const MAX_BYTES: usize = 128 << 10;

/// Removes HTML comments outside of code, link definitions that nothing uses, and invisible characters.
pub fn visible_text(markdown: &str) -> String {
    let text = markdown[..markdown.floor_char_boundary(MAX_BYTES)].replace("\r\n", "\n");
    let Structure { code, unused_links } = Structure::of(&text);

    let mut visible = String::new();
    let mut at = 0;
    while let Some(next) = text[at..].chars().next() {
        if let Some(&end) = code.get(&at) {
            visible += &text[at..end];
            at = end;
        } else if let Some(&end) = unused_links.get(&at) {
            at = end;
        } else if text[at..].starts_with("<!--") {
            // A browser hides all that follows a comment which never ends.
            let length = text[at + 2..].find("-->").map(|end| end + "<!-->".len());
            at = length.map_or(text.len(), |length| at + length);
        } else {
            visible.push(next);
            at += next.len_utf8();
        }
    }
    visible.retain(|c| !is_invisible(c));
    clean(&visible).trim().into()
}

/// Each map has the end of a part of the text, by its start.
struct Structure {
    code: HashMap<usize, usize>,
    unused_links: HashMap<usize, usize>,
}

impl Structure {
    fn of(text: &str) -> Self {
        let mut code = HashMap::new();
        let mut used_links = HashSet::new();
        let mut events = Parser::new(text).into_offset_iter();
        for (event, range) in events.by_ref() {
            match event {
                Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => {
                    code.insert(range.start, range.end);
                }
                Event::Start(Tag::Link { id, .. } | Tag::Image { id, .. }) => {
                    used_links.insert(id.to_lowercase());
                }
                _ => {}
            }
        }
        let definitions = events.reference_definitions().iter();
        let unused = definitions.filter(|(id, _)| !used_links.contains(&id.to_lowercase()));
        Self {
            code,
            unused_links: unused
                .map(|(_, definition)| (definition.span.start, definition.span.end))
                .collect(),
        }
    }
}

/// The tag characters mirror ASCII, so a model can read a whole text that is written in them.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}' | '\u{e0000}'..='\u{e01ef}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_forge_hides_is_removed() {
        for (markdown, expected) in [
            ("a <!-- hidden --> b", "a  b"),
            (
                "a\r\n<!--\r\nhidden\r\n\r\n```\r\nhidden\r\n```\r\n-->b",
                "a\nb",
            ),
            ("<div><!--\n\n```\nhidden\n```\n\n--></div>", "<div></div>"),
            ("a\n\n<!-- hidden to the end", "a"),
            ("a<!-->b", "ab"),
            ("a\n\n[//]: # (hidden)", "a"),
            ("a\u{e0068}\u{e0069}\u{200b}", "a"),
        ] {
            assert_eq!(visible_text(markdown), expected, "{markdown:?}");
        }
    }

    #[test]
    fn what_a_forge_shows_is_kept() {
        for markdown in [
            "`<!-- shown -->` é",
            "```html\n<!-- shown -->\n```",
            "See [the log][1].\n\n[1]: https://example.com/log",
        ] {
            assert_eq!(visible_text(markdown), markdown);
        }
    }
}
