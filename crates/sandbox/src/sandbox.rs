//! The trait of a running sandbox, and the results of what can be done in one.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use gatework_core::record::{Oid, SandboxFacts};

use crate::RelayedSocket;
use crate::log::Output;

/// One running sandbox. A [`Backend`](crate::Backend) starts it, and its owner must remove it.
#[async_trait]
pub trait Sandbox: Send {
    /// Adds the facts that are known only once the sandbox has started.
    fn observe(&self, _facts: &mut SandboxFacts) {}

    /// Runs a command in the view. The files that it writes stay, and its processes are killed.
    async fn run(
        &mut self,
        argv: &[String],
        timeout: Duration,
        output: &mut Output<'_>,
    ) -> Result<End>;

    /// Returns everything but folders at or below a path of the view, if `wanted` accepts its path.
    /// Files are read for as long as they fit into `budget` bytes together.
    async fn fetch(&mut self, path: &str, wanted: Wanted, budget: u64) -> Result<Vec<Fetched>>;

    /// Writes a tree into the view, replacing whatever is in the way. Each file gets the present
    /// time.
    async fn put(&mut self, files: Oid) -> Result<()>;

    /// Copies a folder of this machine over the view's `.git`.
    async fn put_git_folder(&mut self, source: &Path) -> Result<()>;

    /// Offers a socket of this machine inside, until the sandbox is removed. Only a sandbox in a virtual
    /// machine is asked to.
    async fn relay(&mut self, _socket: &RelayedSocket) -> Result<()> {
        bail!("this engine can't relay a socket")
    }

    /// Saves all the sandbox's files as a layer. After that, the sandbox can only be removed.
    async fn keep(&mut self, id: &str) -> Result<()>;

    /// Returns a command for this machine that runs `argv` in the sandbox, on the command's own
    /// input and output. With `on_terminal`, those are a terminal that no process controls yet.
    fn entrance(&self, argv: &[String], on_terminal: bool) -> Vec<String>;

    async fn remove(self: Box<Self>);
}

/// How a command in a sandbox ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Exit(i32),
    Timeout,
    OutOfMemory,
    /// The command wrote more than this many bytes.
    OutOfDisk(u64),
}

/// Says whether to fetch the file at a path of the view.
pub type Wanted = Arc<dyn Fn(&[u8]) -> bool + Send + Sync>;

#[derive(Debug, PartialEq)]
pub struct Fetched {
    pub path: Vec<u8>,
    pub content: Content,
}

#[derive(Debug, PartialEq)]
pub enum Content {
    Bytes(Vec<u8>),
    OverBudget,
    /// The entry is a symlink, a FIFO or the like. It is never followed or opened.
    NotAFile,
}

impl Content {
    /// Reads a file of `size` bytes if it fits into the budget, and takes that much from the budget.
    pub(crate) fn read_within(
        budget: &mut u64,
        size: u64,
        read: impl FnOnce() -> std::io::Result<Vec<u8>>,
    ) -> Result<Self> {
        if size > *budget {
            return Ok(Self::OverBudget);
        }
        *budget -= size;
        Ok(Self::Bytes(read()?))
    }
}
