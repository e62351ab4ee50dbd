//! Finds the file of the running gatework, which an upgrade may have replaced since it started.

use std::io;
use std::path::PathBuf;

/// The path that this program was started from. After an upgrade, the new version is there.
pub fn installed_path() -> io::Result<PathBuf> {
    let file = std::env::current_exe()?;
    let replaced = file
        .to_str()
        .and_then(|path| path.strip_suffix(" (deleted)"));
    match replaced {
        Some(path) => Ok(path.into()),
        None => Ok(file),
    }
}

/// A path that runs this very program. On Linux that holds even after an upgrade.
pub fn running_path() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") {
        return Ok("/proc/self/exe".into());
    }
    std::env::current_exe()
}
