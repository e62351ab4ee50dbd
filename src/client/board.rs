//! The way to a goal's board: an agent's socket and token, or a person's daemon.

use std::path::PathBuf;

use anyhow::Context;
use hyper::body::Incoming;
use hyper::{Method, Request};

use super::{Client, Connection, GONE, Payload, encode, goal_route, launch, parse, payload, whole};
use gatework_core::board::{self, BoardReply};
use gatework_daemon::api::{ErrorKind, Failure, Goals};
use gatework_sandbox::agent::{SOCKET_VARIABLE, TOKEN_VARIABLE, note_lost_daemon};

pub enum BoardConnection {
    Agent {
        socket: PathBuf,
        token: String,
        goal: Option<String>,
    },
    Person {
        client: Client,
        goal: String,
    },
}

impl BoardConnection {
    /// None outside an attempt. The daemon refuses a `goal` that isn't the agent's own.
    pub fn of_agent(goal: Option<String>) -> Option<Self> {
        let (socket, token) = (
            std::env::var_os(SOCKET_VARIABLE)?.into(),
            std::env::var(TOKEN_VARIABLE).unwrap_or_default(),
        );
        Some(Self::Agent {
            socket,
            token,
            goal,
        })
    }

    /// A person needn't name the goal where only one can be meant.
    pub async fn find(goal: Option<String>) -> Result<Self, Failure> {
        if let Some(door) = Self::of_agent(goal.clone()) {
            return Ok(door);
        }
        let client = Client::here()?;
        if let Some(goal) = goal {
            return Ok(Self::Person { client, goal });
        }
        let mut goals = client.get::<Goals>("/v1/goals?closed=2").await?.goals;
        if goals.len() > 1 {
            goals.retain(|goal| goal.state.is_open());
        }
        match &goals[..] {
            [only] => Ok(Self::Person {
                goal: only.id.clone(),
                client,
            }),
            _ => Err(Failure::new(
                ErrorKind::Invalid,
                "name the goal with --goal; `gatework status` lists them",
            )),
        }
    }

    pub async fn ask(&self, request: &board::BoardRequest) -> Result<BoardReply, Failure> {
        let body = serde_json::to_vec(request).context("can't write the request")?;
        self.json(Method::POST, "/board", "", payload(body)).await
    }

    pub(super) async fn json<T: serde::de::DeserializeOwned>(
        &self,
        method: Method,
        below: &str,
        query: &str,
        body: Payload,
    ) -> Result<T, Failure> {
        parse(
            &whole(self.send(method, below, query, body).await?)
                .await
                .map_err(|failure| self.noted(failure))?,
        )
    }

    pub(super) async fn send(
        &self,
        method: Method,
        below: &str,
        query: &str,
        body: Payload,
    ) -> Result<Incoming, Failure> {
        let head = Request::builder().method(method);
        let sent = async {
            let (mut connection, head) = match self {
                Self::Agent {
                    socket,
                    token,
                    goal,
                } => {
                    let goal = goal
                        .as_ref()
                        .map(|goal| format!("goal={}&", encode(goal)))
                        .unwrap_or_default();
                    let head = head
                        .uri(format!("/v1{below}?{goal}{query}"))
                        .header("authorization", format!("Bearer {}", encode(token)));
                    (
                        Connection::to(socket)
                            .await
                            .context("the daemon is gone; exit, and this uses no attempt")?,
                        head,
                    )
                }
                Self::Person { client, goal } => (
                    launch::connect_or_start(client).await?,
                    head.uri(goal_route(goal, below, &[]) + query),
                ),
            };
            match (connection.exchange(head, body).await, self) {
                (Err(_), Self::Person { client, .. }) => Err(client.lost(GONE).await),
                (exchanged, _) => exchanged.context(GONE)?,
            }
        };
        sent.await.map_err(|failure| self.noted(failure))
    }

    /// So that the next daemon doesn't hold it against the agent.
    pub(super) fn noted(&self, failure: Failure) -> Failure {
        if failure.error == ErrorKind::Trouble && matches!(self, Self::Agent { .. }) {
            note_lost_daemon();
        }
        failure
    }
}
