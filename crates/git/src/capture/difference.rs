//! Describes a file on disk that differs from a stored tree, and limits how much may differ.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::OFlags;

use super::UnusableWorkspace;
use crate::paths::on_disk;
use crate::{Mode, TreeEntry, show_path};

const MAX_ARTIFACT_BYTES: u64 = 256 << 20;
const MAX_ARTIFACT_FILES: usize = 100_000;

/// A path that differs. Its content isn't read yet, since it may be too large or not wanted.
pub(crate) struct FileDifference {
    pub path: Vec<u8>,
    pub old: Option<TreeEntry>,
    /// `None` means that the file was deleted.
    pub new: Option<DiskEntry>,
}

/// A file, symlink or folder on disk.
#[derive(Clone, Copy)]
pub(crate) struct DiskEntry {
    pub mode: Mode,
    pub size: u64,
}

impl FileDifference {
    pub fn is_symlink(&self) -> bool {
        self.new.is_some_and(|new| new.mode == Mode::Link)
    }

    fn size(&self) -> u64 {
        self.new.map_or(0, |new| new.size)
    }
}

impl DiskEntry {
    /// As for git, a FIFO, a socket or a device counts as absent.
    pub fn of(metadata: &Metadata) -> Option<Self> {
        let is_executable = metadata.permissions().mode() & 0o100 != 0;
        let mode = if metadata.is_dir() {
            Mode::Tree
        } else if metadata.is_symlink() {
            Mode::Link
        } else if !metadata.is_file() {
            return None;
        } else if is_executable {
            Mode::BlobExecutable
        } else {
            Mode::Blob
        };
        let size = metadata.len();
        Some(Self { mode, size })
    }

    /// Reads a symlink's target, or a file up to the size that it had when it was found.
    pub fn read(self, root: &Path, path: &[u8]) -> Result<Vec<u8>> {
        let path = on_disk(root, path);
        if self.mode == Mode::Link {
            return Ok(fs::read_link(path)?.into_os_string().into_vec());
        }
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = rustix::fs::open(&path, flags, rustix::fs::Mode::empty())
            .with_context(|| format!("can't read {}", path.display()))?;
        let mut bytes = Vec::with_capacity(self.size as usize);
        File::from(file).take(self.size).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// Refuses too many files or bytes. `subject` is what the message calls the files together.
pub(super) fn check_limits(
    files: &[FileDifference],
    subject: &str,
) -> Result<(), UnusableWorkspace> {
    const ADVICE: &str = "build output belongs in .gitignore";
    let count = files.len();
    if count > MAX_ARTIFACT_FILES {
        return Err(UnusableWorkspace(format!(
            "{subject} has {count} files, past the limit of {MAX_ARTIFACT_FILES}; {ADVICE}"
        )));
    }
    let sizes = files.iter().map(FileDifference::size);
    let total_bytes = sizes.fold(0, u64::saturating_add);
    if total_bytes > MAX_ARTIFACT_BYTES
        && let Some(largest) = files.iter().max_by_key(|file| file.size())
    {
        return Err(UnusableWorkspace(format!(
            "{subject} is too large: {} MiB, past the limit of {} MiB, and its largest file is {}; {ADVICE}",
            total_bytes.div_ceil(1 << 20),
            MAX_ARTIFACT_BYTES >> 20,
            show_path(&largest.path),
        )));
    }
    Ok(())
}
