//! The `stats` command, which shows what accepted work has cost.

use std::collections::BTreeMap;

use gatework_core::record::dollars;
use gatework_core::text::{clean_line, counted};
use gatework_daemon::report::text::{bold, table};
use gatework_daemon::report::{Figures, Stats, cost, duration};

use super::{CommandResult, Printer};
use crate::client::Client;

/// A cell shows this where a figure is unknown.
const UNKNOWN: &str = "-";

pub async fn run(printer: &Printer, client: &Client) -> CommandResult {
    let stats: Stats = client.get("/v1/stats").await?;
    for goal in &stats.damaged {
        printer.warning(&format!("{goal} is not counted: its records are damaged"));
    }
    printer.result(&stats, || stats_text(&stats, printer.colour))
}

fn stats_text(stats: &Stats, colour: bool) -> String {
    if stats.agents.is_empty() {
        return "No agent has been called yet.\n".into();
    }
    let mut rows = group_rows("agent", &stats.agents, colour);
    rows.extend(group_rows("pipeline", &stats.pipelines, colour));
    rows.push(figures_row("all", &stats.total));
    format!("{}\n{}", table(rows), memory_table(&stats.total, colour))
}

/// Returns a row of titles, a row for each member of the group, and an empty row.
fn group_rows(title: &str, group: &BTreeMap<String, Figures>, colour: bool) -> Vec<Vec<String>> {
    let titles = [
        title,
        "accepted",
        "first pass",
        "cost each",
        "time each",
        "spent",
        "on rejected work",
        "calls saved",
    ];
    let mut rows = vec![title_row(&titles, colour)];
    for (name, figures) in group {
        rows.push(figures_row(name, figures));
    }
    rows.push(Vec::new());
    rows
}

fn figures_row(name: &str, figures: &Figures) -> Vec<String> {
    let first_pass = figures
        .first_pass_rate
        .map(|rate| format!("{:.0}% of {}", rate * 100.0, figures.first_attempts));
    let at_least = if figures.usage.partial { "≥" } else { "" };
    let cost_each = figures
        .usd_per_accepted
        .map(|usd| format!("{at_least}{}", dollars(usd)));
    let time_each = figures.millis_per_accepted.map(duration);
    let spent = |usage| match cost(usage) {
        Some(cost) => cost,
        None if usage.calls > 0 => counted(usage.calls, "call"),
        None => UNKNOWN.into(),
    };
    vec![
        clean_line(name),
        figures.accepted.to_string(),
        first_pass.unwrap_or(UNKNOWN.into()),
        cost_each.unwrap_or(UNKNOWN.into()),
        time_each.unwrap_or(UNKNOWN.into()),
        spent(&figures.usage),
        spent(&figures.rejected),
        figures.calls_saved.to_string(),
    ]
}

/// Compares the attempts that got a hit from the memory with those that got none.
fn memory_table(figures: &Figures, colour: bool) -> String {
    let titles = ["memory", "attempts", "accepted", "tokens each"];
    let mut rows = vec![title_row(&titles, colour)];
    for (name, group) in [
        ("with a hit", &figures.with_hit),
        ("without", &figures.without_hit),
    ] {
        let tokens = group.usage.tokens();
        let tokens_each = tokens.and_then(|tokens| tokens.checked_div(group.attempts.into()));
        rows.push(vec![
            name.into(),
            group.attempts.to_string(),
            group.accepted.to_string(),
            tokens_each.map_or(UNKNOWN.into(), |tokens| tokens.to_string()),
        ]);
    }
    table(rows)
}

fn title_row(titles: &[&str], colour: bool) -> Vec<String> {
    titles.iter().map(|title| bold(title, colour)).collect()
}
