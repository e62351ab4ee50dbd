//! Sends HTTP requests over one Unix socket, and reads and writes their JSON bodies.

use std::path::Path;

use anyhow::Context;
use bytes::Bytes;
use gatework_daemon::wire::{ErrorKind, Failure, VERSION, VERSION_HEADER};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::http::request;
use hyper::{Method, Request};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;

pub const DAEMON_GONE: &str = "the daemon went away before it answered";

pub struct DaemonConnection {
    sender: SendRequest<RequestBody>,
}

pub type RequestBody = UnsyncBoxBody<Bytes, std::io::Error>;

impl DaemonConnection {
    pub async fn open(socket: &Path) -> anyhow::Result<Self> {
        let stream = TokioIo::new(UnixStream::connect(socket).await?);
        let (sender, connection) = http1::handshake(stream).await?;
        tokio::spawn(connection);
        Ok(Self { sender })
    }

    /// Connects and waits for one answer, since a daemon that is dying still takes connections.
    pub async fn open_and_ping(socket: &Path) -> anyhow::Result<Self> {
        let mut connection = Self::open(socket).await?;
        let reply = connection.send(Method::GET, "/v1/daemon", Vec::new());
        read_body(reply.await??).await?;
        Ok(connection)
    }

    /// The outer error means that the connection failed. The inner one is the daemon's answer.
    pub async fn send(
        &mut self,
        method: Method,
        route: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Result<Incoming, Failure>> {
        let head = Request::builder().method(method).uri(route);
        self.send_request(head, request_body(body)).await
    }

    /// Does the same as [`Self::send`], for a request with its own headers or a streamed body.
    pub async fn send_request(
        &mut self,
        head: request::Builder,
        body: RequestBody,
    ) -> anyhow::Result<Result<Incoming, Failure>> {
        let request = head
            .header("host", "localhost")
            .header(VERSION_HEADER, VERSION)
            .body(body)?;
        self.sender.ready().await?;
        let reply = self.sender.send_request(request).await?;
        let status = reply.status();
        if status.is_success() {
            return Ok(Ok(reply.into_body()));
        }
        let json = reply.into_body().collect().await?.to_bytes();
        let failure = serde_json::from_slice(&json).unwrap_or_else(|_| {
            Failure::new(ErrorKind::Trouble, format!("the daemon answered {status}"))
        });
        Ok(Err(failure))
    }
}

pub fn to_json(request: &impl Serialize) -> anyhow::Result<Vec<u8>> {
    serde_json::to_vec(request).context("can't write the request")
}

pub fn json_body(request: &impl Serialize) -> anyhow::Result<RequestBody> {
    Ok(request_body(to_json(request)?))
}

pub fn empty_body() -> RequestBody {
    request_body(Vec::new())
}

fn request_body(bytes: Vec<u8>) -> RequestBody {
    Full::new(Bytes::from(bytes))
        .map_err(|never| match never {})
        .boxed_unsync()
}

pub async fn read_body(body: Incoming) -> Result<Bytes, Failure> {
    Ok(body.collect().await.context(DAEMON_GONE)?.to_bytes())
}

pub fn parse_reply<T: DeserializeOwned>(json: &[u8]) -> Result<T, Failure> {
    let reply = serde_json::from_slice(json)
        .context("can't read the daemon's answer; `gatework daemon stop` may help")?;
    Ok(reply)
}
