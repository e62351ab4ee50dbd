//! Finds the repository's daemon, or starts one. Many clients may do so at once: each starts a
//! daemon, and all but the one that gets the lock exit.

use std::time::{Duration, Instant};

use super::losses::Losses;
use super::spawned::Spawned;
use super::{Client, Connection};
use gatework_daemon::api::{ErrorKind, Failure};
use gatework_daemon::daemon::Address;

/// Recovery may have to wait for agents and containers to end.
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn connect(client: &Client) -> Result<Option<Connection>, Failure> {
    let moved = client.after_move();
    let client = moved.as_ref().unwrap_or(client);
    let Some(address) = Address::read(&client.layout) else {
        return Ok(None);
    };
    let opened = tokio::time::timeout(PATIENCE, Connection::open(&address.socket)).await;
    let Ok(connection) = opened.map_err(|_| no_answer(client))? else {
        return Ok(None);
    };
    // A daemon whose repository was moved has written its address again before it answered.
    let address = Address::read(&client.layout).unwrap_or(address);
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
    let moved = client.after_move();
    let client = moved.as_ref().unwrap_or(client);
    let started = Instant::now();
    let mut losses = Losses::new();
    let mut has_died = false;
    let mut own: Option<Spawned> = None;
    while started.elapsed() < PATIENCE {
        if let Some(connection) = connect(client).await? {
            let winner = Address::read(&client.layout).map(|address| address.pid);
            match own {
                Some(daemon) if daemon.pid == winner => client.postmortem.follow(daemon),
                // One that lost the race, and is slow to find out, mustn't take over later.
                Some(loser) => loser.kill().await,
                None => {}
            }
            return Ok(connection);
        }
        match own.as_ref().map(Spawned::death) {
            None if Address::is_held(&client.layout) => {}
            None if !client.may_start => {
                return Err(Failure::new(
                    ErrorKind::Trouble,
                    "the daemon is stopped, and any gatework command starts it again",
                ));
            }
            None => own = Some(Spawned::start(client)?),
            Some(None) => {}
            Some(Some(death)) if death.lost_the_race() => own = None,
            Some(Some(death)) => {
                if let Some(refusal) = death.refusal() {
                    let reason = format!("the daemon didn't start: {refusal}");
                    if has_died {
                        // That death may be the cause.
                        return Err(client
                            .lost(&format!("{reason}\nThe one before it died"))
                            .await);
                    }
                    return Err(Failure::new(ErrorKind::Trouble, reason));
                }
                own = None;
                has_died = true;
                client.postmortem.record(death);
                losses.bear(client).await?;
            }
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
