//! Finds the repository's daemon, or starts one. Many clients may do so at once: each starts a
//! daemon, and all but the one that gets the lock exit.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Context;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};

use super::{Client, Connection};
use crate::api::{ErrorKind, Failure};
use crate::daemon::Address;
use crate::workspace::LOCATION_VARIABLES;

/// Recovery may have to wait for agents and containers to end.
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn connect(client: &Client) -> Result<Option<Connection>, Failure> {
    let Some(address) = Address::read(&client.layout) else { return Ok(None) };
    let opened = tokio::time::timeout(PATIENCE, Connection::open(&address.socket)).await;
    let Ok(connection) = opened.map_err(|_| no_answer(client))? else { return Ok(None) };
    if address.repository != client.repo.common {
        let (state, other) = (client.layout.folder.display(), address.repository.display());
        let reason = format!(
            "the state folder {state} is in use by the daemon of {other}; give each repository its own"
        );
        return Err(Failure::new(ErrorKind::Trouble, reason));
    }
    Ok(Some(connection))
}

pub async fn connect_or_start(client: &Client) -> Result<Connection, Failure> {
    let (started, mut child) = (Instant::now(), None::<Child>);
    while started.elapsed() < PATIENCE {
        if let Some(connection) = connect(client).await? {
            // One that lost the race, and is slow to find out, mustn't take over later.
            let winner = Address::read(&client.layout).map(|address| address.pid);
            if let Some(mut loser) = child.filter(|child| child.id() != winner) {
                let _ = loser.kill().await;
            }
            return Ok(connection);
        }
        match &mut child {
            None if Address::is_held(&client.layout) => {}
            None if !client.may_start => {
                return Err(Failure::new(
                    ErrorKind::Trouble,
                    "the daemon is stopped, and any gatework command starts it again",
                ));
            }
            None => child = Some(start(client)?),
            Some(daemon) => match daemon.try_wait().context("can't wait for the daemon")? {
                None => {}
                // One that lost the race exits with 1.
                Some(status) if status.code().is_none_or(|code| code <= 1) => child = None,
                Some(_) => return Err(complaint(daemon).await),
            },
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Err(no_answer(client))
}

fn no_answer(client: &Client) -> Failure {
    let log = client.layout.daemon_log();
    Failure::new(
        ErrorKind::Trouble,
        format!("the daemon doesn't answer; its log is {}", log.display()),
    )
}

fn start(client: &Client) -> anyhow::Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["daemon", "--detached"]).current_dir(&client.repo.root);
    for name in LOCATION_VARIABLES {
        command.env_remove(name);
    }
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .context("can't start the daemon")
}

async fn complaint(daemon: &mut Child) -> Failure {
    let mut said = String::new();
    if let Some(stderr) = &mut daemon.stderr {
        let _ = stderr.read_to_string(&mut said).await;
    }
    let said = crate::text::clean(&said);
    Failure::new(
        ErrorKind::Trouble,
        format!("the daemon didn't start: {}", said.trim().trim_start_matches("error: ")),
    )
}
