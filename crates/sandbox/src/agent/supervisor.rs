//! A small process between the daemon and each agent.
//!
//! It outlives a daemon that is killed, so an agent that finishes meanwhile isn't paid for twice.
//! It adopts the agent's orphans, so that none escapes by `setsid` or a double fork.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, kill_process_group,
};
use tokio_util::sync::CancellationToken;

use super::adapter::{Listener, acp};
use super::monitor::Shared;
use super::{
    CallFolder, ExchangeFile, ProcessEnding, ProcessExit, ProcessOrder, Purpose, isolation, review,
};
use crate::process::descendants;
use crate::{ExecFailure, inheritance};
use gatework_core::clock::now;
use gatework_core::environment::own_environment;
use gatework_core::pipeline::{Adapter, Isolation};
use gatework_core::secrets::Secrets;
use gatework_core::sync::lock;

pub const SUBCOMMAND: &str = "supervise";

/// Between asking a program to end and killing it.
const GRACE: Duration = Duration::from_secs(2);
/// A program with an adapter gets longer, since it then still tells its cost.
const ADAPTER_GRACE: Duration = Duration::from_secs(8);
/// For a workspace to come back from its pod: when the daemon waits for that to stop, and otherwise.
const HURRIED_FETCH: Duration = Duration::from_secs(12);
const FETCH: Duration = Duration::from_secs(5 * 60);
const POLL: Duration = Duration::from_millis(50);
const REPORT: Duration = Duration::from_millis(250);
/// A longer event is passed over.
const MAX_EVENT_BYTES: u64 = 32 << 20;

struct Supervisor<'a> {
    folder: &'a CallFolder,
    order: ProcessOrder,
    monitor: Shared,
    listener: Arc<Mutex<Option<Box<dyn Listener>>>>,
    /// Asks a program that is talked to to end its turn.
    cancel: CancellationToken,
}

pub fn supervise(folder: &CallFolder) -> Result<()> {
    // Away from the daemon's terminal and its signals.
    let _ = rustix::process::setsid();
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid()))?;
    let (order, environment, started) = (
        folder.order().context("there is no order")?,
        own_environment(),
        now(),
    );
    let secrets = Secrets::new(
        environment
            .iter()
            .filter(|(name, _)| order.secrets.contains(name)),
    );
    let supervisor = Supervisor {
        folder,
        monitor: Shared::new(&order, secrets, folder.tools_file()),
        listener: Mutex::new(super::adapter::listener(
            order.adapter,
            folder,
            &environment,
        ))
        .into(),
        cancel: CancellationToken::new(),
        order,
    };
    let (copying, copied) = mpsc::channel();
    let seen = match supervisor.start(copying) {
        Ok(agent) => supervisor.watch(agent),
        Err(error) => ProcessEnding::NotStarted(format!("{error:#}")),
    };
    // A process beyond our reach, such as a server that the agent talked to, may hold a pipe.
    let _ = copied.recv_timeout(GRACE);
    supervisor.look();
    folder.record(&supervisor.exit(seen, started))
}

impl Supervisor<'_> {
    /// Each thread that reads the program's output holds a clone of `copying`.
    fn start(&self, copying: Sender<()>) -> Result<Pid> {
        let (program, arguments) = self
            .order
            .argv
            .split_first()
            .context("there is no command")?;
        let ((mut reader, writer), mut command) = (std::io::pipe()?, Command::new(program));
        // The brief is a file, not a pipe, so an agent that never reads it blocks nobody.
        let mut brief =
            File::open(self.folder.paper(ExchangeFile::Brief)).context("the brief is gone")?;
        let mut text = String::new();
        match self.order.adapter {
            Adapter::Script => command.stdin(brief).stdout(writer.try_clone()?),
            Adapter::Claude | Adapter::Codex => command.stdin(brief).stdout(Stdio::piped()),
            Adapter::Acp => brief
                .read_to_string(&mut text)
                .map(|_| command.stdin(Stdio::piped()).stdout(Stdio::piped()))?,
        };
        // It is asked to end by a signal, which whoever started the daemon may have ignored.
        inheritance::reset_signals(&mut command);
        let spawned = command
            .args(arguments)
            .current_dir(self.folder.workspace())
            .process_group(0)
            .stderr(writer)
            .spawn();
        let mut agent =
            spawned.with_context(|| format!("can't start the agent program `{program}`"))?;

        let (monitor, its_copying) = (self.monitor.clone(), copying.clone());
        std::thread::spawn(move || {
            let (_copying, mut buffer) = (its_copying, vec![0; 64 << 10]);
            while let Ok(read @ 1..) = reader.read(&mut buffer) {
                monitor.lock().print(&buffer[..read]);
            }
        });
        let (monitor, listener) = (self.monitor.clone(), self.listener.clone());
        match (agent.stdin.take(), agent.stdout.take()) {
            (Some(input), Some(output)) => {
                let (workspace, model, stop) = (
                    self.folder.workspace(),
                    self.order.model.clone(),
                    self.cancel.clone(),
                );
                let conversation = acp::Conversation {
                    brief: text,
                    workspace,
                    model,
                    mcp: self.order.mcp.clone(),
                    monitor,
                    stop,
                };
                std::thread::spawn(move || drop((conversation.hold(input, output), copying)));
            }
            (None, Some(events)) => drop(std::thread::spawn(move || {
                let _copying = copying;
                listen(events, &listener, &monitor);
            })),
            _ => {}
        }
        Ok(Pid::from_child(&agent))
    }

    fn look(&self) {
        let mut listener = lock(&self.listener);
        listener
            .iter_mut()
            .for_each(|listener| listener.look(&mut self.monitor.lock()));
    }

    /// Waits for the agent, then for everything that it started to be dead.
    fn watch(&self, agent: Pid) -> ProcessEnding {
        let exits = reap(agent);
        let left = self
            .order
            .timeout
            .saturating_sub(Duration::from_millis(self.order.charge.usage.millis));
        let (deadline, mut reported) = (Instant::now() + left, Instant::now());
        let (ending, is_alive) = loop {
            if let Ok(status) = exits.recv_timeout(POLL) {
                let signal = ProcessEnding::Signal(status.terminating_signal().unwrap_or(0));
                break (
                    status.exit_status().map_or(signal, ProcessEnding::Code),
                    false,
                );
            }
            if let Some(ending) = self.reason_to_stop(deadline) {
                break (ending, true);
            }
            if reported.elapsed() >= REPORT {
                self.look();
                self.folder
                    .report(&self.monitor.lock().progress(&self.order));
                reported = Instant::now();
            }
        };
        if is_alive {
            self.ask_to_end(agent, &exits);
        }
        // One that has become another user can't be killed, and mustn't hold up the node for ever.
        let deadline = Instant::now() + 5 * GRACE;
        while Instant::now() < deadline {
            self.signal(agent, Signal::KILL);
            if let Err(RecvTimeoutError::Disconnected) =
                exits.recv_timeout(Duration::from_millis(5))
            {
                break;
            }
        }
        ending
    }

    fn reason_to_stop(&self, deadline: Instant) -> Option<ProcessEnding> {
        let (silent, account) = {
            let monitor = self.monitor.lock();
            (monitor.heard.elapsed(), monitor.account.clone())
        };
        match account {
            _ if !self.folder.permit().exists() => Some(ProcessEnding::Stopped),
            _ if Instant::now() >= deadline => Some(ProcessEnding::Timeout),
            // A server stays after its turn. The others may have a further turn to come.
            Some(account) if self.order.adapter == Adapter::Acp && silent >= GRACE => Some(account),
            _ => self
                .order
                .silence
                .filter(|limit| silent >= *limit)
                .map(|_| ProcessEnding::Silent),
        }
    }

    fn ask_to_end(&self, agent: Pid, exits: &Receiver<WaitStatus>) {
        let (signal, grace) = match self.order.adapter {
            Adapter::Script => (Signal::TERM, GRACE),
            // On SIGTERM, Claude Code ends without telling its cost.
            Adapter::Claude | Adapter::Codex => (Signal::INT, ADAPTER_GRACE),
            Adapter::Acp => {
                self.cancel.cancel();
                if exits.recv_timeout(GRACE).is_ok() {
                    return;
                }
                (Signal::TERM, GRACE)
            }
        };
        self.signal(agent, signal);
        let asked = Instant::now();
        let fetch = || match self.folder.permit().exists() {
            _ if !self.order.is_remote => Duration::ZERO,
            true => FETCH,
            false => HURRIED_FETCH,
        };
        while asked.elapsed() < grace + fetch()
            && matches!(exits.recv_timeout(POLL), Err(RecvTimeoutError::Timeout))
        {}
    }

    /// bubblewrap would take everything with it at once, so it gets only the last signal.
    fn signal(&self, agent: Pid, signal: Signal) {
        let spares_first = self.order.isolation == Isolation::Bubblewrap && signal != Signal::KILL;
        let all = descendants(getpid());
        if signal == Signal::KILL || all.is_empty() {
            let _ = kill_process_group(agent, signal);
        }
        for pid in all.into_iter().filter(|pid| !spares_first || *pid != agent) {
            let _ = kill_process(pid, signal);
        }
    }

    fn exit(&self, seen: ProcessEnding, started: u64) -> ProcessExit {
        let (order, mut monitor) = (&self.order, self.monitor.lock());
        let output = monitor.finish();
        let seen = match isolation::complaint(order.isolation, &output) {
            Some(said) if matches!(seen, ProcessEnding::Code(1..)) => {
                ProcessEnding::NotConfined(said.into())
            }
            _ => seen,
        };
        let mut ending = match ExecFailure::read(&self.folder.0).filter(|_| order.is_remote) {
            Some(_) if seen == ProcessEnding::Stopped => seen,
            Some(ExecFailure {
                why,
                may_pass: true,
            }) => ProcessEnding::Lost(why),
            Some(ExecFailure { why, .. }) => ProcessEnding::Refused(why),
            None => super::adapter::judge(order.adapter, seen, &monitor, &output),
        };
        if let ProcessEnding::Failed(text)
        | ProcessEnding::Throttled(text)
        | ProcessEnding::Refused(text) = &mut ending
        {
            *text = format!("{:.1000}", monitor.secrets.mask(text).replace('\n', " "));
        }
        let mut charge = monitor.progress(order).charge;
        // What a crash leaves of a conversation may crash the next start too.
        if matches!(
            ending,
            ProcessEnding::Code(1..)
                | ProcessEnding::Signal(_)
                | ProcessEnding::Failed(_)
                | ProcessEnding::NoSession
                | ProcessEnding::Lost(_)
        ) {
            charge.session = None;
        }
        let is_review = matches!(order.purpose, Purpose::Review { .. });
        let verdict = is_review.then(|| review::verdict(self.folder, &monitor.secrets));
        ProcessExit {
            ending,
            output,
            charge,
            verdict,
            started,
            ended: now(),
        }
    }
}

/// A line that isn't an event is output like any other.
fn listen(events: impl Read, listener: &Mutex<Option<Box<dyn Listener>>>, monitor: &Shared) {
    let (mut events, mut line) = (BufReader::new(events), Vec::new());
    while let Ok(read @ 1..) = events
        .by_ref()
        .take(MAX_EVENT_BYTES)
        .read_until(b'\n', &mut line)
    {
        let mut listener = lock(listener);
        match (
            serde_json::from_slice::<serde_json::Value>(&line),
            listener.as_mut(),
        ) {
            (Ok(event), Some(listener)) if event.is_object() => {
                let mut monitor = monitor.lock();
                monitor.heard = Instant::now();
                listener.hear(&event, &mut monitor);
            }
            _ if read as u64 == MAX_EVENT_BYTES => drop(events.skip_until(b'\n')),
            _ => monitor.lock().print(&line),
        }
        line.clear();
    }
}

/// Reaps every child. The channel carries the agent's own exit, and closes when none is left.
fn reap(agent: Pid) -> Receiver<WaitStatus> {
    let (sender, exits) = mpsc::channel();
    std::thread::spawn(move || {
        while let Ok(Some((pid, status))) =
            rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))
        {
            if pid == agent {
                let _ = sender.send(status);
            }
        }
    });
    exits
}
