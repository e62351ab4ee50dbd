//! Decides all that one call of an agent can reach: its files, its hosts and its variables. Bubblewrap
//! and Docker then only carry that out.

mod claude;
mod codex;
mod image_program;
mod layer;
mod login;
mod mounts;
mod named_files;
mod private_files;
mod program;
pub(crate) mod tools;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use gatework_core::environment::{CERTIFICATES, Environment, PROXIES, locate};
use gatework_core::pipeline::{Access, Agent, Command, Image};
use serde::{Deserialize, Serialize};

pub use self::claude::claude_stores_key;
pub use self::codex::codex_key_variable;
pub use self::layer::copy_layer;
pub(crate) use self::login::{LoginFiles, LoginKeeper, login_tokens};
use self::mounts::{AgentMounts, MountKind};
use self::private_files::PrivateFile;
use self::program::ProgramNeeds;
use crate::agent::{CallFolder, bare_program, is_for_program};
use crate::host::{self, BindMount, HostMounts};
use crate::layout::{BIN, HOME, HOST_PATH_VARIABLES, NETWORK, VIEW};
use crate::network::{Forwarder, LentGatework, ProxySettings, hosts_named_by, package_hosts};
use crate::shell::path_text;
use crate::virtual_machine::BOARD_SOCKET;
use crate::{RelayedSocket, SandboxRequest, VirtualMachine};

/// The supervisor gets the proxy's settings in this variable, and doesn't pass it on.
pub(crate) const PROXY_SETTINGS_VARIABLE: &str = "GATEWORK_PROXY_SETTINGS";
/// An administrator's policies for the agent programs are in these folders.
const POLICY_FOLDERS: [&str; 2] = ["/etc/claude-code", "/etc/codex"];
/// After `pip install`, this hook of pyenv's fails unless it can rewrite pyenv's programs.
const PYENV_REHASH_HOOK: &str = "pyenv.d/exec/pip-rehash.bash";

/// Which agent to confine, and what it is given.
pub struct ConfinementRequest {
    pub agent: Arc<Agent>,
    pub sandbox: SandboxRequest,
    pub folder: CallFolder,
    /// What the agent's own `access` and the user's settings give.
    pub access: Access,
    /// These stay out of sight even within a path that is given, as the sandbox's secret folders do.
    pub hidden: Vec<PathBuf>,
    /// Whether the agent runs in the sandbox's image, and so not among the host's programs.
    pub is_in_image: bool,
    /// The container is in this virtual machine, if any.
    pub virtual_machine: Option<VirtualMachine>,
    /// The socket of the board, unless the agent is a reviewer.
    pub board: Option<PathBuf>,
    /// Calls with the same name can continue each other's conversations, and see no others.
    pub conversations: Option<String>,
    /// The text of the private home's `.gitconfig`.
    pub git_identity: String,
    /// Takes a line for the user about slow work.
    pub progress: Box<dyn Fn(String) + Send + Sync>,
}

pub struct Confinement {
    folder: CallFolder,
    mounts: AgentMounts,
    files: Vec<PrivateFile>,
    /// These words go before each command.
    forwarder: Vec<String>,
    /// The PATH that the agent has, unless that is an image's.
    path: String,
    /// The agent shares the host's network.
    pub(crate) is_network_open: bool,
    /// The agent needs these sockets, which can't be mounted.
    pub(crate) relayed: Vec<RelayedSocket>,
    /// Whether the agent has the gate's programs, so that the gate's layer is of use to it.
    pub has_gate_tools: bool,
    /// The agent's program needs these arguments, after its own.
    pub arguments: Vec<String>,
    pub order: ConfinedOrder,
}

/// What the supervisor of a confined agent has to know.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ConfinedOrder {
    pub(crate) login: Option<LoginFiles>,
    /// The folder in which the agent's program really keeps its conversations.
    pub(crate) conversations: Option<PathBuf>,
}

impl Confinement {
    /// `variables` are those of the agent's supervisor. Keys in them are replaced by placeholders. This
    /// blocks, and writes nothing into the call's folder, which need not exist yet.
    pub fn new(request: &ConfinementRequest, variables: &mut Environment) -> Result<Self> {
        let mut forwarder = Forwarder::new()?;
        let has_gate_tools = request.is_in_image || request.sandbox.spec.image == Image::Host;
        if has_gate_tools {
            forwarder.variables = request.gate_variables(variables);
        }
        let mut program = ProgramNeeds::of(request, variables, &forwarder.proxy_url())?;

        let environment = &request.sandbox.environment;
        let gatework = gatework_platform::installed_program()?;
        let lent_gatework = match &request.virtual_machine {
            Some(machine) => machine.lend_gatework(environment)?,
            None => LentGatework::new(&gatework)?,
        };
        let home = request.home();
        let mut mounts =
            AgentMounts::new([request.hidden_paths()?, program.hidden.clone()].concat());
        let mut files = request.add_private_folders(&mut mounts, &home);
        request.add_programs(&mut mounts, &mut forwarder, variables)?;
        for settings in [&*variables, &program.variables] {
            let certificates = CERTIFICATES.iter().filter_map(|name| settings.get(*name));
            mounts.lend_all(certificates);
        }
        let order = program.add_files(request, &mut mounts, &mut files)?;
        request.add_given_paths(&mut mounts)?;
        request.add_call_files(&mut mounts, &gatework, &lent_gatework);
        let relayed = request.add_sockets(&mut mounts, &mut forwarder, &lent_gatework);
        let mut mounts = mounts.settled(&request.folder.private_folder("covers"));
        if let Some(machine) = &request.virtual_machine {
            mounts.replace_lent_sources(|real| machine.readable_path(real, environment))?;
        }

        let proxy = request.connect_network(&mut forwarder, &mut program, variables);
        if !request.access.opens_network() {
            // The address of the user's own proxy may hold a password, which the agent could read in
            // the environment of the processes above it.
            variables.retain(|name, _| !PROXIES.contains(&name.as_str()));
        }
        variables.insert(
            PROXY_SETTINGS_VARIABLE.into(),
            serde_json::to_string(&proxy)?,
        );
        forwarder.variables.extend(program.own_variables);
        forwarder.variables.insert("HOME".into(), path_text(&home));
        forwarder.variables.insert("TMPDIR".into(), "/tmp".into());
        forwarder.last_on_path.push(BIN.into());
        Ok(Self {
            folder: request.folder.clone(),
            mounts,
            relayed,
            files,
            forwarder: forwarder.command(&lent_gatework)?,
            path: forwarder.variables.remove("PATH").unwrap_or_default(),
            is_network_open: request.access.opens_network(),
            has_gate_tools,
            arguments: program.arguments,
            order,
        })
    }

    /// Makes the private folders and files ready, and returns the command to run among the mounts.
    /// Nothing of the call may be running, since it could put a link in the way.
    pub(crate) fn prepare_command(&self, argv: Vec<String>) -> Result<Vec<String>> {
        self.mounts.create_mount_points(&self.folder.0)?;
        private_files::ensure_folder(&self.folder.0, &self.folder.network_folder())?;
        for file in &self.files {
            file.write(&self.folder.0)?;
        }
        Ok([self.forwarder.clone(), argv].concat())
    }

    /// An inner mount comes after the one that holds it.
    pub(crate) fn mounts(&self) -> Vec<BindMount> {
        self.mounts.binds()
    }

    /// The agent's PATH, with each folder as this process can reach it.
    pub fn path_on_host(&self) -> String {
        let path = self
            .path
            .replace(HOME, &path_text(&self.folder.private_home()));
        path.replace(VIEW, &path_text(&self.folder.workspace()))
    }

    /// Whether a file of the host's is kept out of the agent's sight on purpose.
    pub fn hides(&self, path: &Path) -> bool {
        self.mounts.hides(path) && !path.starts_with(&self.folder.0)
    }
}

impl ConfinementRequest {
    /// The private home is at the path of the user's, so that `~` means the same inside and outside.
    fn home(&self) -> PathBuf {
        let home = self.sandbox.environment.get("HOME");
        let real = home.and_then(|home| Path::new(home).canonicalize().ok());
        real.filter(|home| home.parent().is_some())
            .unwrap_or(HOME.into())
    }

    fn hidden_paths(&self) -> Result<Vec<PathBuf>> {
        let mut hidden = [&self.hidden[..], &self.sandbox.secret].concat();
        hidden.extend(host::engine_sockets(&self.sandbox.environment));
        // A folder that is made during the call, as the memory may be, couldn't be covered by then.
        let given = self.sandbox.given_paths(&self.access)?;
        for folder in self.sandbox.secret.iter().filter(|folder| !folder.exists()) {
            if given.iter().any(|path| folder.starts_with(&path.target)) {
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(folder)?;
            }
        }
        Ok(hidden)
    }

    /// The sandbox's `env`, so that the agent runs the tests as its gate will. It may have stand-ins
    /// for a model's key or address, which the agent's own program must not take for real ones.
    fn gate_variables(&self, variables: &Environment) -> Environment {
        let agent = &self.agent;
        let mut gate = self.sandbox.spec.env.clone();
        gate.retain(|name, _| {
            let is_agents_own = agent.env.contains_key(name) || agent.pass_env.contains(name);
            let is_gateworks = name.starts_with("GATEWORK_") && variables.contains_key(name);
            !is_agents_own && !is_gateworks && !is_for_program(agent.adapter, name)
        });
        gate
    }

    fn add_private_folders(&self, mounts: &mut AgentMounts, home: &Path) -> Vec<PrivateFile> {
        let folder = &self.folder;
        for target in ["/tmp", "/var/tmp"] {
            mounts.add_folder(MountKind::Private, &folder.private_folder("tmp"), target);
        }
        // A layer's files know the home and the workspace by the paths that they have in a gate.
        mounts.add_folder(MountKind::Private, &folder.private_home(), HOME);
        mounts.add_folder(MountKind::Private, &folder.private_home(), home);
        mounts.add_folder(MountKind::Call, &folder.workspace(), VIEW);

        let identity = folder.private_home().join(".gitconfig");
        let mut settings = self.git_identity.clone();
        if self.virtual_machine.is_some() {
            // File sharing may show the workspace as root's, and git would then refuse to work there.
            settings += "\n[safe]\n\tdirectory = *\n";
        }
        let mut files = vec![PrivateFile::new(identity, settings.as_bytes())];
        if self.is_in_image {
            if !self.access.opens_network() {
                let hosts = folder.private_folder("etc").join("hosts");
                mounts.add_file(&hosts, "/etc/hosts");
                files.push(PrivateFile::new(hosts, host::LOOPBACK_HOSTS.as_bytes()));
            }
            return files;
        }
        files.push(PrivateFile::new(folder.empty_file(), b""));
        let user = self.sandbox.environment.get("USER").map(String::as_str);
        for (name, content) in host::etc_files_for_agent(user, home) {
            let file = folder.private_folder("etc").join(name);
            mounts.add_file(&file, Path::new("/etc").join(name));
            files.push(PrivateFile::new(file, content.as_bytes()));
        }
        if self.access.opens_network() {
            mounts.lend_all(["/etc/resolv.conf", "/etc/hosts"]);
        }
        files
    }

    fn add_programs(
        &self,
        mounts: &mut AgentMounts,
        forwarder: &mut Forwarder,
        variables: &Environment,
    ) -> Result<()> {
        mounts.lend_all(POLICY_FOLDERS);
        let words: Vec<&str> = match &self.agent.run {
            Command::Exec(words) => words.iter().map(String::as_str).collect(),
            Command::Shell(script) => script.split_whitespace().collect(),
        };
        mounts.lend_all(named_files::interpreted_script(&words, variables));
        let own_program = bare_program(&self.agent.run).and_then(|name| {
            let candidates = locate(name, &self.folder.workspace(), variables);
            Some((name, candidates.into_iter().next()?))
        });
        if self.is_in_image {
            if let Some((name, file)) = own_program {
                self.lend_to_image(name, &file, mounts, forwarder, variables);
            }
            let declared = self.agent.env.iter();
            let paths = declared.filter(|(name, _)| HOST_PATH_VARIABLES.contains(&name.as_str()));
            let paths = paths.map(|(name, value)| (name.clone(), value.clone()));
            forwarder.variables.extend(paths);
            return Ok(());
        }

        for bind in host::system_binds()? {
            mounts.add(MountKind::Lent, bind);
        }
        let tool_paths = tools::needed_by_path(variables);
        mounts.lend_all(&tool_paths);
        for script in tool_paths.iter().map(|path| path.join(PYENV_REHASH_HOOK)) {
            if script.is_file() {
                mounts.add_file(&self.folder.empty_file(), script);
            }
        }
        if let Some((_, file)) = own_program {
            mounts.lend_all(tools::needed_by_program(&file, variables));
        }
        let gate_path = forwarder.variables.remove("PATH");
        // A container drops these, since it usually has an image.
        for name in HOST_PATH_VARIABLES {
            if let Some(value) = variables.get(*name) {
                let entry = forwarder.variables.entry(name.to_string());
                entry.or_insert(value.clone());
            }
        }
        let path = host::path_with_gate_tools(variables.get("PATH"), gate_path.as_ref());
        forwarder.variables.insert("PATH".into(), path);
        Ok(())
    }

    fn add_given_paths(&self, mounts: &mut AgentMounts) -> Result<()> {
        for given in self.sandbox.given_paths(&self.access)? {
            mounts.add_at_both_paths(MountKind::Given, given);
        }
        // These come last and stay read-only, since the gate runs what is in them.
        for bind in HostMounts::declared(&self.sandbox)? {
            mounts.add_at_both_paths(MountKind::OfSandbox, bind);
        }
        Ok(())
    }

    fn add_call_files(&self, mounts: &mut AgentMounts, gatework: &Path, lent: &LentGatework) {
        let folder = &self.folder;
        for own in [folder.workspace(), folder.exchange_folder()] {
            mounts.add_folder(MountKind::Call, &own, &own);
        }
        mounts.add_file(&folder.git_barrier(), folder.git_barrier());
        for bind in &lent.mounts {
            mounts.add(MountKind::Call, bind.clone());
        }
        if self.board_socket().is_some() {
            mounts.add_file(&lent.program, gatework);
            mounts.add_file(&lent.program, Path::new(BIN).join("gatework"));
        }
    }

    /// Mounts the sockets of the proxy and the board, or else returns their relays.
    fn add_sockets(
        &self,
        mounts: &mut AgentMounts,
        forwarder: &mut Forwarder,
        lent: &LentGatework,
    ) -> Vec<RelayedSocket> {
        let network = self.folder.network_folder();
        if self.virtual_machine.is_some() {
            let board = self
                .board_socket()
                .map(|socket| lent.relay(socket.clone(), BOARD_SOCKET));
            return board
                .into_iter()
                .chain([forwarder.use_relay(&network, lent)])
                .collect();
        }
        mounts.add_read_only_folder(&network, NETWORK);
        if let Some(socket) = self.board_socket() {
            mounts.add_file(socket, socket);
        }
        Vec::new()
    }

    fn board_socket(&self) -> Option<&PathBuf> {
        self.board.as_ref().filter(|socket| socket.exists())
    }

    fn connect_network(
        &self,
        forwarder: &mut Forwarder,
        program: &mut ProgramNeeds,
        variables: &Environment,
    ) -> ProxySettings {
        let mut settings = variables.clone();
        settings.extend(program.variables.clone());
        let mut hosts = Vec::new();
        if self.access.opens_network() {
            forwarder.keep_user_proxy(variables);
        } else {
            hosts = [&self.access.hosts[..], &program.hosts, &package_hosts()].concat();
            hosts.extend(hosts_named_by(&settings));

            hosts.extend(self.sandbox.package_index_hosts());
            forwarder.send_all_through_proxy(&hosts, variables);
        }
        ProxySettings::new(hosts, program.model.take(), &settings)
    }
}
