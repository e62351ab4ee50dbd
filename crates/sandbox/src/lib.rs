//! Sandboxes: where checks run. Three engines stand behind one trait, and one suite tests all.
//!
//! Every error here means "could not check". What a command did is never an error.

pub mod agent;
mod archive;
mod bubblewrap;
#[cfg(test)]
mod conformance;
mod context;
pub mod disk;
mod docker;
mod engines;
mod fingerprint;
mod folder_watch;
pub mod gate;
mod handover;
mod host;
pub mod inheritance;
pub mod keyed_mutex;
mod kubernetes;
pub mod log;
pub mod process;
mod task_context;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
pub use context::build_context;
pub use docker::{AgentContainer, Endpoint};
pub use engines::{Backends, ENGINE_VARIABLES};
pub use kubernetes::{AgentPod, ExecFailure, IMAGE_VARIABLE, PodExec, WorkspaceReader, relay};
pub use process::kill_labelled;
pub use task_context::{RetryBudget, Stopped, TaskContext, TransientError};

use crate::log::Output;
use gatework_core::environment::Environment;
use gatework_core::pipeline::SandboxSpec;
use gatework_core::record::{Oid, SandboxFacts};
use gatework_git::ObjectStore;

pub type ProgressCallback<'a> = &'a (dyn Fn(String) + Send + Sync);

/// The user and group of every check: `nobody`, which nearly every image knows.
pub const USER: u32 = 65534;
const VIEW: &str = "/gatework/view";
const DIFF: &str = "/gatework/diff";
const HOME: &str = "/gatework/home";
/// Holds the programs that an agent's container is lent. The image's own come first.
const BIN: &str = "/gatework/bin";
/// The host's values of these mean nothing in a container.
const OF_THE_HOST: &[&str] = &["PATH", "HOME", "TMPDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"];

/// Runs its arguments, and then ends whatever they left running.
const WRAPPER: &str =
    r#"exec 2>&1; umask 022; (exec "$@"); status=$?; kill -9 -1 2>/dev/null; exit $status"#;

/// Prints how many processes the kernel has killed here for memory, under either kind of cgroup.
const OOM_KILLS: &str = r#"for file in /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control; do
    [ -r $file ] && while read -r key count; do [ "$key" = oom_kill ] && echo "$count"; done < $file
done; :"#;

#[async_trait]
pub trait Backend: Send + Sync {
    /// Makes the image ready, which may take long and may be cancelled.
    async fn prepare(
        &self,
        request: &SandboxRequest,
        progress: ProgressCallback<'_>,
    ) -> Result<SandboxFacts>;

    /// A sandbox that nothing has used, with a writable copy of `view` as its working folder.
    /// With `layer`, it starts from a copy of what was kept under that id.
    async fn start(
        &self,
        request: &SandboxRequest,
        facts: &SandboxFacts,
        layer: Option<&str>,
        view: Oid,
    ) -> Result<Box<dyn Sandbox>>;

    async fn has_layer(&self, request: &SandboxRequest, id: &str) -> Result<bool>;

    /// Whether its sandboxes can mount this machine's folders.
    fn is_local(&self) -> bool;
}

#[async_trait]
pub trait Sandbox: Send {
    /// Adds what could be known only once it had started.
    fn observe(&self, _facts: &mut SandboxFacts) {}

    /// Files outlast a command; its processes don't.
    async fn run(
        &mut self,
        argv: &[String],
        timeout: Duration,
        output: &mut Output<'_>,
    ) -> Result<End>;

    /// What isn't a folder at or below a path of the view, where `wanted` takes its path.
    /// Content is read for as long as it fits into `budget` bytes.
    async fn fetch(&mut self, path: &str, wanted: Wanted, budget: u64) -> Result<Vec<Fetched>>;

    /// Writes a tree into the view, over whatever is in the way, with the present time on each file.
    async fn put(&mut self, files: Oid) -> Result<()>;

    /// Keeps all its files as a layer. After that it can only be removed.
    async fn keep(&mut self, id: &str) -> Result<()>;

    /// A command of this machine's that runs `argv` in the sandbox, with its own input and output.
    /// With `on_terminal`, those are a terminal that is no process's yet.
    fn entrance(&self, argv: &[String], on_terminal: bool) -> Vec<String>;

    async fn remove(self: Box<Self>);
}

pub type Wanted = Arc<dyn Fn(&[u8]) -> bool + Send + Sync>;

#[derive(Clone)]
pub struct SandboxRequest {
    pub spec: Arc<SandboxSpec>,
    /// The tree to build the image from, where it has a Dockerfile.
    pub context: Option<Oid>,
    /// Variables for the commands, over the spec's.
    pub variables: Environment,
    /// The submitter's, for finding the engine, credentials and `~`. None of it gets in.
    pub environment: Arc<Environment>,
    /// Host folders that must stay out of sight even if a mount holds them.
    pub secret: Arc<[PathBuf]>,
    pub store: ObjectStore,
    /// The folder that holds layers.
    pub layers: PathBuf,
    /// A blob to show at `$GATEWORK_DIFF`.
    pub diff: Option<Oid>,
    pub task_context: TaskContext,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Exit(i32),
    Timeout,
    OutOfMemory,
}

#[derive(Debug, PartialEq)]
pub struct Fetched {
    pub path: Vec<u8>,
    pub content: Content,
}

#[derive(Debug, PartialEq)]
pub enum Content {
    Bytes(Vec<u8>),
    OverBudget,
    /// A symlink, a FIFO or the like. It is never followed or opened.
    NotAFile,
}

impl Content {
    fn read(
        is_file: bool,
        size: u64,
        budget: &mut u64,
        read: impl FnOnce() -> std::io::Result<Vec<u8>>,
    ) -> Result<Self> {
        Ok(match budget.checked_sub(size) {
            _ if !is_file => Self::NotAFile,
            None => Self::OverBudget,
            Some(left) => {
                *budget = left;
                Self::Bytes(read()?)
            }
        })
    }
}

impl SandboxRequest {
    /// `NAME=value` for each variable that a command gets, beside its image's own.
    fn assignments(&self) -> Vec<String> {
        self.own_variables()
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect()
    }

    fn own_variables(&self) -> Environment {
        let mut variables = Environment::from([("HOME".into(), HOME.into())]);
        if self.spec.image == gatework_core::pipeline::Image::Host
            && !Backends::is_kubernetes(&self.spec, &self.environment)
        {
            variables.extend(host::VARIABLES.map(|(name, value)| (name.into(), value.into())));
        }
        variables.extend(self.spec.env.clone());
        variables.extend(self.variables.clone());
        variables.extend(self.diff.map(|_| ("GATEWORK_DIFF".into(), DIFF.into())));
        variables
    }

    /// Where the spec's `mount` folders are on the host.
    pub fn mounts(&self) -> Result<Vec<PathBuf>> {
        let place = |mount: &String| match mount.strip_prefix("~/") {
            Some(rest) => {
                Ok(Path::new(self.environment.get("HOME").context("HOME is not set")?).join(rest))
            }
            None => Ok(mount.into()),
        };
        self.spec.mounts.iter().map(place).collect()
    }

    fn facts(&self, engine: &str) -> SandboxFacts {
        SandboxFacts {
            engine: engine.into(),
            image: "host".into(),
            network: self.spec.network,
            unhashed_mounts: self.spec.mounts.clone(),
            ..SandboxFacts::default()
        }
    }
}

fn wrapped(argv: &[String]) -> Vec<String> {
    ["/bin/sh", "-c", WRAPPER, "sh"]
        .map(String::from)
        .into_iter()
        .chain(argv.iter().cloned())
        .collect()
}
