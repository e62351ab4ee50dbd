//! What is stored in place of a file that `setup` wrote on a path with a filter. It tells whether the
//! agent then changed the file, and doesn't hold the plain text.

use sha2::{Digest, Sha256};

/// The size of every stand-in.
pub const BYTES: u64 = (TITLE.len() + 20 + 1 + 64) as u64;
const TITLE: &str = "gatework did not store a file of this size and hash: ";

pub fn of(content: &[u8]) -> Vec<u8> {
    let hash = hex::encode(Sha256::digest(content));
    (beginning(content.len() as u64) + &hash).into_bytes()
}

pub fn is_for_size(stored: &[u8], size: u64) -> bool {
    stored.starts_with(beginning(size).as_bytes())
}

fn beginning(size: u64) -> String {
    format!("{TITLE}{size:020} ")
}
