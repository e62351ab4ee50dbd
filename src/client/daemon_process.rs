//! Starts a daemon as a child process, and watches it until it exits.

use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use gatework_core::text::clean;
use gatework_daemon::AlreadyRunning;
use gatework_git::LOCATION_VARIABLES;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Client;

/// Only this much of the end of the daemon's standard error is kept.
const KEPT_STDERR_BYTES: usize = 4 << 10;
/// Standard error is read for only this long after the exit, because a process that the daemon
/// left behind may keep it open.
const STDERR_GRACE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct DaemonProcess {
    pub pid: Option<u32>,
    exit: watch::Receiver<Option<DaemonExit>>,
    kill: CancellationToken,
}

#[derive(Clone)]
pub struct DaemonExit {
    /// This is `None` if the system couldn't report it.
    pub status: Option<ExitStatus>,
    /// The end of the daemon's standard error, made safe for a terminal.
    pub stderr: String,
}

impl DaemonProcess {
    pub fn start(client: &Client) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["daemon", "--detached"])
            .current_dir(&client.repo.root)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        for name in LOCATION_VARIABLES {
            command.env_remove(name);
        }
        client.crash_reporter.mark_log_start(&client.layout);
        let child = command.spawn().context("can't start the daemon")?;

        let (sender, exit) = watch::channel(None);
        let process = Self {
            pid: child.id(),
            exit,
            kill: CancellationToken::new(),
        };
        let kill = process.kill.clone();
        tokio::spawn(async move { sender.send(Some(watch_until_exit(child, kill).await)) });
        Ok(process)
    }

    /// Returns `None` while the daemon is running.
    pub fn try_wait(&self) -> Option<DaemonExit> {
        self.exit.borrow().clone()
    }

    pub async fn wait(mut self) -> Option<DaemonExit> {
        self.exit.wait_for(Option::is_some).await.ok()?.clone()
    }

    pub async fn kill(self) {
        self.kill.cancel();
        self.wait().await;
    }
}

impl DaemonExit {
    /// Says whether the daemon exited because another one held the repository's lock.
    pub fn was_already_running(&self) -> bool {
        self.code() == Some(1) && self.stderr.contains(&AlreadyRunning.to_string())
    }

    /// Returns the error with which the daemon refused to start. Another start would meet it again.
    pub fn startup_error(&self) -> Option<&str> {
        if !matches!(self.code(), Some(2 | 3)) {
            return None;
        }
        let (_, error) = self.stderr.split_once("error: ")?;
        Some(error)
    }

    fn code(&self) -> Option<i32> {
        self.status?.code()
    }
}

async fn watch_until_exit(mut child: Child, kill: CancellationToken) -> DaemonExit {
    let pipe = child.stderr.take();
    let exited = CancellationToken::new();
    let wait = async {
        if kill.run_until_cancelled(child.wait()).await.is_none() {
            let _ = child.start_kill();
        }
        let status = child.wait().await.ok();
        exited.cancel();
        status
    };
    let (status, stderr) = tokio::join!(wait, read_stderr_tail(pipe, &exited));
    DaemonExit {
        status,
        stderr: clean(&String::from_utf8_lossy(&stderr)).trim().into(),
    }
}

async fn read_stderr_tail(pipe: Option<ChildStderr>, exited: &CancellationToken) -> Vec<u8> {
    let mut tail = Vec::new();
    let Some(mut pipe) = pipe else {
        return tail;
    };
    let read = async {
        while let Ok(1..) = pipe.read_buf(&mut tail).await {
            tail.drain(..tail.len().saturating_sub(KEPT_STDERR_BYTES));
        }
    };
    let give_up = async {
        exited.cancelled().await;
        tokio::time::sleep(STDERR_GRACE).await;
    };
    tokio::select! {
        biased;
        () = read => {}
        () = give_up => {}
    }
    tail
}
