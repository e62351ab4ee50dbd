//! Sends one request: follows redirects, asks conditionally, and obeys rate limits. It gives a token
//! only to the server that the token is for.

mod cache;
mod rate_limit;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use ureq::http::{HeaderMap, Method, Request, Response};
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use url::{Origin, Url};

use crate::{ForgeError, ForgeErrorKind, Result};
use cache::ReplyCache;
use rate_limit::RateLimit;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// This counts redirects, and waits for a rate limit.
const MAX_TRIES: usize = 8;
/// Of a longer reply, such as a log, only the end is kept.
const MAX_REPLY_BYTES: usize = 16 << 20;

pub(crate) struct Transport {
    agent: ureq::Agent,
    cache: ReplyCache,
    rate_limit: RateLimit,
}

pub(crate) struct Credentials {
    pub origin: Origin,
    pub headers: Vec<(&'static str, String)>,
}

pub(crate) struct Reply {
    pub status: u16,
    pub body: String,
    /// This is the header that leads to other pages.
    pub link: Option<String>,
}

impl Transport {
    pub fn new(folder: Option<&Path>) -> Self {
        Self {
            agent: http_agent(),
            cache: ReplyCache::open(folder),
            rate_limit: RateLimit::open(folder),
        }
    }

    /// Any status but that of an outage or a rate limit is a reply.
    pub fn send(
        &self,
        method: &Method,
        url: &Url,
        credentials: Option<&Credentials>,
        body: Option<&Value>,
    ) -> Result<Reply> {
        let mut url = url.clone();
        let is_get = method == Method::GET;
        for _ in 0..MAX_TRIES {
            self.rate_limit.wait(url.authority())?;
            let cached = self.cache.get(&url).filter(|_| is_get);
            let mut request = Request::builder().method(method).uri(url.as_str());
            let own = credentials.filter(|credentials| credentials.origin == url.origin());
            for (name, value) in own.iter().flat_map(|credentials| &credentials.headers) {
                request = request.header(*name, value);
            }
            if let Some(cached) = &cached {
                request = request.header("if-none-match", &cached.etag);
            }
            let (headers, reply) = self.exchange(request, body).map_err(|error| {
                unavailable(format!("can't reach {}: {error}", url.authority()))
            })?;

            if self.rate_limit.heed(&headers, &reply) {
                continue;
            }
            match (reply.status, cached, header(&headers, "location")) {
                (304, Some(cached), _) => return Ok(cached.into_reply()),
                (301..=303 | 307 | 308, _, Some(location)) if is_get || reply.status >= 307 => {
                    url = url
                        .join(location)
                        .map_err(|error| unavailable(error.to_string()))?;
                }
                (408 | 500.., ..) => {
                    let host = url.authority();
                    return Err(unavailable(format!(
                        "{host} answers with the error {}",
                        reply.status
                    )));
                }
                _ => {
                    // An address on another server may be signed, and is not asked for twice.
                    if let Some(etag) = header(&headers, "etag")
                        && is_get
                        && own.is_some()
                    {
                        self.cache.put(&url, etag, &reply);
                    }
                    return Ok(reply);
                }
            }
        }
        let host = url.authority();
        Err(ForgeError::new(
            ForgeErrorKind::RateLimited,
            format!("{host} keeps putting a request off"),
        ))
    }

    fn exchange(
        &self,
        request: ureq::http::request::Builder,
        body: Option<&Value>,
    ) -> std::result::Result<(HeaderMap, Reply), ureq::Error> {
        let response: Response<ureq::Body> = match body {
            Some(json) => {
                let request = request.header("content-type", "application/json");
                self.agent.run(request.body(json.to_string())?)?
            }
            None => self.agent.run(request.body(())?)?,
        };
        let (head, body) = response.into_parts();
        let reply = Reply {
            status: head.status.as_u16(),
            body: read_end(body.into_reader())?,
            link: header(&head.headers, "link").map(String::from),
        };
        Ok((head.headers, reply))
    }
}

impl Reply {
    pub fn next_page(&self) -> Option<&str> {
        let mut links = self
            .link
            .as_deref()?
            .split('<')
            .filter_map(|link| link.split_once('>'));
        let (address, _) = links.find(|(_, about)| about.contains("rel=\"next\""))?;
        Some(address)
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn unavailable(reason: String) -> ForgeError {
    ForgeError::new(ForgeErrorKind::Unavailable, reason)
}

fn read_end(mut body: impl Read) -> std::io::Result<String> {
    let mut bytes = Vec::new();
    while body
        .by_ref()
        .take(MAX_REPLY_BYTES as u64)
        .read_to_end(&mut bytes)?
        > 0
    {
        bytes.drain(..bytes.len().saturating_sub(MAX_REPLY_BYTES));
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn http_agent() -> ureq::Agent {
    let certificates = rustls_native_certs::load_native_certs().certs;
    let roots = certificates
        .iter()
        .map(|root| Certificate::from_der(root).to_owned());
    #[allow(
        deprecated,
        reason = "ring needs no CMake, and the rest of gatework uses it too"
    )]
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(roots))
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("gatework/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(REQUEST_TIMEOUT));
    config.build().new_agent()
}
