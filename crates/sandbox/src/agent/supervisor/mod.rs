//! The supervisor: a small process between the daemon and each agent.
//!
//! It outlives a daemon that is killed, so an agent that finishes meanwhile isn't paid for twice.
//! It adopts the agent's orphans, so that none escapes by `setsid` or a double fork.

mod exit;
mod outside;
mod start;
mod watch;

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use gatework_core::clock::now;
use gatework_core::environment::{Environment, own_environment};
use gatework_core::record::{Charge, round_usd};
use gatework_core::secrets::Secrets;
use gatework_core::sync::lock;
use tokio_util::sync::CancellationToken;

use self::outside::{OutsideServices, proxy_settings};
use super::adapter::{self, Listener};
use super::monitor::Shared;
use super::{CallFolder, ProcessEnding, ProcessOrder};
use crate::confinement::login_tokens;
use crate::network::ModelRoute;

pub const SUBCOMMAND: &str = "supervise";

/// After the agent has ended, its pipes get this long to close. A process beyond the supervisor's
/// reach, such as a server that the agent talked to, may hold one open for ever.
const OUTPUT_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs the order in a call's folder, and records how it ended there.
pub fn supervise(folder: &CallFolder) -> Result<()> {
    // A session of its own keeps the supervisor away from the daemon's terminal and its signals.
    let _ = rustix::process::setsid();
    gatework_platform::adopt_orphans()?;
    let order = folder.order().context("there is no order")?;
    let started = now();
    let mut supervisor = Supervisor::new(folder, order);

    let (reader_guard, readers_done) = mpsc::channel();
    let started_agent = supervisor
        .start_outside()
        .and_then(|()| supervisor.start_agent(reader_guard));
    let observed = match started_agent {
        Ok(agent) => supervisor.watch(agent),
        Err(error) => ProcessEnding::NotStarted(format!("{error:#}")),
    };
    let _ = readers_done.recv_timeout(OUTPUT_TIMEOUT);
    supervisor.poll();
    let exit = supervisor.exit_record(observed, started);
    supervisor.enter_spending(&exit.charge);
    folder.write_exit(&exit)
}

struct Supervisor<'a> {
    folder: &'a CallFolder,
    order: ProcessOrder,
    monitor: Shared,
    /// A program that speaks ACP has none.
    listener: Arc<Mutex<Option<Box<dyn Listener>>>>,
    /// Cancelling this asks a program that speaks ACP to end its turn.
    end_turn: CancellationToken,
    /// Only a confined agent has these.
    outside: Option<Mutex<OutsideServices>>,
    /// The ledger has this many dollars of the call's cost, from this start and the earlier ones.
    entered_usd: Mutex<f64>,
}

impl<'a> Supervisor<'a> {
    fn new(folder: &'a CallFolder, order: ProcessOrder) -> Self {
        let environment = own_environment();
        let secrets = secrets_of(&order, &environment);
        Self {
            folder,
            monitor: Shared::new(&order, secrets, folder.tools_file()),
            listener: Arc::new(Mutex::new(adapter::listener(&order, folder, &environment))),
            end_turn: CancellationToken::new(),
            outside: None,
            entered_usd: Mutex::new(order.charge.usage.usd.unwrap_or(0.0)),
            order,
        }
    }

    fn start_outside(&mut self) -> Result<()> {
        if let Some(confined) = &self.order.confined {
            let services = OutsideServices::start(confined, self.folder, &own_environment())?;
            self.outside = Some(Mutex::new(services));
        }
        Ok(())
    }

    /// Enters what the call's cost has grown by. If that fails, the next entry makes up for it.
    fn enter_spending(&self, charge: &Charge) {
        let mut entered = lock(&self.entered_usd);
        if let Some(ledger) = &self.order.ledger
            && let Some(usd) = charge.usage.usd
            && usd > *entered
            && ledger.add(round_usd(usd - *entered), now()).is_ok()
        {
            *entered = usd;
        }
    }

    /// Finds out what the agent's output doesn't tell, such as usage in a file or a refused host.
    fn poll(&self) {
        if let Some(outside) = &self.outside {
            let refused = lock(outside).poll();
            self.monitor.lock().note_refused(&refused);
        }
        if let Some(listener) = lock(&self.listener).as_mut() {
            listener.poll_files(&mut self.monitor.lock());
        }
    }
}

fn secrets_of(order: &ProcessOrder, environment: &Environment) -> Secrets {
    let variables = environment
        .iter()
        .filter(|(name, _)| order.secrets.contains(name));
    let model = proxy_settings(environment).and_then(|settings| settings.model);
    let login = login_tokens(order.adapter, environment);
    let all = variables
        .chain(model.iter().flat_map(ModelRoute::keys))
        .chain(login.iter().map(|(name, token)| (name, token)));
    Secrets::with_ordinary_passwords(all, &order.ordinary_passwords)
}
