//! Keeps glibc from holding on to far more memory than the daemon uses.

#[cfg(target_env = "gnu")]
mod glibc {
    use std::ffi::c_int;

    pub const TRIM_THRESHOLD: c_int = -1;
    pub const MMAP_THRESHOLD: c_int = -3;
    pub const ARENA_MAX: c_int = -8;

    unsafe extern "C" {
        pub safe fn malloc_trim(pad: usize) -> c_int;
        pub fn mallopt(setting: c_int, value: c_int) -> c_int;
    }
}

/// Without this, each thread would get a heap of its own, and each heap would grow to a whole graph's
/// size. It must be called before any thread starts.
pub fn limit_heaps() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (glibc::ARENA_MAX, 2),
        (glibc::MMAP_THRESHOLD, 1 << 20),
        (glibc::TRIM_THRESHOLD, 2 << 20),
    ] {
        // SAFETY: these settings take any positive number, and no other thread allocates yet.
        unsafe { glibc::mallopt(setting, value) };
    }
}

pub fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    glibc::malloc_trim(0);
}
