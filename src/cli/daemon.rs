//! `daemon`, `daemon status` and `daemon stop`.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gatework_core::environment::own_environment;
use gatework_daemon::store::StateLayout;
use gatework_daemon::wire::{DaemonInfo, ErrorKind, Failure, VERSION};
use gatework_daemon::{Address, AlreadyRunning, Daemon, DaemonInstance, api};
use gatework_git::Repo;
use hyper::Method;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::prelude::*;

use super::daemon_log::DaemonLog;
use super::{CliExit, CommandResult, Printer};
use crate::client::{Client, current_repository};

const STOP_TIMEOUT: Duration = Duration::from_secs(90);
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Runs the daemon in this process, until it is stopped.
pub fn run(detached: bool) -> CommandResult {
    if detached {
        detach();
    }
    // Asking now fixes the answer, before an upgrade can move the file.
    gatework_platform::installed_program().context("can't find gatework's own file")?;
    let client = Client::new(current_repository()?);
    let repo = client.repo.main();
    let mut layout = client.layout;
    layout.create()?;
    let instance = match DaemonInstance::claim(&repo, &layout, &own_environment()) {
        Ok(instance) => instance,
        Err(error) if error.is::<AlreadyRunning>() => {
            return Err(Failure::new(ErrorKind::Refused, error.to_string()));
        }
        Err(error) => return Err(error.into()),
    };
    start_logging(&layout, detached);
    std::env::set_current_dir("/").context("can't leave the repository's folder")?;
    gatework_platform::limit_heaps();
    gatework_platform::raise_open_file_limit();
    let runtime = tokio::runtime::Runtime::new().context("can't start the daemon")?;
    let served = runtime.block_on(serve(repo, layout, instance));
    runtime.shutdown_timeout(Duration::from_secs(1));
    served?;
    Ok(CliExit::Done)
}

async fn serve(repo: Repo, layout: StateLayout, instance: DaemonInstance) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // The daemon may resume agents as it starts, so their socket must exist first.
    let agents = DaemonInstance::listen(&instance.agents_socket())?;
    let daemon = Daemon::start(repo, layout, instance).await?;
    let socket = &daemon.instance.address.socket;
    let clients = DaemonInstance::listen(socket)?;
    let stopping = daemon.lifetime.stopping.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        stopping.cancel();
    });
    tracing::info!("gatework {VERSION} listens on {}", socket.display());
    api::serve(daemon, clients, agents).await
}

/// Leaves the client's terminal, and lets go of any pipe or lock that the client had inherited.
fn detach() {
    let _ = rustix::process::setsid();
    let entries = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let descriptors: Vec<i32> = entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    for fd in descriptors {
        // The list also has the descriptor that it was read through, which is closed by now.
        let is_open = std::fs::symlink_metadata(format!("/dev/fd/{fd}")).is_ok();
        if fd > 2 && is_open {
            // SAFETY: the descriptor is open, and nothing in this process has taken or opened it.
            unsafe { rustix::io::close(fd) };
        }
    }
}

fn start_logging(layout: &StateLayout, detached: bool) {
    let file = DaemonLog::new(layout.daemon_log());
    let writer = Mutex::new(file).and(std::io::stderr.with_filter(move |_| !detached));
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(writer)
        .log_internal_errors(false);
    let own = Targets::new().with_target("gatework", tracing::Level::INFO);
    tracing_subscriber::registry().with(lines).with(own).init();
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
}

pub async fn status(printer: &Printer, client: &Client) -> CommandResult {
    let info = client
        .if_running(Method::GET, "/v1/daemon")
        .await?
        .unwrap_or_else(|| not_running(client));
    printer.result(&info, || match (&info.pid, &info.socket, &info.version) {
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
pub async fn stop(printer: &Printer, client: &Client) -> CommandResult {
    let started = Instant::now();
    let mut stopped: Option<DaemonInfo> = None;
    while Address::is_held(&client.layout) {
        match &stopped {
            None => stopped = client.if_running(Method::POST, "/v1/daemon/stop").await?,
            Some(daemon) if has_been_replaced(daemon, client) => break,
            Some(_) => {}
        }
        if started.elapsed() > STOP_TIMEOUT {
            let reason = format!(
                "the daemon has not stopped after {}s",
                STOP_TIMEOUT.as_secs()
            );
            return Err(Failure::new(ErrorKind::Trouble, reason));
        }
        tokio::time::sleep(STOP_POLL_INTERVAL).await;
    }
    printer.result(&not_running(client), || match stopped {
        Some(_) => "stopped\n".into(),
        None => "not running\n".into(),
    })
}

/// Another client may start a new daemon as soon as the old one has ended.
fn has_been_replaced(daemon: &DaemonInfo, client: &Client) -> bool {
    Address::read(&client.layout).map(|address| address.pid) != daemon.pid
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
