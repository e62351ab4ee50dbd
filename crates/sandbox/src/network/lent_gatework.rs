//! Lends gatework's own program to a confined place, where it runs as the forwarder.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use gatework_platform::loaded_libraries;

use crate::host::BindMount;

/// This folder holds the program, and the libraries that it needs.
const LENT_FOLDER: &str = "/gatework/forwarder";

/// gatework's own program with the host's loader and libraries, so that it runs in any image.
pub struct LentGatework {
    pub mounts: Vec<BindMount>,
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
        Ok(Self { mounts, command })
    }
}

fn is_loader(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b"ld-")
}
