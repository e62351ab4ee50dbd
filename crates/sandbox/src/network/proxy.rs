//! The HTTP proxy that decides which hosts a confined command reaches.

use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use gatework_core::environment::{CERTIFICATES, Environment, PROXIES};
use gatework_core::hosts::{HostRule, line_that_allows};
use gatework_core::sync::lock;
use gatework_platform::ShortPath;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::header::{PROXY_AUTHORIZATION, UPGRADE};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::net::UnixListener;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::upstream::{Upstream, host_of};
use super::{ModelRoute, SOCKET_NAME};

/// Later hosts are refused all the same, but aren't listed.
const MAX_LISTED_REFUSALS: usize = 50;
const MAX_HOST_CHARS: usize = 260;
/// Accepting fails while this process has no file descriptor left.
const RETRY_ACCEPT_AFTER: Duration = Duration::from_millis(50);

type Reply = Response<Either<Incoming, Full<Bytes>>>;

/// What a proxy allows. It holds keys, so it travels only in the environment.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProxySettings {
    pub hosts: Vec<HostRule>,
    pub model: Option<ModelRoute>,
    /// The variables that name the user's own proxy and certificates.
    upstream: Environment,
}

impl ProxySettings {
    /// Takes the user's own proxy and certificates from `environment`.
    pub fn new(hosts: Vec<HostRule>, model: Option<ModelRoute>, environment: &Environment) -> Self {
        let mut upstream = environment.clone();
        upstream.retain(|name, _| [PROXIES, CERTIFICATES].concat().contains(&name.as_str()));
        Self {
            hosts,
            model,
            upstream,
        }
    }
}

/// A proxy that is serving. Dropping it ends all its connections.
pub struct NetworkProxy {
    server: Arc<ProxyServer>,
    _stop_when_dropped: DropGuard,
}

struct ProxyServer {
    hosts: Vec<HostRule>,
    model: Option<ModelRoute>,
    upstream: Upstream,
    refused: Mutex<Vec<String>>,
    stop: CancellationToken,
}

impl NetworkProxy {
    /// Listens on a socket in this folder, in the present runtime. Whoever can enter the folder may
    /// connect, since a sandbox may run as another user.
    pub fn start(folder: &Path, settings: ProxySettings) -> Result<Self> {
        let listener = listen_in(folder).context("can't start the network proxy")?;
        let stop = CancellationToken::new();
        let server = Arc::new(ProxyServer {
            hosts: settings.hosts,
            model: settings.model,
            upstream: Upstream::new(settings.upstream),
            refused: Mutex::default(),
            stop: stop.clone(),
        });
        server.spawn(server.clone().accept(listener));
        Ok(Self {
            server,
            _stop_when_dropped: stop.drop_guard(),
        })
    }

    /// The hosts that were refused so far, each as `hosts` would list it. They are text from the
    /// confined command, and may hold a secret.
    pub fn refused_hosts(&self) -> Vec<String> {
        lock(&self.server.refused).clone()
    }
}

fn listen_in(folder: &Path) -> Result<UnixListener> {
    // The folder's own path may be longer than the address of a socket can be.
    let short_path = ShortPath::to(folder)?;
    let socket = short_path.join(SOCKET_NAME);
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket)?;
    fs::set_permissions(&socket, Permissions::from_mode(0o666))?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    Ok(listener)
}

impl ProxyServer {
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    async fn accept(self: Arc<Self>, listener: UnixListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(RETRY_ACCEPT_AFTER).await;
                continue;
            };
            let server = self.clone();
            let service = service_fn(move |request| server.clone().answer(request));
            let connection = hyper::server::conn::http1::Builder::new()
                .preserve_header_case(true)
                .serve_connection(TokioIo::new(stream), service)
                .with_upgrades();
            self.spawn(async {
                // A client may hang up at any time.
                let _ = connection.await;
            });
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Reply, Infallible> {
        let reply = if request.uri().host().is_none() {
            self.ask_model(request).await
        } else if !self.allows(request.uri()) {
            Ok(self.refuse(request.uri()))
        } else if request.method() == Method::CONNECT {
            self.open_tunnel(request).await
        } else {
            self.pass_on(request).await
        };
        Ok(reply.unwrap_or_else(|error| {
            let text = format!("gatework's proxy couldn't get through: {error:#}");
            text_reply(StatusCode::BAD_GATEWAY, text)
        }))
    }

    fn allows(&self, address: &Uri) -> bool {
        let wanted = host_of(address);
        self.hosts.iter().any(|rule| rule.allows(&wanted))
    }

    fn refuse(&self, address: &Uri) -> Reply {
        let wanted = host_of(address);
        let has_usual_port = matches!(wanted.port(), Some(80 | 443));
        // The host stays as it was written, so that a secret in it can still be found and masked.
        let mut host = format!("{:.MAX_HOST_CHARS$}", address.host().unwrap_or_default());
        if !wanted.is_remote_name() || !has_usual_port {
            host += &format!(":{}", wanted.port().unwrap_or_default());
        }
        let text = format!(
            "gatework doesn't let this process reach {host}. A person can allow it with `{}`.",
            line_that_allows(std::slice::from_ref(&host))
        );
        let mut refused = lock(&self.refused);
        if refused.len() < MAX_LISTED_REFUSALS && !refused.contains(&host) {
            refused.push(host);
        }
        text_reply(StatusCode::FORBIDDEN, text)
    }

    async fn open_tunnel(&self, request: Request<Incoming>) -> Result<Reply> {
        // The user's proxy for HTTPS is the one for tunnels.
        let to = format!("https://{}", host_of(request.uri())).parse()?;
        let mut outer = self.upstream.tunnel(&to).await?;
        self.spawn(async move {
            if let Ok(inner) = hyper::upgrade::on(request).await {
                let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(inner), &mut outer).await;
            }
        });
        Ok(Response::new(Either::Right(Full::default())))
    }

    async fn pass_on(&self, mut request: Request<Incoming>) -> Result<Reply> {
        request.headers_mut().remove(PROXY_AUTHORIZATION);
        request.headers_mut().remove("proxy-connection");
        Ok(self.upstream.send(request).await?.map(Either::Left))
    }

    /// A request that names no host is addressed to the proxy itself, as the model's base URL.
    async fn ask_model(&self, mut request: Request<Incoming>) -> Result<Reply> {
        let Some(model) = &self.model else {
            return Ok(text_reply(StatusCode::NOT_FOUND, "This is a proxy.".into()));
        };
        // On this status, Codex goes on with plain requests in place of a WebSocket.
        if request.headers().contains_key(UPGRADE) {
            let text = "gatework's proxy takes only plain requests for the model.";
            return Ok(text_reply(StatusCode::UPGRADE_REQUIRED, text.into()));
        }
        let real = model.real_uri(request.uri())?;
        // Any other status would be taken for an outage, and waited out.
        if let Err(error) = model.add_keys(real.path(), request.headers_mut()).await {
            return Ok(text_reply(StatusCode::UNAUTHORIZED, format!("{error:#}")));
        }
        *request.uri_mut() = real;
        self.pass_on(request).await
    }
}

fn text_reply(status: StatusCode, text: String) -> Reply {
    let mut reply = Response::new(Either::Right(Full::from(text + "\n")));
    *reply.status_mut() = status;
    reply
}
