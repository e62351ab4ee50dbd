//! The parts of a process's inheritance that only Linux has. All of this runs between `fork` and `exec`.

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::inheritance::UNLIMITED;

pub const MORE_SOFT_LIMITS: &[(Resource, u64)] = &[
    (Resource::Locks, UNLIMITED),
    (Resource::Msgqueue, UNLIMITED),
    (Resource::Nice, 0),
    (Resource::Rss, UNLIMITED),
    (Resource::Rtprio, 0),
    (Resource::Rttime, UNLIMITED),
    (Resource::Sigpending, UNLIMITED),
];

pub fn set_limit(resource: Resource, limit: Rlimit) -> rustix::io::Result<()> {
    setrlimit(resource, limit)
}

/// This calls the kernel directly, because the C library refuses to touch two signals of its own,
/// which its `posix_spawn` leaves ignored.
pub fn restore_action(signal: i32) {
    const SIGNAL_SET_BYTES: usize = 8;
    let default_action = [0u64; 8];
    let no_old_action = std::ptr::null_mut::<u64>();
    // SAFETY: the zeros are larger than the kernel's `sigaction`, and mean the default action.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigaction,
            libc::c_long::from(signal),
            default_action.as_ptr(),
            no_old_action,
            SIGNAL_SET_BYTES,
        )
    };
}

/// Has all files but the first three close at `exec`. Returns whether that worked, which takes Linux 5.11.
pub fn close_all_files() -> bool {
    let flags = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: the call only sets a flag on descriptors.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) == 0 }
}

/// Undoes `setarch`, which changes what `uname` says and how memory is laid out.
pub fn restore_personality() {
    const PER_LINUX: libc::c_ulong = 0;
    // SAFETY: the call takes no pointer.
    unsafe { libc::personality(PER_LINUX) };
}
