//! Opens the proxy's connections to the outside, through the user's own proxy and with their certificates.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use gatework_core::environment::{CERTIFICATES, Environment};
use gatework_core::hosts::HostRule;
use http_body_util::Empty;
use hyper::body::{Body, Incoming};
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Response, Uri};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::SocksV5;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower_service::Service;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Upstream {
    user_proxies: Matcher,
    environment: Environment,
    /// Reading the certificates takes a while, and most calls never need them.
    tls: OnceLock<TlsConnector>,
}

impl Upstream {
    pub fn new(environment: Environment) -> Self {
        let variable = |name: &str| {
            let spellings = [name.to_lowercase(), name.to_string()];
            let mut values = spellings.iter().filter_map(|name| environment.get(name));
            let value = values.find(|value| !value.is_empty());
            value.cloned().unwrap_or_default()
        };
        let user_proxies = Matcher::builder()
            .all(variable("ALL_PROXY"))
            .http(variable("HTTP_PROXY"))
            .https(variable("HTTPS_PROXY"))
            .no(variable("NO_PROXY"))
            .build();
        Self {
            user_proxies,
            environment,
            tls: OnceLock::new(),
        }
    }

    /// Returns a stream of bytes to the host and port of the address.
    pub async fn tunnel(&self, to: &Uri) -> Result<Box<dyn Stream>> {
        let connect = async {
            match self.user_proxy_for(to) {
                None => connect_directly(to).await,
                Some(proxy) if is_socks(&proxy) => socks_tunnel(&proxy, to).await,
                Some(proxy) => self.http_tunnel(&proxy, to).await,
            }
        };
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
        connected.context("the connection timed out")?
    }

    /// Sends a request whose address is absolute.
    pub async fn send(&self, mut request: Request<Incoming>) -> Result<Response<Incoming>> {
        let to = request.uri().clone();
        let host = match to.port() {
            Some(port) => format!("{}:{port}", to.host().unwrap_or_default()),
            None => to.host().unwrap_or_default().into(),
        };
        request.headers_mut().insert(HOST, host.parse()?);

        // An HTTP proxy takes a request that isn't encrypted as it is, and may allow no tunnel for it.
        if !is_encrypted(&to)
            && let Some(proxy) = self.user_proxy_for(&to).filter(|proxy| !is_socks(proxy))
        {
            log_in(&proxy, &mut request);
            return exchange(self.connect_to_proxy(&proxy).await?, request).await;
        }
        let stream = self.encrypt_if_asked(self.tunnel(&to).await?, &to).await?;
        let path = to.path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() = path.parse()?;
        exchange(stream, request).await
    }

    fn user_proxy_for(&self, to: &Uri) -> Option<Intercept> {
        if host_of(to).is_localhost() {
            return None;
        }
        self.user_proxies.intercept(to)
    }

    async fn connect_to_proxy(&self, proxy: &Intercept) -> Result<Box<dyn Stream>> {
        let connected = connect_directly(proxy.uri()).await;
        let stream = connected.context("your own proxy doesn't answer")?;
        self.encrypt_if_asked(stream, proxy.uri()).await
    }

    async fn http_tunnel(&self, proxy: &Intercept, to: &Uri) -> Result<Box<dyn Stream>> {
        let authority = host_of(to).to_string();
        let mut request = Request::connect(&authority)
            .header(HOST, &authority)
            .body(Empty::<Bytes>::new())?;
        log_in(proxy, &mut request);
        let response = exchange(self.connect_to_proxy(proxy).await?, request).await?;
        let status = response.status();
        ensure!(status.is_success(), "your own proxy answered {status}");
        Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await?)))
    }

    async fn encrypt_if_asked(&self, stream: Box<dyn Stream>, to: &Uri) -> Result<Box<dyn Stream>> {
        if !is_encrypted(to) {
            return Ok(stream);
        }
        let name = ServerName::try_from(bare_host(to).to_string())?;
        let tls = match self.tls.get() {
            Some(tls) => tls,
            None => {
                let made = tls_connector(&self.environment)?;
                self.tls.get_or_init(|| made)
            }
        };
        Ok(Box::new(tls.connect(name, stream).await?))
    }
}

/// Returns the host of an address with its port, which may be the scheme's.
pub fn host_of(address: &Uri) -> HostRule {
    HostRule::new(bare_host(address), Some(port_of(address)))
}

/// An IPv6 address comes without its brackets.
fn bare_host(address: &Uri) -> &str {
    address.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn port_of(address: &Uri) -> u16 {
    let usual = if is_encrypted(address) { 443 } else { 80 };
    address.port_u16().unwrap_or(usual)
}

fn is_encrypted(address: &Uri) -> bool {
    address.scheme_str() == Some("https")
}

fn is_socks(proxy: &Intercept) -> bool {
    let scheme = proxy.uri().scheme_str();
    scheme.is_some_and(|scheme| scheme.starts_with("socks"))
}

fn log_in<B>(proxy: &Intercept, request: &mut Request<B>) {
    if let Some(login) = proxy.basic_auth() {
        let headers = request.headers_mut();
        headers.insert(PROXY_AUTHORIZATION, login.clone());
    }
}

async fn connect_directly(to: &Uri) -> Result<Box<dyn Stream>> {
    let stream = TcpStream::connect((bare_host(to), port_of(to))).await?;
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

async fn socks_tunnel(proxy: &Intercept, to: &Uri) -> Result<Box<dyn Stream>> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    let mut socks = SocksV5::new(proxy.uri().clone(), connector);
    if let Some((user, password)) = proxy.raw_auth() {
        socks = socks.with_auth(user.into(), password.into());
    }
    let with_port: Uri = format!("http://{}", host_of(to)).parse()?;
    let connected = socks.call(with_port).await;
    let stream = connected.map_err(|error| anyhow!("your own proxy failed: {error}"))?;
    Ok(Box::new(stream.into_inner()))
}

/// Sends one request on a connection of its own, which ends with the response.
async fn exchange<B>(stream: Box<dyn Stream>, request: Request<B>) -> Result<Response<Incoming>>
where
    B: Body + Send + 'static,
    B::Data: Send,
    B::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
        .preserve_header_case(true)
        .handshake(TokioIo::new(stream))
        .await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender.send_request(request).await?)
}

/// Trusts the system's certificates, and those that the user's variables name.
fn tls_connector(environment: &Environment) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(load_native_certs().certs);
    let mut paths: Vec<&Path> = CERTIFICATES
        .iter()
        .filter_map(|name| environment.get(*name).map(Path::new))
        .collect();
    paths.sort();
    paths.dedup();
    for path in paths {
        let loaded = if path.is_dir() {
            load_certs_from_paths(None, Some(path))
        } else {
            load_certs_from_paths(Some(path), None)
        };
        roots.add_parsable_certificates(loaded.certs);
    }
    #[allow(
        deprecated,
        reason = "gatework's other clients use ring too, which needs no CMake"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
