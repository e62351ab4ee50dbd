//! Encodes version 2 of git's index file. It holds each file's stamp, so that an agent's first
//! `git status` reads no file.

use anyhow::{Result, anyhow};
use gatework_core::record::Oid;

use super::stamp::Stamp;
use super::stat_cache::StatCache;
use crate::paths::join;
use crate::{Objects, TreeEntry};

/// The signature, the version, and room for the number of entries.
const HEADER: &[u8] = b"DIRC\0\0\0\x02\0\0\0\0";
const COUNT_START: usize = 8;
/// With this much room for each entry, an index of many megabytes seldom has to be moved as it grows.
const USUAL_ENTRY_BYTES: usize = 128;
/// The length of a longer path is recorded as this.
const MAX_RECORDED_PATH_BYTES: usize = 0xfff;

pub(super) fn encode_index(files: &StatCache, hash: gix::hash::Kind) -> Result<Vec<u8>> {
    let mut index = Vec::with_capacity(files.count() * USUAL_ENTRY_BYTES);
    index.extend(HEADER);
    let count = write_folder(&mut index, files, &mut Vec::new());
    with_count_and_checksum(index, count, hash)
}

/// Encodes an index for files that are written elsewhere. With no stamps, git compares their content.
pub(crate) fn encode_index_of_tree(objects: &Objects, tree: Oid) -> Result<Vec<u8>> {
    let mut index = HEADER.to_vec();
    let count = write_tree(&mut index, objects, tree, b"")?;
    with_count_and_checksum(index, count, objects.hash_kind())
}

fn write_tree(out: &mut Vec<u8>, objects: &Objects, tree: Oid, folder: &[u8]) -> Result<u32> {
    let mut count = 0;
    for (name, entry) in objects.entries(tree)? {
        let path = join(folder, &name);
        if entry.is_tree() {
            count += write_tree(out, objects, entry.id, &path)?;
        } else {
            write_entry(out, entry, Stamp::default(), &path);
            count += 1;
        }
    }
    Ok(count)
}

fn with_count_and_checksum(
    mut index: Vec<u8>,
    count: u32,
    hash: gix::hash::Kind,
) -> Result<Vec<u8>> {
    index[COUNT_START..HEADER.len()].copy_from_slice(&count.to_be_bytes());
    let mut hasher = gix::hash::hasher(hash);
    hasher.update(&index);
    let checksum = hasher.try_finalize().map_err(|error| anyhow!("{error}"))?;
    index.extend(checksum.as_bytes());
    Ok(index)
}

/// Returns how many entries it wrote. `path` starts as the folder's, and is reused to save allocations.
fn write_folder(out: &mut Vec<u8>, folder: &StatCache, path: &mut Vec<u8>) -> u32 {
    let folder_length = path.len();
    let mut count = 0;
    for child in &folder.children {
        path.truncate(folder_length);
        path.extend(&child.name);
        if child.entry.is_tree() {
            path.push(b'/');
            count += write_folder(out, child, path);
        } else {
            write_entry(out, child.entry, child.stamp, path);
            count += 1;
        }
    }
    count
}

fn write_entry(out: &mut Vec<u8>, entry: TreeEntry, stamp: Stamp, path: &[u8]) {
    let start = out.len();
    let (changed_seconds, changed_nanos) = stamp.changed;
    let (modified_seconds, modified_nanos) = stamp.modified;
    let device = 0;
    let mode = gix::objs::tree::EntryMode::from(entry.mode).value();
    for word in [
        changed_seconds as u32,
        changed_nanos,
        modified_seconds as u32,
        modified_nanos,
        device,
        stamp.inode as u32,
        u32::from(mode),
        stamp.uid,
        stamp.gid,
        stamp.size as u32,
    ] {
        out.extend(word.to_be_bytes());
    }
    out.extend(entry.id.0.as_bytes());
    out.extend((path.len().min(MAX_RECORDED_PATH_BYTES) as u16).to_be_bytes());
    out.extend(path);
    // One to eight zeros end the path and bring the entry to a multiple of eight bytes.
    let padding = 8 - (out.len() - start) % 8;
    out.resize(out.len() + padding, 0);
}
