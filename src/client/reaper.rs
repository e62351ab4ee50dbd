//! Kills what a claimed command started, when the process that holds the claim ends.
//!
//! A claim ends with its holder, so nothing that runs under the claim may outlive the holder. The
//! reaper is a separate process that waits on a pipe, which closes however the holder ends. It then
//! kills every process that has a certain variable in its environment.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use gatework_platform::kill_labelled;

/// A process may fork while others are being killed, so killing is repeated up to this many times.
const MAX_KILL_ROUNDS: u32 = 100;

/// The handle of a reaper process. Dropping it makes the reaper kill, and waits until it has.
pub struct Reaper {
    child: Child,
    /// The reaper kills the processes that have this variable set to 1. Each reaper has a variable
    /// of its own, since claims nest.
    pub variable: String,
}

impl Reaper {
    pub const SUBCOMMAND: &str = "__reaper";

    pub fn start() -> Result<Self> {
        let variable = format!("GATEWORK_CLAIM_{:016X}", fastrand::u64(..));
        let gatework = std::env::current_exe().context("can't find gatework's own file")?;
        let child = Command::new(gatework)
            .args([Self::SUBCOMMAND, &variable])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("can't start the process that cleans up after the command")?;
        Ok(Self { child, variable })
    }

    /// Lets the reaper exit without killing anything.
    pub fn disarm(mut self) {
        if let Some(pipe) = &mut self.child.stdin {
            let _ = pipe.write_all(b".");
        }
    }

    /// Runs as the reaper process.
    pub fn serve(variable: &str) {
        let is_disarmed = std::io::stdin().read_exact(&mut [0]).is_ok();
        if is_disarmed {
            return;
        }
        let label = format!("{variable}=1");
        for _ in 0..MAX_KILL_ROUNDS {
            if kill_labelled(&label) == 0 {
                break;
            }
        }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.child.wait();
    }
}
