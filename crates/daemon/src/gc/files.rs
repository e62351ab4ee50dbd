//! Shortens logs and removes old files. All of it blocks.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use gatework_git::remove_folder;

use super::disk_use::{DiskUse, bytes_on_disk};
use crate::wire::Freed;

/// Keeps the last `keep` bytes of each log in the folder. With 0, the folder goes too.
pub fn trim_logs(folder: &Path, keep: u64, dry_run: bool) -> Result<Freed> {
    let mut freed = Freed::default();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        let metadata = fs::metadata(&path)?;
        let extra = metadata.len().saturating_sub(keep);
        if extra == 0 {
            continue;
        }
        let mut left = keep;
        if keep > 0 && !dry_run {
            remove_start(&path, extra)?;
            left = bytes_on_disk(&fs::metadata(&path)?);
        }
        freed.count += 1;
        freed.bytes += bytes_on_disk(&metadata).saturating_sub(left);
    }
    if keep == 0 {
        freed.bytes = DiskUse::of(folder).freeable;
        if !dry_run {
            remove_folder(folder)?;
        }
    }
    Ok(freed)
}

/// Removes each file of the folder that was last written longer ago than `age`.
pub fn remove_older_than(folder: &Path, age: Duration, dry_run: bool) -> Result<Freed> {
    let mut freed = Freed::default();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        // A gate that is at work renames its temporary files.
        let Ok(metadata) = fs::metadata(&path) else {
            continue;
        };
        if metadata.modified()?.elapsed().unwrap_or_default() <= age {
            continue;
        }
        freed.count += 1;
        freed.bytes += bytes_on_disk(&metadata);
        if !dry_run {
            fs::remove_file(&path)?;
        }
    }
    Ok(freed)
}

fn remove_start(path: &Path, bytes: u64) -> Result<()> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(bytes))?;
    let mut rest = Vec::new();
    file.read_to_end(&mut rest)?;
    Ok(fs::write(path, rest)?)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_old_files_are_removed_and_none_in_a_dry_run() {
        let folder = tempfile::tempdir().unwrap();
        let hour = Duration::from_secs(3600);
        let (old, new) = (folder.path().join("old"), folder.path().join("new"));
        fs::write(&old, "123").unwrap();
        fs::write(&new, "12345").unwrap();
        let long_ago = SystemTime::now() - 2 * hour;
        File::open(&old).unwrap().set_modified(long_ago).unwrap();
        let bytes = DiskUse::of(&old).taken;

        for (dry_run, is_old_left) in [(true, true), (false, false)] {
            let freed = remove_older_than(folder.path(), hour, dry_run).unwrap();
            assert_eq!((freed.count, freed.bytes), (1, bytes));
            assert_eq!((old.exists(), new.exists()), (is_old_left, true));
        }
    }
}
