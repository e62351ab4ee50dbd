//! The supervisor: a small process between the daemon and each agent.
//!
//! It outlives a daemon that is killed, so an agent that finishes meanwhile isn't paid for twice.
//! It adopts the agent's orphans, so that none escapes by `setsid` or a double fork.

mod exit;
mod start;
mod watch;

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use gatework_core::clock::now;
use gatework_core::environment::own_environment;
use gatework_core::secrets::Secrets;
use gatework_core::sync::lock;
use tokio_util::sync::CancellationToken;

use super::adapter::{self, Listener};
use super::monitor::Shared;
use super::{CallFolder, ProcessEnding, ProcessOrder};

pub const SUBCOMMAND: &str = "supervise";

/// After the agent has ended, its pipes get this long to close. A process beyond the supervisor's
/// reach, such as a server that the agent talked to, may hold one open for ever.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the order in a call's folder, and records how it ended there.
pub fn supervise(folder: &CallFolder) -> Result<()> {
    // A session of its own keeps the supervisor away from the daemon's terminal and its signals.
    let _ = rustix::process::setsid();
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let order = folder.order().context("there is no order")?;
    let started = now();
    let supervisor = Supervisor::new(folder, order);

    let (reader_guard, readers_done) = mpsc::channel();
    let observed = match supervisor.start_agent(reader_guard) {
        Ok(agent) => supervisor.watch(agent),
        Err(error) => ProcessEnding::NotStarted(format!("{error:#}")),
    };
    let _ = readers_done.recv_timeout(OUTPUT_TIMEOUT);
    supervisor.read_agent_files();
    folder.write_exit(&supervisor.exit_record(observed, started))
}

struct Supervisor<'a> {
    folder: &'a CallFolder,
    order: ProcessOrder,
    monitor: Shared,
    /// A program that speaks ACP has none.
    listener: Arc<Mutex<Option<Box<dyn Listener>>>>,
    /// Cancelling this asks a program that speaks ACP to end its turn.
    end_turn: CancellationToken,
}

impl<'a> Supervisor<'a> {
    fn new(folder: &'a CallFolder, order: ProcessOrder) -> Self {
        let environment = own_environment();
        let variables = environment.iter();
        let secrets = Secrets::new(variables.filter(|(name, _)| order.secrets.contains(name)));
        Self {
            folder,
            monitor: Shared::new(&order, secrets, folder.tools_file()),
            listener: Arc::new(Mutex::new(adapter::listener(
                order.adapter,
                folder,
                &environment,
            ))),
            end_turn: CancellationToken::new(),
            order,
        }
    }

    /// Lets the adapter read what the program keeps in files, such as its usage.
    fn read_agent_files(&self) {
        if let Some(listener) = lock(&self.listener).as_mut() {
            listener.poll_files(&mut self.monitor.lock());
        }
    }
}
