//! Printing. A reader that goes away, as `head` does, is no error.

use std::io::{ErrorKind as IoErrorKind, IsTerminal, Write};

use serde::{Deserialize, Serialize};

use super::{CliExit, CommandResult};
use crate::client::parse;
use gatework_core::record::GoalState;
use gatework_core::text::{clean, clean_line, counted};
use gatework_daemon::api::{ErrorKind, Failure};
use gatework_daemon::report::text::{Mark, paint};

pub struct Out {
    pub json: bool,
    /// The JSON is for a program, and so on one line.
    pub is_compact: bool,
    /// For standard output, and for standard error.
    pub colour: bool,
    pub colour_aside: bool,
}

impl Out {
    pub fn new(json: bool) -> Self {
        let wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self {
            json,
            is_compact: json && !std::io::stdout().is_terminal(),
            colour: wanted && console::colors_enabled(),
            colour_aside: wanted && console::colors_enabled_stderr(),
        }
    }

    /// False once nobody reads any more.
    pub fn write(&self, bytes: impl AsRef<[u8]>) -> Result<bool, Failure> {
        let mut stdout = std::io::stdout().lock();
        match stdout
            .write_all(bytes.as_ref())
            .and_then(|()| stdout.flush())
        {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == IoErrorKind::BrokenPipe => Ok(false),
            Err(error) => Err(Failure::new(
                ErrorKind::Trouble,
                format!("can't write the result: {error}"),
            )),
        }
    }

    /// Prints the value with `--json`, and else the text.
    pub fn result(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> CommandResult {
        let written = match (self.json, self.is_compact) {
            (false, _) => Ok(text()),
            (_, true) => serde_json::to_string(value).map(|json| json + "\n"),
            (_, false) => serde_json::to_string_pretty(value).map(|json| json + "\n"),
        };
        self.write(written.map_err(anyhow::Error::from)?)?;
        Ok(CliExit::Done)
    }

    /// Prints a goal as the daemon wrote it, if that will do. Reading a large one takes longer than all else.
    pub fn forward(
        &self,
        json: &[u8],
        is_due: impl Fn(GoalState) -> bool,
    ) -> Result<bool, Failure> {
        #[derive(Deserialize)]
        struct Head {
            state: GoalState,
            warnings: Vec<String>,
        }
        // The nodes come last, unless that is an agent's name too.
        const NODES: &[u8] = br#","nodes":{"#;
        let head = || {
            let end = json.windows(NODES.len()).position(|bytes| bytes == NODES);
            let short = end.and_then(|end| parse(&[&json[..end], b"}"].concat()).ok());
            short.map_or_else(|| parse::<Head>(json), Ok)
        };
        let head = self.is_compact.then(head).transpose()?;
        let Some(head) = head.filter(|head| is_due(head.state)) else {
            return Ok(false);
        };
        self.warnings(&head.warnings);
        self.write(json)
            .and_then(|_| self.write("\n"))
            .map(|_| true)
    }

    pub fn aside(&self, line: &str) {
        let _ = writeln!(std::io::stderr(), "{line}");
    }

    pub fn warnings(&self, warnings: &[String]) {
        for warning in warnings {
            self.aside(&format!(
                "{} {}",
                paint(Mark::Alert, "warning:", self.colour_aside),
                clean_line(warning)
            ));
        }
    }

    pub fn failure(&self, failure: &Failure) -> CliExit {
        let error =
            |text: &str| format!("{} {text}", paint(Mark::Bad, "error:", self.colour_aside));
        for mistake in &failure.mistakes {
            self.aside(&error(
                clean(&mistake.rendered).trim_start_matches("error: "),
            ));
            self.aside("");
        }
        match failure.mistakes.len() {
            0 => self.aside(&error(&clean(&failure.reason))),
            gatework_core::pipeline::MAX_LISTED => {
                self.aside("Only the first mistakes are listed. Nothing was started.")
            }
            count => self.aside(&format!(
                "{}. Nothing was started.",
                counted(count as u64, "mistake")
            )),
        }
        let _ = self.result(failure, String::new);
        match failure.error {
            ErrorKind::Invalid | ErrorKind::NotFound | ErrorKind::TooLarge => CliExit::Invalid,
            ErrorKind::Refused | ErrorKind::Forbidden => CliExit::Refused,
            ErrorKind::Version | ErrorKind::Trouble => CliExit::Trouble,
        }
    }
}
