//! A report as one HTML file that runs no script and needs no network.

use quick_xml::escape::escape;

use super::clean;
use super::document::{Block, Mark};

const HEAD: &str = r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h2 { border-top: 1px solid #8884; padding-top: 1rem; margin-top: 2rem; }
h3 { font-size: 1em; margin: 1rem 0 .25rem; }
dl { display: grid; grid-template-columns: 7rem 1fr; gap: .1rem 1rem; }
dt, .plain { opacity: .65; }
dd, p { margin: 0; overflow-wrap: anywhere; }
pre { background: #8882; padding: .75rem; border-radius: 6px; overflow-x: auto; font-size: 13px; }
details { margin-top: 1rem; }
.good { color: light-dark(#1a7f37, #57d06d); }
.bad { color: light-dark(#c1121f, #ff8078); }
.alert { color: light-dark(#8a5a00, #e3b341); }
.busy { color: light-dark(#0860ca, #6cb6ff); }
</style>
"#;

pub fn render(title: &str, blocks: &[Block]) -> String {
    let parts = blocks.iter().map(|block| match block {
        Block::Title(mark, title) => format!("<h1>{}</h1>\n", marked(*mark, title)),
        Block::Heading(mark, title) => format!("<h2>{}</h2>\n", marked(*mark, title)),
        Block::Facts(rows) => {
            let rows = rows
                .iter()
                .map(|(label, value)| format!("<dt>{label}</dt><dd>{}</dd>\n", text(value)));
            format!("<dl>\n{}</dl>\n", String::from_iter(rows))
        }
        Block::Label(label) => format!("<h3>{}</h3>\n", text(label)),
        Block::Item(mark, item) => format!("<p>{}</p>\n", marked(*mark, item)),
        Block::Code(code) => format!("<pre>{}</pre>\n", text(code)),
        Block::Diff(patch) => {
            let lines = patch.lines().map(|line| match line.as_bytes() {
                [b'+', ..] => span(Mark::Good, line) + "\n",
                [b'-', ..] => span(Mark::Bad, line) + "\n",
                [b'@', ..] => span(Mark::Busy, line) + "\n",
                _ => text(line) + "\n",
            });
            format!(
                "<details><summary>Diff</summary><pre>{}</pre></details>\n",
                String::from_iter(lines)
            )
        }
    });
    format!(
        "{HEAD}<title>{} · gatework</title>\n{}</html>\n",
        text(title),
        String::from_iter(parts)
    )
}

fn text(raw: &str) -> String {
    escape(clean(raw)).into()
}

fn span(mark: Mark, raw: &str) -> String {
    let class = match mark {
        Mark::Good => "good",
        Mark::Bad => "bad",
        Mark::Alert => "alert",
        Mark::Busy => "busy",
        Mark::Plain => "plain",
    };
    format!(r#"<span class="{class}">{}</span>"#, text(raw))
}

fn marked(mark: Mark, raw: &str) -> String {
    format!("{} {}", span(mark, &mark.symbol().to_string()), text(raw))
}
