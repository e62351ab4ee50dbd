//! The Linux side, which reads most of what it needs from `/proc`.

mod allocator;
pub mod files;
pub mod heap;
pub mod inheritance;
pub mod processes;
pub mod program;

/// Whether this machine's programs can run in a sandbox, so that a sandbox needs no image.
pub const HAS_LINUX_PROGRAMS: bool = true;
/// Whether Claude Code keeps its login in the system's keychain, where no confined agent finds it.
pub const HAS_KEYCHAIN: bool = false;

/// The root of a user namespace with one id is nobody special outside it, and can't become another
/// user.
pub fn has_other_users() -> bool {
    let id_ranges = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    id_ranges.lines().any(|range| !range.ends_with(" 1"))
}
