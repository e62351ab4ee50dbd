//! Reads and applies budgets, and the prices that turn tokens into dollars.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::diagnostic::Span;
use super::reader::Reader;
use super::yaml::Value;
use crate::record::{Usage, dollars, round_usd};

/// The most that a goal or a node may spend.
#[derive(Clone, Debug)]
pub struct Budget {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
    pub time: Option<Duration>,
    pub calls: Option<u32>,
    pub(super) span: Span,
}

/// What a million tokens of each kind cost, in dollars.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    input: f64,
    cached_input: f64,
    output: f64,
}

impl Budget {
    pub(super) fn read(reader: &mut Reader, value: Option<&Value>) -> Option<Self> {
        let fields = reader.fields(value?, "a budget", &["usd", "tokens", "time", "calls"])?;
        Some(Self {
            usd: read_dollars(reader, fields.get("usd")),
            tokens: reader.number(fields.get("tokens"), 0..=i64::MAX as u64),
            time: reader.duration(fields.get("time")),
            calls: reader.number(fields.get("calls"), 0..=1_000_000),
            span: fields.span,
        })
    }

    /// Describes the first limit that is reached, as in "$1.50 of $1.00". The limit on calls
    /// applies only before a call, since the last call that is allowed must be able to finish.
    pub fn reached(&self, spent: &Usage, is_before_call: bool) -> Option<String> {
        let usd = spent.usd.unwrap_or(0.0);
        if let Some(limit) = self.usd
            && usd >= limit
        {
            return Some(format!("{} of {}", dollars(usd), dollars(limit)));
        }
        let tokens = spent.tokens().unwrap_or(0);
        if let Some(limit) = self.tokens
            && tokens >= limit
        {
            return Some(format!("{tokens} of {limit} tokens"));
        }
        if let Some(limit) = self.time
            && Duration::from_millis(spent.millis) >= limit
        {
            let limit = humantime::format_duration(limit);
            return Some(format!("all {limit} of agent time"));
        }
        if let Some(limit) = self.calls
            && is_before_call
            && spent.calls >= limit
        {
            return Some(format!("{} of {limit} calls", spent.calls));
        }
        None
    }
}

impl Price {
    pub(super) fn read(reader: &mut Reader, value: &Value) -> Option<Self> {
        let fields = reader.fields(value, "a price", &["input", "cached_input", "output"])?;
        if fields.get("input").is_none() || fields.get("output").is_none() {
            let message = "a price needs `input` and `output`, in dollars for a million tokens";
            return reader.fail(value.span, message);
        }
        let input = read_dollars(reader, fields.get("input"));
        let cached_input = read_dollars(reader, fields.get("cached_input"));
        let output = read_dollars(reader, fields.get("output"));
        Some(Self {
            input: input?,
            cached_input: cached_input.or(input)?,
            output: output?,
        })
    }

    /// Returns the cost in dollars, or None if no tokens were reported.
    pub fn of(&self, usage: &Usage) -> Option<f64> {
        usage.tokens()?;
        let millions = |tokens: Option<u64>| tokens.unwrap_or(0) as f64 / 1e6;
        let input = millions(usage.input_tokens);
        let cached = millions(usage.cached_input_tokens).min(input);
        let output = millions(usage.output_tokens);
        let cost =
            (input - cached) * self.input + cached * self.cached_input + output * self.output;
        Some(round_usd(cost))
    }
}

pub(super) fn read_dollars(reader: &mut Reader, value: Option<&Value>) -> Option<f64> {
    let value = value?;
    let text = reader.text(value)?;
    if let Ok(usd) = text.trim_start_matches('$').parse()
        && (0.0..=1e9).contains(&usd)
    {
        return Some(usd);
    }
    let message = format!("expected dollars, such as 2.50, not `{text}`");
    reader.fail(value.span, message)
}
