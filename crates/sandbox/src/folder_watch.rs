//! Asks the kernel whether anything in some folders has changed.
//!
//! The `notify` crate delivers events on a thread of its own, a moment later. Here the caller
//! reads the queue itself, so a change that came before the question is never missed.

#[cfg(target_os = "linux")]
pub use linux::FolderWatch;
#[cfg(not(target_os = "linux"))]
pub use other::FolderWatch;

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::HashSet;
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use rustix::io::Errno;

    /// A user may have only so many watches, and their editor needs some too.
    const MAX_FOLDERS: usize = 8000;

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
            if self.watches.len() >= MAX_FOLDERS {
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
}

#[cfg(not(target_os = "linux"))]
mod other {
    #[derive(Default)]
    pub struct FolderWatch;

    impl FolderWatch {
        pub fn add(&mut self, _: &std::path::Path) -> bool {
            false
        }

        pub fn has_seen_change(&self) -> bool {
            false
        }
    }
}
