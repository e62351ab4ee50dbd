//! The daemon's side of a supervisor: it starts one in a call's folder, and stops it again.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gatework_core::environment::Environment;
use gatework_core::record::Digest;
use gatework_platform::kill_labelled;
use tokio_util::sync::CancellationToken;

use super::{CALL_VARIABLE, CallFolder, SUBCOMMAND};

const STOP_TIMEOUT: Duration = Duration::from_secs(25);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

impl CallFolder {
    /// Runs the folder's order under a supervisor, until the agent ends or `stop` is cancelled.
    ///
    /// The supervisor keeps the file `slot` open, so that a lock on it outlasts a daemon that is killed.
    pub async fn run(
        &self,
        environment: &Environment,
        slot: File,
        stop: &CancellationToken,
    ) -> Result<()> {
        // The supervisor inherits the lock, so the lock is held from before that process exists until
        // it ends.
        let lock = File::create(self.lock_file())?;
        lock.lock()?;
        let mut supervisor = tokio::process::Command::new(gatework_platform::running_program()?)
            .arg0("gatework")
            .arg(SUBCOMMAND)
            .arg(&self.0)
            .env_clear()
            .envs(environment)
            .stdin(lock)
            .stdout(slot)
            .stderr(Stdio::null())
            .spawn()
            .context("can't start the agent's supervisor")?;
        stop.run_until_cancelled(supervisor.wait()).await;
        let folder = self.clone();
        tokio::task::spawn_blocking(move || folder.stop()).await?;
        supervisor.wait().await?;
        Ok(())
    }

    pub fn ask_to_stop(&self) {
        let _ = fs::remove_file(self.permit_file());
    }

    /// Blocks until no process of this call is left.
    pub fn stop(&self) {
        self.ask_to_stop();
        let deadline = Instant::now() + STOP_TIMEOUT;
        if let Ok(lock) = File::open(self.lock_file()) {
            poll_until(deadline, || lock.try_lock().is_ok());
        }
        // If there is no exit record, the supervisor died before it could kill the agent.
        if self.exit().is_none() {
            let label = self.label_assignment();
            poll_until(deadline, || kill_labelled(&label) == 0);
        }
    }

    /// The value that [`CALL_VARIABLE`] has in every process of this call.
    pub(super) fn process_label(&self) -> String {
        Digest::of([self.0.as_os_str().as_encoded_bytes()]).short()
    }

    pub(super) fn label_assignment(&self) -> String {
        format!("{CALL_VARIABLE}={}", self.process_label())
    }

    fn lock_file(&self) -> PathBuf {
        self.0.join("lock")
    }
}

/// Calls `is_done` at least once, even if the deadline has passed.
fn poll_until(deadline: Instant, is_done: impl Fn() -> bool) {
    while !is_done() {
        std::thread::sleep(POLL_INTERVAL);
        if Instant::now() >= deadline {
            return;
        }
    }
}
