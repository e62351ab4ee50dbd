//! Reads text, choices, flags, numbers and durations. A method that takes an optional value returns
//! None for an absent one, and reports nothing.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::Reader;
use crate::pipeline::diagnostic::Span;
use crate::pipeline::expansion::weight;
use crate::pipeline::yaml::{Value, ValueKind};

/// Linux takes no argument or environment variable that is longer than 128 KiB.
const MAX_ARGUMENT_BYTES: usize = 120 << 10;
const DURATIONS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(7 * 24 * 3600);

impl Reader<'_> {
    /// Reads any scalar as the text that was typed.
    pub fn text(&mut self, value: &Value) -> Option<String> {
        let hint = match &value.kind {
            ValueKind::Scalar { text, .. } => {
                self.count(value.span, weight(text.len()))?;
                if !text.contains('\0') {
                    return Some(text.to_string());
                }
                "it has a NUL character"
            }
            ValueKind::List(_) => "YAML reads this as a list; if it is text, put it in quotes",
            ValueKind::Map(_) => "YAML reads this as a mapping; if it is text, put it in quotes",
        };
        self.report_with_hint(value.span, "expected text", hint);
        None
    }

    /// Reads text that isn't blank, without the space around it.
    pub fn non_blank(&mut self, value: &Value, what: &str) -> Option<String> {
        match self.text(value)?.trim() {
            "" => self.fail(value.span, format!("{what} is empty")),
            text => Some(text.into()),
        }
    }

    /// Reads text that must fit into a program's argument or an environment variable.
    pub fn argument(&mut self, value: &Value) -> Option<String> {
        let text = self.text(value)?;
        self.check_argument(text, Some(value.span), "this text")
    }

    /// Gives the text back if it fits into a program's argument or an environment variable.
    pub fn check_argument(
        &mut self,
        text: String,
        span: Option<Span>,
        what: &str,
    ) -> Option<String> {
        if text.len() > MAX_ARGUMENT_BYTES {
            let limit = MAX_ARGUMENT_BYTES >> 10;
            return self.fail(span, format!("{what} passes the limit of {limit} KiB"));
        }
        if text.contains('\0') {
            return self.fail(span, format!("{what} has a NUL character"));
        }
        Some(text)
    }

    /// Reads the name of one of the options, in any case, and returns what the name stands for.
    pub fn choice<T: Copy>(&mut self, value: Option<&Value>, options: &[(&str, T)]) -> Option<T> {
        let value = value?;
        let text = self.text(value)?;
        for (name, option) in options {
            if name.eq_ignore_ascii_case(&text) {
                return Some(*option);
            }
        }
        let names = options.iter().map(|(name, _)| *name);
        self.report_unknown(value.span, "value", &text, names);
        None
    }

    pub fn flag(&mut self, value: Option<&Value>) -> Option<bool> {
        let value = value?;
        match self.text(value)?.to_lowercase().as_str() {
            "true" | "yes" | "on" => Some(true),
            "false" | "no" | "off" => Some(false),
            other => self.fail(value.span, format!("expected true or false, not `{other}`")),
        }
    }

    /// Reads a whole number, which may have `_` between its digits.
    pub fn number<N: FromStr + PartialOrd + Display>(
        &mut self,
        value: Option<&Value>,
        range: RangeInclusive<N>,
    ) -> Option<N> {
        let value = value?;
        let text = self.text(value)?;
        if let Ok(number) = text.replace('_', "").parse()
            && range.contains(&number)
        {
            return Some(number);
        }
        let (low, high) = range.into_inner();
        let message = format!("expected a whole number from {low} to {high}, not `{text}`");
        self.fail(value.span, message)
    }

    pub fn duration(&mut self, value: Option<&Value>) -> Option<Duration> {
        let value = value?;
        let text = self.text(value)?;
        if let Ok(duration) = humantime::parse_duration(&text)
            && DURATIONS.contains(&duration)
        {
            return Some(duration);
        }
        let expected = "expected a time of up to 7 days with a unit, such as 90s, 30m or 2h";
        self.fail(value.span, format!("{expected}, not `{text}`"))
    }
}
