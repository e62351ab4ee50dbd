//! Resets what a process inherits beside its variables: the umask, ignored and blocked signals,
//! resource limits and open files. A check gets fixed ones, so that its verdict doesn't depend on
//! who started the daemon.
//!
//! Hard limits, priority and the set of CPUs stay, since they are how a machine is shared out.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, umask};

use crate::system::inheritance::{
    MORE_SOFT_LIMITS, close_all_files, restore_action, restore_personality, set_limit,
};

pub(crate) const UNLIMITED: u64 = u64::MAX;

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
];

/// Makes the command start with the same settings, whatever this process has.
pub fn reset_all(command: &mut Command) {
    let reset = || {
        umask(Mode::from_raw_mode(0o022));
        restore_signals();
        close_other_files();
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

/// The files close only at `exec`, since the standard library needs one of them to report that
/// `exec` failed.
fn close_other_files() {
    if close_all_files() {
        return;
    }
    // This covers the numbers that shells hand out.
    for descriptor in 3..1024 {
        // SAFETY: the call only sets a flag, and fails for a descriptor that isn't open.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

fn set_soft_limits() -> std::io::Result<()> {
    for &(resource, wanted) in SOFT_LIMITS.iter().chain(MORE_SOFT_LIMITS) {
        let maximum = getrlimit(resource).maximum;
        let soft = wanted.min(maximum.unwrap_or(UNLIMITED));
        let current = if soft == UNLIMITED { None } else { Some(soft) };
        set_limit(resource, Rlimit { current, maximum })?;
    }
    Ok(())
}
