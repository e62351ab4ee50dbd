//! Follows any other program. Its output is plain text, and it may write its usage to a file.

use std::path::PathBuf;

use gatework_core::record::{Usage, round_usd};
use gatework_core::text::decode;
use serde_json::Value;

use super::Listener;
use crate::agent::folder::read_file;
use crate::agent::monitor::Monitor;
use crate::agent::{CallFolder, ExchangeFile};

pub struct ScriptListener {
    usage_file: PathBuf,
}

impl ScriptListener {
    pub fn new(folder: &CallFolder) -> Self {
        Self {
            usage_file: folder.exchange_file(ExchangeFile::Usage),
        }
    }
}

impl Listener for ScriptListener {
    /// If the file is half written, the last figures stay.
    fn poll_files(&mut self, monitor: &mut Monitor) {
        if let Ok(bytes) = read_file(&self.usage_file, 1 << 20)
            && let Some(usage) = parse_usage(&bytes)
        {
            monitor.usage = usage;
        }
    }
}

/// A script may append to the file, so the last whole JSON value counts.
fn parse_usage(bytes: &[u8]) -> Option<Usage> {
    let text = decode(bytes).text;
    let values = serde_json::Deserializer::from_str(&text).into_iter::<Value>();
    let json = values.map_while(Result::ok).last()?;
    let tokens = |key: &str| figure(&json[key]).map(|count| count as u64);
    Some(Usage {
        input_tokens: tokens("input_tokens"),
        cached_input_tokens: tokens("cached_input_tokens"),
        output_tokens: tokens("output_tokens"),
        usd: figure(&json["usd"]).map(round_usd),
        ..Usage::default()
    })
}

/// A figure that is negative or absurd counts as unknown, so that no agent can win budget back.
fn figure(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    number.filter(|number| (0.0..1e15).contains(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<Usage> {
        parse_usage(text.as_bytes())
    }

    #[test]
    fn loosely_written_figures_are_read() {
        let usage = read("\u{feff}{\"input_tokens\": 5.0, \"usd\": \"0.5\"}\r\n").unwrap();
        assert_eq!(usage.input_tokens, Some(5));
        assert_eq!(usage.output_tokens, None);
        assert_eq!(usage.usd, Some(0.5));
    }

    #[test]
    fn a_negative_or_absurd_figure_is_unknown() {
        let usage = read(r#"{"input_tokens": -1, "output_tokens": 1e300, "usd": -3}"#);
        assert_eq!(usage, Some(Usage::default()));
    }

    #[test]
    fn the_last_whole_value_counts() {
        let expected = Usage {
            usd: Some(2.0),
            ..Usage::default()
        };
        assert_eq!(read(r#"{"usd": 1} {"usd": 2} {"usd"#), Some(expected));
    }

    #[test]
    fn a_half_written_file_gives_no_usage() {
        assert_eq!(read(r#"{"usd"#), None);
    }
}
