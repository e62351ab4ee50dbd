//! Speaks HTTP to the repository's daemon, and starts the daemon when none is running.

mod board;
mod claim;
mod connection;
mod crash_report;
mod daemon_process;
mod json_pointer;
mod launch;
mod lines;
mod memory;
mod reaper;
mod restarts;
mod route;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use gatework_core::environment::own_environment;
use gatework_daemon::Address;
use gatework_daemon::report::Summary;
use gatework_daemon::store::StateLayout;
use gatework_daemon::wire::{ErrorKind, Failure, Submission};
use gatework_git::{NotInWorkTree, Repo};
use gatework_sandbox::agent::CALL_VARIABLE;
use hyper::Method;
use hyper::body::Incoming;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use board::BoardConnection;
pub use claim::{ClaimStreams, ClaimedCommand};
pub use connection::parse_reply;
use connection::{DAEMON_GONE, read_body, to_json};
use crash_report::CrashReporter;
pub use lines::{ReplyLines, ReplyText, parse_event};
pub use memory::MemoryClient;
pub use reaper::Reaper;
pub use restarts::RestartBudget;
pub use route::{events_route, goal_route};

/// A person's client of one repository's daemon. Each request opens a connection of its own.
pub struct Client {
    pub repo: Repo,
    pub layout: StateLayout,
    may_start_daemon: bool,
    crash_reporter: CrashReporter,
    /// The work tree's inode identifies the repository after its folder is moved.
    root_inode: Option<u64>,
}

impl Client {
    pub fn new(repo: Repo) -> Self {
        Self {
            layout: StateLayout::new(&repo.main().root, &repo.common),
            may_start_daemon: true,
            crash_reporter: CrashReporter::default(),
            root_inode: inode_of(&repo.root),
            repo,
        }
    }

    /// Makes a client for the repository that the current folder is in. An agent is refused.
    pub fn for_current_folder() -> Result<Self, Failure> {
        if is_agent() {
            return Err(Failure::new(
                ErrorKind::Forbidden,
                "this command is for people; an agent can't submit, decide or land",
            ));
        }
        Ok(Self::new(current_repository()?))
    }

    /// Makes requests fail while no daemon is running, instead of starting one.
    pub fn without_starting_daemon(mut self) -> Self {
        self.may_start_daemon = false;
        self
    }

    /// Submits a goal from this work tree, with this process's environment.
    pub async fn submit(&self, submission: Submission) -> Result<Summary, Failure> {
        parse_reply(&self.submit_for_json(submission, false).await?)
    }

    /// Does the same as [`Self::submit`], but leaves the reply unparsed.
    pub async fn submit_for_json(
        &self,
        submission: Submission,
        abridged: bool,
    ) -> Result<Bytes, Failure> {
        let submission = Submission {
            worktree: self.worktree(),
            environment: Some(own_environment()),
            ..submission
        };
        let route = format!("/v1/goals?abridged={abridged}");
        self.request_bytes(Method::POST, &route, to_json(&submission)?)
            .await
    }

    /// Returns the work tree to name in a request. JSON can't hold a path that isn't UTF-8, so
    /// such a path is left out if it is the main work tree, which is the daemon's default.
    pub fn worktree(&self) -> Option<PathBuf> {
        let is_utf8 = self.repo.root.to_str().is_some();
        if is_utf8 || self.repo.is_linked {
            Some(self.repo.root.clone())
        } else {
            None
        }
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, Failure> {
        parse_reply(&self.get_bytes(route).await?)
    }

    pub async fn get_bytes(&self, route: &str) -> Result<Bytes, Failure> {
        self.request_bytes(Method::GET, route, Vec::new()).await
    }

    pub async fn get_lines(&self, route: &str) -> Result<ReplyLines, Failure> {
        let body = self.request_stream(Method::GET, route, Vec::new()).await?;
        Ok(lines::split(body))
    }

    pub async fn get_text(&self, route: &str) -> Result<ReplyText, Failure> {
        let body = self.request_stream(Method::GET, route, Vec::new()).await?;
        Ok(ReplyText::new(body))
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        request: &impl Serialize,
    ) -> Result<T, Failure> {
        let json = to_json(request)?;
        parse_reply(&self.request_bytes(Method::POST, route, json).await?)
    }

    pub async fn post_for_lines(
        &self,
        route: &str,
        request: &impl Serialize,
    ) -> Result<ReplyLines, Failure> {
        let json = to_json(request)?;
        let body = self.request_stream(Method::POST, route, json).await?;
        Ok(lines::split(body))
    }

    /// Sends a request without starting a daemon. Returns `None` if no daemon is running.
    pub async fn if_running<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
    ) -> Result<Option<T>, Failure> {
        let Some(mut connection) = launch::connect(self).await? else {
            return Ok(None);
        };
        let Ok(reply) = connection.send(method, route, Vec::new()).await else {
            return Ok(None);
        };
        parse_reply(&read_body(reply?).await?).map(Some)
    }

    /// Says whether the last daemon was stopped on purpose. One that dies leaves its socket behind.
    pub fn daemon_was_stopped(&self) -> bool {
        let moved = self.after_move();
        let client = moved.as_ref().unwrap_or(self);
        Address::read(&client.layout).is_none_or(|address| !address.socket.exists())
    }

    /// Makes the error for a daemon that has gone, with how it died and what it printed and logged.
    pub async fn daemon_lost(&self, headline: &str) -> Failure {
        let report = self.crash_reporter.report(headline, &self.layout).await;
        Failure::new(ErrorKind::Trouble, report)
    }

    /// Returns a client for the repository's new place, if the repository was moved since this
    /// client was made. The current folder has moved along with it, so discovery finds that place.
    fn after_move(&self) -> Option<Self> {
        if inode_of(&self.repo.root) == self.root_inode {
            return None;
        }
        let mut moved = Self::new(current_repository().ok()?);
        if moved.root_inode != self.root_inode {
            return None;
        }
        moved.may_start_daemon = self.may_start_daemon;
        Some(moved)
    }

    async fn request_bytes(
        &self,
        method: Method,
        route: &str,
        body: Vec<u8>,
    ) -> Result<Bytes, Failure> {
        let read = |reply| async { read_body(reply).await.ok() };
        self.request(method, route, body, read).await
    }

    async fn request_stream(
        &self,
        method: Method,
        route: &str,
        body: Vec<u8>,
    ) -> Result<Incoming, Failure> {
        let read = |reply| async { Some(reply) };
        self.request(method, route, body, read).await
    }

    /// Sends a request and passes the reply's body to `read`, which returns `None` if that is cut
    /// off. A daemon may die at any moment, and the request is then sent again if that is safe.
    async fn request<T, F: Future<Output = Option<T>>>(
        &self,
        method: Method,
        route: &str,
        body: Vec<u8>,
        read: impl Fn(Incoming) -> F,
    ) -> Result<T, Failure> {
        let mut restarts = RestartBudget::new();
        loop {
            let mut connection = launch::connect_or_start(self).await?;
            if let Ok(reply) = connection.send(method.clone(), route, body.clone()).await
                && let Some(value) = read(reply?).await
            {
                return Ok(value);
            }
            if !is_safe_to_repeat(&method, route) {
                return Err(self.daemon_lost(DAEMON_GONE).await);
            }
            restarts.wait_before_restart(self).await?;
        }
    }
}

/// Finds the repository that the current folder is in.
pub fn current_repository() -> Result<Repo, Failure> {
    Repo::discover(Path::new(".")).map_err(|error| {
        if error.is::<NotInWorkTree>() {
            Failure::new(ErrorKind::Invalid, error.to_string())
        } else {
            error.into()
        }
    })
}

/// Says whether this process runs inside an agent's call.
fn is_agent() -> bool {
    std::env::var_os(CALL_VARIABLE).is_some()
}

fn is_safe_to_repeat(method: &Method, route: &str) -> bool {
    let is_submission = route.starts_with("/v1/goals?");
    let path = route.split('?').next().unwrap_or_default();
    let is_attachment = path.ends_with("/attach");
    method == Method::GET || is_submission || is_attachment || route.starts_with("/v1/queue")
}

fn inode_of(folder: &Path) -> Option<u64> {
    Some(folder.metadata().ok()?.ino())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_of_a_goal_makes_no_decision_safe_to_repeat() {
        let is_safe =
            |goal, action| is_safe_to_repeat(&Method::POST, &goal_route(goal, action, &[]));
        assert!(is_safe("attachments", "/attach"));
        assert!(!is_safe("attachments", "/reject"));
        assert!(!is_safe("attach", "/retry"));
    }
}
