//! Reaches a repository's daemon directly: its process, its socket and its event stream.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;

use super::Repo;

/// The daemon's answer to a request.
pub struct HttpReply {
    pub status: u16,
    /// It is null if the body is not JSON.
    pub body: Value,
}

impl Repo {
    /// Returns the output of `daemon status`, which starts no daemon.
    pub fn daemon_status(&self) -> Value {
        self.json("daemon status", 0)
    }

    /// Starts the daemon with the present variables, unless one is running.
    pub fn start_daemon(&self) {
        self.cli("status", 0);
    }

    /// Kills the daemon with SIGKILL. The next command that needs one starts another.
    pub fn kill_daemon(&self) {
        self.sh(&format!("kill -9 {}", self.daemon_status()["pid"]));
    }

    /// Returns the path of the running daemon's socket.
    pub fn socket(&self) -> PathBuf {
        self.daemon_status()["socket"].as_str().unwrap().into()
    }

    /// Opens a connection to the running daemon.
    pub fn connect(&self) -> UnixStream {
        let stream = UnixStream::connect(self.socket()).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        stream
    }

    /// Sends a request, and leaves the reply unread. `head` is the method and the path, and may
    /// go on with a header on each further line.
    pub fn send(&self, head: &str, body: &str) -> UnixStream {
        let mut lines = head.lines();
        let mut request = format!("{} HTTP/1.0\r\n", lines.next().unwrap());
        for header in lines {
            request += &format!("{header}\r\n");
        }
        request += &format!("Content-Length: {}\r\n\r\n{body}", body.len());

        let mut stream = self.connect();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    /// Like `send`, but reads the reply.
    pub fn http(&self, head: &str, body: &str) -> HttpReply {
        let mut reply = String::new();
        self.send(head, body).read_to_string(&mut reply).unwrap();
        let status = reply.split(' ').nth(1).unwrap().parse().unwrap();
        let (_, body) = reply.split_once("\r\n\r\n").unwrap();
        HttpReply {
            status,
            body: serde_json::from_str(body).unwrap_or_default(),
        }
    }
}

/// The events that the daemon sends in reply to `GET /v1/events`.
pub struct EventStream {
    lines: Lines<BufReader<UnixStream>>,
}

impl EventStream {
    /// Opens the stream with this request.
    pub fn open(repo: &Repo, head: &str) -> Self {
        Self {
            lines: BufReader::new(repo.send(head, "")).lines(),
        }
    }

    /// Opens the stream after the latest event of the goal `p`.
    pub fn from_now(repo: &Repo) -> Self {
        let after = &repo.json("status p", 0)["last_event"];
        Self::open(repo, &format!("GET /v1/events?after={after}"))
    }

    /// Returns the next event that is awaited.
    #[track_caller]
    pub fn wait_for(&mut self, is_awaited: impl Fn(&Value) -> bool) -> Value {
        // A quiet stream still sends lines to stay alive, so the read's time-out is not enough.
        for line in self.lines.by_ref().take(500) {
            if let Some(data) = line.unwrap().strip_prefix("data: ")
                && let Ok(event) = serde_json::from_str(data)
                && is_awaited(&event)
            {
                return event;
            }
        }
        panic!("the event never came");
    }
}
