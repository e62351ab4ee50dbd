//! Finds the repository's daemon, or starts one. Many clients may do so at once: each starts a
//! daemon, and all but the one that gets the lock exit.

use std::time::{Duration, Instant};

use gatework_daemon::Address;
use gatework_daemon::wire::{ErrorKind, Failure};

use super::Client;
use super::connection::DaemonConnection;
use super::daemon_process::{DaemonExit, DaemonProcess};
use super::restarts::RestartBudget;

/// A daemon may take this long to answer, because its recovery waits for agents and containers
/// to end.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub async fn connect_or_start(client: &Client) -> Result<DaemonConnection, Failure> {
    let moved = client.after_move();
    let client = moved.as_ref().unwrap_or(client);
    let started = Instant::now();
    let mut launcher = DaemonLauncher::new(client);
    while started.elapsed() < ANSWER_TIMEOUT {
        if let Some(connection) = connect(client).await? {
            launcher.finish().await;
            return Ok(connection);
        }
        launcher.keep_starting().await?;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Err(no_answer(client))
}

/// Returns `None` if no daemon is running.
pub async fn connect(client: &Client) -> Result<Option<DaemonConnection>, Failure> {
    let moved = client.after_move();
    let client = moved.as_ref().unwrap_or(client);
    let Some(address) = Address::read(&client.layout) else {
        return Ok(None);
    };
    let opening = DaemonConnection::open_and_ping(&address.socket);
    let connection = match tokio::time::timeout(ANSWER_TIMEOUT, opening).await {
        Ok(Ok(connection)) => connection,
        Ok(Err(_)) => return Ok(None),
        Err(_) => return Err(no_answer(client)),
    };

    // A daemon whose repository was moved has written its address again before it answered.
    let address = Address::read(&client.layout).unwrap_or(address);
    if address.repository != client.repo.common {
        let reason = format!(
            "the state folder {} is in use by the daemon of {}; give each repository its own",
            client.layout.folder.display(),
            address.repository.display()
        );
        return Err(Failure::new(ErrorKind::Trouble, reason));
    }
    Ok(Some(connection))
}

/// Starts daemons for one client, one at a time, until some daemon answers.
struct DaemonLauncher<'a> {
    client: &'a Client,
    child: Option<DaemonProcess>,
    restarts: RestartBudget,
    has_seen_crash: bool,
}

impl<'a> DaemonLauncher<'a> {
    fn new(client: &'a Client) -> Self {
        Self {
            client,
            child: None,
            restarts: RestartBudget::new(),
            has_seen_crash: false,
        }
    }

    /// Takes one step towards a running daemon. It is called whenever no daemon answers.
    async fn keep_starting(&mut self) -> Result<(), Failure> {
        let Some(child) = &self.child else {
            return self.start_if_none_is_starting();
        };
        let Some(exit) = child.try_wait() else {
            return Ok(());
        };
        self.child = None;
        self.handle_exit(exit).await
    }

    fn start_if_none_is_starting(&mut self) -> Result<(), Failure> {
        if Address::is_held(&self.client.layout) {
            return Ok(());
        }
        if !self.client.may_start_daemon {
            return Err(Failure::new(
                ErrorKind::Trouble,
                "the daemon is stopped, and any gatework command starts it again",
            ));
        }
        self.child = Some(DaemonProcess::start(self.client)?);
        Ok(())
    }

    async fn handle_exit(&mut self, exit: DaemonExit) -> Result<(), Failure> {
        if exit.was_already_running() {
            return Ok(());
        }
        if let Some(error) = exit.startup_error() {
            let reason = format!("the daemon didn't start: {error}");
            if self.has_seen_crash {
                // The earlier crash may be the cause of this error, so both are reported.
                let headline = format!("{reason}\nThe one before it died");
                return Err(self.client.daemon_lost(&headline).await);
            }
            return Err(Failure::new(ErrorKind::Trouble, reason));
        }
        self.has_seen_crash = true;
        self.client.crash_reporter.record_exit(exit);
        self.restarts.wait_before_restart(self.client).await
    }

    /// Deals with this client's child, once some daemon has answered.
    async fn finish(self) {
        let Some(child) = self.child else {
            return;
        };
        let answering = Address::read(&self.client.layout).map(|address| address.pid);
        if child.pid == answering {
            self.client.crash_reporter.record_running(child);
        } else {
            // A child that hasn't yet found the lock taken could otherwise take over later.
            child.kill().await;
        }
    }
}

fn no_answer(client: &Client) -> Failure {
    let log = client.layout.daemon_log();
    Failure::new(
        ErrorKind::Trouble,
        format!("the daemon doesn't answer; its log is {}", log.display()),
    )
}
