//! The operations on files and folders that Linux has its own way for.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use rustix::io::Errno;

/// A user may have only so many watches, and their editor needs some too.
const MAX_WATCHED_FOLDERS: usize = 8000;

/// Asks the kernel whether anything in some folders has changed.
///
/// The `notify` crate delivers events on a thread of its own, a moment later. Here the caller
/// reads the queue itself, so a change that came before the question is never missed.
#[derive(Default)]
pub struct FolderWatch {
    queue: Option<OwnedFd>,
    watches: HashSet<i32>,
}

impl FolderWatch {
    /// Starts to watch a folder. Returns whether changes in it will be seen.
    pub fn add(&mut self, folder: &Path) -> bool {
        if self.queue.is_none() {
            self.queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let Some(queue) = &self.queue else {
            return false;
        };
        if self.watches.len() >= MAX_WATCHED_FOLDERS {
            return false;
        }
        let changes = WatchFlags::ATTRIB
            | WatchFlags::MODIFY
            | WatchFlags::CREATE
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::DELETE_SELF
            | WatchFlags::MOVE_SELF;
        match inotify::add_watch(queue, folder, changes) {
            Ok(watch) => {
                self.watches.insert(watch);
                true
            }
            // A folder that can't be read adds nothing to a fingerprint, and the watch on its
            // parent reports when its permissions change.
            Err(error) => error == Errno::ACCESS,
        }
    }

    pub fn has_seen_change(&self) -> bool {
        self.queue
            .as_ref()
            .is_some_and(|queue| rustix::io::ioctl_fionread(queue) != Ok(0))
    }
}

/// A way to a folder that is short enough for the address of a socket, for as long as this value lives.
pub struct ShortPath(File);

impl ShortPath {
    pub fn to(folder: &Path) -> io::Result<Self> {
        File::open(folder).map(Self)
    }

    pub fn join(&self, name: &str) -> PathBuf {
        descriptor_path(&self.0).join(name)
    }
}

/// Where an open folder is now, after any move.
pub fn path_of_open_folder(folder: &File) -> io::Result<PathBuf> {
    fs::read_link(descriptor_path(folder))
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Makes the file that tells an overlay that a name of its lower layer is deleted.
pub fn make_whiteout(path: &Path) -> io::Result<()> {
    mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?;
    Ok(())
}

/// Runs `cp`. The copies keep their time stamps but not their owners, and share blocks where the disk can.
pub fn copy_into(sources: &[PathBuf], folder: &Path) -> io::Result<Output> {
    Command::new("cp")
        .args(["-a", "--no-preserve=ownership", "--reflink=auto", "--"])
        .args(sources)
        .arg(folder)
        .output()
}

/// Linux starts a process with room for 1024 open files or more, which is enough for a daemon.
pub fn raise_open_file_limit() {}
