//! Sends requests to a goal's board. An agent uses the socket and token of its call, and a person
//! uses the daemon's ordinary socket.

use std::path::PathBuf;

use anyhow::Context;
use gatework_daemon::wire::{BoardReply, BoardRequest, ErrorKind, Failure, GoalList};
use gatework_sandbox::agent::{SOCKET_VARIABLE, TOKEN_VARIABLE, note_lost_daemon};
use hyper::body::Incoming;
use hyper::http::request;
use hyper::{Method, Request};
use serde::de::DeserializeOwned;

use super::connection::{
    DAEMON_GONE, DaemonConnection, RequestBody, json_body, parse_reply, read_body,
};
use super::route::{goal_route, percent_encode};
use super::{Client, launch};

pub enum BoardConnection {
    Agent(AgentConnection),
    Person { client: Client, goal: String },
}

pub struct AgentConnection {
    socket: PathBuf,
    token: String,
    /// The goal that the agent named, if any. The daemon refuses one that isn't the agent's own.
    goal: Option<String>,
}

impl BoardConnection {
    /// Connects as an agent inside an attempt, and as a person elsewhere. A person needn't name
    /// the goal if only one can be meant.
    pub async fn find(goal: Option<String>) -> Result<Self, Failure> {
        if let Some(agent) = AgentConnection::from_environment(goal.clone()) {
            return Ok(Self::Agent(agent));
        }
        let client = Client::for_current_folder()?;
        let goal = match goal {
            Some(goal) => goal,
            None => only_goal(&client).await?,
        };
        Ok(Self::Person { client, goal })
    }

    /// Returns `None` unless this process runs inside an agent's attempt.
    pub fn of_agent() -> Option<Self> {
        AgentConnection::from_environment(None).map(Self::Agent)
    }

    pub async fn ask(&self, request: &BoardRequest) -> Result<BoardReply, Failure> {
        self.send_for_json(Method::POST, "/board", "", json_body(request)?)
            .await
    }

    pub(super) async fn send_for_json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        query: &str,
        body: RequestBody,
    ) -> Result<T, Failure> {
        let reply = self.send(method, path, query, body).await?;
        let json = read_body(reply)
            .await
            .map_err(|failure| self.note_if_trouble(failure))?;
        parse_reply(&json)
    }

    /// Sends a request, whose `path` is relative to the goal's route.
    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        query: &str,
        body: RequestBody,
    ) -> Result<Incoming, Failure> {
        let head = Request::builder().method(method);
        match self {
            Self::Agent(agent) => agent
                .send(head, path, query, body)
                .await
                .map_err(|failure| self.note_if_trouble(failure)),
            Self::Person { client, goal } => {
                let head = head.uri(goal_route(goal, path, &[]) + query);
                let mut connection = launch::connect_or_start(client).await?;
                match connection.send_request(head, body).await {
                    Ok(reply) => reply,
                    Err(_) => Err(client.daemon_lost(DAEMON_GONE).await),
                }
            }
        }
    }

    /// Leaves a note if an agent met trouble with the daemon, so that the next daemon doesn't
    /// count the attempt against the agent. Returns the failure unchanged.
    pub(super) fn note_if_trouble(&self, failure: Failure) -> Failure {
        if failure.error == ErrorKind::Trouble && matches!(self, Self::Agent(_)) {
            note_lost_daemon();
        }
        failure
    }
}

impl AgentConnection {
    fn from_environment(goal: Option<String>) -> Option<Self> {
        Some(Self {
            socket: std::env::var_os(SOCKET_VARIABLE)?.into(),
            token: std::env::var(TOKEN_VARIABLE).unwrap_or_default(),
            goal,
        })
    }

    async fn send(
        &self,
        head: request::Builder,
        path: &str,
        query: &str,
        body: RequestBody,
    ) -> Result<Incoming, Failure> {
        let route = match &self.goal {
            Some(goal) => format!("/v1{path}?goal={}&{query}", percent_encode(goal)),
            None => format!("/v1{path}?{query}"),
        };
        let authorization = format!("Bearer {}", percent_encode(&self.token));
        let head = head.uri(route).header("authorization", authorization);
        let mut connection = DaemonConnection::open(&self.socket)
            .await
            .context("the daemon is gone; exit, and this uses no attempt")?;
        let reply = connection.send_request(head, body).await;
        reply.context(DAEMON_GONE)?
    }
}

/// Returns the id of the repository's only goal, or else of its only open goal.
async fn only_goal(client: &Client) -> Result<String, Failure> {
    let mut goals = client.get::<GoalList>("/v1/goals?closed=2").await?.goals;
    if goals.len() > 1 {
        goals.retain(|goal| goal.state.is_open() && goal.verifies.is_none());
    }
    match &goals[..] {
        [only] => Ok(only.id.clone()),
        _ => Err(Failure::new(
            ErrorKind::Invalid,
            "name the goal with --goal; `gatework status` lists them",
        )),
    }
}
