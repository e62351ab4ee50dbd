//! The operations on files and folders that macOS has its own way for.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

/// Older versions of macOS refuse a higher limit on open files.
const MAX_OPEN_FILES: u64 = 10_240;

/// Asks the kernel whether anything in some folders has changed.
///
/// macOS can't promise an answer in time: FSEvents reports a change later, and kqueue doesn't report a
/// write to a file in the folder. So this takes on no folder, and the caller reads them again.
#[derive(Default)]
pub struct FolderWatch {}

impl FolderWatch {
    /// Returns whether changes in the folder will be seen.
    pub fn add(&mut self, _folder: &Path) -> bool {
        false
    }

    pub fn has_seen_change(&self) -> bool {
        false
    }
}

/// A way to a folder that is short enough for the address of a socket, for as long as this value lives.
pub struct ShortPath(TempDir);

impl ShortPath {
    const LINK: &str = "to";

    pub fn to(folder: &Path) -> io::Result<Self> {
        // The user's own temporary folder would take up half of the address's 104 bytes.
        let holder = tempfile::Builder::new()
            .prefix("gatework-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in("/tmp")?;
        std::os::unix::fs::symlink(folder.canonicalize()?, holder.path().join(Self::LINK))?;
        Ok(Self(holder))
    }

    pub fn join(&self, name: &str) -> PathBuf {
        self.0.path().join(Self::LINK).join(name)
    }
}

/// Where an open folder is now, after any move.
pub fn path_of_open_folder(folder: &File) -> io::Result<PathBuf> {
    let path = rustix::fs::getpath(folder)?;
    Ok(OsString::from_vec(path.into_bytes()).into())
}

/// Makes the file that tells an overlay that a name of its lower layer is deleted. Only root may.
pub fn make_whiteout(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the path ends with a zero.
    match unsafe { libc::mknod(path.as_ptr(), libc::S_IFCHR, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Runs `cp`. The copies keep their time stamps, and share blocks where the disk can.
pub fn copy_into(sources: &[PathBuf], folder: &Path) -> io::Result<Output> {
    let copy = |flags: &str| {
        // GNU's `cp` may come first on the PATH, and has no `-c`.
        let mut command = Command::new("/bin/cp");
        command.args([flags, "--"]).args(sources).arg(folder);
        command.output()
    };
    let cloned = copy("-Rpc")?;
    if cloned.status.success() {
        return Ok(cloned);
    }
    // An older `cp` fails where it can't share blocks, as between two volumes.
    copy("-Rpf")
}

/// macOS starts a process with room for 256 open files, which a few gates and agents would use up.
pub fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = MAX_OPEN_FILES.min(maximum.unwrap_or(u64::MAX));
    if current.is_some_and(|current| current < wanted) {
        let current = Some(wanted);
        let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    }
}
