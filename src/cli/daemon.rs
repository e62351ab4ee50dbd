//! `daemon`, `daemon status` and `daemon stop`.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};
use hyper::Method;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::prelude::*;

use super::{CliExit, Client, CommandResult, Out, repository};
use gatework_daemon::api;
use gatework_daemon::store::StateLayout;
use gatework_daemon::wire::{DaemonInfo, ErrorKind, Failure};
use gatework_daemon::{Address, AlreadyRunning, Daemon, DaemonInstance, limit_heaps};
use gatework_git::Repo;

/// The log and two older ones, each of about this size.
const LOG_BYTES: usize = 2 << 20;

pub fn run(detached: bool) -> CommandResult {
    if detached {
        detach();
    }
    let Client {
        repo, mut layout, ..
    } = Client::new(repository()?);
    let repo = repo.main();
    layout.create()?;
    let instance = DaemonInstance::claim(&repo, &layout).map_err(|error| {
        match error.is::<AlreadyRunning>() {
            true => Failure::new(ErrorKind::Refused, error.to_string()),
            false => error.into(),
        }
    })?;
    start_logging(&layout, detached);
    std::env::set_current_dir("/").context("can't leave the repository's folder")?;
    limit_heaps();
    let runtime = tokio::runtime::Runtime::new().context("can't start the daemon")?;
    let served = runtime.block_on(serve(repo, layout, instance));
    runtime.shutdown_timeout(Duration::from_secs(1));
    Ok(served.map(|()| CliExit::Done)?)
}

async fn serve(repo: Repo, layout: StateLayout, instance: DaemonInstance) -> Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    // Before recovery, which may start agents.
    let agents = DaemonInstance::listen(&instance.agents_socket())?;
    let daemon = Daemon::start(repo, layout, instance).await?;
    let (listener, stopping) = (
        DaemonInstance::listen(&daemon.instance.address.socket)?,
        daemon.lifetime.stopping.clone(),
    );
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {} _ = interrupt.recv() => {} }
        stopping.cancel();
    });
    tracing::info!(
        "gatework {} listens on {}",
        gatework_daemon::wire::VERSION,
        daemon.instance.address.socket.display()
    );
    api::serve(daemon, listener, agents).await
}

/// Leaves the client's terminal, and lets go of any pipe or lock that the client had inherited.
fn detach() {
    let _ = rustix::process::setsid();
    let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let inherited =
        Vec::from_iter(open.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok()));
    for fd in inherited
        .into_iter()
        .filter(|fd| *fd > 2 && std::fs::symlink_metadata(format!("/dev/fd/{fd}")).is_ok())
    {
        // SAFETY: the descriptor is open, and nothing in this process has taken or opened it.
        unsafe { rustix::io::close(fd) };
    }
}

fn start_logging(layout: &StateLayout, detached: bool) {
    let limit = ContentLimit::BytesSurpassed(LOG_BYTES);
    let file = FileRotate::new(
        layout.daemon_log(),
        AppendCount::new(2),
        limit,
        Compression::None,
        None,
    );
    let writer = Mutex::new(file).and(std::io::stderr.with_filter(move |_| !detached));
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(writer)
        .log_internal_errors(false);
    let own = Targets::new().with_target("gatework", tracing::Level::INFO);
    tracing_subscriber::registry().with(lines).with(own).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

pub async fn status(out: &Out, client: &Client) -> CommandResult {
    let info = client
        .if_running(Method::GET, "/v1/daemon")
        .await?
        .unwrap_or_else(|| not_running(client));
    out.result(&info, || match (&info.pid, &info.socket, &info.version) {
        (Some(pid), Some(socket), Some(version)) => {
            format!(
                "running: gatework {version}, pid {pid}\nsocket:  {socket}\nstate:   {}\n",
                info.state_dir
            )
        }
        _ => "not running\n".into(),
    })
}

/// Returns once the daemon has ended. One that is still starting is waited for, and then stopped.
pub async fn stop(out: &Out, client: &Client) -> CommandResult {
    let (started, mut stopped) = (Instant::now(), None::<DaemonInfo>);
    let is_another = |stopped: &DaemonInfo| {
        Address::read(&client.layout).map(|address| address.pid) != stopped.pid
    };
    while Address::is_held(&client.layout) && !stopped.as_ref().is_some_and(is_another) {
        if stopped.is_none() {
            stopped = client.if_running(Method::POST, "/v1/daemon/stop").await?;
        }
        if started.elapsed() > Duration::from_secs(90) {
            return Err(Failure::new(
                ErrorKind::Trouble,
                "the daemon has not stopped after 90s",
            ));
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    out.result(&not_running(client), || {
        if stopped.is_some() {
            "stopped\n"
        } else {
            "not running\n"
        }
        .into()
    })
}

fn not_running(client: &Client) -> DaemonInfo {
    DaemonInfo {
        running: false,
        pid: None,
        socket: None,
        version: None,
        state_dir: client.layout.folder.display().to_string(),
    }
}
