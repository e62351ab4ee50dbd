//! Finds the files of the running gatework.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;

/// The path that this program was started from. After an upgrade, the new version is there.
pub fn installed_program() -> io::Result<PathBuf> {
    // Unlike Linux, macOS gives the path as it was typed, which may be a package manager's link.
    let typed = std::env::current_exe()?;
    Ok(typed.canonicalize().unwrap_or(typed))
}

/// macOS can't run a file that has been removed, so after an upgrade this is the new version.
pub fn running_program() -> io::Result<PathBuf> {
    installed_program()
}

/// These would be lent to a sandbox, where no library of macOS is of use.
pub fn loaded_libraries() -> io::Result<BTreeSet<PathBuf>> {
    Err(io::Error::new(
        io::ErrorKind::Unsupported,
        "a sandbox can't run a program for macOS",
    ))
}
