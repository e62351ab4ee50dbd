//! Makes the blob that is stored in place of a file that `setup` wrote on a path with a filter. The
//! blob shows whether the agent then changed the file, and doesn't hold the plain text.

use sha2::{Digest, Sha256};

const TITLE: &str = "gatework did not store a file of this size and hash: ";
const SIZE_DIGITS: usize = 20;
const HASH_DIGITS: usize = 64;

/// Every such blob has this size.
pub(super) const BLOB_BYTES: u64 = (TITLE.len() + SIZE_DIGITS + 1 + HASH_DIGITS) as u64;

pub(super) fn blob_for(content: &[u8]) -> Vec<u8> {
    let mut blob = prefix(content.len() as u64);
    blob += &hex::encode(Sha256::digest(content));
    blob.into_bytes()
}

/// Whether the blob stands for a file of this size. That can be checked without reading the file.
pub(super) fn is_for_size(blob: &[u8], size: u64) -> bool {
    blob.starts_with(prefix(size).as_bytes())
}

fn prefix(size: u64) -> String {
    format!("{TITLE}{size:0SIZE_DIGITS$} ")
}
