//! Measures the disk blocks that files take, counting a file with several names once. It blocks.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walkdir::WalkDir;

/// Adds up files and folders. What can't be read counts as nothing.
#[derive(Default)]
pub struct DiskUse {
    /// What all that was added takes.
    pub taken: u64,
    /// What removing all that was added would free. A file with a name elsewhere would stay.
    pub freeable: u64,
    /// How many names of each file with several were seen, by its device and inode.
    names_seen: HashMap<(u64, u64), u64>,
}

impl DiskUse {
    pub fn of(path: &Path) -> Self {
        let mut disk_use = Self::default();
        disk_use.add(path);
        disk_use
    }

    pub fn add(&mut self, path: &Path) {
        for entry in WalkDir::new(path).into_iter().flatten() {
            if let Ok(metadata) = entry.metadata() {
                self.add_entry(&metadata);
            }
        }
    }

    fn add_entry(&mut self, metadata: &Metadata) {
        let bytes = bytes_on_disk(metadata);
        if metadata.is_dir() || metadata.nlink() == 1 {
            self.taken += bytes;
            self.freeable += bytes;
            return;
        }
        let file = (metadata.dev(), metadata.ino());
        let seen = self.names_seen.entry(file).or_default();
        *seen += 1;
        if *seen == 1 {
            self.taken += bytes;
        }
        if *seen == metadata.nlink() {
            self.freeable += bytes;
        }
    }
}

pub fn bytes_on_disk(metadata: &Metadata) -> u64 {
    metadata.blocks() * 512
}

#[cfg(test)]
mod tests {
    use gatework_git::test_support::sh;

    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn a_file_is_freed_only_with_its_last_name() {
        let folder = tempfile::tempdir().unwrap();
        sh(folder.path(), "head -c 1M /dev/urandom > a; ln a b");
        let mut disk_use = DiskUse::of(&folder.path().join("a"));
        assert_eq!((disk_use.taken / MIB, disk_use.freeable / MIB), (1, 0));
        disk_use.add(&folder.path().join("b"));
        assert_eq!((disk_use.taken / MIB, disk_use.freeable / MIB), (1, 1));
    }

    #[test]
    fn the_holes_of_a_file_take_nothing() {
        let folder = tempfile::tempdir().unwrap();
        sh(folder.path(), "truncate -s 1G sparse");
        assert!(DiskUse::of(folder.path()).taken < MIB);
    }
}
