//! Guards for writing to a disk that may be full, or whose folders may have moved.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};

/// A program that fails on a disk with no room left has not been judged fairly.
pub fn ensure_room(folder: &Path) -> Result<()> {
    const LOW_BYTES: u64 = 256 << 10;
    let Ok(disk) = rustix::fs::statvfs(folder) else {
        return Ok(());
    };
    let (blocks, inodes) = match rustix::process::geteuid().is_root() {
        true => (disk.f_bfree, disk.f_ffree),
        false => (disk.f_bavail, disk.f_favail),
    };
    if disk.f_blocks > 0 && blocks.saturating_mul(disk.f_frsize) < LOW_BYTES
        || disk.f_files > 0 && inodes == 0
    {
        bail!("the disk that holds {} is full", folder.display());
    }
    Ok(())
}

/// Makes a folder that lies one or two levels below the state folder. It never makes the state
/// folder itself, which would leave a ghost of a repository that has just been moved.
pub fn create_in_state(folder: &Path) -> std::io::Result<()> {
    for level in [folder.parent().unwrap_or(folder), folder] {
        match fs::create_dir(level) {
            Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
