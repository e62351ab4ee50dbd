//! Fills in the placeholders `${{ item }}` and `${{ params.NAME }}`. Any other `${{ }}`, as in a
//! task about a GitHub workflow, stays as it is.

use super::Reader;
use crate::pipeline::Command;
use crate::pipeline::diagnostic::Span;
use crate::pipeline::yaml::Value;

const OPEN: &str = "${{";
const CLOSE: &str = "}}";
const MAX_FILLED_BYTES: usize = 32 << 20;

impl Reader<'_> {
    /// Reads text and fills in `${{ item }}`. The item first goes through `escape`, so that it
    /// stands for itself in that kind of text.
    pub fn text_with_item(&mut self, value: &Value, escape: fn(&str) -> String) -> Option<String> {
        let text = self.text(value)?;
        let item = self.item.as_deref().map(escape);
        let mut parts = text.split(OPEN);
        let mut filled = parts.next().unwrap_or_default().to_string();
        for part in parts {
            if let Some(rest) = strip_item(part) {
                self.push_item(&mut filled, item.as_deref(), value.span)?;
                filled.push_str(rest);
            } else {
                filled.push_str(OPEN);
                filled.push_str(part);
            }
        }
        Some(filled)
    }

    /// Reads text that isn't blank, and fills in `${{ item }}` and `${{ params.NAME }}`.
    pub fn template(&mut self, value: &Value, what: &str) -> Option<String> {
        let text = self.non_blank(value, what)?;
        // Past the last `}}` there is nothing to fill in, and each search for one would be long.
        let end = text.rfind(CLOSE).map_or(0, |start| start + CLOSE.len());
        let (mut rest, tail) = text.split_at(end);
        let mut filled = String::new();
        while let Some((before, inside)) = rest.split_once(OPEN) {
            filled.push_str(before);
            if let Some(after) = strip_item(inside) {
                let item = self.item.clone();
                self.push_item(&mut filled, item.as_deref(), value.span)?;
                rest = after;
            } else if let Some((name, after)) = strip_param(inside, "params.") {
                self.push_param(&mut filled, name, value.span, what)?;
                rest = after;
            } else if strip_param(inside, "param.").is_some() {
                return self.fail(value.span, "write `${{ params.NAME }}`, with an s");
            } else {
                filled.push_str(OPEN);
                rest = inside;
            }
        }
        Some(filled + rest + tail)
    }

    fn push_item(&mut self, filled: &mut String, item: Option<&str>, span: Span) -> Option<()> {
        let Some(item) = item else {
            return self.fail(span, "`${{ item }}` needs a node with `for_each`");
        };
        self.count(span, item.len())?;
        filled.push_str(item);
        Some(())
    }

    /// An unknown param doesn't stop the filling, so that every unknown one is reported.
    fn push_param(
        &mut self,
        filled: &mut String,
        name: &str,
        span: Span,
        what: &str,
    ) -> Option<()> {
        let Some(param) = self.params.get(name) else {
            // The params are moved out for a moment, since reporting borrows the whole reader.
            let params = std::mem::take(&mut self.params);
            self.report_unknown(span, "param", name, params.keys().map(String::as_str));
            self.params = params;
            return Some(());
        };
        if filled.len() > MAX_FILLED_BYTES {
            let limit = MAX_FILLED_BYTES >> 20;
            return self.fail(span, format!("{what} passes the limit of {limit} MiB"));
        }
        filled.push_str(param);
        self.count(span, param.len())
    }

    /// Placeholders are never filled in in a command, since a shell would parse the user's text.
    pub(super) fn warn_of_placeholders(&mut self, command: &Command) {
        let without_spaces = command.to_string().replace(' ', "");
        if without_spaces.contains("${{params.") {
            self.warn(
                "`${{ params.NAME }}` is not expanded in commands; \
                 use \"$GATEWORK_PARAM_NAME\" there",
            );
        }
        if without_spaces.contains("${{item}}") {
            self.warn("`${{ item }}` is not expanded in commands; use \"$GATEWORK_ITEM\" there");
        }
    }
}

/// If the text after a `${{` starts with `item }}`, returns the rest.
fn strip_item(inside: &str) -> Option<&str> {
    let after_name = inside.trim_start().strip_prefix("item")?;
    after_name.trim_start().strip_prefix(CLOSE)
}

/// If the text after a `${{` starts with the prefix, a name and `}}`, returns the name and the rest.
fn strip_param<'a>(inside: &'a str, prefix: &str) -> Option<(&'a str, &'a str)> {
    let (name, rest) = inside
        .trim_start()
        .strip_prefix(prefix)?
        .split_once(CLOSE)?;
    Some((name.trim(), rest))
}
