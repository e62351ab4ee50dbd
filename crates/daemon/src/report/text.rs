//! Reports and summaries for a terminal.

use console::{Alignment, Style, measure_text_width, pad_str};

use super::document::{Block, ReportDocument, TableRow};
pub use super::document::{Mark, check_line, failure_text, sandbox_line};
use super::{NodeSummary, Summary, cost, duration};
use gatework_core::record::NodeState;
use gatework_core::text::{clean, clean_line, counted, spelled_out};

pub fn paint(mark: Mark, text: &str, colour: bool) -> String {
    let style = Style::new().force_styling(colour);
    let style = match mark {
        Mark::Good => style.green(),
        Mark::Bad => style.red(),
        Mark::Alert => style.yellow(),
        Mark::Busy => style.cyan(),
        Mark::Plain => style.dim(),
    };
    style.apply_to(text).to_string()
}

pub fn symbol(mark: Mark, colour: bool) -> String {
    paint(mark, &mark.symbol().to_string(), colour)
}

pub fn bold(text: &str, colour: bool) -> String {
    Style::new()
        .force_styling(colour)
        .bold()
        .apply_to(text)
        .to_string()
}

/// What is folded away is shown only where the report is of one node.
pub(super) fn render(document: &ReportDocument, colour: bool) -> String {
    let sections = [&document.verdict]
        .into_iter()
        .chain(&document.sections)
        .map(|section| {
            let title = bold(&clean_line(&section.title), colour);
            format!(
                "{} {title}\n{}",
                symbol(section.mark, colour),
                blocks(&section.blocks, document.is_of_one, colour)
            )
        });
    let hint = (!document.is_of_one).then(|| {
        paint(
            Mark::Plain,
            "Name a node to see its diff and its earlier attempts too.",
            colour,
        ) + "\n"
    });
    Vec::from_iter(sections.chain(hint)).join("\n")
}

fn blocks(all: &[Block], has_folds: bool, colour: bool) -> String {
    let inner = |inner| blocks(inner, has_folds, colour);
    let parts = Block::shown(all, has_folds).map(|block| match block {
        Block::Facts(rows) => String::from_iter(rows.iter().map(|(label, value)| {
            format!(
                "  {} {}\n",
                paint(Mark::Plain, &format!("{label:<12}"), colour),
                clean_line(value)
            )
        })),
        Block::Nodes(rows) => {
            let titles = TableRow::TITLES.map(|title| paint(Mark::Plain, title, colour));
            let titles = [" ".repeat(3)].into_iter().chain(titles).collect();
            let rows = rows.iter().map(|row| {
                let cells = row.cells.iter().map(|cell| clean_line(cell));
                [format!("  {}", symbol(row.mark, colour))]
                    .into_iter()
                    .chain(cells)
                    .collect()
            });
            format!("\n{}", table([titles].into_iter().chain(rows).collect()))
        }
        Block::Label(label) => format!("  {label}:\n"),
        Block::Item(mark, item) => format!("    {} {}\n", symbol(*mark, colour), clean_line(item)),
        Block::Code(code) => quoted(code, "      "),
        Block::Diff(patch) => String::from_iter(
            diff(patch, colour)
                .lines()
                .map(|line| format!("      │ {line}\n")),
        ),
        Block::Beside(left, right) => inner(left) + &inner(right),
        Block::Fold(title, folded) => format!("      {}:\n{}", clean_line(title), inner(folded)),
    });
    parts.collect()
}

/// Behind a bar, so that no line of it can pass for one of gatework's.
pub fn quoted(text: &str, indent: &str) -> String {
    clean(text)
        .lines()
        .map(|line| format!("{}\n", format!("{indent}│ {line}").trim_end()))
        .collect()
}

pub fn diff(patch: &str, colour: bool) -> String {
    let lines = spelled_out(patch);
    let lines = lines.lines().map(|line| match line.as_bytes() {
        _ if line.starts_with("diff --git") => bold(line, colour),
        [b'+', ..] => paint(Mark::Good, line, colour),
        [b'-', ..] => paint(Mark::Bad, line, colour),
        [b'@', ..] => paint(Mark::Busy, line, colour),
        _ => line.into(),
    });
    lines.map(|line| line + "\n").collect()
}

/// A goal's verdict, then a line for each node.
pub fn summary(goal: &Summary, colour: bool) -> String {
    let state = paint(Mark::of_goal(goal.state), goal.state.name(), colour);
    let time = String::from_iter(
        goal.millis()
            .map(duration)
            .into_iter()
            .chain(cost(&goal.usage))
            .map(|figure| format!("  {figure}")),
    );
    let (listed, left_out) = goal.listed();
    let rows = listed.into_iter().map(|(name, node)| {
        let mark = Mark::of_node(node.state);
        let has_worked = node.attempts > 0 || node.state != NodeState::Blocked;
        vec![
            format!("  {} {}", symbol(mark, colour), clean_line(name)),
            paint(mark, node.state.name(), colour),
            if has_worked {
                clean_line(&node.agent)
            } else {
                String::new()
            },
            if node.attempts > 0 {
                counted(node.attempts, "attempt")
            } else {
                String::new()
            },
            cost(&node.usage).unwrap_or_default(),
            outcome(node),
        ]
    });
    let mut text = format!(
        "{}  {state}{time}\n\n{}",
        bold(&goal.id, colour),
        table(rows.collect())
    );
    text.extend((left_out > 0).then(|| {
        format!(
            "  {} {} accepted\n",
            symbol(Mark::Good, colour),
            counted(left_out as u64, "node")
        )
    }));
    let is_a_nodes = |reason: &&String| {
        goal.nodes.iter().any(|(name, node)| {
            node.reason
                .as_ref()
                .is_some_and(|own| *reason == own || **reason == format!("{name}: {own}"))
        })
    };
    text.extend(
        goal.reason
            .iter()
            .filter(|reason| !is_a_nodes(reason))
            .map(|reason| format!("\n{}\n", clean_line(reason))),
    );
    // Once a plan is at work, its nodes show it.
    for (name, node) in goal.nodes.iter().filter(|(_, node)| node.pending.is_some()) {
        if let Some(plan) = node.plan.as_ref().filter(|_| {
            goal.nodes
                .values()
                .all(|other| other.parent.as_ref() != Some(name))
        }) {
            text += &format!(
                "\nThe plan of {}:\n{}",
                clean_line(name),
                quoted(plan, "  ")
            );
        }
    }
    text
}

pub(super) fn outcome(node: &NodeSummary) -> String {
    let tests = node.tests.map(|tests| counted(tests as u64, "test"));
    let lines = node
        .diff
        .map(|diff| format!("+{} -{}", diff.added, diff.removed));
    match &node.reason {
        Some(reason) => clean_line(reason),
        None => Vec::from_iter(
            tests
                .into_iter()
                .chain(lines)
                .chain(node.flaky.then(|| "flaky".into())),
        )
        .join("  "),
    }
}

/// Columns lined up. One that is empty in every row takes no room.
pub fn table(rows: Vec<Vec<String>>) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell| measure_text_width(cell))
            .max()
    };
    let widths = Vec::from_iter((0..columns).filter_map(width));
    let lines = rows.iter().map(|row| {
        let cells = row
            .iter()
            .zip(&widths)
            .enumerate()
            .filter(|(_, (_, width))| **width > 0);
        let cells = Vec::from_iter(cells.map(|(column, (cell, width))| {
            // One very long cell at the end of a row would otherwise be paid for in every row.
            let width = if column + 1 == columns { 0 } else { *width };
            pad_str(cell, width, Alignment::Left, None)
        }));
        format!("{}\n", cells.join("  ").trim_end())
    });
    lines.collect()
}
