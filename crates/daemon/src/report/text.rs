//! Renders reports and summaries for a terminal.

use console::{Alignment, Style, measure_text_width, pad_str};
use gatework_core::record::NodeState;
use gatework_core::text::{clean, clean_line, counted, spelled_out};

use super::document::{Block, ReportDocument, TableRow, findings_of};
pub use super::document::{Mark, check_line, failure_text, sandbox_line};
use super::{NodeSummary, Report, Summary, cost, duration};
use crate::wire::PlaceInQueue;

/// A summary cuts each risk to this length. The report has all of it.
const MAX_RISK_CHARACTERS: usize = 300;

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

/// Folded details are shown only in the report of a single node.
pub(super) fn render(document: &ReportDocument, colour: bool) -> String {
    let mut parts = Vec::new();
    for section in std::iter::once(&document.verdict).chain(&document.sections) {
        let mark = symbol(section.mark, colour);
        let title = bold(&clean_line(&section.title), colour);
        let body = blocks_text(&section.blocks, document.is_of_one_node, colour);
        parts.push(format!("{mark} {title}\n{body}"));
    }
    if !document.is_of_one_node {
        let hint = "Name a node to see its diff and its earlier attempts too.";
        parts.push(paint(Mark::Plain, hint, colour) + "\n");
    }
    parts.join("\n")
}

/// Shows only what keeps the work from being accepted: the missed tests, and the checks with their output.
pub fn findings(report: &Report, colour: bool) -> String {
    let blocks: Vec<Block> = report.nodes.iter().flat_map(findings_of).collect();
    blocks_text(&blocks, false, colour)
}

fn blocks_text(blocks: &[Block], with_folds: bool, colour: bool) -> String {
    let mut text = String::new();
    for block in Block::shown(blocks, with_folds) {
        match block {
            Block::Facts(rows) => {
                for (label, value) in rows {
                    let label = paint(Mark::Plain, &format!("{label:<12}"), colour);
                    text += &format!("  {label} {}\n", clean_line(value));
                }
            }
            Block::Nodes(rows) => text += &format!("\n{}", node_table(rows, colour)),
            Block::Label(label) => text += &format!("  {label}:\n"),
            Block::Item(mark, item) => {
                text += &format!("    {} {}\n", symbol(*mark, colour), clean_line(item));
            }
            Block::Code(code) => text += &quoted(code, "      "),
            Block::Diff(patch) => {
                for line in diff(patch, colour).lines() {
                    text += &format!("      │ {line}\n");
                }
            }
            Block::Beside(left, right) => {
                text += &blocks_text(left, with_folds, colour);
                text += &blocks_text(right, with_folds, colour);
            }
            Block::Fold(title, folded) => {
                text += &format!("      {}:\n", clean_line(title));
                text += &blocks_text(folded, with_folds, colour);
            }
        }
    }
    text
}

fn node_table(rows: &[TableRow], colour: bool) -> String {
    let mut titles = vec![" ".repeat(3)];
    titles.extend(TableRow::TITLES.map(|title| paint(Mark::Plain, title, colour)));
    let mut lines = vec![titles];
    for row in rows {
        let mut cells = vec![format!("  {}", symbol(row.mark, colour))];
        cells.extend(row.cells.iter().map(|cell| clean_line(cell)));
        lines.push(cells);
    }
    table(lines)
}

/// Puts a bar before each line, so that none can pass for a line of gatework's own.
pub fn quoted(text: &str, indent: &str) -> String {
    let mut quote = String::new();
    for line in clean(text).lines() {
        quote += format!("{indent}│ {line}").trim_end();
        quote.push('\n');
    }
    quote
}

pub fn diff(patch: &str, colour: bool) -> String {
    let mut text = String::new();
    for line in spelled_out(patch).lines() {
        text += &match line.chars().next() {
            Some('+') => paint(Mark::Good, line, colour),
            Some('-') => paint(Mark::Bad, line, colour),
            Some('@') => paint(Mark::Busy, line, colour),
            _ if line.starts_with("diff --git") => bold(line, colour),
            _ => line.into(),
        };
        text.push('\n');
    }
    text
}

/// Writes a goal's verdict, and then a line for each node.
pub fn summary(goal: &Summary, colour: bool) -> String {
    let mut headline = vec![
        bold(&goal.id, colour),
        paint(Mark::of_goal(goal.state), goal.state.name(), colour),
    ];
    headline.extend(goal.millis().map(duration));
    headline.extend(cost(&goal.usage));
    let (listed, unlisted) = goal.listed();
    let rows = listed
        .into_iter()
        .map(|(name, node)| summary_row(name, node, goal.verifies.is_none(), colour));
    let mut text = format!("{}\n\n{}", headline.join("  "), table(rows.collect()));
    if unlisted > 0 {
        let nodes = counted(unlisted as u64, "node");
        text += &format!("  {} {nodes} accepted\n", symbol(Mark::Good, colour));
    }
    if let Some(reason) = &goal.reason
        && !is_reason_of_a_node(goal, reason)
    {
        text += &format!("\n{}\n", clean_line(reason));
    }
    if let Some(line) = queue_line(goal) {
        text += &format!("\nIt {line}\n");
    }
    if !goal.risks.is_empty() {
        text += "\nOpen risks:\n";
        for risk in &goal.risks {
            text += &format!(
                "  {} {:.MAX_RISK_CHARACTERS$}\n",
                symbol(Mark::Alert, colour),
                clean_line(risk)
            );
        }
    }
    text + &pending_plans(goal)
}

/// Says where a goal stands with the landing queue. The line completes "It …".
pub fn queue_line(goal: &Summary) -> Option<String> {
    if let Some(PlaceInQueue { branch, place }) = &goal.queue {
        return Some(format!(
            "is number {place} in the queue for {}",
            clean_line(branch)
        ));
    }
    let reason = goal.left_out.as_deref()?;
    Some(format!("was left out of the queue: {}", clean_line(reason)))
}

fn summary_row(name: &str, node: &NodeSummary, has_agent: bool, colour: bool) -> Vec<String> {
    let mark = Mark::of_node(node.state);
    let agent = match (node.state, node.attempts) {
        _ if !has_agent => String::new(),
        (NodeState::Blocked, 0) => String::new(),
        _ => clean_line(&node.agent),
    };
    let attempts = match node.attempts {
        count if count > 0 && has_agent => counted(count, "attempt"),
        _ => String::new(),
    };
    vec![
        format!("  {} {}", symbol(mark, colour), clean_line(name)),
        paint(mark, node.state.name(), colour),
        agent,
        attempts,
        cost(&node.usage).unwrap_or_default(),
        outcome(node),
    ]
}

fn is_reason_of_a_node(goal: &Summary, reason: &str) -> bool {
    goal.nodes.iter().any(|(name, node)| match &node.reason {
        Some(own) => reason == own || reason == format!("{name}: {own}"),
        None => false,
    })
}

/// Quotes each delegated plan that waits for approval. One that already has nodes is shown by
/// those.
fn pending_plans(goal: &Summary) -> String {
    let has_children = |name| {
        goal.nodes
            .values()
            .any(|node| node.parent.as_ref() == Some(name))
    };
    let mut text = String::new();
    for (name, node) in &goal.nodes {
        if let Some(plan) = &node.plan
            && node.pending.is_some()
            && !has_children(name)
        {
            text += &format!("\nThe plan of {}:\n", clean_line(name));
            text += &quoted(plan, "  ");
        }
    }
    text
}

/// Says why a node isn't accepted, or else gives its proof and the size of its work.
pub(super) fn outcome(node: &NodeSummary) -> String {
    if let Some(reason) = &node.reason {
        return clean_line(reason);
    }
    let mut parts = Vec::new();
    if let Some(proof) = &node.proof {
        parts.push(proof.to_string());
    } else if let Some(tests) = node.tests {
        parts.push(counted(tests as u64, "test"));
    }
    if let Some(diff) = node.diff {
        parts.push(format!("+{} -{}", diff.added, diff.removed));
    }
    if node.flaky {
        parts.push("flaky".into());
    }
    parts.join("  ")
}

/// Lines up the columns. A column that is empty in every row takes no room.
pub fn table(rows: Vec<Vec<String>>) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let mut widths = vec![0; columns];
    for row in &rows {
        for (cell, width) in row.iter().zip(&mut widths) {
            *width = measure_text_width(cell).max(*width);
        }
    }
    let mut text = String::new();
    for row in &rows {
        let mut cells = Vec::new();
        for (column, cell) in row.iter().enumerate() {
            if widths[column] == 0 {
                continue;
            }
            // The last column isn't padded, or one very long cell would make every row as long.
            let is_last = column + 1 == columns;
            let width = if is_last { 0 } else { widths[column] };
            cells.push(pad_str(cell, width, Alignment::Left, None));
        }
        text += cells.join("  ").trim_end();
        text.push('\n');
    }
    text
}
