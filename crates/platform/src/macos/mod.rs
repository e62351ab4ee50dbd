//! The macOS side, which asks libproc and `sysctl` for what Linux has in `/proc`.

pub mod files;
pub mod heap;
pub mod inheritance;
pub mod processes;
pub mod program;

/// Whether this machine's programs can run in a sandbox, so that a sandbox needs no image.
pub const HAS_LINUX_PROGRAMS: bool = false;
/// Whether Claude Code keeps its login in the system's keychain, where no confined agent finds it.
pub const HAS_KEYCHAIN: bool = true;

/// macOS has no user namespaces, so root can always become another user.
pub fn has_other_users() -> bool {
    true
}
