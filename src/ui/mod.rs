//! Serves the live page to a browser on the loopback address. The server is an ordinary client of
//! the daemon.

mod files;
mod guard;
mod review;
mod routes;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::middleware::from_fn_with_state;
use gatework_core::secrets::new_token;
use tokio::net::TcpListener;

use crate::client::{Client, MemoryClient};

pub struct PageServer {
    listener: TcpListener,
    state: Arc<PageState>,
}

struct PageState {
    /// This client never starts the daemon, so that an open page doesn't undo `daemon stop`.
    reader: Client,
    /// This client sends a person's decisions, and starts the daemon for them if need be.
    writer: Client,
    memory: MemoryClient,
    port: u16,
    token: String,
}

impl PageServer {
    /// Port 0 stands for any port that is free.
    pub async fn bind(client: Client, port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .await
            .with_context(|| format!("can't listen on port {port}"))?;
        let state = Arc::new(PageState {
            writer: Client::new(client.repo.clone()),
            reader: client.without_starting_daemon(),
            memory: MemoryClient::default(),
            port: listener.local_addr()?.port(),
            token: new_token()?,
        });
        Ok(Self { listener, state })
    }

    /// The token is in the fragment, because a browser sends that nowhere by itself.
    pub fn url(&self) -> String {
        let PageState { port, token, .. } = &*self.state;
        format!("http://127.0.0.1:{port}/#token={token}")
    }

    pub async fn serve(self) -> Result<()> {
        let require_token = from_fn_with_state(self.state.clone(), guard::require_token);
        let require_own_origin = from_fn_with_state(self.state.clone(), guard::require_own_origin);
        let router = files::router()
            .merge(routes::router().layer(require_token))
            .layer(require_own_origin)
            .with_state(self.state);
        Ok(axum::serve(self.listener, router).await?)
    }
}
