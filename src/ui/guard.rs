//! Refuses requests that don't come from the page itself. Other users, agents and any open web page
//! can all reach the loopback address.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use gatework_core::record::Digest;
use gatework_daemon::wire::{ErrorKind, Failure};

use super::PageState;

const CONTENT_SECURITY_POLICY: &str = "\
    default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const SECURITY_HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Refuses a request from another origin, and adds the security headers to every response.
pub(super) async fn require_own_origin(
    State(state): State<Arc<PageState>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = if is_own_origin(request.headers(), state.port) {
        next.run(request).await
    } else {
        let port = state.port;
        let reason = format!("this answers only its own page, at 127.0.0.1:{port}");
        Failure::new(ErrorKind::Forbidden, reason).into_response()
    };
    let headers = response.headers_mut();
    for (name, value) in SECURITY_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// The token isn't a cookie, because a browser would send that to this machine's other ports too.
pub(super) async fn require_token(
    State(state): State<Arc<PageState>>,
    request: Request,
    next: Next,
) -> Response {
    if has_token(request.headers(), &state.token) {
        return next.run(request).await;
    }
    let reason = "open the address that `gatework ui` printed, with its token";
    let failure = Failure::new(ErrorKind::Forbidden, reason);
    (StatusCode::UNAUTHORIZED, failure).into_response()
}

/// Any other host name that leads here is DNS rebinding, and any other origin is another site.
fn is_own_origin(headers: &HeaderMap, own_port: u16) -> bool {
    let Some(host) = headers.get(HOST).and_then(|host| host.to_str().ok()) else {
        return false;
    };
    let (name, port) = host.rsplit_once(':').unwrap_or((host, "80"));
    let is_own_host = matches!(name, "127.0.0.1" | "localhost") && port == own_port.to_string();
    let own_origin = format!("http://{host}");
    let origin = headers.get(ORIGIN);
    is_own_host && origin.is_none_or(|origin| *origin == own_origin)
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let given = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    // Hashes are compared, so that the time of the comparison reveals nothing of the token.
    given.is_some_and(|given| Digest::of([given]) == Digest::of([token]))
}
