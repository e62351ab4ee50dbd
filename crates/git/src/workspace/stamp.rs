//! Shows whether a file has been touched, without reading it.
//!
//! A stamp has the inode and its change time. The kernel sets that time at every write, link, rename
//! and change of attributes, and no program can set it back.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use rustix::fs::{AtFlags, FileType, Stat, fstat, statat};
use rustix::path::Arg;

/// A file system whose clock hasn't moved after this long is taken to have none.
const MAX_CLOCK_TICK: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Stamp {
    pub inode: u64,
    pub changed: FileTime,
    pub modified: FileTime,
    pub size: u64,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

/// Seconds and nanoseconds. A landing stores this pair as it is.
pub(crate) type FileTime = (i64, u32);

impl Stamp {
    /// Takes the stamp of a name in a folder, without following a symlink.
    pub fn at(folder: BorrowedFd, name: impl Arg) -> Option<Self> {
        let stat = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
        Some(stat.into())
    }

    pub fn of_open_file(file: impl AsFd) -> Result<Self> {
        Ok(fstat(file)?.into())
    }

    pub fn is_folder(&self) -> bool {
        FileType::from_raw_mode(self.mode as _) == FileType::Directory
    }

    /// Whether both are of one inode with the same owner and permissions, whatever was written to it.
    pub fn has_same_identity(&self, other: &Self) -> bool {
        self.inode == other.inode
            && self.mode == other.mode
            && self.uid == other.uid
            && self.gid == other.gid
    }
}

impl From<Stat> for Stamp {
    #[allow(
        clippy::unnecessary_cast,
        reason = "the types differ between platforms"
    )]
    fn from(stat: Stat) -> Self {
        Self {
            inode: stat.st_ino as u64,
            changed: (stat.st_ctime as i64, stat.st_ctime_nsec as u32),
            modified: (stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            size: stat.st_size as u64,
            mode: stat.st_mode as u32,
            uid: stat.st_uid,
            gid: stat.st_gid,
        }
    }
}

/// Returns once the file system's clock has moved on, so that any later change gets a later stamp.
pub(super) fn wait_for_clock_tick(probe: &File) -> Result<()> {
    let first = touch(probe)?;
    let deadline = Instant::now() + MAX_CLOCK_TICK;
    while touch(probe)? <= first {
        ensure!(
            Instant::now() < deadline,
            "this file system keeps no change times"
        );
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// Returns the file's new change time.
fn touch(file: &File) -> Result<FileTime> {
    file.set_modified(SystemTime::now())?;
    Ok(Stamp::of_open_file(file)?.changed)
}
