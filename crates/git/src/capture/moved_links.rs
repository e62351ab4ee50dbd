//! Tells a link that came along with its folder from one that an agent made.

use anyhow::Result;
use gix::bstr::ByteSlice;

use crate::paths::file_name;
use crate::{Objects, PathChange};

impl Objects {
    /// Whether `link` is an absolute symlink that `changes` delete elsewhere, under the same name. It
    /// then leads nowhere that the repository didn't lead before.
    pub(super) fn is_moved_link(&self, link: &PathChange, changes: &[PathChange]) -> Result<bool> {
        let is_its_origin = |other: &PathChange| {
            let is_deleted = other.new.is_none() && other.old == link.new;
            is_deleted && file_name(&other.path) == file_name(&link.path)
        };
        match link.new {
            Some(entry) if changes.iter().any(is_its_origin) => {
                Ok(self.read(entry.id)?.starts_with_str("/"))
            }
            _ => Ok(false),
        }
    }
}
