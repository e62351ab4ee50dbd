//! Lends gatework's own program to a confined place, where it runs as the forwarder.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use gatework_platform::loaded_libraries;

use crate::host::BindMount;
use crate::proxy::RELAY_SUBCOMMAND;
use crate::virtual_machine::RelayedSocket;

/// This folder holds the program, and the libraries that it needs.
const LENT_FOLDER: &str = "/gatework/forwarder";

/// gatework's own program with the host's loader and libraries, so that it runs in any image.
pub struct LentGatework {
    pub mounts: Vec<BindMount>,
    /// The file that is mounted wherever the place is to find gatework.
    pub program: PathBuf,
    pub(super) command: Vec<String>,
}

impl LentGatework {
    pub fn new(program: &Path) -> Result<Self> {
        ensure!(
            program.exists(),
            "gatework's own file {} is gone; run `gatework daemon stop`, and try again",
            program.display()
        );
        let mut mounts = Vec::new();
        let mut lend = |source: &Path, name: &str| {
            let target = format!("{LENT_FOLDER}/{name}");
            mounts.push(BindMount::read_only(source, Path::new(&target)));
            target
        };
        let libraries = loaded_libraries()?;
        let mut command = Vec::new();
        // A program that is linked statically has no loader.
        if let Some(loader) = libraries.iter().find(|file| is_loader(file)) {
            let folders: BTreeSet<&Path> =
                libraries.iter().flat_map(|file| file.parent()).collect();
            let numbered = folders.into_iter().enumerate();
            let lent: Vec<String> = numbered
                .map(|(number, folder)| lend(folder, &format!("lib{number}")))
                .collect();
            command.extend([
                lend(loader, "loader"),
                "--library-path".into(),
                lent.join(":"),
            ]);
        }
        command.push(lend(program, "gatework"));
        Ok(Self {
            mounts,
            program: program.into(),
            command,
        })
    }

    /// Lends a folder that has a copy of each of these files. The last one is the program, and any
    /// others are its loader and libraries.
    pub fn of_copies(folder: &Path, files: &[PathBuf]) -> Self {
        let name_of = |file: Option<&PathBuf>| {
            let name = file.and_then(|file| file.file_name());
            name.unwrap_or_default().display().to_string()
        };
        let mut command = Vec::new();
        if let Some(loader) = files.iter().find(|file| is_loader(file)) {
            let loader = format!("{LENT_FOLDER}/{}", name_of(Some(loader)));
            command.extend([loader, "--library-path".into(), LENT_FOLDER.into()]);
        }
        let program = name_of(files.last());
        command.push(format!("{LENT_FOLDER}/{program}"));
        Self {
            mounts: vec![BindMount::read_only(folder, Path::new(LENT_FOLDER))],
            program: folder.join(program),
            command,
        }
    }

    /// Says how this program offers a socket of the host's at the path `inner`.
    pub fn relay(&self, outer: PathBuf, inner: &str) -> RelayedSocket {
        let mut command = self.command.clone();
        command.extend([RELAY_SUBCOMMAND, inner, env!("CARGO_PKG_VERSION")].map(String::from));
        RelayedSocket { outer, command }
    }
}

fn is_loader(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b"ld-")
}
