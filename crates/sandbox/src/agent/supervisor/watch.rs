//! Watches a running agent, ends it when it must stop, and kills whatever it leaves running.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use gatework_core::pipeline::{Adapter, Isolation};
use gatework_platform::started_processes;
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, kill_process, kill_process_group, wait,
};

use super::Supervisor;
use crate::agent::ProcessEnding;
use crate::disk_limit::DiskLimit;

/// A program gets this long between being asked to end and being killed.
const GRACE: Duration = Duration::from_secs(2);
/// Claude Code and Codex get longer, since they then still report their cost.
const COST_REPORT_GRACE: Duration = Duration::from_secs(8);
/// A remote agent's workspace gets this long to come back.
const DOWNLOAD_TIME: Duration = Duration::from_secs(5 * 60);
/// The workspace gets only this long if the daemon is waiting for the call to stop.
const HURRIED_DOWNLOAD_TIME: Duration = Duration::from_secs(12);
/// A process that has become another user can't be killed, and mustn't hold up the node for ever.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// An agent may have finished while its sandbox is still closing, and that work must not count as cut short.
const LAST_MOMENT: Duration = Duration::from_millis(300);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

/// This carries the agent's own exit, and closes once the supervisor has no child left.
type ExitReceiver = Receiver<WaitStatus>;

impl Supervisor<'_> {
    /// Returns how the agent ended, once everything that it started is dead.
    pub(super) fn watch(&self, agent: Pid) -> ProcessEnding {
        let exits = reap_children(agent);
        let ending = self.wait_or_stop(agent, &exits);
        self.kill_all(agent, &exits);
        ending
    }

    fn wait_or_stop(&self, agent: Pid, exits: &ExitReceiver) -> ProcessEnding {
        let time_used = Duration::from_millis(self.order.charge.usage.millis);
        let deadline = Instant::now() + self.order.timeout.saturating_sub(time_used);
        let mut last_progress = Instant::now();
        let mut disk = self
            .order
            .disk
            .map(|limit| DiskLimit::new(&self.folder.0, limit));
        loop {
            if let Ok(status) = exits.recv_timeout(POLL_INTERVAL) {
                return own_ending(status);
            }
            if let Some(ending) = self.reason_to_stop(deadline, disk.as_mut()) {
                if matches!(ending, ProcessEnding::Stopped)
                    && let Ok(status) = exits.recv_timeout(LAST_MOMENT)
                {
                    return own_ending(status);
                }
                // An agent that is filling the disk gets no time to go on with that.
                if !matches!(ending, ProcessEnding::OutOfDisk(_)) {
                    self.ask_to_end(agent, exits);
                }
                return ending;
            }
            if last_progress.elapsed() >= PROGRESS_INTERVAL {
                self.poll();
                let progress = self.monitor.lock().progress(&self.order);
                self.enter_spending(&progress.charge);
                self.folder.write_progress(&progress);
                last_progress = Instant::now();
            }
        }
    }

    fn reason_to_stop(
        &self,
        deadline: Instant,
        disk: Option<&mut DiskLimit>,
    ) -> Option<ProcessEnding> {
        if self.is_asked_to_stop() {
            return Some(ProcessEnding::Stopped);
        }
        if Instant::now() >= deadline {
            return Some(ProcessEnding::Timeout);
        }
        if let Some(disk) = disk
            && disk.may_be_exceeded()
            && disk.is_exceeded()
        {
            return Some(ProcessEnding::OutOfDisk(disk.bytes));
        }
        let monitor = self.monitor.lock();
        let silence = monitor.heard.elapsed();
        // An ACP server stays after its turn. The other programs may have a further turn to come.
        if let Some(ending) = &monitor.account
            && self.order.adapter == Adapter::Acp
            && silence >= GRACE
        {
            return Some(ending.clone());
        }
        if self.order.silence.is_some_and(|limit| silence >= limit) {
            return Some(ProcessEnding::Silent);
        }
        None
    }

    fn is_asked_to_stop(&self) -> bool {
        !self.folder.permit_file().exists()
    }

    /// Returns once the agent has ended by itself, or has had its time to.
    fn ask_to_end(&self, agent: Pid, exits: &ExitReceiver) {
        if self.order.adapter == Adapter::Acp {
            self.end_turn.cancel();
            if exits.recv_timeout(GRACE).is_ok() {
                return;
            }
        }
        let (signal, grace) = match self.order.adapter {
            Adapter::Script | Adapter::Acp => (Signal::TERM, GRACE),
            // On SIGTERM, Claude Code ends without reporting its cost.
            Adapter::Claude | Adapter::Codex => (Signal::INT, COST_REPORT_GRACE),
        };
        self.signal_all(agent, signal);
        let asked = Instant::now();
        while asked.elapsed() < grace + self.download_time() {
            let exit = exits.recv_timeout(POLL_INTERVAL);
            if !matches!(exit, Err(RecvTimeoutError::Timeout)) {
                return;
            }
        }
    }

    fn download_time(&self) -> Duration {
        if !self.order.is_remote {
            Duration::ZERO
        } else if self.is_asked_to_stop() {
            HURRIED_DOWNLOAD_TIME
        } else {
            DOWNLOAD_TIME
        }
    }

    fn kill_all(&self, agent: Pid, exits: &ExitReceiver) {
        let deadline = Instant::now() + KILL_TIMEOUT;
        while Instant::now() < deadline {
            self.signal_all(agent, Signal::KILL);
            let exit = exits.recv_timeout(Duration::from_millis(5));
            // Where orphans can't be adopted, some may be left although there is no child.
            if matches!(exit, Err(RecvTimeoutError::Disconnected))
                && started_processes(&self.folder.label_assignment()).is_empty()
            {
                return;
            }
        }
    }

    fn signal_all(&self, agent: Pid, signal: Signal) {
        let mut processes = started_processes(&self.folder.label_assignment());
        if signal == Signal::KILL || processes.is_empty() {
            let _ = kill_process_group(agent, signal);
        }
        // bubblewrap would take everything with it at once, so it gets only the last signal.
        if self.order.isolation == Isolation::Bubblewrap && signal != Signal::KILL {
            processes.retain(|pid| *pid != agent);
        }
        for pid in processes {
            let _ = kill_process(pid, signal);
        }
    }
}

fn own_ending(status: WaitStatus) -> ProcessEnding {
    match status.exit_status() {
        Some(code) => ProcessEnding::Code(code),
        None => ProcessEnding::Signal(status.terminating_signal().unwrap_or(0)),
    }
}

/// Starts a thread that reaps every child, be it the agent or an adopted orphan.
fn reap_children(agent: Pid) -> ExitReceiver {
    let (sender, exits) = mpsc::channel();
    std::thread::spawn(move || {
        while let Ok(Some((pid, status))) = retry_on_intr(|| wait(WaitOptions::empty())) {
            if pid == agent {
                let _ = sender.send(status);
            }
        }
    });
    exits
}
