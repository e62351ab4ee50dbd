//! All that gatework does differently on Linux and on macOS. No other crate asks which of them it is on.
//!
//! The modules `linux` and `macos` offer the same items, and the same tests run on both.

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("gatework runs only on Linux and macOS");

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod system;

pub mod inheritance;
mod processes;
#[cfg(any(target_os = "macos", test))]
mod start_block;
#[cfg(test)]
mod tests;

pub use processes::{descendants, kill_labelled};
pub use system::files::{
    FolderWatch, ShortPath, copy_into, make_whiteout, path_of_open_folder, raise_open_file_limit,
};
pub use system::heap::{limit_heaps, return_free_memory};
pub use system::processes::{
    adopt_orphans, count_threads, kill_when_parent_dies, started_processes, uses_more_memory,
};
pub use system::program::{installed_program, loaded_libraries, running_program};
pub use system::{HAS_KEYCHAIN, HAS_LINUX_PROGRAMS, has_other_users};
