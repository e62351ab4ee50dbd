//! The folder of one agent call: its workspace, and the files by which daemon and supervisor talk.
//!
//! They talk through files so that a later daemon can do all that the first could, with no
//! process id to go stale.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::sync::CancellationToken;

use super::{Exit, Order, SUBCOMMAND, handoff};
use crate::record::{Digest, GoalId, Handoff, NodeName};
use crate::sandbox::{Environment, process};
use crate::workspace::remove_folder;

/// Set aside for the exit record, so that a full disk can't lose it.
const EXIT_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CallFolder(pub PathBuf);

impl CallFolder {
    pub fn new(calls: &Path, goal: &GoalId, node: &NodeName, serial: u32) -> Self {
        Self(calls.join(format!("{}-{serial}", Digest::of([goal.as_str(), node.as_str()]).short())))
    }

    pub fn all(calls: &Path) -> Vec<Self> {
        fs::read_dir(calls)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| Self(entry.path()))
            .collect()
    }

    pub fn workspace(&self) -> PathBuf {
        self.0.join("workspace")
    }

    pub fn brief(&self) -> PathBuf {
        self.0.join("brief.md")
    }

    pub fn diff(&self) -> PathBuf {
        self.0.join("diff")
    }

    pub fn handoff_file(&self) -> PathBuf {
        self.0.join("handoff.json")
    }

    /// The supervisor stops the agent once this is gone. Removing a file works on a full disk.
    pub(super) fn permit(&self) -> PathBuf {
        self.0.join("permit")
    }

    /// A variable that marks every process of this call.
    pub(super) fn label(&self) -> (&'static str, String) {
        ("GATEWORK_CALL", Digest::of([self.0.as_os_str().as_encoded_bytes()]).short())
    }

    pub fn create(&self, brief: &str) -> Result<()> {
        remove_folder(&self.0)?;
        fs::create_dir_all(self.workspace())?;
        // If the agent deletes its `.git`, git stops at this one instead of finding the user's.
        fs::write(self.0.join(".git"), "not a repository\n")?;
        Ok(fs::write(self.brief(), brief)?)
    }

    /// Says what `run` is to run.
    pub fn place(&self, order: &Order) -> Result<()> {
        fs::write(self.0.join("exit.json"), [b' '; EXIT_BYTES])?;
        fs::write(self.permit(), "")?;
        Ok(fs::write(self.0.join("order.json"), serde_json::to_vec(order)?)?)
    }

    pub fn order(&self) -> Option<Order> {
        self.read("order.json")
    }

    /// There is one only after the agent and all that it started have ended.
    pub fn exit(&self) -> Option<Exit> {
        self.read("exit.json")
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&read_file(&self.0.join(name), 16 << 20).ok()?).ok()
    }

    pub(super) fn record(&self, exit: &impl Serialize) -> Result<()> {
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.0.join("exit.json"))?;
        Ok(file.write_all(&serde_json::to_vec(exit)?)?)
    }

    /// The error completes "a handoff is required, but …". None where there is no file.
    pub fn handoff(&self) -> Option<Result<Handoff, String>> {
        self.handoff_file().symlink_metadata().ok()?;
        let bytes = read_file(&self.handoff_file(), handoff::MAX_BYTES + 1);
        Some(
            bytes
                .map_err(|_| "it is not a readable file".to_string())
                .and_then(|bytes| handoff::parse(&bytes)),
        )
    }

    /// Runs the agent under a supervisor until it ends, or `stop` says so.
    pub async fn run(&self, environment: &Environment, stop: &CancellationToken) -> Result<()> {
        // The supervisor inherits the lock, so it is held from before that process exists until it ends.
        let lock = File::create(self.0.join("lock"))?;
        lock.lock()?;
        // Still this very program if the file has since been replaced.
        let program = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            std::env::current_exe()?
        };
        let mut supervisor = tokio::process::Command::new(program)
            .arg0("gatework")
            .arg(SUBCOMMAND)
            .arg(&self.0)
            .env_clear()
            .envs(environment)
            .stdin(lock)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("can't start the agent's supervisor")?;
        stop.run_until_cancelled(supervisor.wait()).await;
        let folder = self.clone();
        tokio::task::spawn_blocking(move || folder.stop()).await?;
        supervisor.wait().await?;
        Ok(())
    }

    pub fn ask_to_stop(&self) {
        let _ = fs::remove_file(self.permit());
    }

    /// Returns once no process of this call is left.
    pub fn stop(&self) {
        self.ask_to_stop();
        let deadline = Instant::now() + Duration::from_secs(15);
        let pause = || {
            std::thread::sleep(Duration::from_millis(10));
            Instant::now() < deadline
        };
        if let Ok(lock) = File::open(self.0.join("lock")) {
            while lock.try_lock().is_err() && pause() {}
        }
        // With no record, the supervisor died too and left its work undone.
        if self.exit().is_none() {
            let (name, value) = self.label();
            while process::kill_labelled(&format!("{name}={value}")) > 0 && pause() {}
        }
    }

    pub fn remove(&self) {
        if let Err(error) = remove_folder(&self.0) {
            tracing::warn!("can't remove {}: {error}", self.0.display());
        }
    }
}

/// Reads a file that an agent could have replaced with a symlink or a FIFO.
pub(super) fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, rustix::fs::Mode::empty())?);
    anyhow::ensure!(file.metadata()?.is_file(), "not a file");
    let mut bytes = Vec::new();
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
