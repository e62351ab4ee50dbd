//! HTTP to the daemon, which is started if it isn't there.

mod board;
mod claim;
mod launch;
mod losses;
mod memory;
mod pointer;
mod postmortem;
mod spawned;
mod warden;

use std::path::{Path, PathBuf};

use anyhow::Context;
use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::SendRequest;
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

pub use board::BoardConnection;
pub use claim::{Claimed, Streams};
pub use losses::Losses;
pub use memory::MemoryClient;
use postmortem::Postmortem;
pub use warden::Reaper;

use gatework_core::environment::own_environment;
use gatework_daemon::api::{ErrorKind, Failure, VERSION, VERSION_HEADER};
use gatework_daemon::daemon::{Address, Submission};
use gatework_daemon::report::Summary;
use gatework_daemon::store::StateLayout;
use gatework_git::{NotInWorkTree, Repo};
use gatework_sandbox::agent::CALL_VARIABLE;

pub struct Client {
    pub repo: Repo,
    pub layout: StateLayout,
    /// Whether it starts the daemon where there is none.
    pub may_start: bool,
    pub postmortem: Postmortem,
    /// That of the work tree, by which it is known after a move.
    pub inode: Option<u64>,
}

pub struct Connection(SendRequest<Payload>);

type Payload = UnsyncBoxBody<Bytes, std::io::Error>;

/// A reply that is read as it comes.
pub struct Lines {
    body: Incoming,
    buffer: Vec<u8>,
    /// How many bytes have arrived.
    received: usize,
    /// How many of the first bytes are left out.
    skipped: usize,
    is_cut_off: bool,
}

const GONE: &str = "the daemon went away before it answered";

impl Client {
    pub fn new(repo: Repo) -> Self {
        let layout = StateLayout::new(&repo.main().root, &repo.common);
        let inode = inode_of(&repo.root);
        Self {
            layout,
            repo,
            may_start: true,
            postmortem: Postmortem::default(),
            inode,
        }
    }

    /// The same client at the repository's new place, if that was moved since it began. This
    /// process's own folder has moved along.
    fn after_move(&self) -> Option<Self> {
        if inode_of(&self.repo.root) == self.inode {
            return None;
        }
        let moved = Self {
            may_start: self.may_start,
            ..Self::new(repository().ok()?)
        };
        (moved.inode == self.inode).then_some(moved)
    }

    /// For the repository that the present folder is in.
    pub fn here() -> Result<Self, Failure> {
        match std::env::var_os(CALL_VARIABLE) {
            Some(_) => Err(Failure::new(
                ErrorKind::Forbidden,
                "this command is for people; an agent can't submit, decide or land",
            )),
            None => repository().map(Self::new),
        }
    }

    /// From this work tree, and with this process's environment.
    pub async fn submit(&self, submission: Submission) -> Result<Summary, Failure> {
        parse(&self.submit_for_json(submission, false).await?)
    }

    pub async fn submit_for_json(
        &self,
        submission: Submission,
        abridged: bool,
    ) -> Result<Bytes, Failure> {
        let (worktree, environment) = (self.worktree(), Some(own_environment()));
        let (route, submission) = (
            format!("/v1/goals?abridged={abridged}"),
            Submission {
                worktree,
                environment,
                ..submission
            },
        );
        self.request_whole(Method::POST, &route, json(&submission)?)
            .await
    }

    pub fn worktree(&self) -> Option<PathBuf> {
        Some(self.repo.root.clone()).filter(|root| self.repo.is_linked || root.to_str().is_some())
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T, Failure> {
        parse(&self.bytes(route).await?)
    }

    pub async fn bytes(&self, route: &str) -> Result<Bytes, Failure> {
        self.request_whole(Method::GET, route, Vec::new()).await
    }

    pub async fn lines(&self, route: &str) -> Result<Lines, Failure> {
        self.request_lines(Method::GET, route, Vec::new()).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        route: &str,
        body: &impl Serialize,
    ) -> Result<T, Failure> {
        parse(&self.request_whole(Method::POST, route, json(body)?).await?)
    }

    pub async fn post_for_lines(
        &self,
        route: &str,
        body: &impl Serialize,
    ) -> Result<Lines, Failure> {
        self.request_lines(Method::POST, route, json(body)?).await
    }

    /// None where no daemon is running.
    pub async fn if_running<T: DeserializeOwned>(
        &self,
        method: Method,
        route: &str,
    ) -> Result<Option<T>, Failure> {
        let Some(mut connection) = launch::connect(self).await? else {
            return Ok(None);
        };
        match connection.send(method, route, Vec::new()).await {
            Ok(reply) => parse(&whole(reply?).await?).map(Some),
            Err(_) => Ok(None),
        }
    }

    /// Whether the last daemon stopped in order. One that dies leaves its socket behind.
    pub fn was_stopped(&self) -> bool {
        let moved = self.after_move();
        Address::read(&moved.as_ref().unwrap_or(self).layout)
            .is_none_or(|address| !address.socket.exists())
    }

    /// The error for a daemon that has gone, with how it died and what it said and logged.
    pub async fn lost(&self, headline: &str) -> Failure {
        Failure::new(
            ErrorKind::Trouble,
            self.postmortem.report(headline, &self.layout).await,
        )
    }

    async fn request_whole(
        &self,
        method: Method,
        route: &str,
        body: Vec<u8>,
    ) -> Result<Bytes, Failure> {
        self.request(method, route, body, |reply| async {
            whole(reply).await.ok()
        })
        .await
    }

    async fn request_lines(
        &self,
        method: Method,
        route: &str,
        body: Vec<u8>,
    ) -> Result<Lines, Failure> {
        self.request(method, route, body, |reply| async {
            Some(Lines::new(reply))
        })
        .await
    }

    /// A daemon may die at any moment. Only what is safe to repeat is then sent again.
    /// `read` gives None for a reply that is cut off.
    async fn request<T, F: Future<Output = Option<T>>>(
        &self,
        method: Method,
        route: &str,
        body: Vec<u8>,
        read: impl Fn(Incoming) -> F,
    ) -> Result<T, Failure> {
        let is_safe =
            method == Method::GET || route.starts_with("/v1/goals?") || route.contains("/attach");
        let mut losses = Losses::new();
        loop {
            let mut connection = launch::connect_or_start(self).await?;
            if let Ok(reply) = connection.send(method.clone(), route, body.clone()).await
                && let Some(value) = read(reply?).await
            {
                return Ok(value);
            }
            if !is_safe {
                return Err(self.lost(GONE).await);
            }
            losses.bear(self).await?;
        }
    }
}

impl Connection {
    /// Asks something first, since a daemon that is dying still takes connections.
    pub async fn open(socket: &Path) -> anyhow::Result<Self> {
        let mut connection = Self::to(socket).await?;
        whole(
            connection
                .send(Method::GET, "/v1/daemon", Vec::new())
                .await??,
        )
        .await?;
        Ok(connection)
    }

    async fn to(socket: &Path) -> anyhow::Result<Self> {
        let stream = TokioIo::new(UnixStream::connect(socket).await?);
        let (sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// The outer error is the connection's, and the inner one the daemon's answer.
    async fn send(
        &mut self,
        method: Method,
        route: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Result<Incoming, Failure>> {
        self.exchange(Request::builder().method(method).uri(route), payload(body))
            .await
    }

    async fn exchange(
        &mut self,
        head: hyper::http::request::Builder,
        body: Payload,
    ) -> anyhow::Result<Result<Incoming, Failure>> {
        let request = head
            .header("host", "localhost")
            .header(VERSION_HEADER, VERSION)
            .body(body)?;
        self.0.ready().await?;
        let (head, body) = self.0.send_request(request).await?.into_parts();
        if head.status.is_success() {
            return Ok(Ok(body));
        }
        let unreadable = |_| {
            Failure::new(
                ErrorKind::Trouble,
                format!("the daemon answered {}", head.status),
            )
        };
        Ok(Err(serde_json::from_slice(
            &body.collect().await?.to_bytes(),
        )
        .unwrap_or_else(unreadable)))
    }
}

fn inode_of(folder: &Path) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::ino(
        &folder.metadata().ok()?,
    ))
}

fn json(body: &impl Serialize) -> anyhow::Result<Vec<u8>> {
    serde_json::to_vec(body).context("can't write the request")
}

fn payload(bytes: Vec<u8>) -> Payload {
    Full::new(Bytes::from(bytes))
        .map_err(|never| match never {})
        .boxed_unsync()
}

async fn whole(body: Incoming) -> Result<Bytes, Failure> {
    Ok(body.collect().await.context(GONE)?.to_bytes())
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Failure> {
    Ok(serde_json::from_slice(bytes)
        .context("can't read the daemon's answer; `gatework daemon stop` may help")?)
}

impl Lines {
    fn new(body: Incoming) -> Self {
        Self {
            body,
            buffer: Vec::new(),
            received: 0,
            skipped: 0,
            is_cut_off: false,
        }
    }

    /// Leaves out the first bytes, which an earlier reply has brought.
    pub fn skipping(self, skipped: usize) -> Self {
        Self { skipped, ..self }
    }

    /// How many bytes have arrived, the skipped ones included.
    pub fn received(&self) -> usize {
        self.received
    }

    /// Whether the daemon went away before the reply's end.
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    /// The next whole lines, or the rest at the end. It may be cancelled and called again.
    pub async fn next(&mut self) -> Option<String> {
        const LONGEST: usize = 1 << 20;
        let end = loop {
            match self.buffer.iter().rposition(|byte| *byte == b'\n') {
                Some(last) => break last + 1,
                None if self.buffer.len() > LONGEST => break self.buffer.len(),
                None => match self.body.frame().await {
                    Some(Ok(frame)) => {
                        let bytes = frame.into_data().unwrap_or_default();
                        let known = self.skipped.saturating_sub(self.received).min(bytes.len());
                        self.buffer.extend(&bytes[known..]);
                        self.received += bytes.len();
                    }
                    end => {
                        self.is_cut_off |= end.is_some();
                        break self.buffer.len();
                    }
                },
            }
        };
        (end > 0).then(|| String::from_utf8_lossy(&Vec::from_iter(self.buffer.drain(..end))).into())
    }
}

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// A route below a goal, with those of the parameters that are given.
pub fn goal_route(goal: &str, below: &str, parameters: &[(&str, Option<&str>)]) -> String {
    let given = parameters
        .iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", encode((*value)?))));
    format!(
        "/v1/goals/{}{below}?{}",
        encode(goal),
        Vec::from_iter(given).join("&")
    )
}

/// The repository that the present folder is in.
pub fn repository() -> Result<Repo, Failure> {
    Repo::discover(Path::new(".")).map_err(|error| {
        if error.is::<NotInWorkTree>() {
            Failure::new(ErrorKind::Invalid, error.to_string())
        } else {
            error.into()
        }
    })
}
