//! Writes times and costs for people.

use gatework_core::record::dollars;
use gatework_core::text::counted;

use crate::wire::Usage;

pub fn duration(millis: u64) -> String {
    let seconds = millis / 1000;
    match seconds {
        0 => format!("{millis}ms"),
        1..10 => format!("{:.1}s", millis as f64 / 1000.0),
        10..60 => format!("{seconds}s"),
        60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        _ => format!("{}h {}m", seconds / 3600, seconds % 3600 / 60),
    }
}

/// Writes the dollars if they are known, and else the tokens. Returns None if nothing was spent.
pub fn cost(usage: &Usage) -> Option<String> {
    if usage.usd.unwrap_or(0.0) == 0.0 && usage.tokens().unwrap_or(0) == 0 {
        return None;
    }
    let amount = match usage.usd {
        Some(usd) => dollars(usd),
        None => tokens(usage.tokens()?),
    };
    let at_least = if usage.partial { "≥" } else { "" };
    Some(format!("{at_least}{amount}"))
}

/// Writes all the figures that are known, as in "$0.41, 12.3k tokens, 2 calls, 1m 5s".
pub fn spending(usage: &Usage) -> String {
    let mut figures = Vec::from_iter(cost(usage));
    // Without dollars, the cost is already given in tokens.
    if usage.usd.is_some() {
        figures.extend(usage.tokens().map(tokens));
    }
    figures.push(counted(usage.calls, "call"));
    figures.push(duration(usage.millis));
    figures.join(", ")
}

fn tokens(count: u64) -> String {
    match count {
        ..10_000 => counted(count, "token"),
        10_000..1_000_000 => format!("{:.1}k tokens", count as f64 / 1e3),
        _ => format!("{:.2}M tokens", count as f64 / 1e6),
    }
}
