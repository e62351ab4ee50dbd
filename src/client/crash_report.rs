//! Describes how a daemon died, with the last lines that it printed and logged.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Mutex;
use std::time::Duration;

use gatework_core::sync::lock;
use gatework_core::text::clean;
use gatework_daemon::store::StateLayout;

use super::daemon_process::{DaemonExit, DaemonProcess};

/// A report waits this long for the exit status, since a daemon's connections close a moment
/// before its exit is known.
const EXIT_DELAY: Duration = Duration::from_secs(1);
const SHOWN_BYTES: u64 = 4 << 10;
const SHOWN_LINES: usize = 6;
/// A Rust program exits with this code after a panic.
const PANIC_CODE: i32 = 101;

/// Keeps track of the daemons that one client started. For a daemon that another process started,
/// a report can show only the log.
#[derive(Default)]
pub struct CrashReporter {
    history: Mutex<DaemonHistory>,
}

#[derive(Default)]
struct DaemonHistory {
    running: Option<DaemonProcess>,
    last_exit: Option<DaemonExit>,
    /// The log had this length when the last daemon was started.
    log_start: u64,
}

impl CrashReporter {
    /// Call this before a daemon starts, so that what earlier ones logged isn't shown as its own.
    pub fn mark_log_start(&self, layout: &StateLayout) {
        let length = layout.daemon_log().metadata().map_or(0, |log| log.len());
        lock(&self.history).log_start = length;
    }

    /// Records a daemon that has begun to answer.
    pub fn record_running(&self, daemon: DaemonProcess) {
        let mut history = lock(&self.history);
        history.running = Some(daemon);
        history.last_exit = None;
    }

    pub fn record_exit(&self, exit: DaemonExit) {
        let mut history = lock(&self.history);
        history.running = None;
        history.last_exit = Some(exit);
    }

    /// Returns the headline, followed by all that is known of the last daemon's end.
    pub async fn report(&self, headline: &str, layout: &StateLayout) -> String {
        let running = lock(&self.history).running.clone();
        if let Some(daemon) = running
            && let Ok(Some(exit)) = tokio::time::timeout(EXIT_DELAY, daemon.wait()).await
        {
            self.record_exit(exit);
        }

        let history = lock(&self.history);
        let mut text = headline.to_string();
        if let Some(exit) = &history.last_exit {
            if let Some(status) = exit.status {
                text += &format!(": it {}", describe_status(status));
            }
            text += &excerpt("It said", &exit.stderr);
        }
        let log = layout.daemon_log();
        let logged = read_log_tail(&log, history.log_start).unwrap_or_default();
        text += &excerpt("It logged", &logged);
        format!("{text}\nIts log is {}", log.display())
    }
}

fn describe_status(status: ExitStatus) -> String {
    match status.code() {
        Some(PANIC_CODE) => format!("panicked, and exited with {PANIC_CODE}"),
        Some(code) => format!("exited with {code}"),
        // The status displays as "signal: 9 (SIGKILL)", and the colon doesn't fit the sentence.
        None if status.signal().is_some() => {
            format!("was ended by {}", status.to_string().replacen(':', "", 1))
        }
        None => format!("ended with {status}"),
    }
}

/// Returns the last lines of a text under a title, or nothing if the text is blank.
fn excerpt(title: &str, text: &str) -> String {
    let lines: Vec<&str> = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    if lines.is_empty() {
        return String::new();
    }
    let last = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
    format!("\n{title}:\n  {}", last.join("\n  "))
}

/// Reads the end of what was logged after the offset `start`.
fn read_log_tail(path: &Path, start: u64) -> std::io::Result<String> {
    let length = path.metadata()?.len();
    if length == 0 {
        // A FIFO has this length too, and opening one would block.
        return Ok(String::new());
    }
    let was_rotated = length < start;
    let start = if was_rotated { 0 } else { start };
    let offset = start.max(length.saturating_sub(SHOWN_BYTES));

    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(SHOWN_BYTES).read_to_end(&mut bytes)?;
    Ok(clean(&String::from_utf8_lossy(&bytes)))
}
