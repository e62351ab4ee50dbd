//! Finds out when a command has written more below a folder than it may.
//!
//! A user who isn't root can set no quota, so this samples. Asking the disk for its free space costs
//! nothing, and the folder is read only once enough of that space has gone.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use walkdir::WalkDir;

/// However little room the disk has, a command is allowed this much. If the disk then fills up, the
/// command is not to blame.
const ALWAYS_ALLOWED_BYTES: u64 = 1 << 30;
/// The unit in which the kernel counts the blocks of a file.
const BLOCK_BYTES: u64 = 512;

#[derive(Clone)]
pub struct DiskLimit {
    folder: PathBuf,
    /// This is the sandbox's limit, or nine tenths of the disk's free space if that is less.
    pub bytes: u64,
    /// The files that have changed since this second count.
    started: i64,
    most_free: u64,
    /// The folder is read once this much less is free than `most_free`.
    headroom: u64,
}

impl DiskLimit {
    pub fn new(folder: &Path, limit: u64) -> Self {
        let free = free_bytes(folder);
        let bytes = limit.min((free / 10 * 9).max(ALWAYS_ALLOWED_BYTES));
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        Self {
            folder: folder.into(),
            bytes,
            started: now.unwrap_or_default().as_secs() as i64,
            most_free: free,
            headroom: bytes,
        }
    }

    /// This is quick. If it says yes, `is_exceeded` can tell for sure.
    pub fn may_be_exceeded(&mut self) -> bool {
        let free = free_bytes(&self.folder);
        self.most_free = self.most_free.max(free);
        self.most_free - free > self.headroom
    }

    /// Reads the whole folder, which blocks.
    pub fn is_exceeded(&mut self) -> bool {
        self.most_free = free_bytes(&self.folder);
        let entries = WalkDir::new(&self.folder).into_iter().flatten();
        let written: u64 = entries
            .flat_map(|entry| entry.metadata())
            .filter(|file| file.ctime() >= self.started)
            .map(|file| share_of_bytes(&file))
            .sum();
        self.headroom = self.bytes.saturating_sub(written).max(self.bytes / 16);
        written > self.bytes
    }
}

/// A file with several hard links is met once for each.
fn share_of_bytes(file: &Metadata) -> u64 {
    let links = if file.is_file() { file.nlink() } else { 1 };
    file.blocks() * BLOCK_BYTES / links.max(1)
}

fn free_bytes(folder: &Path) -> u64 {
    let disk = rustix::fs::statvfs(folder);
    disk.map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Completes a sentence that starts with "the check" or "the agent".
pub fn describe_excess(limit: u64) -> String {
    format!(
        "wrote more to the disk than it may (the limit is {} MiB)",
        limit >> 20
    )
}
