//! A daemon that this process started, watched until it ends.

use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Client;
use gatework_core::text::clean;
use gatework_daemon::daemon::AlreadyRunning;
use gatework_git::LOCATION_VARIABLES;

/// How much of the end of its standard error is kept.
const KEPT_BYTES: usize = 4 << 10;
/// A process that the daemon left behind may keep its standard error open.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Spawned {
    pub pid: Option<u32>,
    death: watch::Receiver<Option<Death>>,
    kill: CancellationToken,
}

#[derive(Clone)]
pub struct Death {
    /// None where the system couldn't tell.
    pub status: Option<ExitStatus>,
    /// The end of its standard error, fit for a terminal.
    pub said: String,
}

impl Spawned {
    pub fn start(client: &Client) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["daemon", "--detached"])
            .current_dir(&client.repo.root);
        for name in LOCATION_VARIABLES {
            command.env_remove(name);
        }
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        client.postmortem.mark_log(&client.layout);
        let child = command.spawn().context("can't start the daemon")?;

        let (sender, death) = watch::channel(None);
        let spawned = Self {
            pid: child.id(),
            death,
            kill: CancellationToken::new(),
        };
        let kill = spawned.kill.clone();
        tokio::spawn(async move { sender.send(Some(until_dead(child, kill).await)) });
        Ok(spawned)
    }

    /// None while it lives.
    pub fn death(&self) -> Option<Death> {
        self.death.borrow().clone()
    }

    pub async fn wait(mut self) -> Option<Death> {
        self.death.wait_for(Option::is_some).await.ok()?.clone()
    }

    pub async fn kill(self) {
        self.kill.cancel();
        self.wait().await;
    }
}

impl Death {
    /// Another daemon had the lock.
    pub fn lost_the_race(&self) -> bool {
        self.code() == Some(1) && self.said.contains(&AlreadyRunning.to_string())
    }

    /// The error with which it declined to run. Starting it again would bring the same.
    pub fn refusal(&self) -> Option<&str> {
        let (_, error) = self.said.split_once("error: ")?;
        matches!(self.code(), Some(2 | 3)).then_some(error)
    }

    fn code(&self) -> Option<i32> {
        self.status?.code()
    }
}

async fn until_dead(mut child: Child, kill: CancellationToken) -> Death {
    let stderr = child.stderr.take();
    let mut said = Vec::new();
    let (ended, has_ended) = tokio::sync::oneshot::channel();
    let wait = async {
        if kill.run_until_cancelled(child.wait()).await.is_none() {
            let _ = child.start_kill();
        }
        let status = child.wait().await.ok();
        let _ = ended.send(());
        status
    };
    let read = async {
        let Some(mut stderr) = stderr else { return };
        while let Ok(1..) = stderr.read_buf(&mut said).await {
            said.drain(..said.len().saturating_sub(KEPT_BYTES));
        }
    };
    let read_for_long_enough = async {
        let give_up = async {
            let _ = has_ended.await;
            tokio::time::sleep(LAST_OUTPUT).await;
        };
        tokio::select! {
            biased;
            () = read => {}
            () = give_up => {}
        }
    };
    let (status, ()) = tokio::join!(wait, read_for_long_enough);
    Death {
        status,
        said: clean(&String::from_utf8_lossy(&said)).trim().into(),
    }
}
