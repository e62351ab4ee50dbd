//! A small process between the daemon and each agent.
//!
//! It outlives a daemon that is killed, so an agent that finishes meanwhile isn't paid for twice.
//! It adopts the agent's orphans, so that none escapes by `setsid` or a double fork.

use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{
    Pid, Signal, WaitOptions, WaitStatus, getpid, kill_process, kill_process_group,
};
use serde::{Deserialize, Serialize};

use super::CallFolder;
use crate::record::{Millis, Oid};
use crate::sandbox::process::descendants;
use crate::store::{Log, last_lines};

pub const SUBCOMMAND: &str = "supervise";

/// What is kept of an agent's output.
const HEAD_BYTES: usize = 4 << 20;
const TAIL_BYTES: usize = 256 << 10;
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);

/// What to run, and what the daemon needs to collect the result. It holds no variable's value.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub argv: Vec<String>,
    pub timeout: Duration,
    pub log: PathBuf,
    /// This runs the node's `setup`, and the agent is still to come.
    pub is_setup: bool,
    /// The files that the workspace holds at the start.
    pub given: Oid,
    /// The input tree with the earlier work that the agent starts from.
    pub start: Oid,
}

#[derive(Serialize, Deserialize)]
pub struct Exit {
    pub ending: Ending,
    /// The end of it.
    pub output: String,
    pub started: Millis,
    pub ended: Millis,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Code(i32),
    Signal(i32),
    Timeout,
    Stopped,
    NotStarted(String),
}

pub fn supervise(folder: &CallFolder) -> Result<()> {
    // Away from the daemon's terminal and its signals.
    let _ = rustix::process::setsid();
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(getpid()))?;
    let (order, started) = (folder.order().context("there is no order")?, crate::store::now());
    let log = &*Box::leak(Box::new(Log::open(&order.log)));
    let output = Arc::new(Mutex::new(Some(log.output(HEAD_BYTES, TAIL_BYTES))));

    let (mut reader, writer) = std::io::pipe()?;
    let (copying, copied) = mpsc::channel::<()>();
    let sink = output.clone();
    std::thread::spawn(move || {
        let (_copying, mut buffer) = (copying, vec![0; 64 << 10]);
        while let Ok(read @ 1..) = reader.read(&mut buffer) {
            sink.lock()
                .unwrap_or_else(PoisonError::into_inner)
                .iter_mut()
                .for_each(|out| out.push(&buffer[..read]));
        }
    });
    let (program, arguments) = order.argv.split_first().context("there is no command")?;
    // The brief is a file, not a pipe, so an agent that never reads it blocks nobody.
    let spawned = Command::new(program)
        .args(arguments)
        .current_dir(folder.workspace())
        .process_group(0)
        .stdin(File::open(folder.brief())?)
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn();
    let ending = match spawned {
        Ok(agent) => watch(Pid::from_child(&agent), folder, order.timeout),
        Err(error) => {
            Ending::NotStarted(format!("can't start the agent program `{program}`: {error}"))
        }
    };
    // A process beyond our reach, such as a server that the agent talked to, may hold the pipe.
    let _ = copied.recv_timeout(GRACE);
    let output =
        output.lock().unwrap_or_else(PoisonError::into_inner).take().map(|output| output.finish());
    let output = last_lines(&output.unwrap_or_default(), 40, 4096).into();
    folder.record(&Exit { ending, output, started, ended: crate::store::now() })
}

/// Waits for the agent, then for everything that it started to be dead.
fn watch(agent: Pid, folder: &CallFolder, timeout: Duration) -> Ending {
    let exits = reap(agent);
    let deadline = Instant::now() + timeout;
    let ending = loop {
        match exits.recv_timeout(POLL) {
            Ok(status) => {
                break status.exit_status().map_or(
                    Ending::Signal(status.terminating_signal().unwrap_or(0)),
                    Ending::Code,
                );
            }
            Err(_) if !folder.permit().exists() => break Ending::Stopped,
            Err(_) if Instant::now() >= deadline => break Ending::Timeout,
            Err(_) => {}
        }
    };
    let signal = |signal| {
        let _ = kill_process_group(agent, signal);
        for pid in descendants(getpid()) {
            let _ = kill_process(pid, signal);
        }
    };
    if matches!(ending, Ending::Stopped | Ending::Timeout) {
        signal(Signal::TERM);
        let _ = exits.recv_timeout(GRACE);
    }
    // One that has become another user can't be killed, and mustn't hold up the node for ever.
    let deadline = Instant::now() + 5 * GRACE;
    while Instant::now() < deadline {
        signal(Signal::KILL);
        if let Err(RecvTimeoutError::Disconnected) = exits.recv_timeout(Duration::from_millis(5)) {
            break;
        }
    }
    ending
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
