//! Measures folders and shortens logs. All of it blocks.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use gatework_git::remove_folder;

use crate::wire::Freed;

/// What can't be read counts as nothing.
pub fn folder_bytes(folder: &Path) -> u64 {
    let Ok(entries) = fs::read_dir(folder) else {
        return 0;
    };
    let mut bytes = 0;
    for entry in entries.flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => bytes += folder_bytes(&entry.path()),
            Ok(metadata) => bytes += metadata.len(),
            Err(_) => {}
        }
    }
    bytes
}

/// Keeps the last `keep` bytes of each log in the folder. With 0, the folder goes too.
pub fn trim_logs(folder: &Path, keep: u64, dry_run: bool) -> Result<Freed> {
    let mut freed = Freed::default();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        let extra = fs::metadata(&path)?.len().saturating_sub(keep);
        if extra == 0 {
            continue;
        }
        freed.count += 1;
        freed.bytes += extra;
        if keep > 0 && !dry_run {
            remove_start(&path, extra)?;
        }
    }
    if keep == 0 && !dry_run {
        remove_folder(folder)?;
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
