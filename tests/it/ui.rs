//! The server of the live page. `slow::page` has the page itself, in a browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use serde_json::Value;

use crate::harness::*;

/// A running `gatework ui`. Dropping it ends the process.
pub struct Ui {
    process: Child,
    /// The address that it printed, which holds its token.
    pub url: String,
}

impl Ui {
    pub fn start(repo: &Repo) -> Self {
        let mut process = repo.spawn("ui --json");
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        let started: Value = serde_json::from_str(&line).unwrap();
        Self {
            process,
            url: started["url"].as_str().unwrap().into(),
        }
    }

    /// Returns the address of a page, without the token.
    pub fn at(&self, page: &str) -> String {
        format!("{}#/{page}", self.url.split_once('#').unwrap().0)
    }

    /// Returns the host with its port.
    fn host(&self) -> &str {
        self.url.split('/').nth(2).unwrap()
    }

    fn token(&self) -> &str {
        self.url.split_once("#token=").unwrap().1
    }

    /// Sends a request whose body asks to land, and returns the whole reply.
    fn ask(&self, line: &str, headers: &str) -> String {
        let body = r#"{"do": "land"}"#;
        let mut stream = TcpStream::connect(self.host()).unwrap();
        write!(
            stream,
            "{line} HTTP/1.0\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }
}

impl Drop for Ui {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn a_request_from_anywhere_but_the_page_is_refused() {
    let repo = Repo::with_accepted_goal();
    let ui = Ui::start(&repo);
    let token = ui.token();
    let own = format!("Host: {}", ui.host());
    let bearer = format!("Authorization: Bearer {token}");
    for (headers, status) in [
        (own.clone(), "401"),
        (format!("{own}\r\n{bearer}0"), "401"),
        (format!("{own}\r\nCookie: token={token}"), "401"),
        (bearer.clone(), "403"),
        (
            format!("{}\r\n{bearer}", own.replace("127.0.0.1", "rebound.test")),
            "403",
        ),
        (
            format!("{own}\r\n{bearer}\r\nOrigin: http://127.0.0.1:1"),
            "403",
        ),
        (format!("{own}\r\n{bearer}\r\nOrigin: null"), "403"),
    ] {
        for line in [
            "GET /api/goals",
            "GET /api/goals/p/logs?node=a",
            "GET /api/goals/p/review?node=a",
            "POST /api/goals/p",
            "POST /api/queue",
        ] {
            assert_eq!(
                &ui.ask(line, &headers)[9..12],
                status,
                "{line} with {headers}"
            );
        }
    }
    assert_eq!(repo.status("p"), "accepted: a accepted");
}

#[test]
fn the_page_is_served_under_a_strict_policy_without_its_token() {
    let repo = Repo::new();
    let ui = Ui::start(&repo);
    let page = ui.ask("GET /", &format!("Host: {}", ui.host()));
    assert_contains(
        &page,
        &[
            "200 OK",
            "content-security-policy: default-src 'none'; script-src 'self';",
            "frame-ancestors 'none'",
        ],
    );
    assert!(!page.contains(ui.token()));
}

#[test]
fn the_page_can_decide_with_its_token() {
    let repo = Repo::with_accepted_goal();
    let ui = Ui::start(&repo);
    let host = ui.host();
    let token = ui.token();
    let headers = format!("Host: {host}\r\nAuthorization: Bearer {token}\r\nOrigin: http://{host}");
    assert_contains(&ui.ask("POST /api/goals/p", &headers), &["200 OK"]);
    assert_eq!(repo.status("p"), "landed: a accepted");
}

#[test]
fn a_port_that_is_taken_is_an_error() {
    let repo = Repo::new();
    let ui = Ui::start(&repo);
    let (_, port) = ui.host().split_once(':').unwrap();
    assert_contains(
        &repo.cli(&format!("ui --port {port}"), 3).err,
        &["can't listen on port"],
    );
}
