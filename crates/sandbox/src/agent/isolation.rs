//! The trait of the place that an agent runs in. On this machine, an isolation carries out a
//! [`Confinement`].

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use gatework_core::environment::{Environment, locate};
use gatework_core::pipeline::{Adapter, Agent, Isolation};
use serde::Serialize;

use super::{CallFolder, SOCKET_VARIABLE, bare_program};
use crate::SandboxRequest;
use crate::confinement::Confinement;

/// This starts the one line in which a proxy says why its container didn't run.
pub const PROXY_FAILURE_PREFIX: &str = "gatework: no container: ";

/// The place of one agent call. The daemon lets the board in, opens it, and then runs the node's
/// `setup` and each start of the agent through `wrap`.
///
/// The defaults suit a place on this machine that has nothing to start.
#[async_trait]
pub trait AgentIsolation: Send + Sync {
    /// The name that a pipeline has for this kind of place.
    fn kind(&self) -> Isolation;

    /// Returns the command for this machine that runs `argv` in the place.
    fn wrap(&self, argv: Vec<String>) -> Result<Vec<String>>;

    /// Lets the agent reach the board's socket and run gatework, unless its confinement does. Returns
    /// the socket's path as the agent sees it.
    fn let_board_in(&mut self, socket: &Path) -> Result<PathBuf> {
        Ok(socket.into())
    }

    /// Makes the place ready for its first command.
    async fn open(&self) -> Result<IsolationVariables> {
        Ok(IsolationVariables::default())
    }

    /// After a pause, makes a new place for one that was lost for this reason.
    async fn replace(&self, reason: &str) -> Result<()> {
        bail!("{reason}")
    }

    /// How many times in all to try a command if the isolation itself fails to start.
    fn start_tries(&self) -> u32 {
        1
    }

    /// Whether the agent runs on another machine, on a copy of the call's folder.
    fn is_remote(&self) -> bool {
        false
    }

    /// A remote place returns a way to read the workspace while the agent is at work. For any other,
    /// the call's folder is always up to date.
    fn workspace_reader(&self) -> Option<Box<dyn WorkspaceReader>> {
        None
    }
}

/// The variables that an open place adds to the environment of the agent's supervisor.
#[derive(Default)]
pub struct IsolationVariables {
    /// The values of the secrets that the engine supplies. They must be masked in all output.
    pub secrets: Environment,
    /// The wrapped command needs these to reach the place. The agent doesn't get them.
    pub for_proxy: Environment,
}

/// Reads the workspace of a remote agent. It doesn't keep the agent's place alive.
#[async_trait]
pub trait WorkspaceReader: Send + Sync {
    async fn copy_into(&self, folder: PathBuf) -> Result<()>;
}

/// What an engine is told about the agent that it should give a container.
pub struct ContainerRequest<'a> {
    pub agent: &'a Agent,
    /// The container gets this sandbox's image.
    pub sandbox: &'a SandboxRequest,
    pub folder: &'a CallFolder,
    /// The variables of the agent's call.
    pub variables: &'a Environment,
    /// This is None for a container on another machine.
    pub confinement: Option<Arc<Confinement>>,
}

/// A program of the host's that a container borrows, under the name that a command has for it.
pub(crate) struct HostProgram {
    pub name: String,
    pub file: PathBuf,
}

impl ContainerRequest<'_> {
    /// The agent's own program, if it is known to need no other file of the host's.
    pub(crate) fn program_to_lend(&self) -> Option<HostProgram> {
        if !matches!(self.agent.adapter, Adapter::Claude | Adapter::Codex) {
            return None;
        }
        let name = bare_program(&self.agent.run).filter(|name| !name.contains('/'))?;
        let candidates = locate(name, Path::new("/"), self.variables);
        Some(HostProgram {
            name: name.into(),
            file: candidates.first()?.canonicalize().ok()?,
        })
    }
}

/// The agent runs as any program of the user's does.
pub struct NoIsolation;

impl AgentIsolation for NoIsolation {
    fn kind(&self) -> Isolation {
        Isolation::None
    }

    fn wrap(&self, argv: Vec<String>) -> Result<Vec<String>> {
        Ok(argv)
    }
}

/// Lets the board into a place, and sets the agent's variables to match. The agent then finds
/// `gatework` even if the submitter's PATH doesn't lead to it.
pub fn connect_board(
    isolation: &mut dyn AgentIsolation,
    socket: &Path,
    folder: &CallFolder,
    variables: &mut Environment,
) -> Result<()> {
    let socket = isolation.let_board_in(socket)?;
    variables.insert(SOCKET_VARIABLE.into(), socket.display().to_string());
    if locate("gatework", Path::new("/"), variables).is_empty() {
        let path = variables
            .entry("PATH".into())
            .or_insert("/usr/local/bin:/usr/bin:/bin".into());
        path.push_str(&format!(":{}", folder.program_links().display()));
    }
    Ok(())
}

/// The command that runs gatework's own `subcommand` as the proxy for `argv`.
pub(crate) fn proxy_command(
    subcommand: &str,
    settings: &impl Serialize,
    argv: Vec<String>,
) -> Result<Vec<String>> {
    let mut command = vec![
        gatework_platform::running_program()?.display().to_string(),
        subcommand.into(),
        serde_json::to_string(settings)?,
        "--".into(),
    ];
    command.extend(argv);
    Ok(command)
}

/// Returns what an isolation said as it failed to start, if that is all the output there is.
pub(super) fn start_failure(isolation: Isolation, output: &str) -> Option<&str> {
    let prefix = match isolation {
        Isolation::Bubblewrap if output.starts_with("bwrap: ") => "bwrap: ",
        Isolation::Bubblewrap | Isolation::Container => PROXY_FAILURE_PREFIX,
        Isolation::Auto | Isolation::None => return None,
    };
    let message = output.trim().strip_prefix(prefix)?;
    if message.contains('\n') {
        None
    } else {
        Some(message)
    }
}
