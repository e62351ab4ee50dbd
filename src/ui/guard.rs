//! Who may ask. Other users, agents and any web page that is open can all reach loopback.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Site;
use gatework_core::record::Digest;
use gatework_daemon::api::{ErrorKind, Failure};

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Another name that leads here is DNS rebinding, and another origin is another site's page.
pub async fn origin(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let mut response = match is_own(request.headers(), site.port) {
        true => next.run(request).await,
        false => Failure::new(
            ErrorKind::Forbidden,
            format!("this answers only its own page, at 127.0.0.1:{}", site.port),
        )
        .into_response(),
    };
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

fn is_own(headers: &HeaderMap, own_port: u16) -> bool {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or("?"));
    header(HOST).is_some_and(|host| {
        let (name, port) = host.rsplit_once(':').unwrap_or((host, "80"));
        matches!(name, "127.0.0.1" | "localhost")
            && port == own_port.to_string()
            && header(ORIGIN).is_none_or(|origin| origin.strip_prefix("http://") == Some(host))
    })
}

/// Not a cookie, which a browser would send to every other port of this machine too.
pub async fn token(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let given = request
        .headers()
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    // Hashed, so that the time of the comparison tells nothing.
    match given.is_some_and(|given| Digest::of([given]) == Digest::of([&site.token])) {
        true => next.run(request).await,
        false => (
            StatusCode::UNAUTHORIZED,
            Failure::new(
                ErrorKind::Forbidden,
                "open the address that `gatework ui` printed, with its token",
            ),
        )
            .into_response(),
    }
}
