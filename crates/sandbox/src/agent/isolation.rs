//! Keeps an agent away from the checkout, the state, other workspaces and the sockets of power.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Mutex;

use anyhow::{Context, Result, bail};

use super::{CallFolder, SOCKET_VARIABLE};
use crate::{AgentContainer, AgentPod, PodExec};
use gatework_core::environment::{Environment, locate};
use gatework_core::pipeline::Isolation;
use gatework_core::sync::lock;

pub enum AgentIsolation {
    None,
    Bubblewrap(PathBuf, MountRules),
    Container(Box<AgentContainer>),
    Pod(Box<AgentPod>),
}

/// How the host looks to an agent under bubblewrap. Every path is a real one.
pub struct MountRules {
    pub hidden: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
}

/// A container engine would mount anything for whoever asks.
const ENGINE_SOCKETS: &[&str] = &[
    "/run/docker.sock",
    "/var/run/docker.sock",
    "/run/containerd/containerd.sock",
    "/run/docker/containerd/containerd.sock",
    "/run/podman/podman.sock",
    "/run/user/{uid}/docker.sock",
    "/run/user/{uid}/podman/podman.sock",
    "{home}/.docker/run/docker.sock",
    "{home}/.docker/desktop/docker.sock",
];

/// The program, if it can make its namespaces here.
pub fn bubblewrap(environment: &Environment) -> Result<PathBuf> {
    static WORKING: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let program = locate("bwrap", Path::new("/"), environment)
        .into_iter()
        .next();
    let program = program.context("bubblewrap (`bwrap`) is not on the PATH")?;
    let mut working = lock(&WORKING);
    let mut tries = AgentIsolation::TRIES;
    while !working.contains(&program) {
        let mut trial = std::process::Command::new(&program);
        let ran = trial
            .args(namespaces())
            .args(["/bin/sh", "-c", ":"])
            .env_clear()
            .stdin(Stdio::null())
            .output()?;
        tries -= 1;
        match ran.status.success() {
            true => drop(working.insert(program.clone())),
            false if tries > 0 => {}
            false => bail!(
                "bubblewrap doesn't work here ({})",
                String::from_utf8_lossy(&ran.stderr).trim()
            ),
        }
    }
    Ok(program)
}

fn namespaces() -> Vec<&'static str> {
    let all = "--die-with-parent --cap-drop ALL --dev-bind / / --unshare-pid --proc /proc";
    // Root owns the disks' devices, with capabilities or without.
    let devices = "--dev /dev --dev-bind-try /dev/shm /dev/shm".split(' ');
    all.split(' ')
        .chain(devices.filter(|_| rustix::process::geteuid().is_root()))
        .collect()
}

impl MountRules {
    pub fn new(secret: Vec<PathBuf>, mounts: Vec<PathBuf>, environment: &Environment) -> Self {
        let (uid, home) = (
            rustix::process::geteuid().as_raw().to_string(),
            environment.get("HOME").map_or("", String::as_str),
        );
        let sockets = ENGINE_SOCKETS
            .iter()
            .map(|path| PathBuf::from(path.replace("{uid}", &uid).replace("{home}", home)));
        let real = |paths: Vec<PathBuf>| {
            Vec::from_iter(BTreeSet::from_iter(
                paths.iter().filter_map(|path| path.canonicalize().ok()),
            ))
        };
        Self {
            hidden: real(secret.into_iter().chain(sockets).collect()),
            read_only: real(mounts),
        }
    }

    fn arguments(&self, folder: &CallFolder) -> Vec<String> {
        let text = |path: &Path| path.display().to_string();
        let bind =
            |kind: &str, path: PathBuf| (path.clone(), vec![kind.into(), text(&path), text(&path)]);
        let covered = self
            .hidden
            .iter()
            .filter(|path| !path.parent().is_some_and(|parent| self.hides(parent)));
        let covers = covered.clone().map(|path| match path.is_dir() {
            true => (path.clone(), vec!["--tmpfs".into(), text(path)]),
            false => (
                path.clone(),
                vec!["--ro-bind".into(), "/dev/null".into(), text(path)],
            ),
        });
        let read_only = self
            .read_only
            .iter()
            .cloned()
            .chain([folder.git_barrier()])
            .map(|path| bind("--ro-bind", path));
        let own = [folder.workspace(), folder.papers()].map(|path| bind("--bind", path));
        let mut mounts = Vec::from_iter(read_only.chain(covers).chain(own));
        // An inner mount goes after the one that holds it.
        mounts.sort_by(|a, b| a.0.cmp(&b.0));
        let sealed = covered
            .filter(|path| path.is_dir())
            .flat_map(|path| ["--remount-ro".into(), text(path)]);
        let start = ["--chdir".into(), text(&folder.workspace()), "--".into()];
        mounts
            .into_iter()
            .flat_map(|(_, words)| words)
            .chain(sealed)
            .chain(start)
            .collect()
    }

    fn hides(&self, path: &Path) -> bool {
        let depth = |paths: &[PathBuf]| {
            paths
                .iter()
                .filter(|outer| path.starts_with(outer))
                .map(|outer| outer.iter().count())
                .max()
        };
        depth(&self.hidden).is_some_and(|hidden| Some(hidden) >= depth(&self.read_only))
    }
}

impl AgentIsolation {
    /// bubblewrap fails now and then, when one of the host's mounts goes away as it starts.
    pub const TRIES: u32 = 5;

    pub fn kind(&self) -> Isolation {
        match self {
            Self::None => Isolation::None,
            Self::Bubblewrap(..) => Isolation::Bubblewrap,
            Self::Container(_) | Self::Pod(_) => Isolation::Container,
        }
    }

    pub fn hides(&self, path: &Path, folder: &CallFolder) -> bool {
        matches!(self, Self::Bubblewrap(_, sight) if sight.hides(path) && !path.starts_with(folder.workspace()))
    }

    /// Lets the agent reach the board's socket, and find `gatework` even if the submitter's PATH doesn't.
    pub fn let_in(
        &mut self,
        socket: PathBuf,
        folder: &CallFolder,
        environment: &mut Environment,
    ) -> Result<()> {
        let program = super::executable::installed_path()?;
        match self {
            Self::None => {}
            Self::Bubblewrap(_, sight) => sight
                .read_only
                .extend([socket, program].into_iter().filter(|path| path.exists())),
            Self::Container(cell) => {
                cell.share(&socket);
                cell.show(&program);
                cell.lend("gatework", &program);
            }
            Self::Pod(berth) => {
                berth.lend("gatework", &super::executable::running_path()?);
                environment.insert(SOCKET_VARIABLE.into(), berth.relay(socket).into());
            }
        }
        if locate("gatework", Path::new("/"), environment)
            .iter()
            .all(|file| self.hides(file, folder))
        {
            let path = environment
                .entry("PATH".into())
                .or_insert("/usr/local/bin:/usr/bin:/bin".into());
            path.push_str(&format!(":{}", folder.papers().join("bin").display()));
        }
        Ok(())
    }

    /// The command that runs `argv` so confined.
    pub fn wrap(&self, argv: Vec<String>, folder: &CallFolder) -> Result<Vec<String>> {
        let wrapper = match self {
            Self::None => Vec::new(),
            Self::Bubblewrap(program, sight) => {
                let start = [program.display().to_string()]
                    .into_iter()
                    .chain(namespaces().into_iter().map(Into::into));
                start.chain(sight.arguments(folder)).collect()
            }
            Self::Container(cell) => {
                let program = super::executable::running_path()?.display().to_string();
                vec![
                    program,
                    AgentContainer::SUBCOMMAND.into(),
                    serde_json::to_string(cell)?,
                    "--".into(),
                ]
            }
            Self::Pod(berth) => {
                let program = super::executable::running_path()?.display().to_string();
                vec![
                    program,
                    PodExec::SUBCOMMAND.into(),
                    serde_json::to_string(&berth.visit()?)?,
                    "--".into(),
                ]
            }
        };
        Ok([wrapper, argv].concat())
    }
}

/// What an isolation said as it failed to start, if that is all the output there is.
pub(super) fn start_failure(isolation: Isolation, output: &str) -> Option<&str> {
    let prefix = match isolation {
        Isolation::Bubblewrap => "bwrap: ",
        Isolation::Container => AgentContainer::COMPLAINT,
        Isolation::Auto | Isolation::None => return None,
    };
    output
        .trim()
        .strip_prefix(prefix)
        .filter(|said| !said.contains('\n'))
}
