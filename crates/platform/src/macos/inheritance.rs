//! The macOS ways to reset a process's inheritance. All of this runs between `fork` and `exec`.

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, setrlimit};

pub const MORE_SOFT_LIMITS: &[(Resource, u64)] = &[];

/// macOS refuses some values below the hard limit. No check runs on a Mac itself, so the old one may stay.
pub fn set_limit(resource: Resource, limit: Rlimit) -> rustix::io::Result<()> {
    match setrlimit(resource, limit) {
        Err(Errno::INVAL | Errno::PERM) => Ok(()),
        result => result,
    }
}

pub fn restore_action(signal: i32) {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// macOS has no call that marks all files at once, so the caller must mark them one by one.
pub fn close_all_files() -> bool {
    false
}

/// A process on macOS has no personality to undo.
pub fn restore_personality() {}
