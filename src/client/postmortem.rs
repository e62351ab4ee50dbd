//! Says how the daemon died, and what it said and logged.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Mutex;
use std::time::Duration;

use super::spawned::{Death, Spawned};
use gatework_core::sync::lock;
use gatework_core::text::clean;
use gatework_daemon::store::StateLayout;

/// A daemon's connections close a moment before its exit is known.
const EXIT_DELAY: Duration = Duration::from_secs(1);
const SHOWN_BYTES: u64 = 4 << 10;
const SHOWN_LINES: usize = 6;
/// What a Rust program exits with after a panic.
const PANIC_CODE: i32 = 101;

/// What a client knows of the daemons that it started. Of any other, it has only the log.
#[derive(Default)]
pub struct Postmortem(Mutex<Known>);

#[derive(Default)]
struct Known {
    serving: Option<Spawned>,
    last_death: Option<Death>,
    /// The log's length when the last daemon was started.
    log_start: u64,
}

impl Postmortem {
    /// Call it before a daemon starts, so that what earlier ones logged isn't shown as its own.
    pub(super) fn mark_log(&self, layout: &StateLayout) {
        lock(&self.0).log_start = layout.daemon_log().metadata().map_or(0, |log| log.len());
    }

    /// For a daemon that has begun to answer.
    pub(super) fn follow(&self, daemon: Spawned) {
        let mut known = lock(&self.0);
        known.serving = Some(daemon);
        known.last_death = None;
    }

    pub(super) fn record(&self, death: Death) {
        let mut known = lock(&self.0);
        known.serving = None;
        known.last_death = Some(death);
    }

    /// The headline, with all that is known after it.
    pub(super) async fn report(&self, headline: &str, layout: &StateLayout) -> String {
        let serving = lock(&self.0).serving.clone();
        if let Some(daemon) = serving
            && let Ok(Some(death)) = tokio::time::timeout(EXIT_DELAY, daemon.wait()).await
        {
            self.record(death);
        }
        let known = lock(&self.0);
        let mut text = headline.to_string();
        if let Some(death) = &known.last_death {
            text.extend(
                death
                    .status
                    .map(|status| format!(": it {}", how_it_ended(status))),
            );
            text += &excerpt("It said", &death.said);
        }
        let log = layout.daemon_log();
        text += &excerpt(
            "It logged",
            &tail(&log, known.log_start).unwrap_or_default(),
        );
        format!("{text}\nIts log is {}", log.display())
    }
}

fn how_it_ended(status: ExitStatus) -> String {
    match status.code() {
        Some(PANIC_CODE) => format!("panicked, and exited with {PANIC_CODE}"),
        Some(code) => format!("exited with {code}"),
        // This reads as in "signal: 9 (SIGKILL)".
        None if status.signal().is_some() => {
            format!("was ended by {}", status.to_string().replacen(':', "", 1))
        }
        None => format!("ended with {status}"),
    }
}

fn excerpt(title: &str, text: &str) -> String {
    let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
    if lines.is_empty() {
        return String::new();
    }
    let last = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
    format!("\n{title}:\n  {}", last.join("\n  "))
}

/// The end of what follows `start`. A file that has become shorter than that was rotated.
fn tail(path: &Path, start: u64) -> std::io::Result<String> {
    let length = path.metadata()?.len();
    if length == 0 {
        // Also a FIFO, which mustn't be opened.
        return Ok(String::new());
    }
    let start = if start > length { 0 } else { start };
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(
        start.max(length.saturating_sub(SHOWN_BYTES)),
    ))?;
    let mut bytes = Vec::new();
    file.take(SHOWN_BYTES).read_to_end(&mut bytes)?;
    Ok(clean(&String::from_utf8_lossy(&bytes)))
}
