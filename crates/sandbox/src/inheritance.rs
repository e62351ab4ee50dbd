//! Resets what a process inherits beside its variables: the umask, ignored and blocked signals,
//! resource limits and open files. A check gets fixed ones, so that its verdict doesn't depend on
//! who started the daemon.
//!
//! Hard limits, priority and the set of CPUs stay, since they are how a machine is shared out.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};

const UNLIMITED: u64 = u64::MAX;

/// Each of these is lowered to the hard limit if that is less.
const SOFT_LIMITS: &[(Resource, u64)] = &[
    (Resource::Core, 0),
    (Resource::Stack, 8 << 20),
    (Resource::Nofile, 65_536),
    (Resource::As, UNLIMITED),
    (Resource::Cpu, UNLIMITED),
    (Resource::Data, UNLIMITED),
    (Resource::Fsize, UNLIMITED),
    (Resource::Memlock, UNLIMITED),
    (Resource::Nproc, UNLIMITED),
    #[cfg(target_os = "linux")]
    (Resource::Locks, UNLIMITED),
    #[cfg(target_os = "linux")]
    (Resource::Msgqueue, UNLIMITED),
    #[cfg(target_os = "linux")]
    (Resource::Nice, 0),
    #[cfg(target_os = "linux")]
    (Resource::Rss, UNLIMITED),
    #[cfg(target_os = "linux")]
    (Resource::Rtprio, 0),
    #[cfg(target_os = "linux")]
    (Resource::Rttime, UNLIMITED),
    #[cfg(target_os = "linux")]
    (Resource::Sigpending, UNLIMITED),
];

/// Makes the command start with the same settings, whatever this process has.
pub fn reset_all(command: &mut Command) {
    let reset = || {
        umask(Mode::from_raw_mode(0o022));
        restore_signals();
        close_other_files();
        #[cfg(target_os = "linux")]
        restore_personality();
        set_soft_limits()
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(reset) };
}

/// Makes the command start with no signal ignored or blocked.
pub fn reset_signals(command: &mut Command) {
    let reset = || {
        restore_signals();
        Ok(())
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(reset) };
}

/// A process that ignores SIGCHLD can't learn how its children ended.
pub fn stop_ignoring_children() {
    restore_action(libc::SIGCHLD);
}

fn restore_signals() {
    for signal in 1..=64 {
        restore_action(signal);
    }
    let mut empty = std::mem::MaybeUninit::uninit();
    // SAFETY: `sigemptyset` fills the set before `sigprocmask` reads it.
    unsafe {
        libc::sigemptyset(empty.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, empty.as_ptr(), std::ptr::null_mut());
    }
}

/// This calls the kernel directly, because the C library refuses to touch two signals of its own,
/// which its `posix_spawn` leaves ignored.
#[cfg(target_os = "linux")]
fn restore_action(signal: i32) {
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

#[cfg(not(target_os = "linux"))]
fn restore_action(signal: i32) {
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// The files close only at `exec`, since the standard library needs one of them to report that
/// `exec` failed.
fn close_other_files() {
    #[cfg(target_os = "linux")]
    {
        let flags = libc::CLOSE_RANGE_CLOEXEC;
        // SAFETY: the call only sets a flag on descriptors.
        let result = unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, flags) };
        if result == 0 {
            return;
        }
    }
    // `close_range` needs Linux 5.11. Without it, this covers the numbers that shells hand out.
    for descriptor in 3..1024 {
        // SAFETY: the call only sets a flag, and fails for a descriptor that isn't open.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// Undoes `setarch`, which changes what `uname` says and how memory is laid out.
#[cfg(target_os = "linux")]
fn restore_personality() {
    const PER_LINUX: libc::c_ulong = 0;
    // SAFETY: the call takes no pointer.
    unsafe { libc::personality(PER_LINUX) };
}

fn set_soft_limits() -> std::io::Result<()> {
    for &(resource, wanted) in SOFT_LIMITS {
        let maximum = getrlimit(resource).maximum;
        let soft = wanted.min(maximum.unwrap_or(UNLIMITED));
        let current = if soft == UNLIMITED { None } else { Some(soft) };
        let result = setrlimit(resource, Rlimit { current, maximum });
        // Other systems refuse some values below the hard limit, and run no check themselves.
        if cfg!(target_os = "linux") {
            result?;
        }
    }
    Ok(())
}
