//! Confines an agent with bubblewrap, in a file system that has only the mounts of its confinement.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use gatework_core::environment::Environment;
use gatework_core::pipeline::Isolation;
use gatework_core::sync::lock;

use super::find_program;
use crate::agent::{AgentIsolation, CallFolder};
use crate::confinement::Confinement;
use crate::host::{self, BindMount};
use crate::shell::{path_text, words};

/// bubblewrap fails now and then, when one of the host's mounts goes away as it starts.
const START_TRIES: u32 = 5;
const NAMESPACES: &[&str] = &[
    "--die-with-parent",
    "--cap-drop",
    "ALL",
    "--unshare-pid",
    "--unshare-ipc",
];
const OWN_NETWORK: &str = "--unshare-net";
/// Root could change the kernel's settings even without capabilities, so those are read-only.
const KERNEL_FOLDERS: &[&str] = &[
    "--proc",
    "/proc",
    "--ro-bind",
    "/proc/sys",
    "/proc/sys",
    "--dev",
    "/dev",
];

pub struct BubblewrapIsolation {
    program: PathBuf,
    confinement: Arc<Confinement>,
    folder: CallFolder,
}

impl BubblewrapIsolation {
    /// `program` comes from [`Self::working_program`].
    pub fn new(program: PathBuf, confinement: Arc<Confinement>, folder: CallFolder) -> Self {
        Self {
            program,
            confinement,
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
        let mut command = vec![path_text(&self.program)];
        command.extend(words(NAMESPACES));
        if !self.confinement.is_network_open {
            command.push(OWN_NETWORK.into());
        }
        command.extend(words(KERNEL_FOLDERS));
        for (path, target) in host::system_links() {
            command.extend(words(&["--symlink", &path_text(&target), path]));
        }
        for mount in self.confinement.mounts() {
            command.extend([
                option_for(&mount).into(),
                path_text(&mount.source),
                path_text(&mount.target),
            ]);
        }
        command.extend(words(&["--remount-ro", "/"]));
        command.extend(words(&[
            "--chdir",
            &path_text(&self.folder.workspace()),
            "--",
        ]));
        command.extend(self.confinement.prepare_command(argv)?);
        Ok(command)
    }

    fn start_tries(&self) -> u32 {
        START_TRIES
    }
}

fn option_for(mount: &BindMount) -> &'static str {
    if !mount.is_writable {
        "--ro-bind"
    } else if mount.source.starts_with("/dev") {
        "--dev-bind"
    } else {
        "--bind"
    }
}

fn try_namespaces(program: &Path) -> Result<()> {
    let mut errors = Vec::new();
    for _ in 0..START_TRIES {
        let output = Command::new(program)
            .args(NAMESPACES)
            .args([OWN_NETWORK, "--ro-bind", "/", "/"])
            .args(KERNEL_FOLDERS)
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
