//! Guards for writing to a disk that may be full, or whose folders may have moved.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Result, bail};

/// Fails if the disk that holds the folder is full. A program that failed on a full disk has not
/// been judged fairly.
pub fn ensure_room(folder: &Path) -> Result<()> {
    const MIN_FREE_BYTES: u64 = 256 << 10;
    let Ok(disk) = rustix::fs::statvfs(folder) else {
        return Ok(());
    };
    // Root may also use the disk's reserve.
    let is_root = rustix::process::geteuid().is_root();
    let free_blocks = if is_root { disk.f_bfree } else { disk.f_bavail };
    let free_inodes = if is_root { disk.f_ffree } else { disk.f_favail };
    let free_bytes = free_blocks.saturating_mul(disk.f_frsize);

    let lacks_bytes = disk.f_blocks > 0 && free_bytes < MIN_FREE_BYTES;
    let lacks_inodes = disk.f_files > 0 && free_inodes == 0;
    if lacks_bytes || lacks_inodes {
        bail!("the disk that holds {} is full", folder.display());
    }
    Ok(())
}

/// Makes a folder that lies one or two levels below the state folder. It never makes the state
/// folder itself, since that would bring back the old path of a repository that has just moved.
pub fn create_in_state(folder: &Path) -> io::Result<()> {
    for level in [folder.parent().unwrap_or(folder), folder] {
        if let Err(error) = fs::create_dir(level)
            && error.kind() != ErrorKind::AlreadyExists
        {
            return Err(error);
        }
    }
    Ok(())
}
