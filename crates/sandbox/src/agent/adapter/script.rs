//! Any other program. Its output is text, and it may write what it has used to a file.

use serde_json::Value;

use super::Listener;
use crate::agent::folder::read_file;
use crate::agent::monitor::Monitor;
use crate::agent::{CallFolder, ExchangeFile};
use gatework_core::record::{Usage, rounded};

pub struct Script {
    file: std::path::PathBuf,
}

impl Script {
    pub fn new(folder: &CallFolder) -> Self {
        Self {
            file: folder.paper(ExchangeFile::Usage),
        }
    }
}

impl Listener for Script {
    /// A file that is half written leaves the last figures standing.
    fn look(&mut self, monitor: &mut Monitor) {
        if let Some(usage) = read_file(&self.file, 1 << 20)
            .ok()
            .and_then(|bytes| parse(&bytes))
        {
            monitor.usage = usage;
        }
    }
}

/// A figure that is negative or absurd is unknown, so that no agent can win budget back.
fn parse(bytes: &[u8]) -> Option<Usage> {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let json = serde_json::Deserializer::from_str(&text)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .last()?;
    let figure = |key: &str| {
        let number = json[key]
            .as_f64()
            .or_else(|| json[key].as_str()?.parse().ok());
        number.filter(|number| (0.0..1e15).contains(number))
    };
    let [input_tokens, cached_input_tokens, output_tokens] =
        ["input_tokens", "cached_input_tokens", "output_tokens"]
            .map(|key| figure(key).map(|count| count as u64));
    Some(Usage {
        input_tokens,
        cached_input_tokens,
        output_tokens,
        usd: figure("usd").map(rounded),
        ..Usage::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sound_figures_are_taken() {
        let read = |text: &str| {
            parse(text.as_bytes()).map(|usage| (usage.input_tokens, usage.output_tokens, usage.usd))
        };
        assert_eq!(
            read("\u{feff}{\"input_tokens\": 5.0, \"usd\": \"0.5\"}\r\n"),
            Some((Some(5), None, Some(0.5)))
        );
        assert_eq!(
            read(r#"{"input_tokens": -1, "output_tokens": 1e300, "usd": -3}"#),
            Some((None, None, None))
        );
        assert_eq!(
            read(r#"{"usd": 1} {"usd": 2} {"usd"#),
            Some((None, None, Some(2.0)))
        );
        assert_eq!(read(r#"{"usd"#), None);
    }
}
