//! Prints results, warnings and errors. A reader that goes away, as `head` does, is no error.

use std::io::{self, IsTerminal, Write};

use gatework_core::pipeline::MAX_DIAGNOSTICS;
use gatework_core::record::GoalState;
use gatework_core::text::{clean, clean_line, counted};
use gatework_daemon::report::text::{Mark, paint};
use gatework_daemon::wire::{ErrorKind, Failure};
use serde::{Deserialize, Serialize};

use super::{CliExit, CommandResult};
use crate::client::parse_reply;

pub struct Printer {
    /// Whether `--json` was given.
    pub json: bool,
    /// JSON that doesn't go to a terminal is for a program, and so is printed on one line.
    is_compact_json: bool,
    /// Whether standard output gets colours.
    pub colour: bool,
    pub stderr_colour: bool,
}

impl Printer {
    pub fn new(json: bool) -> Self {
        let allows_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self {
            json,
            is_compact_json: json && !io::stdout().is_terminal(),
            colour: allows_colour && console::colors_enabled(),
            stderr_colour: allows_colour && console::colors_enabled_stderr(),
        }
    }

    /// Prints a command's result: the value with `--json`, and otherwise the text.
    pub fn result(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> CommandResult {
        let output = if self.json {
            self.to_json(value)? + "\n"
        } else {
            text()
        };
        self.write(output)?;
        Ok(CliExit::Done)
    }

    /// Writes to standard output. Returns false once nobody reads it any more.
    pub fn write(&self, bytes: impl AsRef<[u8]>) -> Result<bool, Failure> {
        let mut stdout = io::stdout().lock();
        let written = stdout.write_all(bytes.as_ref());
        match written.and_then(|()| stdout.flush()) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
            Err(error) => Err(Failure::new(
                ErrorKind::Trouble,
                format!("can't write the result: {error}"),
            )),
        }
    }

    /// Prints a goal's summary just as the daemon wrote it, because parsing a large one takes
    /// longer than the rest of the command. Returns false, and prints nothing, unless the output
    /// is compact JSON and `is_result` accepts the goal's state.
    pub fn forward_summary(
        &self,
        json: &[u8],
        is_result: impl Fn(GoalState) -> bool,
    ) -> Result<bool, Failure> {
        if !self.is_compact_json {
            return Ok(false);
        }
        let head = SummaryHead::parse(json)?;
        if !is_result(head.state) {
            return Ok(false);
        }
        self.warnings(&head.warnings);
        self.write(json)?;
        self.write("\n")?;
        Ok(true)
    }

    /// Prints a line on standard error.
    pub fn message(&self, line: &str) {
        let _ = writeln!(io::stderr(), "{line}");
    }

    /// Returns a function that shows any text as one line of progress.
    pub fn line_writer(&self) -> impl Fn(&str) {
        |text| self.message(&clean_line(text))
    }

    pub fn warning(&self, warning: &str) {
        let label = paint(Mark::Alert, "warning:", self.stderr_colour);
        self.message(&format!("{label} {}", clean_line(warning)));
    }

    pub fn warnings(&self, warnings: &[String]) {
        for warning in warnings {
            self.warning(warning);
        }
    }

    /// Prints why a command failed, and returns its exit code.
    pub fn failure(&self, failure: &Failure) -> CliExit {
        for mistake in &failure.mistakes {
            self.error(clean(&mistake.rendered).trim_start_matches("error: "));
            self.message("");
        }
        match failure.mistakes.len() {
            0 => self.error(&clean(&failure.reason)),
            MAX_DIAGNOSTICS => {
                self.message("Only the first mistakes are listed. Nothing was started.")
            }
            count => {
                let mistakes = counted(count as u64, "mistake");
                self.message(&format!("{mistakes}. Nothing was started."));
            }
        }
        let _ = self.result(failure, String::new);
        match failure.error {
            ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::TooLarge => CliExit::Invalid,
            ErrorKind::Refused | ErrorKind::Forbidden => CliExit::Refused,
            ErrorKind::Version | ErrorKind::Trouble => CliExit::Trouble,
        }
    }

    fn error(&self, text: &str) {
        let label = paint(Mark::Bad, "error:", self.stderr_colour);
        self.message(&format!("{label} {text}"));
    }

    fn to_json(&self, value: &impl Serialize) -> anyhow::Result<String> {
        if self.is_compact_json {
            Ok(serde_json::to_string(value)?)
        } else {
            Ok(serde_json::to_string_pretty(value)?)
        }
    }
}

/// The fields of a goal's summary that are needed to forward it.
#[derive(Deserialize)]
struct SummaryHead {
    state: GoalState,
    warnings: Vec<String>,
}

impl SummaryHead {
    /// Parses only what comes before the nodes, which are the last field. An agent that is named
    /// `nodes` cuts the text at the wrong place, and all of it is then parsed.
    fn parse(json: &[u8]) -> Result<Self, Failure> {
        const NODES: &[u8] = br#","nodes":{"#;
        if let Some(end) = json.windows(NODES.len()).position(|bytes| bytes == NODES)
            && let Ok(head) = parse_reply(&[&json[..end], b"}"].concat())
        {
            return Ok(head);
        }
        parse_reply(json)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_head_of_a_summary_is_parsed_without_its_nodes() {
        let json = br#"{"state":"accepted","warnings":["w"],"nodes":{ this is never read"#;
        assert_eq!(SummaryHead::parse(json).unwrap().warnings, ["w"]);
    }

    #[test]
    fn an_agent_may_be_named_nodes() {
        let json = br#"{"state":"stale","agents":{"a":{},"nodes":{}},"warnings":[],"nodes":{}}"#;
        assert_eq!(SummaryHead::parse(json).unwrap().state, GoalState::Stale);
    }
}
