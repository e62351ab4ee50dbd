//! Keeps the allocator from holding on to far more memory than the daemon uses.

use std::ffi::c_void;

unsafe extern "C" {
    fn malloc_zone_pressure_relief(zone: *mut c_void, goal: usize) -> usize;
}

/// The allocator of macOS keeps no heap for each thread, so there is nothing to limit.
pub fn limit_heaps() {}

pub fn return_free_memory() {
    // SAFETY: no zone means all of them, and no goal means as much as possible.
    unsafe { malloc_zone_pressure_relief(std::ptr::null_mut(), 0) };
}
