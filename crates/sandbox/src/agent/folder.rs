//! The folder of one agent call. It holds the workspace, and the files through which the daemon and
//! the supervisor talk.
//!
//! They talk through files so that a later daemon can do all that the first could, with no process
//! id to go stale.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use gatework_core::record::{Charge, Digest, GoalId, NodeName, ToolUse};
use gatework_git::remove_folder;
use rustix::fs::{Mode, OFlags};
use serde::de::DeserializeOwned;

use super::order::CallProgress;
use super::{ExchangeFile, ProcessExit, ProcessOrder, Purpose};

const ORDER_FILE: &str = "order.json";
const PROGRESS_FILE: &str = "progress.json";
const EXIT_FILE: &str = "exit.json";
/// This much is set aside for the exit record, so that a full disk can't lose it.
const RESERVED_EXIT_BYTES: usize = 64 << 10;
const MAX_RECORD_BYTES: usize = 16 << 20;
const MAX_TOOLS_BYTES: usize = 256 << 10;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CallFolder(pub PathBuf);

impl CallFolder {
    /// The folder of a node's call, below the folder `calls`. It need not exist.
    pub fn new(calls: &Path, goal: &GoalId, node: &NodeName, serial: u32) -> Self {
        let hash = Digest::of([goal.as_str(), node.as_str()]).short();
        Self(calls.join(format!("{hash}-{serial}")))
    }

    /// The folder of a reviewer's call, by the number of its charge.
    pub fn for_review(calls: &Path, goal: &GoalId, charge: u32) -> Self {
        let hash = Digest::of([goal.as_str()]).short();
        Self(calls.join(format!("{hash}-review-{charge}")))
    }

    /// The folders that exist below `calls`.
    pub fn all(calls: &Path) -> Vec<Self> {
        match fs::read_dir(calls) {
            Ok(entries) => entries.flatten().map(|entry| Self(entry.path())).collect(),
            Err(_) => Vec::new(),
        }
    }

    /// Makes the folder anew, with an empty workspace.
    pub fn create(&self, brief: &str) -> Result<()> {
        remove_folder(&self.0)?;
        fs::create_dir_all(self.workspace())?;
        fs::create_dir_all(self.program_links())?;
        std::os::unix::fs::symlink(gatework_platform::installed_program()?, self.gatework())?;
        fs::write(self.git_barrier(), "not a repository\n")?;
        fs::write(self.exchange_file(ExchangeFile::Brief), brief)?;
        Ok(())
    }

    pub fn remove(&self) {
        if let Err(error) = remove_folder(&self.0) {
            tracing::warn!("can't remove {}: {error}", self.0.display());
        }
    }

    pub fn workspace(&self) -> PathBuf {
        self.0.join("workspace")
    }

    /// The folder of the exchange files. An isolated agent sees this and its workspace, and nothing
    /// else of the call's folder.
    pub fn exchange_folder(&self) -> PathBuf {
        self.0.join("papers")
    }

    /// A confined agent has this folder in place of the user's home.
    pub fn private_home(&self) -> PathBuf {
        self.private_folder("home")
    }

    /// This folder holds the socket of the call's network proxy.
    pub(crate) fn network_folder(&self) -> PathBuf {
        self.private_folder("network")
    }

    /// This takes the place of a file that a confined agent is to find empty.
    pub(crate) fn empty_file(&self) -> PathBuf {
        self.private_folder("etc").join("empty")
    }

    /// A folder that a confined agent sees at another path.
    pub(crate) fn private_folder(&self, name: &str) -> PathBuf {
        self.0.join("private").join(name)
    }

    /// The folder of links to the programs that gatework provides.
    pub(crate) fn program_links(&self) -> PathBuf {
        self.exchange_folder().join("bin")
    }

    /// The agent's link to this program.
    pub fn gatework(&self) -> PathBuf {
        self.program_links().join("gatework")
    }

    /// If the agent deletes its `.git`, git stops at this file instead of finding the user's.
    pub(crate) fn git_barrier(&self) -> PathBuf {
        self.0.join(".git")
    }

    /// The supervisor stops the agent once this file is gone. Removing a file works on a full disk.
    pub(super) fn permit_file(&self) -> PathBuf {
        self.0.join("permit")
    }

    /// This file has one line of JSON for each use of a tool.
    pub(super) fn tools_file(&self) -> PathBuf {
        self.0.join("tools.jsonl")
    }

    pub fn tools(&self) -> Vec<ToolUse> {
        let lines = read_file(&self.tools_file(), MAX_TOOLS_BYTES).unwrap_or_default();
        serde_json::Deserializer::from_slice(&lines)
            .into_iter()
            .map_while(Result::ok)
            .collect()
    }

    /// Writes what the next supervisor is to run, and clears the records of the last.
    pub fn place(&self, order: &ProcessOrder) -> Result<()> {
        fs::write(self.0.join(EXIT_FILE), [b' '; RESERVED_EXIT_BYTES])?;
        fs::write(self.permit_file(), "")?;
        let _ = fs::remove_file(self.0.join(PROGRESS_FILE));
        fs::write(self.0.join(ORDER_FILE), serde_json::to_vec(order)?)?;
        Ok(())
    }

    pub fn order(&self) -> Option<ProcessOrder> {
        self.read_record(ORDER_FILE)
    }

    /// If this fails, as on a full disk, the previous record stays.
    pub(super) fn write_progress(&self, progress: &CallProgress) {
        let draft = self.0.join("progress.new");
        if fs::write(&draft, serde_json::to_vec(progress).unwrap_or_default()).is_ok() {
            let _ = fs::rename(draft, self.0.join(PROGRESS_FILE));
        }
    }

    pub fn progress(&self) -> Option<CallProgress> {
        self.read_record(PROGRESS_FILE)
    }

    /// Writes over the start of the space that was set aside. The rest of that is white space.
    pub(super) fn write_exit(&self, exit: &ProcessExit) -> Result<()> {
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(self.0.join(EXIT_FILE))?;
        file.write_all(&serde_json::to_vec(exit)?)?;
        Ok(())
    }

    /// This record exists only once the agent and everything that it started have ended.
    pub fn exit(&self) -> Option<ProcessExit> {
        self.read_record(EXIT_FILE)
    }

    /// The latest figure of what the agent has cost, or `None` if no agent has run here.
    pub fn charge(&self) -> Option<Charge> {
        if matches!(self.order()?.purpose, Purpose::Setup) {
            return None;
        }
        match self.exit() {
            Some(exit) if exit.ending.has_run() => Some(exit.charge),
            Some(_) => None,
            None => Some(self.progress()?.charge),
        }
    }

    fn read_record<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let bytes = read_file(&self.0.join(name), MAX_RECORD_BYTES).ok()?;
        serde_json::from_slice(&bytes).ok()
    }
}

/// Reads at most `limit` bytes of a file that an agent could have replaced with a symlink or a FIFO.
pub(crate) fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    ensure!(file.metadata()?.is_file(), "not a file");
    let mut bytes = Vec::new();
    file.take(limit as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
