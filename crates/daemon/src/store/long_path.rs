//! Lets SQLite open a file whose path passes its limit of 512 bytes.
//!
//! A short name for the folder isn't enough, since SQLite resolves every symlink first. So this
//! adds a copy of its file layer that takes a path as it is given.

use std::ffi::{c_char, c_int};
use std::fs::File;
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::sync::Once;

use libsqlite3_sys::{
    SQLITE_OK, sqlite3_snprintf, sqlite3_vfs, sqlite3_vfs_find, sqlite3_vfs_register,
};

/// SQLite adds suffixes, and counts a path with its symlinks resolved.
const LONGEST: usize = 480;

/// For a file that needs them: a short path to it, and the name of the layer to open that with.
pub fn detour(file: &Path) -> Option<(PathBuf, &'static str)> {
    let folder = file
        .parent()?
        .canonicalize()
        .ok()
        .filter(|folder| folder.as_os_str().len() > LONGEST)?;
    static REGISTER: Once = Once::new();
    // SAFETY: SQLite always has a default layer, whose functions work for any copy of it, and the
    // copy is never freed.
    REGISTER.call_once(|| unsafe {
        let mut layer = *sqlite3_vfs_find(std::ptr::null());
        layer.zName = c"as-given".as_ptr();
        layer.xFullPathname = Some(as_given);
        sqlite3_vfs_register(Box::leak(Box::new(layer)), 0);
    });
    // It stays open, for the connections that are made later.
    let folder = File::open(folder).ok()?.into_raw_fd();
    Some((
        Path::new("/proc/self/fd")
            .join(folder.to_string())
            .join(file.file_name()?),
        "as-given",
    ))
}

unsafe extern "C" fn as_given(
    _: *mut sqlite3_vfs,
    path: *const c_char,
    room: c_int,
    out: *mut c_char,
) -> c_int {
    // SAFETY: SQLite passes a C string, and a buffer of `room` bytes.
    unsafe { sqlite3_snprintf(room, out, c"%s".as_ptr(), path) };
    SQLITE_OK
}
