//! What may be spent, and what tokens cost.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::mistake::Place;
use super::reader::Reader;
use super::yaml::Value;
use crate::record::{Usage, dollars, rounded};

#[derive(Clone, Debug)]
pub struct Budget {
    pub usd: Option<f64>,
    pub tokens: Option<u64>,
    pub time: Option<Duration>,
    pub calls: Option<u32>,
    pub(super) place: Place,
}

/// Dollars for a million tokens.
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
            usd: amount(reader, fields.get("usd")),
            tokens: reader.number(fields.get("tokens"), 0..=u64::MAX >> 1),
            time: reader.duration(fields.get("time")),
            calls: reader.number(fields.get("calls"), 0..=1_000_000),
            place: fields.place,
        })
    }

    /// The first limit that is reached, as in "$1.50 of $1.00". Only `to_start` counts calls, since
    /// the last one that is allowed must be let finish.
    pub fn reached(&self, spent: &Usage, to_start: bool) -> Option<String> {
        let (usd, tokens) = (spent.usd.unwrap_or(0.0), spent.tokens().unwrap_or(0));
        let time = Duration::from_millis(spent.millis);
        let limits = [
            self.usd
                .filter(|limit| usd >= *limit)
                .map(|limit| format!("{} of {}", dollars(usd), dollars(limit))),
            self.tokens
                .filter(|limit| tokens >= *limit)
                .map(|limit| format!("{tokens} of {limit} tokens")),
            self.time
                .filter(|limit| time >= *limit)
                .map(|limit| format!("all {} of agent time", humantime::format_duration(limit))),
            self.calls
                .filter(|limit| to_start && spent.calls >= *limit)
                .map(|limit| format!("{} of {limit} calls", spent.calls)),
        ];
        limits.into_iter().flatten().next()
    }
}

impl Price {
    pub(super) fn read(reader: &mut Reader, value: &Value) -> Option<Self> {
        let fields = reader.fields(value, "a price", &["input", "cached_input", "output"])?;
        if fields.get("input").is_none() || fields.get("output").is_none() {
            let needs = "a price needs `input` and `output`, in dollars for a million tokens";
            return reader.fail(value.place, needs);
        }
        let [input, cached, output] =
            ["input", "cached_input", "output"].map(|key| amount(reader, fields.get(key)));
        Some(Self {
            input: input?,
            cached_input: cached.or(input)?,
            output: output?,
        })
    }

    /// None where no tokens were reported.
    pub fn of(&self, usage: &Usage) -> Option<f64> {
        usage.tokens()?;
        let [input, cached, output] = [
            usage.input_tokens,
            usage.cached_input_tokens,
            usage.output_tokens,
        ]
        .map(|tokens| tokens.unwrap_or(0) as f64 / 1e6);
        let cached = cached.min(input);
        Some(rounded(
            (input - cached) * self.input + cached * self.cached_input + output * self.output,
        ))
    }
}

fn amount(reader: &mut Reader, value: Option<&Value>) -> Option<f64> {
    let value = value?;
    let text = reader.text(value)?;
    let parsed = text
        .trim_start_matches('$')
        .parse()
        .ok()
        .filter(|usd| (0.0..=1e9).contains(usd));
    parsed.or_else(|| {
        reader.fail(
            value.place,
            format!("expected dollars, such as 2.50, not `{text}`"),
        )
    })
}
