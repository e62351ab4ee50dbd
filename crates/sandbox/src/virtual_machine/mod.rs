//! Confines a command where the engine is in a virtual machine on this computer, as on every Mac.
//!
//! The confinement is the usual one, with three differences:
//!
//! | The virtual machine | So gatework |
//! |---|---|
//! | Can't run a Mac's programs | Lends it builds for Linux |
//! | Is sure to see only the user's home | Copies what it lends into a folder there |
//! | Can't connect to a socket in a shared folder | Carries each socket over an `exec`, with a relay |

mod agent_builds;
mod shared_folder;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use gatework_core::environment::Environment;
use gatework_platform::{HAS_LINUX_PROGRAMS, installed_program, loaded_libraries};
use serde::{Deserialize, Serialize};

use self::shared_folder::SharedFolder;
use crate::network::LentGatework;

/// The proxy's socket inside. Every container has this folder in its own memory, and no layer keeps it.
pub(crate) const PROXY_SOCKET: &str = "/dev/shm/gatework-proxy.sock";
pub(crate) const BOARD_SOCKET: &str = "/dev/shm/gatework-board.sock";

#[derive(Clone)]
pub struct VirtualMachine {
    /// The processor, as `uname -m` names it there.
    pub(crate) architecture: String,
}

/// A socket of this machine that a container gets by way of a relay.
#[derive(Clone, Serialize, Deserialize)]
pub struct RelayedSocket {
    pub(crate) outer: PathBuf,
    /// This runs the relay's inner end, which makes the socket in the container.
    pub(crate) command: Vec<String>,
}

impl VirtualMachine {
    /// Returns the file of a gatework that runs in the virtual machine.
    pub fn linux_gatework(&self) -> Result<PathBuf> {
        let own = installed_program()?;
        let beside = own.with_file_name(format!("gatework-linux-{}", self.architecture));
        if beside.is_file() {
            return Ok(beside);
        }
        if HAS_LINUX_PROGRAMS && self.architecture == std::env::consts::ARCH {
            return Ok(own);
        }
        bail!(
            "Docker is in a virtual machine, where confinement needs a gatework for Linux: \
             put `bin/gatework` of the release {} for {} Linux at {}",
            env!("CARGO_PKG_VERSION"),
            self.architecture,
            beside.display()
        )
    }

    /// This blocks.
    pub(crate) fn lend_gatework(&self, environment: &Environment) -> Result<LentGatework> {
        let program = self.linux_gatework()?;
        let mut files = Vec::new();
        if program == installed_program()? {
            files.extend(loaded_libraries()?.iter().flat_map(|file| names_of(file)));
        }
        files.push(program);
        let folder = SharedFolder::of(environment)?.copies_of(&files)?;
        Ok(LentGatework::of_copies(&folder, &files))
    }

    /// Returns a path at which the virtual machine can read a file or a folder of this machine. A folder
    /// is left for the engine to refuse, if the user hasn't shared it. This blocks.
    pub(crate) fn readable_path(&self, real: &Path, environment: &Environment) -> Result<PathBuf> {
        let home = environment.get("HOME").map(fs::canonicalize);
        let is_in_home = matches!(home, Some(Ok(home)) if real.starts_with(&home));
        if is_in_home || !real.is_file() {
            return Ok(real.into());
        }
        let folder = SharedFolder::of(environment)?.copies_of(&[real.into()])?;
        Ok(folder.join(real.file_name().unwrap_or_default()))
    }
}

/// Every name that a library has in its folder, since a loader may ask for it by that of a link.
fn names_of(library: &Path) -> Vec<PathBuf> {
    let folder = library.parent().unwrap_or(library);
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    names.retain(|name| name.canonicalize().is_ok_and(|real| real == library));
    names.sort();
    names
}
