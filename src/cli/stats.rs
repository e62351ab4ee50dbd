//! `stats`.

use std::collections::BTreeMap;

use super::{Client, CommandResult, Out};
use gatework_core::record::dollars;
use gatework_core::text::{clean_line, counted};
use gatework_daemon::report::text::{bold, table};
use gatework_daemon::report::{Figures, Stats, cost, duration};

const COLUMNS: [&str; 7] = [
    "accepted",
    "first pass",
    "cost each",
    "time each",
    "spent",
    "on rejected work",
    "calls saved",
];

pub async fn stats(out: &Out, client: &Client) -> CommandResult {
    let stats: Stats = client.get("/v1/stats").await?;
    let left_out = stats
        .damaged
        .iter()
        .map(|goal| format!("{goal} is not counted: its records are damaged"));
    out.warnings(&Vec::from_iter(left_out));
    out.result(&stats, || {
        let group = |title: &str, all: &BTreeMap<String, Figures>| {
            let head = Vec::from_iter(
                [title]
                    .iter()
                    .chain(&COLUMNS)
                    .map(|word| bold(word, out.colour)),
            );
            Vec::from_iter(
                [head]
                    .into_iter()
                    .chain(all.iter().map(|(name, figures)| row(name, figures)))
                    .chain([Vec::new()]),
            )
        };
        match stats.agents.is_empty() {
            true => "No agent has been called yet.\n".into(),
            false => {
                let all = table(
                    [
                        group("agent", &stats.agents),
                        group("pipeline", &stats.pipelines),
                        vec![row("all", &stats.total)],
                    ]
                    .concat(),
                );
                format!("{all}\n{}", memory(&stats.total, out.colour))
            }
        }
    })
}

fn memory(figures: &Figures, colour: bool) -> String {
    let head = ["memory", "attempts", "accepted", "tokens each"].map(|word| bold(word, colour));
    let rows = [
        ("with a hit", &figures.with_hit),
        ("without", &figures.without_hit),
    ]
    .map(|(name, side)| {
        let tokens = side
            .usage
            .tokens()
            .and_then(|tokens| tokens.checked_div(side.attempts.into()));
        [
            name.into(),
            side.attempts.to_string(),
            side.accepted.to_string(),
            tokens.map_or("-".into(), |tokens| tokens.to_string()),
        ]
    });
    table([head].into_iter().chain(rows).map(Into::into).collect())
}

fn row(name: &str, figures: &Figures) -> Vec<String> {
    let spent = |usage| cost(usage).or((usage.calls > 0).then(|| counted(usage.calls, "call")));
    let cells = [
        Some(clean_line(name)),
        Some(figures.accepted.to_string()),
        figures
            .first_pass_rate
            .map(|rate| format!("{:.0}% of {}", rate * 100.0, figures.first_attempts)),
        figures.usd_per_accepted.map(|usd| {
            format!(
                "{}{}",
                if figures.usage.partial { "≥" } else { "" },
                dollars(usd)
            )
        }),
        figures.millis_per_accepted.map(duration),
        spent(&figures.usage),
        spent(&figures.rejected),
        Some(figures.calls_saved.to_string()),
    ];
    cells.map(|cell| cell.unwrap_or("-".into())).into()
}
