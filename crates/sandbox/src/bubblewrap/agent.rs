//! Isolates an agent with bubblewrap. Unlike a check, the agent sees the whole host, apart from the
//! paths that are covered.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::{Result, bail};
use gatework_core::environment::Environment;
use gatework_core::pipeline::Isolation;
use gatework_core::sync::lock;
use rustix::process::geteuid;

use super::find_program;
use crate::agent::{AgentIsolation, CallFolder, executable};
use crate::shell::words;

/// bubblewrap fails now and then, when one of the host's mounts goes away as it starts.
const START_TRIES: u32 = 5;

/// These are always hidden, since a container engine would mount anything for whoever asks.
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

pub struct BubblewrapIsolation {
    program: PathBuf,
    rules: MountRules,
    folder: CallFolder,
}

impl BubblewrapIsolation {
    /// `program` comes from [`Self::working_program`].
    pub fn new(program: PathBuf, rules: MountRules, folder: CallFolder) -> Self {
        Self {
            program,
            rules,
            folder,
        }
    }

    /// Finds `bwrap`, and makes sure that it can create its namespaces here. This blocks.
    pub fn working_program(environment: &Environment) -> Result<PathBuf> {
        static KNOWN_TO_WORK: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
        let program = find_program(environment)?;
        let mut known_to_work = lock(&KNOWN_TO_WORK);
        if !known_to_work.contains(&program) {
            try_namespaces(&program)?;
            known_to_work.insert(program.clone());
        }
        Ok(program)
    }
}

impl AgentIsolation for BubblewrapIsolation {
    fn kind(&self) -> Isolation {
        Isolation::Bubblewrap
    }

    fn wrap(&self, argv: Vec<String>) -> Result<Vec<String>> {
        let mut command = vec![text(&self.program)];
        command.extend(namespace_arguments());
        command.extend(self.rules.arguments(&self.folder));
        command.extend(words(&["--chdir", &text(&self.folder.workspace()), "--"]));
        command.extend(argv);
        Ok(command)
    }

    fn let_board_in(&mut self, socket: &Path) -> Result<PathBuf> {
        for path in [socket.into(), executable::installed_path()?] {
            if path.exists() {
                self.rules.read_only.push(path);
            }
        }
        Ok(socket.into())
    }

    fn start_tries(&self) -> u32 {
        START_TRIES
    }

    fn hides(&self, path: &Path) -> bool {
        self.rules.hides(path) && !path.starts_with(self.folder.workspace())
    }
}

fn try_namespaces(program: &Path) -> Result<()> {
    let mut errors = Vec::new();
    for _ in 0..START_TRIES {
        let output = Command::new(program)
            .args(namespace_arguments())
            .args(["/bin/sh", "-c", ":"])
            .env_clear()
            .stdin(Stdio::null())
            .output()?;
        if output.status.success() {
            return Ok(());
        }
        errors = output.stderr;
    }
    let errors = String::from_utf8_lossy(&errors);
    bail!("bubblewrap doesn't work here ({})", errors.trim())
}

fn namespace_arguments() -> Vec<String> {
    let mut arguments = words(&["--die-with-parent", "--cap-drop", "ALL"]);
    arguments.extend(words(&["--dev-bind", "/", "/"]));
    arguments.extend(words(&["--unshare-pid", "--proc", "/proc"]));
    // Root owns the devices of the disks even without capabilities, so it gets a /dev without them.
    if geteuid().is_root() {
        arguments.extend(words(&["--dev", "/dev"]));
        arguments.extend(words(&["--dev-bind-try", "/dev/shm", "/dev/shm"]));
    }
    arguments
}

/// Which paths of the host an agent can't see, and which it can only read. The deepest rule for a
/// path applies, and hiding wins a tie.
pub struct MountRules {
    hidden: Vec<PathBuf>,
    read_only: Vec<PathBuf>,
}

impl MountRules {
    /// Links are resolved, and a path that doesn't exist is dropped.
    pub fn new(
        mut hidden: Vec<PathBuf>,
        read_only: Vec<PathBuf>,
        environment: &Environment,
    ) -> Self {
        let uid = geteuid().as_raw().to_string();
        let home = environment.get("HOME").map_or("", String::as_str);
        for socket in ENGINE_SOCKETS {
            hidden.push(socket.replace("{uid}", &uid).replace("{home}", home).into());
        }
        Self {
            hidden: real_paths(&hidden),
            read_only: real_paths(&read_only),
        }
    }

    fn hides(&self, path: &Path) -> bool {
        let deepest_match = |rules: &[PathBuf]| {
            let matches = rules.iter().filter(|rule| path.starts_with(rule));
            matches.map(|rule| rule.iter().count()).max()
        };
        let hidden = deepest_match(&self.hidden);
        hidden.is_some() && hidden >= deepest_match(&self.read_only)
    }

    fn arguments(&self, folder: &CallFolder) -> Vec<String> {
        let mut mounts = Vec::new();
        for path in &self.read_only {
            mounts.push(AgentMount::bind("--ro-bind", path));
        }
        mounts.push(AgentMount::bind("--ro-bind", &folder.git_barrier()));
        let mut covered_folders = Vec::new();
        for path in &self.hidden {
            if path.parent().is_some_and(|parent| self.hides(parent)) {
                continue;
            }
            if path.is_dir() {
                mounts.push(AgentMount::new(&["--tmpfs"], path));
                covered_folders.push(path);
            } else {
                mounts.push(AgentMount::new(&["--ro-bind", "/dev/null"], path));
            }
        }
        mounts.push(AgentMount::bind("--bind", &folder.workspace()));
        mounts.push(AgentMount::bind("--bind", &folder.exchange_folder()));
        // An inner mount goes after the one that holds it.
        mounts.sort_by(|a, b| a.target.cmp(&b.target));

        let mut arguments = Vec::new();
        for mount in mounts {
            arguments.extend(mount.option);
            arguments.push(text(&mount.target));
        }
        // A cover becomes read-only last, since the mounts inside it need their folders made first.
        for folder in covered_folders {
            arguments.extend(words(&["--remount-ro", &text(folder)]));
        }
        arguments
    }
}

struct AgentMount {
    /// The words of `bwrap` that come before the target.
    option: Vec<String>,
    target: PathBuf,
}

impl AgentMount {
    fn new(option: &[&str], target: &Path) -> Self {
        Self {
            option: words(option),
            target: target.into(),
        }
    }

    /// Mounts a path of the host's on itself.
    fn bind(option: &str, path: &Path) -> Self {
        Self::new(&[option, &text(path)], path)
    }
}

/// Resolves the paths that exist, and returns each once, in order.
fn real_paths(paths: &[PathBuf]) -> Vec<PathBuf> {
    let real: BTreeSet<PathBuf> = paths
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    real.into_iter().collect()
}

fn text(path: &Path) -> String {
    path.display().to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(hidden: &[&str], read_only: &[&str]) -> MountRules {
        MountRules {
            hidden: hidden.iter().map(PathBuf::from).collect(),
            read_only: read_only.iter().map(PathBuf::from).collect(),
        }
    }

    #[test]
    fn the_deepest_rule_decides_whether_a_path_is_hidden() {
        let rules = rules(&["/repo", "/repo/tools/keys"], &["/repo/tools"]);
        assert!(!rules.hides(Path::new("/other")));
        assert!(rules.hides(Path::new("/repo/file")));
        assert!(!rules.hides(Path::new("/repo/tools/file")));
        assert!(rules.hides(Path::new("/repo/tools/keys/file")));
    }

    #[test]
    fn a_path_with_both_rules_is_hidden() {
        assert!(rules(&["/repo"], &["/repo"]).hides(Path::new("/repo")));
    }
}
