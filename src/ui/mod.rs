//! The live page: a client of the daemon that serves a browser on loopback.

mod guard;
mod routes;

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Router, middleware};
use tokio::net::TcpListener;

use crate::client::{Client, MemoryClient};

macro_rules! scripts {
    ($($name:literal),*) => { [$((concat!("/", $name), "text/javascript; charset=utf-8", include_str!(concat!("page/", $name)))),*] };
}

pub struct Server {
    listener: TcpListener,
    site: Arc<Site>,
}

struct Site {
    /// For looking, so that an open page doesn't undo `daemon stop`.
    client: Client,
    /// For deciding.
    starter: Client,
    memory: MemoryClient,
    port: u16,
    token: String,
}

impl Server {
    /// With port 0, any that is free.
    pub async fn bind(client: Client, port: u16) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("can't listen on port {port}"))?;
        let (port, token) = (
            listener.local_addr()?.port(),
            gatework_core::secrets::new_token()?,
        );
        Ok(Self {
            listener,
            site: Arc::new(Site {
                starter: Client::new(client.repo.clone()),
                client: Client {
                    may_start: false,
                    ..client
                },
                memory: MemoryClient::default(),
                port,
                token,
            }),
        })
    }

    /// The token is in the fragment, which a browser sends nowhere by itself.
    pub fn url(&self) -> String {
        format!(
            "http://127.0.0.1:{}/#token={}",
            self.site.port, self.site.token
        )
    }

    pub async fn serve(self) -> Result<()> {
        let styles = [
            ("/report.css", gatework_daemon::report::STYLE),
            ("/page.css", include_str!("page/page.css")),
        ];
        let scripts = scripts![
            "app.js",
            "api.js",
            "dom.js",
            "actions.js",
            "home.js",
            "goal.js",
            "graph.js",
            "layout.js",
            "timeline.js",
            "node.js",
            "board.js",
            "memory.js",
            "spend.js"
        ];
        let files = [
            (
                "/",
                "text/html; charset=utf-8",
                include_str!("page/index.html"),
            ),
            ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
        ];
        let files = files
            .into_iter()
            .chain(styles.map(|(path, text)| (path, "text/css; charset=utf-8", text)))
            .chain(scripts);
        let page = files.fold(Router::new(), |page, (path, kind, text)| {
            page.route(
                path,
                get(move || async move { ([(CONTENT_TYPE, kind)], text) }),
            )
        });
        let data = routes::all().layer(middleware::from_fn_with_state(
            self.site.clone(),
            guard::token,
        ));
        let router = page.merge(data).layer(middleware::from_fn_with_state(
            self.site.clone(),
            guard::origin,
        ));
        Ok(axum::serve(self.listener, router.with_state(self.site)).await?)
    }
}
