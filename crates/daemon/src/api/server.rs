//! Serves the routes, so that no client can hold the daemon up or leave a command half done.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderValue, Method};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::UnixListener;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::{board, routes};
use crate::wire::{ErrorKind, Failure, VERSION, VERSION_HEADER};
use crate::{Daemon, DaemonInstance, RequestError};

const MAX_REQUEST_BYTES: usize = 4 << 20;
/// A client may take this long to send its request, and a stopping daemon waits as long for requests.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves until the daemon is asked to stop, then stops it.
pub async fn serve(daemon: Arc<Daemon>, people: UnixListener, agents: UnixListener) -> Result<()> {
    let requests = TaskTracker::new();
    let finish = |routes: Router<Arc<Daemon>>, kind: ErrorKind, reason: &'static str| {
        let missing = move || async move { Failure::new(kind, reason) };
        routes
            .fallback(missing)
            .method_not_allowed_fallback(missing)
            .layer(DefaultBodyLimit::disable())
            .layer(from_fn_with_state(
                (daemon.clone(), requests.clone()),
                guard,
            ))
            .with_state(daemon.clone())
    };
    let all = finish(
        routes(),
        ErrorKind::NotFound,
        "there is no such route; GET /v1/openapi.json lists them",
    );
    let board = finish(
        board::routes("/v1").route("/v1/memory", axum::routing::post(board::recall)),
        ErrorKind::Forbidden,
        "an agent's socket serves only /v1/board and /v1/memory",
    );
    let agents_socket = daemon.instance.agents_socket();
    let accept_both = async {
        tokio::join!(
            accept(people, &daemon.instance.address.socket, all),
            accept(agents, &agents_socket, board)
        )
    };
    daemon
        .lifetime
        .stopping
        .run_until_cancelled(accept_both)
        .await;
    requests.close();
    let _ = timeout(CLIENT_TIMEOUT, requests.wait()).await;
    daemon.stop().await;
    Ok(())
}

async fn accept(mut listener: UnixListener, socket: &Path, router: Router) {
    loop {
        match timeout(Duration::from_secs(10), listener.accept()).await {
            Ok(Ok((stream, _))) => {
                let mut http = hyper::server::conn::http1::Builder::new();
                // A request that has arrived whole is carried out, even if its sender has gone.
                http.half_close(true)
                    .timer(TokioTimer::new())
                    .header_read_timeout(CLIENT_TIMEOUT);
                tokio::spawn(http.serve_connection(
                    TokioIo::new(stream),
                    TowerToHyperService::new(router.clone()),
                ));
            }
            Ok(Err(error)) => {
                tracing::warn!("can't accept a client: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            // Something may have cleaned up the temporary folder.
            Err(_) if !socket.exists() => {
                listener = DaemonInstance::listen(socket).unwrap_or(listener)
            }
            Err(_) => {}
        }
    }
}

async fn guard(
    State((daemon, requests)): State<(Arc<Daemon>, TaskTracker)>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match read_whole(request).await {
        Err(failure) => failure.into_response(),
        Ok(_) if !daemon.keep_address() => Failure::from(RequestError::stopping()).into_response(),
        Ok(request) => {
            let busy = daemon.lifetime.keep_awake();
            // The request gets a task of its own, so that a client who hangs up cancels nothing.
            let handled = requests
                .spawn(async move {
                    let _busy = busy;
                    next.run(request).await
                })
                .await;
            handled.unwrap_or_else(|error| {
                Failure::new(ErrorKind::Trouble, format!("a bug in gatework: {error}"))
                    .into_response()
            })
        }
    };
    response
        .headers_mut()
        .insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
    response
}

/// Reads the whole request before anything is done about it.
async fn read_whole(request: Request) -> Result<Request, Failure> {
    let (parts, body) = request.into_parts();
    // Any version may ask after the daemon and stop it, since that is the way out.
    if let Some(theirs) = parts
        .headers
        .get(VERSION_HEADER)
        .filter(|theirs| *theirs != VERSION)
        && !parts.uri.path().starts_with("/v1/daemon")
    {
        let theirs = theirs.to_str().unwrap_or("unknown");
        let advice = "run `gatework daemon stop` and try again; no finished work is lost";
        return Err(Failure::new(
            ErrorKind::Version,
            format!("the daemon is gatework {VERSION} and this client is {theirs}: {advice}"),
        ));
    }
    // The output of a `fetch` goes to the disk as it comes.
    if parts.method == Method::PUT {
        return Ok(Request::from_parts(parts, body));
    }
    let too_large = || {
        Failure::new(
            ErrorKind::TooLarge,
            format!("a request may have {} MiB at most", MAX_REQUEST_BYTES >> 20),
        )
    };
    if body.size_hint().lower() > MAX_REQUEST_BYTES as u64 {
        // A client that is cut off while it sends may never read the reply.
        let mut chunks = body.into_data_stream();
        let drain =
            async { while let Some(Ok(_)) = futures_util::StreamExt::next(&mut chunks).await {} };
        let _ = timeout(Duration::from_millis(500), drain).await;
        return Err(too_large());
    }
    let bytes = timeout(CLIENT_TIMEOUT, to_bytes(body, MAX_REQUEST_BYTES)).await;
    let bytes = bytes.map_err(|_| {
        Failure::new(
            ErrorKind::Invalid,
            "the request's body didn't arrive in time",
        )
    })?;
    Ok(Request::from_parts(
        parts,
        Body::from(bytes.map_err(|_| too_large())?),
    ))
}
